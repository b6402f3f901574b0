"""The rows of a report. Each holds the results of one setting, folded over their seeds."""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress, product
from statistics import fmean, stdev
from typing import NamedTuple

import numpy as np
import pandas as pd

from pragdiv.reporting import names
from pragdiv.reporting.analysis.corpus_scores import CORPUS_SCORES, pseudo_values
from pragdiv.reporting.names import grouped
from pragdiv.stats.clusters import cluster_by, number_clusters
from pragdiv.stats.intervals import Interval, mean_interval, share_interval
from pragdiv.stats.trials import Trial, item_trials, trial_accuracy
from pragdiv.storage.cells import Cell, Record, canonical, group_column, is_mean
from pragdiv.storage.files import fingerprint
from pragdiv.text import words

NOT_DECODED = ("human", "predictions")
LITERAL = ("topk", "nucleus", "minp", "typical", "diverse_beam")  # like the baselines, they see no distractor
NOT_SCORES = ("id", "image_id", "choice", "format_version")
# These should change no result. Cells that differ in them are kept apart, but side by side.
OF_A_ROW = ("code_sha256", "device")

Averaged = dict[str, tuple[str, int]]  # the per-item column behind a score, and the factor between them
Units = dict[str, list[Hashable]]  # each item's cluster, by the name of the column that clusters the items


class Result:
    """A finished cell, in the forms that the statistics take."""

    def __init__(self, cell: Cell, repeats: Sequence[Cell] = ()) -> None:
        assert cell.identity is not None
        self.cell, self.identity, self.repeats = cell, cell.identity, repeats
        self.checkpoint = self.identity.speaker.get("checkpoint_sha256")
        self.scores = {k: cell.metrics[k] for k in cell.scores if isinstance(cell.metrics[k], int | float)}
        self.by_trial = [k for k in self.scores if any(i.get(names.trials_column(k)) for i in cell.items)]
        self.texts: tuple[str, ...] = tuple(prediction["text"] for prediction in cell.predictions)
        self.by_character = cell.metrics.get("segmentation") == "characters"
        computation = {key: self.identity.computation.get(key) for key in OF_A_ROW}
        self.settings = self.identity.search | self.identity.decoder | computation
        items = pd.DataFrame(cell.items, dtype=object).drop(columns=list(NOT_SCORES), errors="ignore")
        self.kinds = {name: pd.api.types.infer_dtype(column, skipna=True) for name, column in items.items()}
        numbers = ("boolean", "integer", "floating", "mixed-integer-float")
        self.columns = items[[name for name, kind in self.kinds.items() if kind in numbers]].astype(float)
        self._within: dict[tuple[str, bytes], np.ndarray] = {}
        if "history" in self.identity.games and self.columns.get("length") is not None:
            self.scores.setdefault("length", float(self.columns["length"].mean()))  # whichever the metrics
        for score in (CORPUS_SCORES.keys() & self.scores.keys()).difference(self.columns):
            self.columns[score] = pseudo_values(score, cell.items)

    @property
    def cells(self) -> tuple[Cell, ...]:
        return self.cell, *self.repeats

    @cached_property
    def counted_texts(self) -> tuple[str, ...]:
        """The texts with spaces between the units that their scores count, which may be characters."""
        if not self.by_character:
            return self.texts
        return tuple(" ".join(words(text, by_character=True)) for text in self.texts)

    def texts_beside(self, other: "Result") -> tuple[str, ...]:
        """Return the counted texts, with an empty one for each item that the other's speaker refused."""
        pairs = zip(self.counted_texts, other.cell.predictions, strict=True)
        return tuple("" if theirs.get("refused") else text for text, theirs in pairs)

    @cached_property
    def set_sizes(self) -> np.ndarray:
        return np.array([len(said.get("texts", ())) or 1 for said in self.cell.predictions])

    def influences(self, column: str, groups: Sequence[np.ndarray] = ()) -> np.ndarray:
        """Return per-item values that have the column's mean, and that vary as much as that mean does.

        That also holds within each of the `groups`, which are masks that do not overlap.
        """
        values = self.columns[column]
        if groups and column in CORPUS_SCORES:
            apart = np.full(len(values), np.nan)
            for mask in groups:
                if (key := (column, mask.tobytes())) not in self._within:
                    self._within[key] = pseudo_values(column, list(compress(self.cell.items, mask)))
                apart[mask] = self._within[key]
            return apart
        if column != "divergence":
            return values.to_numpy()
        # A text also enters the divergence of every text that it is compared with, so it counts twice.
        group = group_column(self.cell.metrics.get("by") or "")
        compared = number_clusters((item["image_id"], item.get(group)) for item in self.cell.items)
        return (2 * values - values.groupby(compared).transform("mean")).to_numpy()

    def averages(self, score: str, column: str, factor: int) -> bool:
        return column in self.columns and is_mean(self.scores[score], factor * self.columns[column].mean())

    def may_pair_with(self, other: "Result") -> bool:
        return None in (self.checkpoint, other.checkpoint) or self.checkpoint == other.checkpoint

    def agrees_with(self, other: "Result") -> bool:
        shared = self.scores.keys() & other.scores.keys()
        return self.texts == other.texts and all(is_mean(self.scores[k], other.scores[k]) for k in shared)

    def repeated_by(self, other: "Result") -> "Result":
        """Return this result with the scores that only its repeat has. A repeat is no more evidence."""
        cell = self.cell
        if added := {key: value for key, value in other.scores.items() if key not in self.scores}:
            pairs = zip(cell.items, other.cell.items, strict=True)
            items = [more | {k: v for k, v in item.items() if v is not None} for item, more in pairs]
            cell = replace(cell, metrics=cell.metrics | added, items=items, scores=[*cell.scores, *added])
        return Result(cell, [*self.repeats, other.cell])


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


def folded_rows(results: Sequence[Result]) -> list[Row]:
    averaged, units, rows = _averaged(results), _units(results), []
    for alike in grouped(results, lambda result: fingerprint(canonical(result.settings))):
        attempts: list[list[Result]] = [[] for _ in alike]
        for result in alike:
            fitting = next(kept for kept in attempts if not any(_contradict(result, other) for other in kept))
            fitting.append(result)
        rows += [
            Row(_distinct(kept), averaged, units, number) for number, kept in enumerate(attempts, 1) if kept
        ]
    added = names.distinctions([row.cell_label for row in rows], [row.settings for row in rows])
    return in_table_order([replace(row, added=settings) for row, settings in zip(rows, added, strict=True)])


def _units(results: Sequence[Result]) -> Units:
    """Return the clusters that any of the cells records. They share their games, so these hold for all."""
    cells = (result.cell for result in results if "cluster" in result.cell.items[0])
    clustered = (cell for cell in cells if cell.metrics.get("cluster") and "cluster" not in cell.scores)
    return {cell.metrics["cluster"]: [item["cluster"] for item in cell.items] for cell in clustered}


def _contradict(first: Result, second: Result) -> bool:
    same = (first.checkpoint, first.identity.seed) == (second.checkpoint, second.identity.seed)
    return same and not first.agrees_with(second)


def _distinct(results: Sequence[Result]) -> list[Result]:
    """Merge repeats, so that a decoder that gives one output for every seed counts once."""
    kept: list[Result] = []
    for result in results:
        for number, earlier in enumerate(kept):
            if earlier.checkpoint == result.checkpoint and earlier.agrees_with(result):
                kept[number] = earlier.repeated_by(result)
                break
        else:
            kept.append(result)
    return kept


def _averaged(results: Sequence[Result]) -> Averaged:
    """Find each score's column: the declared one, its namesake, or the only one whose mean it always is."""
    declared = {"accuracy": "correct"} | {k: v for result in results for k, v in result.cell.averages.items()}
    named = {score: declared.get(score, score) for result in results for score in result.scores}
    found = {}
    for score, column in named.items():
        scored = [result for result in results if score in result.scores]
        if any(score in result.by_trial for result in scored):  # items alone would understate its error
            continue
        if holders := [result for result in scored if column in result.columns]:
            scored, columns = holders, [column]
        else:
            columns = [c for c in scored[0].columns if c not in named.values() and score not in names.SCORES]
        candidates = product(columns, (100, 1))
        fits = [pair for pair in candidates if all(result.averages(score, *pair) for result in scored)]
        # Zeros fit either factor, and only of built-in scores is it known that shares are percentages.
        if len(fits) == 1 or (fits and score in names.SCORES):
            found[score] = fits[0]
    return found
