"""One job's settings, checked once and before any work."""

import inspect
import logging
import re
import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ValidationError

from pragdiv.config.building import classes
from pragdiv.config.hydra_internals import CHOSEN_LATER, Catalogue, Node, key_of, without_hydra
from pragdiv.config.schema import KEYS, NESTED, USUAL_PARAMETERS, Settings
from pragdiv.config.supplied import supplied_in
from pragdiv.errors import UserError, check_number, nearest, similar
from pragdiv.keys import refuse_keys
from pragdiv.progress import say_once
from pragdiv.storage.cells import flattened

log = logging.getLogger(__name__)

PICTURES = "pictures"  # the data set of images=
SERVER = "server"  # the speaker behind server.url
PRETRAINED_MAPPINGS = ("pretrained.processor", "pretrained.device_map", "pretrained.quantization_config")
TRAINER = "pytorch_lightning.trainer.trainer.Trainer"


@dataclass(kw_only=True)
class Config(Settings):
    """One job's checked settings, and where they came from."""

    command: str
    resolved: Node  # as results record it
    written: Node  # with its interpolations
    choices: dict[str, Any]  # the file chosen for each group
    given: frozenset[str]  # the keys that the user typed
    overrides: list[str]  # as the user typed them
    config_name: str  # the file that they were applied to
    catalogue: Catalogue
    listeners: dict[str, Node]  # by name; empty for the data set's own
    usual: Node = field(default_factory=USUAL_PARAMETERS.copy)  # the decoders' defaults on this data set

    @classmethod
    def of(cls, config: DictConfig, catalogue: Catalogue | None = None) -> "Config":
        """Check a job's config, or a whole one with its `hydra` node."""
        hydra, settings = config.hydra if "hydra" in config else HydraConfig.get(), without_hydra(config)
        resolved: Any = OmegaConf.to_container(settings, resolve=True, throw_on_missing=True)
        refuse_keys(flattened(resolved))
        written: Any = OmegaConf.to_container(settings)
        catalogue = catalogue or Catalogue.of(hydra)
        added = [key_of(override) for override in hydra.overrides.task if override.startswith("+")]
        choices = dict(hydra.runtime.choices)
        command = "sweep" if "baseline" in written else "evaluate" if "decoder" in written else "train"
        _refuse_unknown(written, [name for name in added if name not in choices], catalogue, command)
        given = frozenset(map(key_of, hydra.overrides.task))
        listeners = {choices.get("listener") or "": resolved["listener"]} if resolved.get("listener") else {}
        if listeners and not choices.get("listener") and (names := catalogue.listed("listener", hydra)):
            listeners = _told_apart(names, written, resolved["listener"], given, catalogue)
            resolved["listener"] = listeners[names[0]]
        values = {name: _checked(name, resolved) for name in KEYS}
        nested: Node = {
            name: kind(**{entry.name: values.pop(f"{name}.{entry.name}") for entry in fields(kind)})
            for name, kind in NESTED.items()
        }
        job = cls(
            **{KEYS[name].name: value for name, value in values.items()},
            **nested,
            command=command,
            resolved=resolved,
            written=written,
            choices=choices,
            given=given,
            overrides=list(hydra.overrides.task),
            config_name=str(hydra.job.config_name),
            catalogue=catalogue,
            listeners=listeners,
        )
        has_usual_decoder = choices.get("decoder") == "beam" and "decoder" not in given
        return job.with_decoder("greedy") if job.speaker == SERVER and has_usual_decoder else job

    def __post_init__(self) -> None:
        if self.speaker and self.checkpoint:
            raise UserError("speaker= and checkpoint= each name what to evaluate. Give one of them.")
        if self.predictions and "decoder" in self.given:
            raise UserError("predictions= scores a file, so there is nothing to decode. Remove decoder=.")
        if self.images is not None and (name := self.choices.get("dataset")) not in (None, PICTURES):
            raise UserError(
                f"images= needs no data set, so dataset={name} has no effect. Did you mean dataset.images=?"
            )
        misfits = ("backbone", "sentinel_reset") if self.speaker else ("pretrained",)
        if unused := sorted(name for name in self.given if _within(name, misfits)):
            raise UserError(
                f"{unused[0]} does not apply to this kind of speaker. Remove it, or change speaker=."
            )

    def path(self, name: str) -> Path:
        return Path(getattr(self, name)).expanduser().absolute()

    def with_decoder(self, name: str, **parameters: Any) -> "Config":
        """Return these settings with another decoder, whose parameters default to the top-level keys."""
        node = self.catalogue.option("decoder", name)
        values = {key: _select(self.resolved, key) for key in (*interpolated(node), "seed")} | parameters
        decoder = _option("decoder", name, values, self.catalogue)
        return replace(
            self,
            decoder=decoder,
            resolved=self.resolved | values | {"decoder": decoder},
            written=self.written | values | {"decoder": node},
            choices=self.choices | {"decoder": name},
            given=frozenset(key for key in self.given if not key.startswith("decoder.")),
        )

    def with_defaults(self, defaults: Mapping[str, Any], kept: Iterable[str] = ()) -> "Config":
        """Return the settings with these defaults for the decoder's keys that are not set or `kept`."""
        stated = self.given.union(kept, self.catalogue.file("decoder", self.choices["decoder"]))
        unset = [key for key in defaults if key not in stated and self.written[key] == self.usual[key]]
        values = {key: defaults[key] for key in unset}
        decoder = OmegaConf.to_container(OmegaConf.create(self.written | values)["decoder"], resolve=True)
        return replace(
            self,
            **{KEYS[key].name: value for key, value in values.items()},
            decoder=decoder,
            resolved=self.resolved | values | {"decoder": decoder},
            written=self.written | values,
            usual=self.usual | dict(defaults),
        )

    def option(self, group: str, name: str) -> Node:
        """Return a group's file, resolved as if it had been chosen."""
        return _option(group, name, self.written, self.catalogue)

    @property
    def decoder_name(self) -> str:
        """The name that results record. A notebook's rule or decoder goes by its own."""
        return next((each.name for each in supplied_in(self.decoder)), self.choices["decoder"])

    @cached_property
    def parameters(self) -> Node:
        """The decoder's parameters as it gets them: the keys that its file names, and those set in it."""
        paths = sorted(name for name in self.given if name.startswith("decoder."))
        inner = {path: _select(self.resolved, path) for path in paths}
        named = {name: _select(self.resolved, name) for name in decoder_keys(self.written["decoder"])}
        named.pop("guide_checkpoint", None)
        for each in supplied_in(self.decoder):
            named |= each.settings
        return flattened(named | {name: inner[path] for path, name in self._replaced.items()} | inner)

    @cached_property
    def changed(self) -> list[str]:
        """The parameters that are not at their defaults."""
        preset = self.catalogue.file("decoder", self.choices["decoder"])
        usual = self.usual | {name: value for name, value in preset.items() if name in USUAL_PARAMETERS}
        stated = {name: value for name, value in self.parameters.items() if name not in self._replaced}
        return [name for name, value in stated.items() if name not in usual or usual[name] != value]

    @cached_property
    def _replaced(self) -> dict[str, str]:
        """`decoder.rule.lam=0.3` takes the place of `${lambda}`, and so is the value of lambda."""
        preset = flattened(self.catalogue.option("decoder", self.choices["decoder"]), "decoder.")
        places = {path: re.fullmatch(r"\$\{([\w.]+)\}", str(preset[path])) for path in self.given & {*preset}}
        return {path: found[1] for path, found in places.items() if found and found[1] != "seed"}


def interpolated(node: Any) -> list[str]:
    return list(dict.fromkeys(re.findall(r"\$\{(?:oc\.select:)?(\w[\w.]*)[},]", str(node))))


def decoder_keys(decoder: Node) -> list[str]:
    """Return the keys that a decoder's file names."""
    names = [name for name in interpolated(decoder) if name != "seed"]
    return names + ["guide_checkpoint"] * ("guide" in names)


def refuse_unused(given: Iterable[str], decoders: dict[str, Node]) -> None:
    used = {name for decoder in decoders.values() for name in decoder_keys(decoder)}
    if unused := sorted(set(given) & USUAL_PARAMETERS.keys() - used):
        takes = f"It takes: {', '.join(sorted(used))}." if used else "It takes no parameters."
        subject = f"decoder={','.join(decoders)}" if decoders else "predictions="
        raise UserError(
            f"{subject} does not use {unused[0]}. {takes} "
            f"Remove {unused[0]}, or choose a decoder that uses it."
        )


def describe_keys(config: DictConfig) -> str:
    """Return each of a command's keys with its value and meaning, for --help."""
    written: Any = OmegaConf.to_container(without_hydra(config))
    lines = []
    for name, entry in KEYS.items():
        if name.partition(".")[0] in (*written, *CHOSEN_LATER):
            value, choices = _select(written, name), " or ".join(entry.metadata["choices"])
            shown = "…" if isinstance(value, dict) else "null" if value is None else str(value)
            shown = shown.lower() if isinstance(value, bool) else shown
            meaning = f"{entry.metadata['meaning']}{': ' if choices else ''}{choices}."
            lines += [f"  {name}={shown}", *textwrap.wrap(meaning, 100, initial_indent=" " * 6)]
    return "\n".join(lines)


def _option(group: str, name: str, written: Node, catalogue: Catalogue) -> Any:
    merged = OmegaConf.create(written | {group: catalogue.option(group, name)})
    return OmegaConf.to_container(merged[group], resolve=True)


def _told_apart(
    names: list[str], written: Node, merged: Node, given: Iterable[str], catalogue: Catalogue
) -> dict[str, Node]:
    """Hydra merges the files of `listener=[a,b]`. A key that the user set goes to the first that has it."""
    nodes = {name: _option("listener", name, written, catalogue) for name in names}
    for key in {name.split(".")[1] for name in given if name.startswith("listener.")} & merged.keys():
        next((node for node in nodes.values() if key in node), nodes[names[0]])[key] = merged[key]
    return nodes


def _select(node: Any, name: str) -> Any:
    for step in name.split("."):
        node = node.get(step) if isinstance(node, Mapping) else None
    return node


def _checked(name: str, resolved: Node) -> Any:
    entry, value = KEYS[name], _select(resolved, name)
    if entry.type is Any or name.partition(".")[0] not in resolved:
        return value
    schema = _SCHEMAS[name.rpartition(".")[0]]
    try:
        schema[entry.name] = "" if "${" in str(value) and isinstance(value, str) else value
    except ValidationError as error:
        kinds = {bool: "true or false", float: "a number", int: "a whole number", str: "text"}
        allowed = getattr(entry.type, "__args__", [entry.type])
        wanted = next(text for kind, text in kinds.items() if kind in allowed)
        raise UserError(f"{name}={value} is of the wrong kind. Give {wanted}.") from error
    value = value if schema[entry.name] == "" else schema[entry.name]
    if value is not None and (span := entry.metadata["span"]):
        check_number(name, value, *span)
    if value is not None and (choices := entry.metadata["choices"]) and value not in choices:
        raise UserError(f"{name}={value} is unknown. Choose {' or '.join(choices)}.")
    return value


def _refuse_unknown(written: Node, added: list[str], catalogue: Catalogue, command: str) -> None:
    """A key is known if it is in the schema, something interpolates it, or its node's class takes it."""
    named = interpolated(written)
    for name in (name for name in flattened(written) if not _within(name, named)):
        place, target = _class_above(name, written)
        if target and (_within(name, added) or target == TRAINER):
            arguments = _arguments(target) if target == TRAINER or target.startswith("pragdiv.") else None
            taken = [f"{place}.{argument}" for argument in (*(arguments or ()), "_target_", "trained")]
            if arguments is not None and not _within(name, taken):
                raise UserError(f"{name} is not an argument of {target}. {nearest(name, taken)}")
            if target == TRAINER and command != "train":
                say_once(log, f"{name} has no effect, since nothing is trained here.", logging.WARNING)
        elif _within(name, added):
            is_setting = name in KEYS or _within(name, [*PRETRAINED_MAPPINGS, "server.options"])
            if not is_setting or name.partition(".")[0] not in catalogue.file(None, command):
                raise UserError(f"+{name} adds a key that nothing uses. {nearest(name, [*KEYS, *named])}")
        elif not _within(name, KEYS):
            # A file may set a key for a decoder that another job uses.
            if _within(
                name, interpolated([catalogue.option("decoder", d) for d in catalogue.names("decoder")])
            ):
                continue
            if similar(name, [*KEYS, *named], cutoff=0.7):  # close enough to be a slip, and no key of theirs
                raise UserError(
                    f"A config file sets {name}, which is no key. {nearest(name, [*KEYS, *named])}"
                )
            say_once(log, f"A config file sets {name}, which nothing uses.", logging.WARNING)


def _class_above(name: str, written: Node) -> tuple[str, str | None]:
    """Return the nearest node above a key that is built, and its class."""
    place = name.rpartition(".")[0] if name.partition(".")[0] in KEYS else ""
    while place and not (target := TRAINER if place == "trainer" else _select(written, f"{place}._target_")):
        place = place.rpartition(".")[0]
    return place, target if place else None


def _arguments(target: str) -> list[str] | None:
    """Return the names of a class's arguments, or None if it takes any."""
    parameters = inspect.signature(classes({"_target_": target})[0]).parameters
    return None if any(p.kind == p.VAR_KEYWORD for p in parameters.values()) else list(parameters)


def _within(name: str, parents: Iterable[str]) -> bool:
    return any(f"{name}.".startswith(f"{parent}.") for parent in parents)


_SCHEMAS = {name: OmegaConf.structured(kind) for name, kind in (NESTED | {"": Settings}).items()}
