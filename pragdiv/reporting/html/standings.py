"""The ranking beside the answer: every curve at the headline's cost, among beam search and human text."""

from dataclasses import dataclass

from matplotlib.ticker import MaxNLocator

from pragdiv.reporting.analysis.curves import HEADLINE_SHARE, Estimate
from pragdiv.reporting.analysis.findings import Findings


@dataclass(frozen=True)
class Standing:
    label: str
    estimate: Estimate
    kind: str  # pragmatic, steered, sampler or baseline

    @property
    def span(self) -> tuple[float, float]:
        return self.estimate.interval or (self.estimate.value, self.estimate.value)


def standings(findings: Findings) -> list[Standing]:
    """Return the standings from the best down. Inflated figures follow, and rough ones come last."""
    if (matched := findings.matched) is None or not matched.contenders:
        return []
    found = []
    for curve, at in matched.accuracy.items():
        kind = "steered" if curve.steered else "pragmatic" if curve.pragmatic else "sampler"
        found.append(Standing(curve.title, at[HEADLINE_SHARE], kind))
    for row in filter(None, (matched.beam, findings.section.human)):
        if (accuracy := row.mean("accuracy")) is not None:
            kind = "steered" if row.steered else "baseline"
            found.append(Standing(row.title, Estimate(accuracy, row.intervals.get("accuracy")), kind))
    return sorted(found, key=lambda s: (s.estimate.rough, s.kind == "steered", -s.estimate.value))


def scale(ranked: list[Standing]) -> list[float]:
    """Return round percentages that span all the bars."""
    ends = [end for standing in ranked if not standing.estimate.rough for end in standing.span] or [0]
    low, high = max(min(ends) - 0.5, 0), min(max(ends) + 0.5, 100)
    return list(MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(low, high))
