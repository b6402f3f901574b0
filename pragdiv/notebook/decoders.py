"""Turns a notebook's rules and decoders into config files, with their parameters as keys."""

import copy
import inspect
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from pragdiv.config.hydra_internals import Catalogue, Node
from pragdiv.config.job import interpolated
from pragdiv.config.schema import KEYS, USUAL_PARAMETERS
from pragdiv.config.supplied import Supplied
from pragdiv.decoding.human import Human
from pragdiv.errors import UserError
from pragdiv.listeners.base import Listener, ScoringListener
from pragdiv.listeners.held import held_digests
from pragdiv.metrics.base import Metric
from pragdiv.notebook.choices import (
    Choices,
    class_of,
    free_name,
    identifier,
    is_function,
    maker,
    members,
    misfit,
    name_of,
)
from pragdiv.notebook.functions import (
    Function,
    FunctionDecoder,
    FunctionRule,
)
from pragdiv.reporting.names import SCORES
from pragdiv.speakers.base import BaseSpeaker

PLAIN = (bool, int, float, str)
LITERAL = {"_target_": "pragdiv.decoding.rules.Literal"}
# Results have keys of these names, so a decoder's parameter cannot.
RESERVED = {*KEYS.keys() - USUAL_PARAMETERS.keys(), *SCORES, "cell", "label", "items", "task", "rule"}


class DecoderChoices(Choices):
    """`given` holds the call's keys, of which a decoder's class or function gets those that it has."""

    def __init__(self, catalogue: Catalogue, given: Collection[str]) -> None:
        super().__init__(catalogue)
        self.given = given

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

    def baseline(self, value: Any) -> tuple[str, str | None]:
        """Return what `against=` calls an object and, if it is a decoder, its name in the config."""
        if issubclass(class_of(value), Listener) or ("listener", id(value)) in self._names:
            return self._model("listener", None, value), None
        option = self._names.get(("decoder", id(value))) or self._decoder(None, value)
        if (supplied := self.targets.get(f"notebook.decoder.{option}")) is None:
            return option, option
        settings = (f"{key}={setting}" for key, setting in supplied.settings.items())
        return " ".join([supplied.name, *settings]), option

    def _decoder(self, name: str | None, value: Any, host: str | None = None) -> str:
        """Add a decoder. A rule or a search takes its place in the file of `host`, by default beam's."""
        if isinstance(value, str) and not host:
            return value
        if issubclass(class_of(value), Human):  # which pragdiv must know by its class
            return "human"
        if not host and (known := self._names.get(("decoder", id(value)))):
            return known
        subject = value if inspect.isclass(value) else getattr(value, "rule", value)
        wanted = name or name_of(subject, "rule")
        part, make, parameters = self._decoding(value, wanted)
        if host and part != "rule":
            raise misfit(value, "rule", "an instance or subclass of Rule")
        file = copy.deepcopy(self._file(host or "beam")) if part else {}
        fixed = getattr(value, "keywords", {}) if is_function(value) else _arguments(subject)
        keys, defaults = self._parameters([each for each in parameters if each.name not in fixed], wanted)
        settings, held = self._settings(fixed, file), held_digests(value)
        guide = getattr(value, "guide", None)  # as a `Reranker` has
        if isinstance(guide, ScoringListener) and "guide" not in (*keys, *interpolated(file)):
            settings["guide"] = self._model("listener", None, guide)
        wanted += f" with {host}" if host not in (None, "beam") else ""
        option = self._option("decoder", identifier(wanted), value)
        shown = self._label(wanted, value, settings | defaults)
        node = self._node("decoder", option, Supplied(shown, value, make, settings, held)) | keys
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
        is_other = issubclass(class_of(value), (str, bytes, Metric, Listener, BaseSpeaker))
        if part is not None and not is_other:
            make = maker(value)
            return part, make, list(inspect.signature(make).parameters.values())
        if not is_function(value):
            raise misfit(value, "decoder", "an instance or subclass of Rule, Search or Describer")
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

    def _label(self, wanted: str, value: Any, settings: Node) -> str:
        """Return a decoder's name in results. It is shared only by other settings of the same code."""
        rivals = [
            (each.name, _code_of(each.source), each.settings | self._defaults(target))
            for target, each in self.targets.items()
            if target.startswith("notebook.decoder.")
        ]
        taken = {name for name, code, other in rivals if code is not _code_of(value) or other == settings}
        return free_name(wanted, {*taken, *self.catalogue.names("decoder")})

    def _defaults(self, target: str) -> Node:
        file = self._files["decoder", target.rpartition(".")[2]]
        return {key: value for key, value in file.items() if key != "decoder"}

    def _file(self, decoder: str) -> Node:
        return self._files.get(("decoder", decoder)) or self.catalogue.file("decoder", decoder)


def _holder(node: Node, part: str) -> Node:
    """Return the node that has a decoder's rule or search: its own, or its proposer's."""
    return node if part in node else node.get("proposer", node)


def _arguments(instance: Any) -> Node:
    """Return the attributes that are named like the constructor's parameters."""
    attributes = {} if inspect.isclass(instance) else getattr(instance, "__dict__", {})
    names = inspect.signature(type(instance).__init__).parameters
    return {name: value for name, value in attributes.items() if name in names}


def _code_of(value: Any) -> Any:
    value = value.func if isinstance(value, partial) else getattr(value, "rule", value)
    return getattr(value, "__code__", class_of(value))


def _is_plain(value: Any) -> bool:
    return type(value) in PLAIN and "${" not in str(value) and str(value) not in ("inf", "-inf", "nan")
