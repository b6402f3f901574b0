"""Turns a notebook's objects into config files, so that from there on the same code runs as for names."""

import copy
import dis
import inspect
import itertools
import re
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial, wraps
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from pragdiv.config.hydra_internals import Catalogue, Node
from pragdiv.config.job import interpolated
from pragdiv.config.schema import KEYS, USUAL_PARAMETERS
from pragdiv.config.supplied import Supplied, state_digest, supplying
from pragdiv.decoding.human import Human
from pragdiv.decoding.rules import Rule
from pragdiv.errors import UserError
from pragdiv.listeners.base import Listener
from pragdiv.metrics.base import Metric
from pragdiv.notebook.functions import (
    Function,
    FunctionDecoder,
    FunctionListener,
    FunctionMetric,
    FunctionReward,
    FunctionRule,
    FunctionSpeaker,
)
from pragdiv.reporting.names import SCORES
from pragdiv.rewards.base import Reward
from pragdiv.speakers.base import BaseSpeaker

# The config group that each of these keys chooses from.
GROUPS = {
    "metrics": "metrics",
    "listener": "listener",
    "listener.literal": "listener",
    "guide": "listener",
    "partner": "listener",
    "speaker": "speakers",
    "rewards": "rewards",
    "rewards.listener.listener": "listener",
}
# A group's role, its base class, and the class that wraps a function.
ROLES: dict[str, tuple[str, type, Callable[[Function], Any]]] = {
    "metrics": ("metric", Metric, FunctionMetric),
    "listener": ("listener", Listener, FunctionListener),
    "speakers": ("speaker", BaseSpeaker, FunctionSpeaker),
    "rewards": ("reward", Reward, FunctionReward),
}
LISTED = ("metrics", "rewards")  # the groups whose files each add an entry, so that a config holds several
BASES = (Rule, *(base for _, base, _ in ROLES.values()), torch.nn.Module)
PLAIN = (bool, int, float, str)
LITERAL = {"_target_": "pragdiv.decoding.rules.Literal"}
# Results have keys of these names, so a decoder's parameter cannot.
RESERVED = {*KEYS.keys() - USUAL_PARAMETERS.keys(), *SCORES, "cell", "label", "items", "task", "rule"}

_first_digests: dict[int, str] = {}


class Choices:
    """The objects of one call. Each gets a name in its config group, and a file that names it as `_target_`.

    `given` holds the call's keys, of which a decoder's class or function gets those that it has.
    """

    def __init__(self, catalogue: Catalogue, given: Collection[str]) -> None:
        self.catalogue, self.given = catalogue, given
        self.targets: dict[str, Supplied] = {}
        self._files: dict[tuple[str, str], Node] = {}
        self._names: dict[tuple[str, int], str] = {}
        self._undo = ExitStack()

    @contextmanager
    def installed(self) -> Iterator[Catalogue]:
        """Yield a catalogue that also has the objects' files."""
        with self._undo, supplying(self.targets):
            if self._files:
                yield self.catalogue.extended(
                    Path(self._undo.enter_context(TemporaryDirectory())), self._files
                )
            else:
                yield self.catalogue

    def named(self, key: str, value: Any) -> Any:
        """Return an option's value with a name in place of each object. A dict gives the names."""
        if key not in GROUPS or value is None or isinstance(value, str | Path):
            return [value] if key in LISTED and isinstance(value, str) else value
        if isinstance(value, list) and value and all(isinstance(member, list) for member in value):
            return [self.named(key, member) for member in value]
        names = [
            member if isinstance(member, str | Path) else self._model(GROUPS[key], name, member)
            for name, member in members(value)
        ]
        is_one = len(names) == 1 and key not in LISTED and not isinstance(value, list | tuple)
        return names[0] if is_one else names

    def decoders(self, decoders: Any, rules: Any, sweeping: bool) -> list[str]:
        """Return the decoders' names. Each rule replaces the literal rule of those that have it."""
        names = [self._decoder(name, decoder) for name, decoder in members(decoders)]
        if rules is None:
            return names
        literal = [
            name for name in names if _holder(self._file(name)["decoder"], "rule").get("rule") == LITERAL
        ]
        hosts = literal or (names if names and not sweeping else ["beam"])
        ruled = [self._decoder(name, rule, host) for host in hosts for name, rule in members(rules)]
        return [name for name in names if name not in hosts] + ruled

    def weighted(self, rewards: Any) -> dict[str, Any]:
        """Return the options that `rewards` stands for, which may be a dict from rewards to their weights."""
        if not (isinstance(rewards, Mapping) and all(isinstance(w, int | float) for w in rewards.values())):
            return {"rewards": rewards}
        # A copy takes the weight, so that an instance keeps the one that it has.
        copies = [copy.copy(each) if isinstance(each, Reward) else each for each in rewards]
        names = self.named("rewards", copies)
        weights = zip(names, rewards.values(), strict=True)
        return {"rewards": names} | {f"++rewards.{name}.weight": weight for name, weight in weights}

    def supply(self, group: str, name: str, value: Any, **settings: Any) -> str:
        """Add an object that pragdiv has made itself, with further settings in its node."""
        node = self._node(group, name, Supplied(name, value, lambda **_: value))
        self._files[group, name] = {group: node | settings}
        return name

    def baseline(self, value: Any) -> tuple[str, str | None]:
        """Return what `against=` calls an object and, if it is a decoder, its name in the config."""
        if issubclass(_class_of(value), Listener) or ("listener", id(value)) in self._names:
            return self._model("listener", None, value), None
        option = self._names.get(("decoder", id(value))) or self._decoder(None, value)
        if (supplied := self.targets.get(f"notebook.decoder.{option}")) is None:
            return option, option
        settings = (f"{key}={setting}" for key, setting in supplied.settings.items())
        return " ".join([supplied.name, *settings]), option

    def _model(self, group: str, name: str | None, value: Any) -> str:
        if known := self._names.get((group, id(value))):
            return known
        role, base, wrap = ROLES[group]
        wanted = _identifier(name or name_of(value, role))
        option = self._option(group, wanted, value)
        # Only a metric's name in the config is shown nowhere, so its score need not avoid the built-in names.
        taken = {
            each.name for target, each in self.targets.items() if target.startswith(f"notebook.{group}.")
        }
        shown = _free(wanted, taken) if group == "metrics" else option
        if issubclass(_class_of(value), base):
            make = _maker(value)
        elif _is_function(value):
            make = _maker(wrap(Function(value, shown, role)))
        else:
            raise _misfit(value, role, f"an instance or subclass of {base.__name__.removeprefix('Base')}")
        make = make if group in LISTED else self._introduced(make, shown, value)
        if isinstance(value, Reward):  # a listener that pays needs a digest, for the checkpoint to record
            for listener in filter(lambda member: isinstance(member, Listener), vars(value).values()):
                self.targets[f"notebook.listener.{self._model('listener', None, listener)}"]()
        node = self._node(group, option, Supplied(shown, value, make))
        self._files[group, option] = {group: {option: node} if group in LISTED else node}
        return option

    def _introduced(self, make: Callable[..., Any], name: str, source: Any) -> Callable[..., Any]:
        """Build a speaker or listener once, and lend it for this call the name and digest that it lacks."""
        made: list[Any] = []

        @wraps(make, updated=())
        def make_once(**arguments: Any) -> Any:
            if not made:
                made.append(model := make(**arguments))
                if not getattr(model, "digest", None):
                    self._lend(model, "digest", _first_digest(model if inspect.isclass(source) else source))
                if not getattr(model, "name", None):
                    self._lend(model, "name", name)
            return made[0]

        return make_once

    def _lend(self, model: Any, attribute: str, value: str) -> None:
        vars(model)[attribute] = value
        self._undo.callback(vars(model).pop, attribute, None)

    def _decoder(self, name: str | None, value: Any, host: str | None = None) -> str:
        """Add a decoder. A rule or a search takes its place in the file of `host`, by default beam's."""
        if isinstance(value, str) and not host:
            return value
        if issubclass(_class_of(value), Human):  # which pragdiv must know by its class
            return "human"
        if not host and (known := self._names.get(("decoder", id(value)))):
            return known
        subject = value if inspect.isclass(value) else getattr(value, "rule", value)
        wanted = name or name_of(subject, "rule")
        part, make, parameters = self._decoding(value, wanted)
        if host and part != "rule":
            raise _misfit(value, "rule", "an instance or subclass of Rule")
        file = copy.deepcopy(self._file(host or "beam")) if part else {}
        fixed = getattr(value, "keywords", {}) if _is_function(value) else _arguments(subject)
        keys, defaults = self._parameters([each for each in parameters if each.name not in fixed], wanted)
        takes_guide = "guide" in (*keys, *interpolated(file))  # which a held listener must not replace
        settings = self._settings(fixed, file) | ({} if takes_guide else self._guide_within(value))
        wanted += f" with {host}" if host not in (None, "beam") else ""
        option = self._option("decoder", _identifier(wanted), value)
        shown = self._label(wanted, value, settings | defaults)
        node = self._node("decoder", option, Supplied(shown, value, make, settings)) | keys
        holder = _holder(file["decoder"], part) if part else file
        if part and part not in holder:
            raise UserError(f"decoder={host} has no rule to replace. Choose one such as beam or nucleus.")
        holder[part or "decoder"] = node
        self._files["decoder", option] = file | defaults
        return option

    def _decoding(self, value: Any, name: str) -> tuple[str, Callable[..., Any], list[inspect.Parameter]]:
        """Return which part of a decoder an object is (none if the whole), its maker and its parameters."""
        methods = {"decode": "", "run": "search", "score": "rule"}
        part = next((part for method, part in methods.items() if callable(getattr(value, method, 0))), None)
        is_other = issubclass(_class_of(value), (str, bytes, Metric, Listener, BaseSpeaker))
        if part is not None and not is_other:
            make = _maker(value)
            return part, make, list(inspect.signature(make).parameters.values())
        if not _is_function(value):
            raise _misfit(value, "decoder", "an instance or subclass of Rule, Search or Describer")
        function = Function(value, name, "decoder", self.given)
        is_rule = function.takes("log_probs")
        wrap: Any = FunctionRule if is_rule else FunctionDecoder
        others = [each for each in function.signature.parameters.values() if each.name not in function.inputs]
        return "rule" * is_rule, lambda **settings: wrap(function, settings), others

    def _parameters(self, parameters: list[inspect.Parameter], name: str) -> tuple[Node, Node]:
        """Return the interpolations that make a class's or function's parameters keys, and their defaults."""
        keys, defaults = Node(), Node()
        for parameter in parameters:
            key, default = parameter.name.removesuffix("_"), parameter.default
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD) or key == "runtime":
                continue
            is_free = key == "seed" or key not in RESERVED
            kinds: Any = KEYS[key].type if key in KEYS else PLAIN
            if is_free and _is_plain(default) and isinstance(default, kinds):
                defaults |= {} if key == "seed" else {key: default}
            elif not (is_free and (key in self.given or (key in KEYS and default is parameter.empty))):
                if default is not parameter.empty:
                    continue
                remedy = f"Give {key}=, or a default" if is_free else "pragdiv uses that name, so rename it"
                raise UserError(f"{name} needs a value for {parameter.name}. {remedy}.")
            keys[parameter.name] = f"${{{key}}}"
        return keys, defaults

    def _settings(self, fixed: Node, file: Node) -> Node:
        """Return what the label of an instance or a partial shows, under keys that mean nothing else."""
        taken = {*RESERVED, "guide", *interpolated(file)}
        shown = {key.removesuffix("_"): value for key, value in fixed.items() if _is_plain(value)}
        return {f"decoder.{key}" if key in taken else key: v for key, v in shown.items() if key[:1] != "_"}

    def _guide_within(self, decoder: Any) -> Node:
        """Find the listener that an instance or function holds, so that it does not judge its own texts."""
        parts = decoder, getattr(decoder, "search", None), getattr(decoder, "rule", None)
        inside = [member for part in parts for member in _held(part)]
        guide = next((member for member in inside if isinstance(member, Listener)), None)
        return {"guide": self._model("listener", None, guide)} if guide else {}

    def _label(self, wanted: str, value: Any, settings: Node) -> str:
        """Return a decoder's name in results. It is shared only by other settings of the same code."""
        rivals = [
            (each.name, _code_of(each.source), each.settings | self._defaults(target))
            for target, each in self.targets.items()
            if target.startswith("notebook.decoder.")
        ]
        taken = {name for name, code, other in rivals if code is not _code_of(value) or other == settings}
        return _free(wanted, {*taken, *self.catalogue.names("decoder")})

    def _defaults(self, target: str) -> Node:
        file = self._files["decoder", target.rpartition(".")[2]]
        return {key: value for key, value in file.items() if key != "decoder"}

    def _file(self, decoder: str) -> Node:
        return self._files.get(("decoder", decoder)) or self.catalogue.file("decoder", decoder)

    def _option(self, group: str, wanted: str, value: Any) -> str:
        option = _free(wanted, {*self.catalogue.names(group), *(n for g, n in self._files if g == group)})
        self._names.setdefault((group, id(value)), option)
        return option

    def _node(self, group: str, option: str, supplied: Supplied) -> Node:
        self.targets[target := f"notebook.{group}.{option}"] = supplied
        return {"_target_": target}


def members(value: Any) -> list[tuple[str | None, Any]]:
    """Return each choice in an object, a list or a dict, with the name that a dict gives it."""
    if isinstance(value, Mapping):
        return [(str(name), member) for name, member in value.items()]
    if isinstance(value, Collection) and not isinstance(value, (str, bytes, *BASES)):
        return [pair for member in value for pair in members(member)]
    return [] if value is None else [(None, value)]


def _maker(value: Any) -> Callable[..., Any]:
    if inspect.isabstract(value):
        lacking = ", ".join(sorted(value.__abstractmethods__))
        raise UserError(f"{value.__name__} lacks: {lacking}. See docs/extending.md.")
    return value if inspect.isclass(value) else lambda: value


def _first_digest(model: Any) -> str:
    """Return the hash of a model as it was first seen. So a guide is known again as a listener."""
    model = getattr(model, "__self__", model) if inspect.ismethod(model) else model
    if id(model) not in _first_digests:
        digest = state_digest(model)
        with suppress(TypeError):  # what takes no weak reference is hashed each time
            weakref.finalize(model, _first_digests.pop, id(model))
            _first_digests[id(model)] = digest
        return digest
    return _first_digests[id(model)]


def _holder(node: Node, part: str) -> Node:
    """Return the node that has a decoder's rule or search: its own, or its proposer's."""
    return node if part in node else node.get("proposer", node)


def _attributes(value: Any) -> Node:
    return {} if inspect.isclass(value) else getattr(value, "__dict__", {})


def _held(value: Any) -> list[Any]:
    """Return an object's attributes, or a function's bound arguments, defaults and outer variables."""
    if isinstance(value, partial):
        return [*value.args, *value.keywords.values(), *_held(value.func)]
    if inspect.ismethod(value):
        return [value.__self__, *_held(value.__self__)]
    if not inspect.isfunction(value):
        return list(_attributes(value).values())
    held = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
    for cell in value.__closure__ or ():
        with suppress(ValueError):  # a variable that has no value yet
            held.append(cell.cell_contents)
    return held + [value.__globals__.get(name) for name in _global_names(value.__code__)]


def _global_names(code: Any) -> list[str]:
    """Return the global variables that some code reads, also in its comprehensions and inner functions."""
    names = [step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"]
    return names + [name for inner in filter(inspect.iscode, code.co_consts) for name in _global_names(inner)]


def _arguments(instance: Any) -> Node:
    """Return the attributes that are named like the constructor's parameters."""
    names = inspect.signature(type(instance).__init__).parameters
    return {name: value for name, value in _attributes(instance).items() if name in names}


def _class_of(value: Any) -> type:
    return value if inspect.isclass(value) else type(value)


def _code_of(value: Any) -> Any:
    value = value.func if isinstance(value, partial) else getattr(value, "rule", value)
    return getattr(value, "__code__", _class_of(value))


def name_of(value: Any, role: str) -> str:
    value = value.func if isinstance(value, partial) else value
    name = getattr(value, "__name__", type(value).__name__)
    return f"my_{role}" if name == "<lambda>" else name


def _is_function(value: Any) -> bool:
    return callable(value) and not inspect.isclass(value) and not isinstance(value, BASES)


def _is_plain(value: Any) -> bool:
    return type(value) in PLAIN and "${" not in str(value) and str(value) not in ("inf", "-inf", "nan")


def _identifier(name: str) -> str:
    """Return a name that Hydra reads as text, and that can be a file's."""
    name = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")
    is_text = name[:1].isalpha() and name.lower() not in ("null", "true", "false", "inf", "nan")
    return name if is_text else f"my_{name}"


def _free(wanted: str, taken: Collection[str]) -> str:
    names = itertools.chain([wanted], (f"{wanted}_{number}" for number in itertools.count(2)))
    return next(name for name in names if name.lower() not in {each.lower() for each in taken})


def _misfit(value: Any, role: str, kinds: str) -> UserError:
    what = f"The class {value.__name__}" if inspect.isclass(value) else f"A {type(value).__name__}"
    return UserError(f"{what} is no {role}. Give a name, {kinds}, or a function. See docs/extending.md.")
