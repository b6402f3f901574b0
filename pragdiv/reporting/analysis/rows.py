"""The rows of a report. Each holds the results of one setting, folded over their seeds."""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from statistics import fmean, stdev
from typing import NamedTuple

import numpy as np

from pragdiv.reporting import names
from pragdiv.reporting.analysis.corpus_scores import CORPUS_SCORES
from pragdiv.reporting.analysis.result import Result
from pragdiv.stats.clusters import cluster_by
from pragdiv.stats.intervals import Interval, mean_interval, share_interval
from pragdiv.stats.trials import Trial, item_trials, trial_accuracy
from pragdiv.storage.cells import Record, canonical
from pragdiv.storage.files import fingerprint

NOT_DECODED = ("human", "predictions")
LITERAL = ("topk", "nucleus", "minp", "typical", "diverse_beam")  # like the baselines, they see no distractor

Averaged = dict[str, tuple[str, int]]  # the per-item column behind a score, and the factor between them
Units = dict[str, list[Hashable]]  # each item's cluster, by the name of the column that clusters the items


@dataclass(eq=False)
class Row:
    """One decoder setting, with a result for each seed that gave other texts."""

    results: list[Result]
    averaged: Averaged
    units: Units  # beside the image
    attempt: int = 1  # counts the rows of one identity, whose results should have been the same
    added: Record = field(default_factory=dict)  # what tells it from other rows with its cells' label

    def __post_init__(self) -> None:
        cell = self.results[0].cell
        self.decoder: str = cell.metrics["decoder"]
        self.cell_label = names.record_label(cell.metrics, cell.parameters)
        self.settings = self.results[0].settings | {"attempt": self.attempt}
        self.key = fingerprint(canonical(self.settings))
        self.pragmatic = self.decoder not in (*names.BASELINES, *NOT_DECODED, *LITERAL)
        self.steered = bool(self.flag("listener_steered"))
        self.mark = names.INFLATED * self.steered

    @property
    def parameters(self) -> Record:
        cell = self.results[0].cell
        return {key: cell.metrics[key] for key in cell.parameters} | self.added

    @property
    def record(self) -> Record:
        """The settings by which `against=` can name the row."""
        return self.settings | self.results[0].cell.metrics | {"label": self.label}

    @property
    def label(self) -> str:
        return " ".join([self.cell_label, *(names.setting_label(*pair) for pair in self.added.items())])

    @property
    def title(self) -> str:
        return self.label + self.mark

    @cached_property
    def is_by_dialogue(self) -> bool:
        """Whether dialogues alone are the units. Their few pictures are fixed material, and no sample."""
        first = self.results[0]
        return "history" in first.identity.games and any(len({*way}) > 1 for way in self.units.values())

    @cached_property
    def _images(self) -> list[Hashable]:
        """Each item's image, or its dialogue where that takes the image's place as a unit."""
        if self.is_by_dialogue:
            return next(iter(self.units.values()))
        return [item["image_id"] for item in self.results[0].cell.items]

    @cached_property
    def clusters(self) -> np.ndarray:
        return cluster_by(self._images, *self.units.values())

    def flag(self, key: str) -> bool | None:
        """Return whether any result raises a flag, or None if none does and one cannot tell."""
        values = [result.cell.metrics.get(key) for result in self.results]
        return any(values) or (None if None in values else False)

    def inflated(self, score: str) -> bool | None:
        """Return whether the listener behind a score took part in writing the texts, or None if unknown."""
        return self.flag(names.steering_flag(score))

    def values(self, score: str) -> list[float]:
        return [result.scores[score] for result in self.results if score in result.scores]

    def trials(self, score: str) -> list[Trial]:
        """Return people's trials, if the score is a mean over such."""
        return [
            trial
            for result in self.results
            if score in result.by_trial
            for item, image, *clusters in zip(
                result.cell.items, self._images, *self.units.values(), strict=True
            )
            for trial in item_trials(item["id"], image, item.get(names.trials_column(score)) or (), *clusters)
        ]

    def mean(self, score: str) -> float | None:
        if trials := self.trials(score):
            return 100 * fmean(trial.correct for trial in trials)
        return fmean(values) if (values := self.values(score)) else None

    def spread(self, score: str) -> float | None:
        return stdev(values) if len(values := self.values(score)) > 1 else None

    def per_item(
        self, score: str, results: Iterable[Result] | None = None, groups: Sequence[np.ndarray] = ()
    ) -> np.ndarray | None:
        """Return each item's mean over `results`, by default over all that have the score."""
        scored = [result for result in results or self.results if score in result.scores]
        column, factor = self.averaged.get(score, ("", 1))
        if not scored or any(column not in result.columns for result in scored):
            return None
        values = np.ma.masked_invalid([factor * result.influences(column, groups) for result in scored])
        return values.mean(axis=0).filled(np.nan)  # an item that one seed lacks still counts for the others

    def is_share(self, score: str) -> bool:
        """Return whether a per-item score is a percentage, or a mean of outcomes that are true or false."""
        column, _ = self.averaged[score]
        if (
            score == "slot_error"
        ):  # Wilson's interval suits a rare error, but added slots can take it past 100
            return max(self.values(score)) < 50
        if score in names.PERCENTAGES or any(r.kinds.get(column) == "boolean" for r in self.results):
            return True
        seen = {value for r in self.results if column in r.columns for value in r.columns[column].dropna()}
        return score not in names.SCORES and (seen <= {0, 1} or seen <= {0, 100})

    def limits(self, score: str) -> Interval:
        """Return the range of a per-item score. That of a user's score can only be told from its values."""
        if score in CORPUS_SCORES:  # whose pseudo-values know no range
            return 0, 100 if score == "sacrebleu" or self.is_share(score) else math.inf
        if score in names.UP_TO_100:
            return 0, 100
        values, (_, factor) = self.per_item(score), self.averaged[score]
        assert values is not None
        low, high = np.nanmin(values), np.nanmax(values)
        if score in names.SCORES:
            ceiling = 100 if self.is_share(score) else 1 if score in names.FRACTIONS else math.inf
        elif low < 0:
            ceiling = 0 if high <= 0 else math.inf
        else:
            ceiling = next(limit for limit in (factor, 100, math.inf) if high <= limit)
        return 0 if low >= 0 else -math.inf, ceiling

    @cached_property
    def intervals(self) -> dict[str, Interval]:
        found = {}
        for score in self.averaged:
            if (values := self.per_item(score)) is None:
                continue
            if self.is_share(score):
                found[score] = share_interval(values, self.clusters, whole=self.limits(score)[1])
            else:
                found[score] = mean_interval(values, self.clusters, self.limits(score))
        for score in {score for result in self.results for score in result.by_trial}:
            found[score] = trial_accuracy(self.trials(score)).interval
        return {score: ends for score, ends in found.items() if ends}

    def pairs(self, other: "Row | None") -> list[tuple[Result, Result]]:
        return [(a, b) for a in self.results for b in other.results if a.may_pair_with(b)] if other else []


class Pair(NamedTuple):
    """A row, and the one that it is tested against on the same items."""

    row: Row
    against: Row

    @property
    def results(self) -> list[tuple[Result, Result]]:
        """Their results of the same checkpoint, or all if the two rows are of different speakers."""
        return self.row.pairs(self.against) or list(product(self.row.results, self.against.results))


def cell_keys(rows: Iterable[Row]) -> str:
    cells = (cell for row in rows for result in row.results for cell in result.cells)
    return " ".join(dict.fromkeys(cell.metrics["cell"] for cell in cells))


def in_table_order(rows: Sequence[Row]) -> list[Row]:
    """Put the papers' decoders first, each from its mildest setting to its strongest, and people last."""
    known = list(names.DECODERS)

    def place(row: Row) -> tuple[object, ...]:
        keys = [*names.VARIANTS, "guide", "beam_width", *names.SYMBOLS, *sorted(row.parameters)]
        settings = [
            ("", -value if key == "lambda" else value) if isinstance(value, int | float) else (str(value), 0)
            for key, value in zip(keys, map(row.parameters.get, keys), strict=True)
        ]
        rank = known.index(row.decoder) if row.decoder in known else len(known)
        return row.decoder == "human", rank, row.decoder, settings

    return sorted(rows, key=place)
