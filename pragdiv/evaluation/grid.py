"""From a sweep's arguments to the overrides of its cells."""

import itertools
import shlex
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from omegaconf import DictConfig

from pragdiv.config.hydra_internals import Catalogue, parse_axes
from pragdiv.config.job import Config, decoder_keys, refuse_unused
from pragdiv.config.schema import USUAL_PARAMETERS
from pragdiv.errors import UserError, nearest
from pragdiv.reporting.against import Against
from pragdiv.reporting.names import BASELINES
from pragdiv.storage.cells import Record, flattened

MAX_CELLS = 5000
OF_THE_REPORT = ("against", "choose", "choose_within", "choose_on", "examples")  # these make no axis

T = TypeVar("T")
Axes = dict[str, list[str]]  # each key's alternatives, as whole overrides
Overrides = tuple[str, ...]


class Grid:
    """The command line's axes. A decoder is crossed only with the parameters that it takes."""

    def __init__(self, arguments: Sequence[str], catalogue: Catalogue) -> None:
        axes, self.catalogue = axes_of(arguments), catalogue
        self.decoders = [value_of(choice) for choice in axes.pop("decoder", [])]
        if several := [key for key in OF_THE_REPORT if len(axes.get(key, ())) > 1]:
            remedy = "Write a list as 'examples=[3,7]'." if several == ["examples"] else "Give one."
            raise UserError(f"{several[0]}= holds for the whole sweep, and has several values. {remedy}")
        self.rival = self._rival(Against(value_of(axes["against"][0]))) if "against" in axes else {}
        named = (*self.decoders, *self.rival)
        keys = set(USUAL_PARAMETERS).union(*(decoder_keys(self._decoder(name)) for name in named))
        keys |= {key for key in axes if key.startswith("decoder.")}
        self.parameters = {key: values for key, values in axes.items() if key in keys}
        self.context = {key: values for key, values in axes.items() if key not in self.parameters}

    def decodings(self, lines: Sequence[str]) -> list[Overrides]:
        """Expand a grid's lines. The command's decoders narrow them, and its parameters replace theirs."""
        rows = []
        for axes in (axes_of(shlex.split(line)) for line in lines):
            rows += [(value_of(choice), axes) for choice in axes.pop("decoder")]
        if self.decoders:
            listed = {name for name, _ in rows}
            rows = [row for row in rows if row[0] in self.decoders]
            rows += [(name, {}) for name in self.decoders if name not in listed]
        self.refuse_unused([*(name for name, _ in rows), *self.rival])
        cells = limited(cell for name, axes in rows for cell in self._cells(name, axes | self.parameters))
        for name, axes in self.rival.items():
            wanted = {f"decoder={name}", *(values[0] for values in axes.values())}
            if not any(wanted <= set(cell) for cell in cells):
                cells += self._cells(name, self.parameters | axes)
        return list(dict.fromkeys(cells))

    def check(self, compose: Callable[[list[str]], DictConfig]) -> DictConfig:
        """Refuse a mistyped key at once, by composing the first cell. Return that cell's config."""
        decoding = self.decodings([])[0] if self.decoders else ()
        composed = compose([*crossed(self.context)[0], *decoding])
        Config.of(composed, self.catalogue)
        return composed

    def refuse_unused(self, names: Sequence[str]) -> None:
        decoders = {name: self._decoder(name) for name in names}
        refuse_unused(self.parameters, decoders)
        for key, values in self.parameters.items():
            if not any(self._takes(name, key, values[0]) for name in names):
                known = [path for node in decoders.values() for path in flattened(node, "decoder.")]
                raise UserError(f"No decoder of this sweep has {key}. {nearest(key, known)}")

    def _rival(self, against: Against) -> dict[str, Axes]:
        """Return the decoder that `against=` names with its parameters, since the sweep must run it too."""
        if (name := against.decoder_among(self.catalogue.names("decoder"))) is None:
            return {}
        keys = decoder_keys(self._decoder(name))
        axes = {key: [f"{key}={value}"] for key, value in against.settings_for(keys).items() if key in keys}
        return {name: axes} if axes or name not in BASELINES else {}

    def _cells(self, name: str, axes: Axes) -> list[Overrides]:
        taken = {key: values for key, values in axes.items() if self._takes(name, key, values[0])}
        return [(f"decoder={name}", *values) for values in crossed(taken)]

    def _decoder(self, name: str) -> Record:
        return self.catalogue.option("decoder", name)

    def _takes(self, name: str, key: str, override: str) -> bool:
        if not key.startswith("decoder."):
            return key in decoder_keys(self._decoder(name))
        place = key.rpartition(".")[0] if override.startswith("+") else key
        return any(f"{path}.".startswith(f"{place}.") for path in flattened(self._decoder(name), "decoder."))


def axes_of(arguments: Sequence[str]) -> Axes:
    return parse_axes(arguments, MAX_CELLS + 1)


def crossed(axes: Axes) -> list[Overrides]:
    return limited(itertools.product(*axes.values()))


def limited(cells: Iterable[T]) -> list[T]:
    taken = list(itertools.islice(cells, MAX_CELLS + 1))
    if len(taken) > MAX_CELLS:
        raise UserError(f"A sweep takes up to {MAX_CELLS:,} cells, and this one has more. Divide it.")
    return taken


def value_of(override: str) -> str:
    return override.partition("=")[2].strip("'\"")
