"""One finished cell, in the forms that the statistics take."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress

import numpy as np
import pandas as pd

from pragdiv.reporting import names
from pragdiv.reporting.analysis.corpus_scores import CORPUS_SCORES, pseudo_values
from pragdiv.stats.clusters import number_clusters
from pragdiv.storage.cells import Cell, group_column, is_mean
from pragdiv.text import words

NOT_SCORES = ("id", "image_id", "choice", "format_version")
# These should change no result. Cells that differ in them are kept apart, but side by side.
OF_A_ROW = ("code_sha256", "device")


class Result:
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
