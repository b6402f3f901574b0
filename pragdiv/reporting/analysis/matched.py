"""The accuracy that each curve reaches at a given cost in CIDEr."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from pragdiv.metrics.significance import CONFIDENCE, Interval, resampled_means
from pragdiv.reporting.analysis.curves import Curve, papers_curves
from pragdiv.reporting.analysis.sections import Section

SHARES = (95, 90, 80, 70)  # percent of beam's CIDEr
HEADLINE_SHARE = 90
DRAWS = 2000


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: Interval | None
    bound: str = ""  # ≥ or ≤, where a curve ends before it has spent that much CIDEr


Estimates = dict[int, Estimate]  # by share


@dataclass(frozen=True)
class Matched:
    beam_cider: float
    accuracy: dict[Curve, Estimates]
    gain: dict[Curve, Estimates]  # over beam
    differences: dict[tuple[Curve, Curve], Estimates]  # the first pragmatic curve less the second
    papers: list[Curve]  # plain ES and RSA
    over_papers: dict[Curve, Estimates]  # each other pragmatic curve less the better of those

    @property
    def papers_title(self) -> str:
        titles = " and ".join(curve.title for curve in self.papers)
        return f"the better of {titles}" if len(self.papers) > 1 else titles

    @property
    def ranking(self) -> list[Curve]:
        """A decoder that its own listener scored comes last, however high its figure."""
        return sorted(self.accuracy, key=lambda c: (c.steered, -self.accuracy[c][HEADLINE_SHARE].value))


@dataclass(frozen=True)
class _Reading:
    draws: np.ndarray  # [shares, 1 + DRAWS]: the sample itself, then its bootstrap
    short: np.ndarray  # [shares]: the sample's curve ends above the level


def match_cider(section: Section, curves: Sequence[Curve]) -> Matched | None:
    beam = section.baseline("beam")
    series = {
        row: (cider, accuracy)
        for row in section.rows
        if (cider := row.per_item("cider")) is not None and (accuracy := row.per_item("accuracy")) is not None
    }
    place = {row: number for number, row in enumerate(series)}
    paths = {curve: [place[row] for row in curve.path() if row in place] for curve in curves}
    paths = {curve: path for curve, path in paths.items() if len(path) > 1}
    if beam is None or beam not in series or not beam.mean("cider") or not paths:
        return None
    values = np.array([column for pair in series.values() for column in pair])
    draws = np.vstack([np.nanmean(values, axis=1), resampled_means(values, beam.runs[0].clusters, DRAWS)])
    cider, accuracy = draws[:, 0::2], draws[:, 1::2]
    levels = np.outer(SHARES, cider[:, place[beam]]) / 100
    read = {curve: _read(cider[:, path], accuracy[:, path], levels) for curve, path in paths.items()}
    zero = _Reading(np.zeros_like(levels), np.zeros(len(SHARES), dtype=bool))
    literal = _Reading(zero.draws + accuracy[:, place[beam]], zero.short)
    pragmatic = [curve for curve in read if curve.pragmatic]
    papers = papers_curves(pragmatic)
    others = [curve for curve in pragmatic if papers and curve not in papers]
    return Matched(
        beam_cider=float(cider[0, place[beam]]),
        accuracy={curve: _less(own, zero) for curve, own in read.items()},
        gain={curve: _less(own, literal) for curve, own in read.items()},
        differences={(a, b): _less(read[a], read[b]) for a, b in combinations(pragmatic, 2)},
        papers=papers,
        over_papers={curve: _less(read[curve], _best([read[c] for c in papers])) for curve in others},
    )


def first_crossing(x: np.ndarray, y: np.ndarray, level: np.ndarray) -> np.ndarray:
    """y where each line [draws, points] first reaches x = level [draws]; NaN if it never does."""
    before, after = x[:, :-1] - level[:, None], x[:, 1:] - level[:, None]
    crosses = (before * after <= 0) & (before != after)
    with np.errstate(invalid="ignore", divide="ignore"):
        heights = y[:, :-1] + before / (before - after) * np.diff(y)
    return np.where(crosses.any(axis=1), heights[np.arange(len(x)), crosses.argmax(axis=1)], np.nan)


def _read(cider: np.ndarray, accuracy: np.ndarray, levels: np.ndarray) -> _Reading:
    """A curve that ends above a level is read at its end: it buys that accuracy for less."""
    heights = np.array([first_crossing(cider, accuracy, level) for level in levels])
    return _Reading(np.where(np.isnan(heights), accuracy[:, -1], heights), np.isnan(heights[:, 0]))


def _best(readings: Sequence[_Reading]) -> _Reading:
    return _Reading(np.max([r.draws for r in readings], 0), np.any([r.short for r in readings], 0))


def _less(first: _Reading, second: _Reading) -> Estimates:
    """The difference of two lower bounds says nothing, so it is left out."""
    gaps = first.draws - second.draws
    ends = np.nanquantile(gaps[:, 1:], [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], axis=1).T.tolist()
    return {
        share: Estimate(
            float(gaps[n, 0]),
            (low, high) if low < high else None,
            "≥" if first.short[n] else "≤" if second.short[n] else "",
        )
        for n, (share, (low, high)) in enumerate(zip(SHARES, ends, strict=True))
        if not (first.short[n] and second.short[n])
    }
