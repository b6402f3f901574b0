"""Each row against beam search: the difference, and whether chance could have made it."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from pragdiv.metrics.significance import (
    DIVERSITY_SCORES,
    Interval,
    diversity_p_values,
    holm,
    mean_interval,
    mean_p_values,
)
from pragdiv.reporting.analysis.rows import PER_ITEM, Row, Run
from pragdiv.reporting.analysis.sections import Section

LEVEL = 0.05
TESTED = (*PER_ITEM, *DIVERSITY_SCORES)
Pairs = list[tuple[Run, Run]]


@dataclass(frozen=True)
class Contrast:
    difference: float
    interval: Interval | None
    p: float
    p_holm: float
    draws: int

    @property
    def significant(self) -> bool:
        return self.p_holm < LEVEL

    @property
    def at_floor(self) -> bool:
        """No draw was as extreme, so more draws might give a smaller p."""
        return self.p * (self.draws + 1) < 1.5


Contrasts = dict[str, dict[Row, Contrast]]  # by score


class Tester:
    """Holm's family is one score in one section. Sections that share texts share the costly tests."""

    def __init__(self) -> None:
        self._known: dict[tuple[object, ...], dict[str, float]] = {}

    def against_beam(self, section: Section) -> Contrasts:
        beam = section.baseline("beam")
        if beam is None:
            return {}
        pairs = {
            row: [(run, partner) for run in row.runs for partner in beam.partners(run)]
            for row in section.rows
            if row is not beam
        }
        scored = {score: _with_score(pairs, score) for score in TESTED}
        # The least p is 1 / (draws + 1), and Holm's correction multiplies it by the size of the family.
        draws = max(999, 25 * len(pairs))
        return {
            score: _means(score, own, 10 * draws + 9)
            if score in PER_ITEM
            else self._diversity(score, own, draws)
            for score, own in scored.items()
            if own
        }

    def _diversity(self, score: str, pairs: dict[Row, Pairs], draws: int) -> dict[Row, Contrast]:
        p_values = {row: self._diversity_p_values(own, draws).get(score) for row, own in pairs.items()}
        tested = {row: p for row, p in p_values.items() if p is not None}
        gaps = [fmean(a.metrics[score] - b.metrics[score] for a, b in pairs[row]) for row in tested]
        return _corrected(list(tested), gaps, [None] * len(gaps), list(tested.values()), draws)

    def _diversity_p_values(self, pairs: Pairs, draws: int) -> dict[str, float]:
        clusters = pairs[0][0].clusters
        key = (draws, clusters.tobytes(), *((a.digest, b.digest) for a, b in pairs))
        if key not in self._known:
            self._known[key] = diversity_p_values([(a.texts, b.texts) for a, b in pairs], clusters, draws)
        return self._known[key]


def _with_score(pairs: dict[Row, Pairs], score: str) -> dict[Row, Pairs]:
    def has(run: Run) -> bool:
        return score in run.per_item if score in PER_ITEM else run.score(score) is not None

    kept = {row: [(a, b) for a, b in own if has(a) and has(b)] for row, own in pairs.items()}
    return {row: own for row, own in kept.items() if own}


def _means(score: str, pairs: dict[Row, Pairs], draws: int) -> dict[Row, Contrast]:
    clusters = next(iter(pairs)).runs[0].clusters
    gaps = np.array(
        [np.mean([a.per_item[score] - b.per_item[score] for a, b in own], 0) for own in pairs.values()]
    )
    intervals = [mean_interval(gap, clusters) for gap in gaps]
    p_values = mean_p_values(gaps, clusters, draws).tolist()
    return _corrected(list(pairs), np.nanmean(gaps, axis=1).tolist(), intervals, p_values, draws)


def _corrected(
    rows: list[Row],
    gaps: list[float],
    intervals: Sequence[Interval | None],
    p_values: list[float],
    draws: int,
) -> dict[Row, Contrast]:
    return {
        row: Contrast(gap, interval, p, corrected, draws)
        for row, gap, interval, p, corrected in zip(
            rows, gaps, intervals, p_values, holm(p_values), strict=True
        )
    }
