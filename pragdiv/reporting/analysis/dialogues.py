"""How a section's scores change from the first repetition of its dialogues to the last."""

from typing import NamedTuple

import numpy as np

from pragdiv.reporting.analysis.findings import Contrast, corrected
from pragdiv.reporting.analysis.groups import Grouping, group_contrast
from pragdiv.reporting.analysis.rows import Row
from pragdiv.stats.trials import trial_difference

CURVES = (
    "length",
    "accuracy",
    "accuracy_without_memory",
    "people_accuracy",
    "partner_accuracy",
    "reused",
    "divergence",
)
# The share of the dialogues that must reach a repetition for it to be drawn, and for it to be the last.
DRAWN, TESTED = 0.1, 0.5


class Change(NamedTuple):
    row: Row
    first: str
    last: str


class Repetitions:
    """The groups of `by=repetition` in a section of dialogues."""

    def __init__(self, grouping: Grouping) -> None:
        self.grouping, self.section = grouping, grouping.section
        dialogues = np.array([str(item["dialogue"]) for item in self.section.results[0].cell.items])
        self.reached = {
            group: len(set(dialogues[grouping.members[group]]))
            for group in grouping.parts
            if group.isdecimal()
        }
        most = max(self.reached.values(), default=0)
        self.drawn = [group for group, count in self.reached.items() if count >= DRAWN * most]
        self.tested = [group for group, count in self.reached.items() if count >= TESTED * most]
        self.scores = [
            score
            for score in CURVES
            if any(self.mean(row, g, score) is not None for row in self.section.rows for g in self.drawn)
        ]
        self.changes = {score: corrected(self._changes(score)) for score in self.scores}

    def mean(self, row: Row, repetition: str, score: str) -> float | None:
        return self.grouping.part_of(row, repetition).mean(score)

    def ends(self, change: Change, score: str) -> tuple[float, float]:
        return self.mean(change.row, change.first, score) or 0, self.mean(change.row, change.last, score) or 0

    def _changes(self, score: str) -> dict[Change, Contrast]:
        """Test each row's last repetition against the first that has the score."""
        found = {}
        for row in self.section.rows:
            scored = [group for group in self.tested if self.mean(row, group, score) is not None]
            if len(scored) > 1 and (
                contrast := self._test(change := Change(row, scored[0], scored[-1]), score)
            ):
                found[change] = contrast
        return found

    def _test(self, change: Change, score: str) -> Contrast | None:
        groups = change.last, change.first
        last, first = (self.grouping.part_of(change.row, group).trials(score) for group in groups)
        if last and first:
            difference, interval, p = trial_difference(last, first)
            return Contrast(difference, interval, 1 if p is None else p, None)
        if (values := change.row.per_item(score)) is None:
            return None
        return group_contrast(values, self.section.clusters, *(self.grouping.values == g for g in groups))
