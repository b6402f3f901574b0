"""From a sweep's arguments to its cells. A decoder is crossed with its own parameters only."""

import itertools
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from hydra.core.override_parser.overrides_parser import OverridesParser

from pragdiv.commands.building import Node
from pragdiv.commands.request import key_of, own_keys, parameter_keys, refuse_unused, written_option
from pragdiv.errors import UserError

MAX_CELLS = 5000
BASELINES = ("greedy", "beam", "human")

Axes = dict[str, list[str]]  # each key's alternatives, as whole overrides
Overrides = tuple[str, ...]


def parse_axes(arguments: Sequence[str]) -> Axes:
    axes = {}
    for override in OverridesParser.create().parse_overrides(list(arguments)):
        key = override.get_key_element()
        if not override.is_sweep_override():
            alternatives = [str(override.input_line)]
        elif override.is_discrete_sweep():
            values = itertools.islice(override.sweep_string_iterator(), MAX_CELLS + 1)
            alternatives = [f"{key}={value}" for value in values]
        else:
            raise UserError(f"{override.input_line} has no fixed values. List them, as in alpha=0.5,1,5.")
        axes[key_of(key)] = list(dict.fromkeys(alternatives))
    return axes


def crossed(axes: Axes) -> list[Overrides]:
    return limited(itertools.product(*axes.values()))


def limited(cells: Iterable[Overrides]) -> list[Overrides]:
    taken = list(itertools.islice(cells, MAX_CELLS + 1))
    if len(taken) > MAX_CELLS:
        raise UserError(f"A sweep takes up to {MAX_CELLS:,} cells, and this one has more. Divide it.")
    return taken


def value_of(override: str) -> str:
    return override.partition("=")[2].strip("'\"")


@dataclass
class Grid:
    """The command's own axes, divided into those that concern decoders and the rest."""

    decoders: list[str]
    parameters: Axes
    context: Axes

    @classmethod
    def of(cls, arguments: Sequence[str]) -> "Grid":
        axes = parse_axes(arguments)
        decoders = [value_of(choice) for choice in axes.pop("decoder", [])]
        keys = {*parameter_keys(), *(key for name in decoders for key in own_keys(_decoder(name)))}
        parameters = {
            key: values for key, values in axes.items() if key in keys or key.startswith("decoder.")
        }
        return cls(
            decoders, parameters, {key: values for key, values in axes.items() if key not in parameters}
        )

    def decodings(self, lines: Sequence[str]) -> list[Overrides]:
        """The command's decoders narrow a grid's lines, and its parameters replace theirs."""
        rows = []
        for axes in (parse_axes(shlex.split(line)) for line in lines):
            rows += [(value_of(choice), axes) for choice in axes.pop("decoder")]
        if self.decoders:
            listed = {name for name, _ in rows}
            rows = [row for row in rows if row[0] in self.decoders]
            rows += [(name, {}) for name in self.decoders if name not in listed]
        self.refuse_unused([name for name, _ in rows])
        cells = (cell for name, axes in rows for cell in self._cells(name, axes | self.parameters))
        return list(dict.fromkeys(limited(cells)))

    def baselines(self, name: str) -> list[Overrides]:
        """As wide and as long as the cells that they stand beside, but otherwise plain."""
        shared = ("beam_width", "max_length", "allow_unknown")
        return self._cells(name, {key: values for key, values in self.parameters.items() if key in shared})

    def refuse_unused(self, names: Sequence[str]) -> None:
        refuse_unused(frozenset(self.parameters), {name: _decoder(name) for name in names})
        for key, values in self.parameters.items():
            if not any(_takes(name, key, values[0]) for name in names):
                raise UserError(f"No decoder of this sweep has {key}. Check its spelling, or remove it.")

    def _cells(self, name: str, axes: Axes) -> list[Overrides]:
        own = {key: values for key, values in axes.items() if _takes(name, key, values[0])}
        return [(f"decoder={name}", *values) for values in crossed(own)]


def _decoder(name: str) -> Node:
    return written_option("decoder", name)


def _takes(name: str, key: str, override: str) -> bool:
    node = _decoder(name)
    if not key.startswith("decoder."):
        return key in own_keys(node)
    path = key.split(".")[1:]
    for step in path[:-1] if override.startswith("+") else path:
        if not isinstance(node, dict) or step not in node:
            return False
        node = node[step]
    return True
