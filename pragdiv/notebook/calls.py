"""From the keyword arguments of one call of `Lab` to the overrides that a command would get."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pragdiv.config.hydra_internals import Catalogue, as_override, explanation, written
from pragdiv.config.job import Config, decoder_keys
from pragdiv.config.schema import KEYS
from pragdiv.data.given import GAMES, GivenGames
from pragdiv.data.user_files.rows import column_name
from pragdiv.errors import UserError, python_value
from pragdiv.evaluation.memory import Memory
from pragdiv.evaluation.session import Session
from pragdiv.notebook.choices import name_of
from pragdiv.notebook.decoders import DecoderChoices
from pragdiv.notebook.ownership import without_data_options

# A list is one value of these keys. For any other key of a sweep, it holds the values to try.
TAKING_LISTS = ("metrics", "photo_metrics", "listener", "split", "where", "images", "examples", "rewards")


@dataclass
class Call:
    """One call's options, in which every object has been replaced by its name in `catalogue`."""

    catalogue: Catalogue
    memory: Memory
    values: dict[str, Any]

    def session(self) -> Session:
        composed = self.catalogue.compose("evaluate", self.overrides())
        return Session(Config.of(composed, self.catalogue), self.memory)

    def overrides(self, swept: Collection[str] = ()) -> list[str]:
        """Return the command's arguments. A list among the keys in `swept` becomes an axis."""
        decoders = self.values.get("decoder") or []
        decoders = [decoders] if isinstance(decoders, str) else decoders
        added = {key for name in decoders for key in decoder_keys(self.catalogue.option("decoder", name))}
        overrides = []
        for key, value in self.values.items():
            is_axis = key in swept and isinstance(value, list)
            if is_axis and key in TAKING_LISTS:  # whose axis is a list of lists
                is_axis = any(isinstance(member, list) for member in value)
            if is_axis and not value:
                raise UserError(f"{key} is an empty list. Give it a value, or leave it out.")
            override = f"{key}={','.join(map(written, value if is_axis else [value]))}"
            overrides.append(f"++{override}" if key in added - KEYS.keys() else as_override(override))
        return overrides


@contextmanager
def call(
    catalogue: Catalogue,
    memory: Memory,
    options: Mapping[str, Any],
    games: GivenGames | None = None,
    dataset: str = "",
    sweeping: bool = False,
) -> Iterator[Call]:
    """Yield the call with these options. `games` take the place of `dataset`, if they are given."""
    values = {key_named(name): value for name, value in options.items()}
    choices, before = (
        DecoderChoices(catalogue, set(values)),
        (memory.games, memory.properties, memory.unfinished),
    )
    if games:
        values = without_data_options(values, games.is_related)
        values["dataset"] = choices.supply(
            "dataset", GAMES, games, related=dataset if games.is_related else GAMES
        )
    properties: dict[str, Callable[..., Any]] = {}
    for key in ("by", "cluster"):
        if callable(function := values.get(key)):
            values[key] = column_name(name_of(function, "group" if key == "by" else key))
            properties[values[key]] = function
    values = _with_names(values, choices, sweeping)
    try:
        memory.games, memory.properties, memory.unfinished = (), properties, None
        with choices.installed() as extended:
            yield Call(extended, memory, {key: _plain(key, value) for key, value in values.items()})
    finally:  # a user's function may call the lab in the middle of another call
        memory.games, memory.properties, memory.unfinished = before


@contextmanager
def as_user_errors() -> Iterator[None]:
    """Raise Hydra's complaints as the commands word them."""
    try:
        yield
    except Exception as error:
        if isinstance(error, UserError) or (message := explanation(error)) is None:
            raise
        raise UserError(message) from error


def key_named(argument: str) -> str:
    """Return the key that a keyword argument stands for, such as `lambda` for `lambda_`."""
    if argument == "decoder.rule":
        return "rule"
    return argument if argument.endswith("_target_") else argument.removesuffix("_")


def _with_names(values: dict[str, Any], choices: DecoderChoices, sweeping: bool) -> dict[str, Any]:
    values = values | (choices.weighted(values["rewards"]) if "rewards" in values else {})
    values = {key: choices.named(key, value) for key, value in values.items()}
    decoders = choices.decoders(values.pop("decoder", None), values.pop("rule", None), sweeping)
    if not isinstance(against := values.get("against"), str | None):
        values["against"], rival = choices.baseline(against)
        decoders += [rival] if rival and decoders and rival not in decoders else []
    if len(decoders) > 1 and not sweeping:
        raise UserError(f"This call takes one decoder, and got {len(decoders)}. For several, use lab.sweep.")
    return values | ({"decoder": decoders if sweeping else decoders[0]} if decoders else {})


def _plain(key: str, value: Any) -> Any:
    """Return a value that a command line could hold."""
    value = python_value(value)
    if value is None or isinstance(value, str | int | float | Path):
        return value
    if isinstance(value, Mapping):
        return {name: _plain(key, member) for name, member in value.items()}
    if isinstance(value, Collection):
        return [_plain(key, member) for member in (sorted(value) if isinstance(value, set) else value)]
    raise UserError(
        f"{key} takes a number, a text or a list of them, and got a {type(value).__name__}. "
        "To hand an object to your own class or function, make an instance, or use functools.partial."
    )
