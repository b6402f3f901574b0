"""Everything worked out for one section."""

from dataclasses import dataclass
from statistics import fmean

from pragdiv.metrics.diversity import words_gained_and_lost
from pragdiv.reporting.analysis.contrasts import Contrasts, Tester
from pragdiv.reporting.analysis.curves import Curve, build_curves, papers_curves
from pragdiv.reporting.analysis.matched import Matched, match_cider
from pragdiv.reporting.analysis.rows import Row
from pragdiv.reporting.analysis.sections import Section

MOST_UNCROWDED, MOST_FEATURED = 6, 5


@dataclass(frozen=True)
class WordChange:
    """Against greedy: the mean number of words for a row's runs, and the first run's words and counts."""

    count: float
    words: list[tuple[str, int]]


@dataclass(frozen=True)
class Findings:
    section: Section
    contrasts: Contrasts
    curves: list[Curve]
    matched: Matched | None
    words: dict[Row, dict[str, WordChange]]  # "gained" and "lost"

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


def analyse(section: Section, tester: Tester) -> Findings:
    curves = build_curves(section)
    return Findings(
        section, tester.against_beam(section), curves, match_cider(section, curves), _words(section)
    )


def _words(section: Section) -> dict[Row, dict[str, WordChange]]:
    greedy, changes = section.baseline("greedy"), {}
    for row in section.rows:
        pairs = [(run, other) for run in row.runs for other in greedy.partners(run)] if greedy else []
        if pairs and row is not greedy:
            sides = zip(*(words_gained_and_lost(a.texts, b.texts) for a, b in pairs), strict=True)
            changes[row] = {
                name: WordChange(fmean(map(len, counters)), counters[0].most_common())
                for name, counters in zip(("gained", "lost"), sides, strict=True)
            }
    return changes
