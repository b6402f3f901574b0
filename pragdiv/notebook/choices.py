"""Turns a notebook's objects into config files, so that from there on the same code runs as for names."""

import copy
import inspect
import itertools
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from pragdiv.config.hydra_internals import Catalogue, Node
from pragdiv.config.supplied import Supplied, supplying
from pragdiv.decoding.rules import Rule
from pragdiv.errors import UserError
from pragdiv.listeners.base import Listener
from pragdiv.listeners.held import held_digests
from pragdiv.listeners.taking_part import first_digest
from pragdiv.metrics.base import Metric
from pragdiv.notebook.functions import (
    Function,
    FunctionListener,
    FunctionMetric,
    FunctionReward,
    FunctionSpeaker,
)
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


class Choices:
    """One call's objects. Each gets a name in its config group, and a file that names it as `_target_`."""

    def __init__(self, catalogue: Catalogue) -> None:
        self.catalogue = catalogue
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
        if key not in GROUPS or value is None or (isinstance(value, str | Path) and key not in LISTED):
            return value
        if isinstance(value, list) and value and all(isinstance(member, list) for member in value):
            return [self.named(key, member) for member in value]
        names = [
            member if isinstance(member, str | Path) else self._model(GROUPS[key], name, member)
            for name, member in members(value)
        ]
        if key in LISTED:
            self._refuse_unknown(key, names)
        is_one = len(names) == 1 and key not in LISTED and not isinstance(value, list | tuple)
        return names[0] if is_one else names

    def _refuse_unknown(self, group: str, names: list[Any]) -> None:
        known = self.catalogue.names(group)
        if unknown := [name for name in names if name not in known and (group, name) not in self._files]:
            raise UserError(f"{group}={unknown[0]} is unknown. Choose from: {', '.join(known)}.")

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

    def _model(self, group: str, name: str | None, value: Any) -> str:
        if known := self._names.get((group, id(value))):
            return known
        role, base, wrap = ROLES[group]
        wanted = identifier(name or name_of(value, role))
        option = self._option(group, wanted, value)
        # Only a metric's name in the config is shown nowhere, so its score need not avoid the built-in names.
        taken = {
            each.name for target, each in self.targets.items() if target.startswith(f"notebook.{group}.")
        }
        shown = free_name(wanted, taken) if group == "metrics" else option
        if issubclass(class_of(value), base):
            make = maker(value)
        elif is_function(value):
            make = maker(wrap(Function(value, shown, role)))
        else:
            raise misfit(value, role, f"an instance or subclass of {base.__name__.removeprefix('Base')}")
        if group == "listener" and is_function(value):
            first_digest(value)  # by which a decoder or a reward that holds it will know it
        make = make if group in LISTED else self._introduced(make, shown, value)
        node = self._node(group, option, Supplied(shown, value, make))
        self._files[group, option] = {group: {option: node} if group in LISTED else node}
        return option

    def _introduced(self, make: Callable[..., Any], name: str, source: Any) -> Callable[..., Any]:
        """Build a model once for each setting, and lend it for this call the name and digests it lacks."""
        made: dict[str, Any] = {}

        @wraps(make, updated=())
        def make_once(**arguments: Any) -> Any:
            if (settings := repr(arguments | {"runtime": None})) not in made:
                made[settings] = model = make(**arguments)
                subject = model if inspect.isclass(source) else source
                parts = held_digests(subject, functions=not isinstance(model, Listener))
                if not getattr(model, "digest", None):
                    self._lend(model, "digest", first_digest(subject))
                    self._lend(model, "is_vouched", False)
                if parts:
                    self._lend(model, "part_digests", (*model.part_digests, *parts))
                if not getattr(model, "name", None):
                    self._lend(model, "name", name)
            return made[settings]

        return make_once

    def _lend(self, model: Any, attribute: str, value: object) -> None:
        if attribute in (attributes := vars(model)):
            self._undo.callback(attributes.update, {attribute: attributes[attribute]})
        else:
            self._undo.callback(attributes.pop, attribute, None)
        attributes[attribute] = value

    def _option(self, group: str, wanted: str, value: Any) -> str:
        option = free_name(wanted, {*self.catalogue.names(group), *(n for g, n in self._files if g == group)})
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


def maker(value: Any) -> Callable[..., Any]:
    if inspect.isabstract(value):
        lacking = ", ".join(sorted(value.__abstractmethods__))
        raise UserError(f"{value.__name__} lacks: {lacking}. See docs/extending.md.")
    return value if inspect.isclass(value) else lambda: value


def class_of(value: Any) -> type:
    return value if inspect.isclass(value) else type(value)


def name_of(value: Any, role: str) -> str:
    value = value.func if isinstance(value, partial) else value
    name = getattr(value, "__name__", type(value).__name__)
    return f"my_{role}" if name == "<lambda>" else name


def is_function(value: Any) -> bool:
    return callable(value) and not inspect.isclass(value) and not isinstance(value, BASES)


def identifier(name: str) -> str:
    """Return a name that Hydra reads as text, and that can be a file's."""
    name = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")
    is_text = name[:1].isalpha() and name.lower() not in ("null", "true", "false", "inf", "nan")
    return name if is_text else f"my_{name}"


def free_name(wanted: str, taken: Collection[str]) -> str:
    names = itertools.chain([wanted], (f"{wanted}_{number}" for number in itertools.count(2)))
    return next(name for name in names if name.lower() not in {each.lower() for each in taken})


def misfit(value: Any, role: str, kinds: str) -> UserError:
    what = f"The class {value.__name__}" if inspect.isclass(value) else f"A {type(value).__name__}"
    return UserError(f"{what} is no {role}. Give a name, {kinds}, or a function. See docs/extending.md.")
