"""Everything worked out for one section: each row against its baseline, and the curves."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from joblib import cpu_count

from pragdiv.metrics.diversity import words_gained_and_lost
from pragdiv.reporting.analysis.curves import HEADLINE_SHARE, Curve, build_curves, match_cider, papers_curves
from pragdiv.reporting.analysis.rows import Result, Row
from pragdiv.reporting.analysis.sections import Section
from pragdiv.stats import significance
from pragdiv.stats.significance import DIVERSITY_SCORES
from pragdiv.stats.trials import trial_difference
from pragdiv.storage.files import fingerprint

LEVEL = 0.05
# The least p is 1 / (draws + 1), and Holm's correction multiplies it by the rows: these reach 0.0008.
DRAWS_A_ROW, FEWEST_DRAWS, MOST_DRAWS = 1250, 9999, 99_999
RESCORED_DRAWS = 999
MOST_UNCROWDED, MOST_FEATURED, MOST_GALLERY_LINES = 6, 5, 8

Pairs = list[tuple[Result, Result]]
Tested = dict[str, dict[str, float]]


@dataclass
class Contrast:
    difference: float
    interval: significance.Interval | None
    p: float
    draws: int | None  # None for a test over trials, which takes none
    p_holm: float = 1

    @property
    def significant(self) -> bool:
        return self.p_holm < LEVEL

    @property
    def at_floor(self) -> bool:
        """No draw was as extreme, so more draws might give a smaller p."""
        return self.draws is not None and self.p * (self.draws + 1) < 1.5


@dataclass(frozen=True)
class WordChange:
    """Against greedy: the mean number of words for a row's cells, and the first cell's words and counts."""

    count: float
    words: list[tuple[str, int]]


class Findings:
    def __init__(self, section: Section, tested: Tested | None = None) -> None:
        """Sections that share texts share the costly tests, through `tested`."""
        self.section, self.curves = section, build_curves(section)
        self.contrasts = contrasts_with_beam(section, section.scores, {} if tested is None else tested)
        self.matches = [own for beam in section.baselines if (own := match_cider(beam, self.curves))]
        self.matched = self.matches[0] if self.matches else None
        self.words = {
            row: _word_changes(pairs)
            for row, greedy in section.greedy.items()
            if row is not greedy and (pairs := row.pairs(greedy))
        }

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
        """Where settings are too many to read: of each featured curve, that nearest the headline's cost."""
        if sum(row.pragmatic for row in self.section.rows) <= MOST_GALLERY_LINES or not self.matched:
            return []
        level = self.matched.beam_cider * HEADLINE_SHARE / 100
        curves = [curve for curve in self.featured if curve.pragmatic]
        return [min(curve.rows, key=lambda row: abs((row.mean("cider") or 0) - level)) for curve in curves]


def contrasts_with_beam(
    section: Section, scores: Sequence[str], tested: Tested
) -> dict[str, dict[Row, Contrast]]:
    """Holm's family is one score in one section."""
    pairs = {row: row.pairs(beam) for row, beam in section.beams.items() if beam and beam is not row}
    draws = min(max(FEWEST_DRAWS, DRAWS_A_ROW * len(pairs) - 1), MOST_DRAWS)
    clusters = section.results[0].clusters
    found: dict[str, dict[Row, Contrast]] = {score: {} for score in scores}
    gaps, rescored = {}, {}
    for score in scores:
        for row, every in pairs.items():
            if not (own := [(a, b) for a, b in every if score in a.scores and score in b.scores]):
                continue
            ours, theirs = (row.per_item(score, side) for side in zip(*own, strict=True))
            if ours is not None and theirs is not None:
                gaps[score, row] = ours - theirs
            elif score in DIVERSITY_SCORES:
                rescored[score, row] = own
    tests = _diversity_tests(list(rescored.values()), draws, tested)
    for ((score, row), own), test in zip(rescored.items(), tests, strict=True):
        if p := test.get(score):
            difference = fmean(a.scores[score] - b.scores[score] for a, b in own)
            taken = draws if p * (RESCORED_DRAWS + 1) < 1 else RESCORED_DRAWS
            found[score][row] = Contrast(difference, None, p, taken)
    gaps = {key: gap for key, gap in gaps.items() if not np.isnan(gap).all()}
    p_values = significance.mean_p_values(np.array(list(gaps.values())), clusters, draws) if gaps else ()
    for ((score, row), gap), own_p in zip(gaps.items(), p_values, strict=True):
        interval = significance.mean_interval(gap, clusters)
        found[score][row] = Contrast(float(np.nanmean(gap)), interval, float(own_p), draws)
    found = {score: _corrected(own) for score, own in found.items()}
    beams = {row: beam for row, beam in section.beams.items() if beam and beam is not row}
    found |= {score: trial_contrasts(beams, score) for score in section.by_trial}
    return {score: own for score, own in found.items() if own}


def trial_contrasts(against: Mapping[Row, Row], score: str) -> dict[Row, Contrast]:
    """Over participants and items. Rows without enough trials for a test are left out."""
    found = {}
    for row, other in against.items():
        if (ours := row.trials(score)) and (theirs := other.trials(score)):
            difference, interval, p = trial_difference(ours, theirs)
            if p is not None:
                found[row] = Contrast(difference, interval, p, None)
    return _corrected(found)


def _corrected(family: dict[Row, Contrast]) -> dict[Row, Contrast]:
    for contrast, p in zip(
        family.values(), significance.holm([own.p for own in family.values()]), strict=True
    ):
        contrast.p_holm = p
    return family


def _diversity_tests(comparisons: Sequence[Pairs], draws: int, tested: Tested) -> list[dict[str, float]]:
    def test(pairs: Pairs) -> dict[str, float]:
        texts, clusters = [(a.texts, b.texts) for a, b in pairs], pairs[0][0].clusters
        return significance.diversity_p_values(texts, clusters, RESCORED_DRAWS, further_draws=draws)

    keys = [
        fingerprint(draws, own[0][0].clusters.tolist(), [(a.digest, b.digest) for a, b in own])
        for own in comparisons
    ]
    new = {key: own for key, own in zip(keys, comparisons, strict=True) if key not in tested}
    with ThreadPoolExecutor(min(cpu_count(), 8)) as threads:
        tested.update(zip(new, threads.map(test, new.values()), strict=True))
    return [tested[key] for key in keys]


def _word_changes(pairs: Pairs) -> dict[str, WordChange]:
    sides = zip(*(words_gained_and_lost(a.texts, b.texts) for a, b in pairs), strict=True)
    return {
        name: WordChange(fmean(map(len, counters)), counters[0].most_common())
        for name, counters in zip(("gained", "lost"), sides, strict=True)
    }
