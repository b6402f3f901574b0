"""A table's row: one decoder setting, with its seeds folded in."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean, stdev

import numpy as np

from pragdiv.metrics.significance import Interval, mean_interval, number_clusters, share_interval
from pragdiv.reporting import names
from pragdiv.reporting.sweeps import own_parameters
from pragdiv.storage.files import fingerprint
from pragdiv.storage.results import Cell, Record

log = logging.getLogger(__name__)

RowKey = tuple[str, tuple[tuple[str, str], ...]]
# The per-item column behind each score that has an interval, and the factor between them.
PER_ITEM = {"accuracy": ("correct", 100), "cider": ("cider", 1)}
NOT_DECODED = ("human", "predictions")
SAMPLERS = ("topk", "nucleus", "minp", "typical")


class Run:
    """A finished cell, in the forms that the statistics take."""

    def __init__(self, cell: Cell) -> None:
        self.cell, self.metrics = cell, cell.metrics
        self.decoder: str = cell.metrics["decoder"]
        self.parameters = own_parameters(cell)
        self.texts: list[str] = [prediction["text"] for prediction in cell.predictions]
        self.checkpoint = None if self.decoder in NOT_DECODED else cell.metrics.get("checkpoint_sha256")
        self.key: RowKey = (
            self.decoder,
            tuple(sorted((k, names.setting_text(v)) for k, v in self.parameters.items())),
        )

    @cached_property
    def digest(self) -> str:
        return fingerprint(self.texts)

    @cached_property
    def clusters(self) -> np.ndarray:
        return number_clusters(item["image_id"] for item in self.cell.items)

    @cached_property
    def per_item(self) -> dict[str, np.ndarray]:
        return {
            score: factor * np.array([item.get(column) for item in self.cell.items], dtype=float)
            for score, (column, factor) in PER_ITEM.items()
            if self.score(score) is not None and column in self.cell.items[0]
        }

    def score(self, key: str) -> float | None:
        value = self.metrics.get(key)
        return value if isinstance(value, int | float) else None


@dataclass(eq=False)
class Row:
    label: str
    runs: list[Run]

    @property
    def key(self) -> RowKey:
        return self.runs[0].key

    @property
    def decoder(self) -> str:
        return self.runs[0].decoder

    @property
    def parameters(self) -> Record:
        return self.runs[0].parameters

    @property
    def pragmatic(self) -> bool:
        return self.decoder not in (*names.BASELINES, *NOT_DECODED, *SAMPLERS)

    @property
    def steered(self) -> bool:
        return any(run.metrics.get("listener_steered") for run in self.runs)

    @property
    def title(self) -> str:
        return self.label + names.flag_marks({"listener_steered": self.steered})

    def mean(self, score: str) -> float | None:
        return fmean(values) if (values := self.values(score)) else None

    def spread(self, score: str) -> float | None:
        return stdev(values) if len(values := self.values(score)) > 1 else None

    def values(self, score: str) -> list[float]:
        return [value for run in self.runs if (value := run.score(score)) is not None]

    def per_item(self, score: str) -> np.ndarray | None:
        series = [run.per_item[score] for run in self.runs if score in run.per_item]
        return np.mean(series, axis=0) if series else None

    def interval(self, score: str) -> Interval | None:
        if (values := self.per_item(score)) is None:
            return None
        if score != "accuracy":
            ends = mean_interval(values, self.runs[0].clusters)
            return (max(ends[0], 0), ends[1]) if ends else None
        shares = share_interval(values / 100, self.runs[0].clusters)
        return (100 * shares[0], 100 * shares[1]) if shares else None

    def partners(self, run: Run) -> list[Run]:
        """This row's runs that may be paired with `run`: never those of another checkpoint."""
        return [
            own
            for own in self.runs
            if None in (own.checkpoint, run.checkpoint) or own.checkpoint == run.checkpoint
        ]


def distinct_runs(runs: Iterable[Run]) -> list[Run]:
    """One run for each checkpoint and seed, and one for each output that a checkpoint repeats."""
    by_seed: dict[tuple[object, ...], Run] = {}
    for run in runs:
        key = run.checkpoint, run.metrics.get("seed")
        earlier = by_seed.get(key)
        if earlier and earlier.digest != run.digest:
            log.warning("%s replaces %s: same settings, other text.", run.cell.folder, earlier.cell.folder)
        by_seed[key] = _merged(earlier, run) if earlier and earlier.digest == run.digest else run
    by_text: dict[tuple[object, ...], Run] = {}
    for run in by_seed.values():
        key = run.checkpoint, run.digest
        by_text[key] = _merged(by_text[key], run) if key in by_text else run
    return list(by_text.values())


def in_table_order(rows: Sequence[Row]) -> list[Row]:
    """The papers' decoders first, each from its mildest setting to its strongest, and the human row last."""
    known = list(names.DECODERS)

    def place(row: Row) -> tuple[object, ...]:
        keys = dict.fromkeys([*names.VARIANTS, "guide", *names.SYMBOLS, *sorted(row.parameters)])
        values = [(key, row.parameters.get(key)) for key in keys]
        settings = [
            ("", -value if key == "lambda" else value) if isinstance(value, int | float) else (str(value), 0)
            for key, value in values
        ]
        rank = known.index(row.decoder) if row.decoder in known else len(known)
        return row.decoder == "human", rank, row.decoder, settings

    return sorted(rows, key=place)


def _merged(first: Run, repeat: Run) -> Run:
    """A repeat is no more evidence, but it may have been given more scores."""
    added = [key for key in repeat.cell.scores if first.score(key) is None and repeat.score(key) is not None]
    if not added:
        return first
    cell = first.cell
    items = [more | item for item, more in zip(cell.items, repeat.cell.items, strict=True)]
    metrics = cell.metrics | {key: repeat.metrics[key] for key in added}
    return Run(replace(cell, metrics=metrics, items=items, scores=list(dict.fromkeys(cell.scores + added))))
