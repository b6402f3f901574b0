"""From a sweep's arguments to its cells, all checked before the first one starts."""

import itertools
import json
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from omegaconf import DictConfig, open_dict

from pragdiv.commands.forecast import Work
from pragdiv.config import Config, own_keys, parameter_keys, refuse_unused
from pragdiv.errors import UserError, nearest
from pragdiv.hydra_internals import Catalogue, key_of, parse_axes, quoted
from pragdiv.progress import progress
from pragdiv.storage.results import PlannedCell, Record, flattened

if TYPE_CHECKING:  # These import torch, which a mistyped key should not wait for.
    from pragdiv.evaluation.cell import Evaluation
    from pragdiv.session import Memory, Session

MAX_CELLS = 5000
OF_A_FILE = ("predictions", "columns")  # keys that a baseline does without
PLANNED = ("cell", "label", "dataset", "split", "decoder", "distractors", "seed")

Axes = dict[str, list[str]]  # each key's alternatives, as whole overrides
Overrides = tuple[str, ...]


class Grid:
    """The command's own axes. A decoder is crossed with its own parameters only."""

    def __init__(self, arguments: Sequence[str], catalogue: Catalogue) -> None:
        axes, self.catalogue = _axes(arguments), catalogue
        self.decoders = [_value(choice) for choice in axes.pop("decoder", [])]
        keys = parameter_keys(catalogue).union(*(own_keys(self._decoder(name)) for name in self.decoders))
        self.parameters = {key: own for key, own in axes.items() if key in keys or key.startswith("decoder.")}
        self.context = {key: own for key, own in axes.items() if key not in self.parameters}

    def decodings(self, lines: Sequence[str]) -> list[Overrides]:
        """The command's decoders narrow a grid's lines, and its parameters replace theirs."""
        rows = []
        for axes in (_axes(shlex.split(line)) for line in lines):
            rows += [(_value(choice), axes) for choice in axes.pop("decoder")]
        if self.decoders:
            listed = {name for name, _ in rows}
            rows = [row for row in rows if row[0] in self.decoders]
            rows += [(name, {}) for name in self.decoders if name not in listed]
        self.refuse_unused([name for name, _ in rows])
        cells = (cell for name, axes in rows for cell in self._cells(name, axes | self.parameters))
        return list(dict.fromkeys(_limited(cells)))

    def refuse_unused(self, names: Sequence[str]) -> None:
        decoders = {name: self._decoder(name) for name in names}
        refuse_unused(self.parameters, decoders, self.catalogue)
        for key, values in self.parameters.items():
            if not any(self._takes(name, key, values[0]) for name in names):
                known = [own for node in decoders.values() for own in flattened(node, "decoder.")]
                raise UserError(f"No decoder of this sweep has {key}. {nearest(key, known)}")

    def _cells(self, name: str, axes: Axes) -> list[Overrides]:
        own = {key: values for key, values in axes.items() if self._takes(name, key, values[0])}
        return [(f"decoder={name}", *values) for values in _crossed(own)]

    def _decoder(self, name: str) -> Record:
        return self.catalogue.option("decoder", name)

    def _takes(self, name: str, key: str, override: str) -> bool:
        if not key.startswith("decoder."):
            return key in own_keys(self._decoder(name))
        place = key.rpartition(".")[0] if override.startswith("+") else key
        return any(f"{own}.".startswith(f"{place}.") for own in flattened(self._decoder(name), "decoder."))


@dataclass
class Job:
    overrides: Overrides
    folder: str
    evaluation: "Evaluation"

    @property
    def plan(self) -> PlannedCell:
        (_, record, parameters), config = self.evaluation.description, self.evaluation.session.config
        settings = {key: record[key] for key in (*PLANNED, *parameters)}
        return PlannedCell(folder=self.folder, settings=settings, baseline=config.baseline)

    @property
    def work(self) -> Work:
        games, generator = self.evaluation.games, self.evaluation.generator
        if generator is None:
            return Work(len(games), 0)
        decoder = getattr(generator.decoder, "proposer", generator.decoder)
        in_context = getattr(decoder, "uses_distractors", True)
        referents = sum(len(game.referents) for game in games) if in_context else len(games)
        slots = getattr(getattr(decoder, "search", None), "slots", None) or 1
        return Work(len(games), referents * slots)


class Planner:
    def __init__(self, compose: Callable[[list[str]], DictConfig], grid: Grid, local: bool) -> None:
        self.compose, self.grid, self.local = compose, grid, local
        self._memory: Memory | None = None

    def jobs(self) -> list[Job]:
        """The cells, and after them the baselines that the report would otherwise lack."""
        for decoding in self.grid.decodings([])[:1] if self.grid.decoders else ():
            Config.of(self.compose([*_crossed(self.grid.context)[0], *decoding]), self.grid.catalogue)
        cells = _limited((context, own) for context, decodings in self._contexts() for own in decodings)
        checked = progress("Checking cells", items=cells, leave=False)
        jobs = [self._job(number, context + own) for number, (context, own) in enumerate(checked)]
        by_context: dict[Overrides, list[Evaluation]] = {}
        for (context, _), job in zip(cells, jobs, strict=True):
            plain = tuple(own for own in context if key_of(own).partition(".")[0] not in OF_A_FILE)
            by_context.setdefault(plain, []).append(job.evaluation)
        for context, members in by_context.items():
            present = [own.description.identity.decoder for own in members]
            for decoding in _baselines(members):
                place = f"hydra.sweep.subdir=baselines/{len(jobs) - len(cells)}"
                job = self._job(len(jobs), (*context, *decoding, "baseline=true", place))
                jobs += [job] * (job.evaluation.description.identity.decoder not in present)
        if len({job.folder for job in jobs}) < len(jobs):
            raise UserError(
                "hydra.sweep.subdir gives several cells one folder. Leave it out, to number them."
            )
        return jobs

    def _contexts(self) -> Iterator[tuple[Overrides, list[Overrides]]]:
        """Everything but the decoder, pinned to today's newest models, and what to decode there."""
        for context in _crossed(self.grid.context):
            session = self._session(self.compose(list(context)))
            config = session.config
            if config.predictions and not self.grid.decoders:
                self.grid.refuse_unused([])
                decodings: list[Overrides] = [()]
                common: Axes = {}
            else:
                lines, common = self._lines(session)
                decodings = [own + self._guide_pin(session, own) for own in self.grid.decodings(lines)]
            if config.separate_splits:
                names = session.data.corpus.split_names(session.split)
                common |= {"split": [f"split={quoted(name)}" for name in names]}
            pinned = context + self._pins(session)
            for own in _crossed(common):
                yield (*(kept for kept in pinned if key_of(kept) not in map(key_of, own)), *own), decodings

    def _lines(self, session: "Session") -> tuple[list[str], Axes]:
        from pragdiv.data.distractors import resolve_context

        config = session.config
        if self.grid.decoders and not config.grid:
            return [], {}
        usual = (
            "pretrained" if session.is_pretrained else session.data.default_grid or session.data.corpus.task
        )
        grid = self.grid.catalogue.option("grids", config.grid or usual)
        count, _ = resolve_context(session.data.corpus, session.split, None, config.distractor_source)
        fixed = config.given | ({"distractors"} if count == "all" else set())
        common = _axes(shlex.split(grid.get("common", "")))
        described = any(item.references for item in session.data.corpus.items(session.split))
        lines = [line for line in grid["cells"] if described or line != "decoder=human"]
        return lines, {key: values for key, values in common.items() if key not in fixed}

    def _pins(self, session: "Session") -> Overrides:
        """A model that finishes training halfway through must not take over."""
        config = session.config
        trained = [node for node in session.listener_nodes.values() if node.get("trained")]
        pins = {"listener_checkpoint": session.trained_listener(trained[0], "listener") if trained else None}
        pins["checkpoint"] = None if config.speaker else session.checkpoint
        named = [] if config.choices.get("dataset") else [f"dataset={session.dataset}"]
        # What follows from the predictions must hold for their baselines too.
        named += [f"split={session.split}"] if session.split != config.split else []
        if session.columns.get("dataset"):
            own = {f"dataset.columns.{role}": name for role, name in session.data_node["columns"].items()}
            named += [f"{key}={quoted(name)}" for key, name in own.items() if key not in config.given]
        return *named, *(f"{k}={quoted(path)}" for k, path in pins.items() if path and not getattr(config, k))

    def _guide_pin(self, session: "Session", decoding: Overrides) -> Overrides:
        values = {key_of(override): _value(override) for override in decoding}
        guided = "guide" in own_keys(self.grid.catalogue.option("decoder", values["decoder"]))
        if not guided or "guide_checkpoint" in values:
            return ()
        config, preset = session.config, self.grid.catalogue.file("decoder", values["decoder"])
        node = config.option("listener", values.get("guide") or preset.get("guide") or config.guide)
        path = session.trained_listener(node, "guide")
        return (f"guide_checkpoint={quoted(path)}",) if path else ()

    def _job(self, number: int, overrides: Overrides) -> Job:
        from pragdiv.evaluation.cell import Evaluation

        composed = self.compose(list(overrides))
        with open_dict(composed):
            composed.hydra.job.num = composed.hydra.job.id = number
        return Job(overrides, str(composed.hydra.sweep.subdir), Evaluation(self._session(composed)))

    def _session(self, composed: DictConfig) -> "Session":
        config = Config.of(composed, self.grid.catalogue)
        from pragdiv.session import Memory, Session

        self._memory = self._memory or Memory(for_command=True)
        # The machine that submits jobs need not have their GPU.
        return Session(config, self._memory, device=None if self.local else "cpu")


def _baselines(cells: Sequence["Evaluation"]) -> list[Overrides]:
    """Greedy and beam search as long, and beams as wide, as each cell, but otherwise plain. Then people."""
    session, widths = cells[0].session, dict[Overrides, list[Overrides]]()
    for cell in cells if session.config.speaker or session.checkpoint else ():
        search = {
            key: f"{key}={json.dumps(value)}" for key, value in cell.description.identity.search.items()
        }
        width = search.pop("beam_width", None)
        if cell.generator or not any(own.generator for own in cells):
            own = widths.setdefault(tuple(search.values()), [])
            own += [(width,)] if width and cell.description.record["decoder"] != "greedy" else []
    greedy = [("decoder=greedy", *shared) for shared in widths]
    beams = [("decoder=beam", *shared, *width) for shared, own in widths.items() for width in own or [()]]
    human = [("decoder=human",)] if all(game.references for game in session.games) else []
    return list(dict.fromkeys([*greedy, *beams, *human]))


def _axes(arguments: Sequence[str]) -> Axes:
    return parse_axes(arguments, MAX_CELLS + 1)


def _crossed(axes: Axes) -> list[Overrides]:
    return _limited(itertools.product(*axes.values()))


def _limited(cells: Iterable[tuple]) -> list[tuple]:
    taken = list(itertools.islice(cells, MAX_CELLS + 1))
    if len(taken) > MAX_CELLS:
        raise UserError(f"A sweep takes up to {MAX_CELLS:,} cells, and this one has more. Divide it.")
    return taken


def _value(override: str) -> str:
    return override.partition("=")[2].strip("'\"")
