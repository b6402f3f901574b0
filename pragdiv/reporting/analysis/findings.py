"""Everything worked out for one section: each row against its baseline, and the curves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from statistics import fmean
from typing import TypeVar

import numpy as np

from pragdiv.metrics.diversity import words_gained_and_lost
from pragdiv.reporting.analysis.curves import (
    HEADLINE_SHARE,
    Curve,
    build_curves,
    match_likelihood,
    papers_curves,
)
from pragdiv.reporting.analysis.result import Result
from pragdiv.reporting.analysis.rows import Pair, Row
from pragdiv.reporting.analysis.sections import Section
from pragdiv.stats import significance
from pragdiv.stats.intervals import Interval, mean_interval
from pragdiv.stats.significance import DIVERSITY_SCORES
from pragdiv.stats.trials import trial_difference

T = TypeVar("T")

LEVEL = 0.05
# The least p is 1 / (draws + 1), and Holm's correction multiplies it by the rows: these reach 0.0008.
DRAWS_A_ROW, FEWEST_DRAWS, MOST_DRAWS = 1250, 9999, 99_999
RESCORED_DRAWS = 999
TRUTH_SCORES = ("true_accuracy", "slot_error", "chair_s", "contradicted")
BY_SET_SIZE = ("best_cider", "self_bleu", "div1", "div2", "distinct_texts")
MOST_UNCROWDED, MOST_FEATURED, MOST_GALLERY_LINES = 6, 5, 8


@dataclass(frozen=True)
class Contrast:
    """A row's score less that of the row that it is tested against."""

    difference: float
    interval: Interval | None
    p: float
    draws: int | None  # None for a test over trials, which takes none
    p_holm: float = 1

    @property
    def significant(self) -> bool:
        return self.p_holm < LEVEL

    @property
    def is_gain(self) -> bool:
        return self.significant and self.difference > 0

    @property
    def at_floor(self) -> bool:
        """Whether no draw was as extreme, so that more draws might give a smaller p."""
        return self.draws is not None and self.p * (self.draws + 1) < 1.5


@dataclass(frozen=True)
class WordChange:
    """The words that a row gains or loses against greedy: their mean number, and the first seed's."""

    count: float
    words: list[tuple[str, int]]


class Findings:
    def __init__(self, section: Section) -> None:
        self.section, self.curves = section, build_curves(section)
        with_beam = paired_contrasts(section, section.beam_pairs, section.scores)
        self.contrasts = {score: by_row(found) for score, found in with_beam.items()}
        # What the tables of tests show, which is the same unless against= names another baseline.
        self.tests = section_contrasts(section) if section.against else with_beam
        # Readings between beam and a chosen setting would bring back the settings that the choice left out.
        beams = [] if section.choice else section.baselines
        rivals = [c for c in self.curves if any(pair.against in c.rows for pair in section.pairs)]
        self.matches = [m for beam in beams if (m := match_likelihood(beam, self.curves, rivals=rivals))]
        self.matched = self.matches[0] if self.matches else None
        # The same readings for the scores that say whether the texts are true.
        readings = {
            s: match_likelihood(m.beam, self.curves, s) for m in self.matches[:1] for s in TRUTH_SCORES
        }
        self.matched_truth = {score: matched for score, matched in readings.items() if matched}
        self.words = {
            row: _word_changes(pairs)
            for row, greedy in section.greedy.items()
            if row is not greedy and (pairs := row.pairs(greedy))
        }

    def gains(self, row: Row) -> dict[str, Contrast]:
        """Return a row's gain under each of several listeners, if all judged it and its beam search."""
        tested = {name: self.contrasts.get(f"accuracy_{name}", {}) for name in self.section.listeners}
        return {name: tested[name][row] for name in tested if all(row in rows for rows in tested.values())}

    @property
    def featured(self) -> list[Curve]:
        """As many curves as one figure can hold: the papers' two, then the leaders, one for each decoder."""
        if len(self.curves) <= MOST_UNCROWDED:
            return self.curves
        papers = papers_curves(self.curves)
        leaders: dict[str, Curve] = {}
        for curve in self.matched.ranking if self.matched else self.curves:
            if curve not in papers:
                leaders.setdefault(curve.decoder, curve)
        return [*papers, *leaders.values()][:MOST_FEATURED]

    @property
    def leading(self) -> list[Row]:
        """Each featured curve's row nearest the headline's cost, if the rows are too many to show."""
        if sum(row.pragmatic for row in self.section.rows) <= MOST_GALLERY_LINES or not self.matched:
            return []
        curves, share = [curve for curve in self.featured if curve.pragmatic], self.matched.share
        return [min(curve.rows, key=lambda row: abs(share(row) - HEADLINE_SHARE)) for curve in curves]


def section_contrasts(section: Section) -> dict[str, dict[Pair, Contrast]]:
    return paired_contrasts(section, section.pairs, section.tested_scores)


def paired_contrasts(
    section: Section, pairs: Sequence[Pair], scores: Sequence[str]
) -> dict[str, dict[Pair, Contrast]]:
    """Test each pair's rows against each other. Holm's correction is over the pairs of one score."""
    draws, clusters = draws_for(len(pairs)), section.clusters
    found: dict[str, dict[Pair, Contrast]] = {score: {} for score in scores}
    gaps = {}
    for score, pair in product(scores, pairs):
        if not (results := [(a, b) for a, b in pair.results if score in a.scores and score in b.scores]):
            continue
        if any(score in result.by_trial for both in results for result in both):
            found[score] |= _trial_contrast(pair, score)
        elif (gap := differences(pair, score)) is not None:
            gaps[score, pair] = gap
        elif score in DIVERSITY_SCORES:
            texts = tuple((a.texts_beside(b), b.texts_beside(a)) for a, b in results)
            if (p := _diversity_p_values(texts, tuple(map(tuple, clusters))).get(score)) is not None:
                difference = fmean(_diversity(a, b, score) - _diversity(b, a, score) for a, b in results)
                found[score][pair] = Contrast(difference, None, max(p, 1 / (MOST_DRAWS + 1)), RESCORED_DRAWS)
    gaps = {key: gap for key, gap in gaps.items() if not np.isnan(gap).all()}
    p_values = significance.mean_p_values(np.array(list(gaps.values())), clusters, draws) if gaps else ()
    for ((score, pair), gap), p_value in zip(gaps.items(), p_values, strict=True):
        interval = mean_interval(gap, clusters, _difference_limits(score, *pair))
        found[score][pair] = Contrast(float(np.nanmean(gap)), interval, float(p_value), draws)
    return {score: corrected(family) for score, family in found.items() if family}


def differences(pair: Pair, score: str, groups: Sequence[np.ndarray] = ()) -> np.ndarray | None:
    """Return each item's score in a pair's first row less that in its second."""
    if not (results := [(a, b) for a, b in pair.results if score in a.scores and score in b.scores]):
        return None
    sides = zip(pair, zip(*results, strict=True), strict=True)
    ours, theirs = (row.per_item(score, side, groups) for row, side in sides)
    if ours is None or theirs is None:
        return None
    if score in BY_SET_SIZE:  # more texts would differ from fewer, whatever wrote them
        ours[np.any([a.set_sizes != b.set_sizes for a, b in results], axis=0)] = np.nan
    return ours - theirs


def draws_for(tests: int) -> int:
    return min(max(FEWEST_DRAWS, DRAWS_A_ROW * tests - 1), MOST_DRAWS)


def by_row(contrasts: Mapping[Pair, Contrast]) -> dict[Row, Contrast]:
    return {pair.row: contrast for pair, contrast in contrasts.items()}


def trial_contrasts(against: Mapping[Row, Row], score: str) -> dict[Row, Contrast]:
    pairs = (Pair(*rows) for rows in against.items())
    return by_row(corrected({k: v for pair in pairs for k, v in _trial_contrast(pair, score).items()}))


def _trial_contrast(pair: Pair, score: str) -> dict[Pair, Contrast]:
    """Test over participants and items. A pair without enough trials for a test is left out."""
    if not (ours := pair.row.trials(score)) or not (theirs := pair.against.trials(score)):
        return {}
    difference, interval, p = trial_difference(ours, theirs)
    return {} if p is None else {pair: Contrast(difference, interval, p, None)}


def _difference_limits(score: str, *rows: Row) -> Interval:
    lows, highs = zip(*(row.limits(score) for row in rows), strict=True)
    return min(lows) - max(highs), max(highs) - min(lows)


def corrected(family: dict[T, Contrast]) -> dict[T, Contrast]:
    p_values = significance.holm([contrast.p for contrast in family.values()])
    return {key: replace(family[key], p_holm=p) for key, p in zip(family, p_values, strict=True)}


def _diversity(result: Result, other: Result, score: str) -> float:
    """Return a result's score on the items for which the other has a text too."""
    if (texts := result.texts_beside(other)) == result.counted_texts:
        return result.scores[score]
    scores = significance.Mixer(texts, texts).diversity(np.zeros(len(texts), dtype=bool))
    return float(scores[DIVERSITY_SCORES.index(score)])


@lru_cache  # one test gives three scores, and a sampler's texts recur for every number of distractors
def _diversity_p_values(texts: tuple, clusters: tuple) -> dict[str, float]:
    return significance.diversity_p_values(texts, np.array(clusters), RESCORED_DRAWS)


def _word_changes(pairs: Sequence[tuple[Result, Result]]) -> dict[str, WordChange]:
    sides = zip(*(words_gained_and_lost(a.texts_beside(b), b.texts_beside(a)) for a, b in pairs), strict=True)
    return {
        name: WordChange(fmean(map(len, counters)), counters[0].most_common())
        for name, counters in zip(("gained", "lost"), sides, strict=True)
    }
