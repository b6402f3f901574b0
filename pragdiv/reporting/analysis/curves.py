"""Each decoder's trade-off curve, and the accuracy that it reaches at a given cost in CIDEr."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from pragdiv.reporting import names
from pragdiv.reporting.analysis.rows import NOT_DECODED, Row
from pragdiv.reporting.analysis.sections import Section
from pragdiv.reporting.names import grouped
from pragdiv.stats.significance import CONFIDENCE, Interval, resampled_means
from pragdiv.storage.cells import Record

# The parameters that say how pragmatic a decoder is, and the sign of their effect.
STRENGTHS = {"guide_weight": 1, "lambda": -1, "alpha": 1}
SHARES = (95, 90, 80, 70)  # percent of beam's CIDEr
HEADLINE_SHARE = 90
DRAWS = 2000


class Curve:
    """A line from the beam search that shares its settings through a decoder's rows, the mildest first."""

    def __init__(self, label: str, rows: list[Row], start: Row | None) -> None:
        self.decoder, self.pragmatic, self.steered = rows[0].decoder, rows[0].pragmatic, rows[0].steered
        self.title = label + rows[0].mark
        keys = _varying(rows)
        # The number that varies along the curve, if there is just one.
        self.parameter = keys[0] if len(keys) == 1 and all(keys[0] in r.parameters for r in rows) else None
        self.start, self.rows = start, _mildest_first(rows, self.parameter)

    def path(self, *scores: str) -> list[Row]:
        rows = [self.start, *self.rows] if self.start else self.rows
        return [row for row in rows if all(row.mean(score) is not None for score in scores)]


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: Interval | None
    bound: str = ""  # ≥ or ≤, where a curve ends before it has spent that much CIDEr


Estimates = dict[int, Estimate]  # by share


@dataclass(frozen=True)
class Matched:
    """The accuracy of each curve from one beam search, read at the same shares of that search's CIDEr."""

    beam: Row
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
        """The curves by accuracy. One that its own guide judged comes last, however high its figure."""
        return sorted(self.accuracy, key=lambda c: (c.steered, -self.accuracy[c][HEADLINE_SHARE].value))


@dataclass(frozen=True)
class _Reading:
    draws: np.ndarray  # [shares, 1 + DRAWS]: the sample itself, then its bootstrap
    short: np.ndarray  # [shares]: the sample's curve ends above the level


def build_curves(section: Section) -> list[Curve]:
    def method(row: Row) -> tuple[object, ...]:
        """A mask, a switch or another guide makes another method, not another setting."""
        choices = [(k, str(value)) for k, value in row.settings.items() if type(value) not in (int, float)]
        search, masked = row.results[0].identity.search, bool(row.parameters.get("plausibility"))
        return row.steered, row.attempt, masked, section.beams[row], frozenset([*choices, *search.items()])

    rows = [row for row in section.rows if row.decoder not in (*names.BASELINES, *NOT_DECODED)]
    groups = [group for alike in grouped(rows, method) for group in _along_strength(alike)]
    labels = names.told_apart(list(map(_label, groups)), list(map(_fixed, groups)))
    return [Curve(label, group, section.beams[group[0]]) for label, group in zip(labels, groups, strict=True)]


def papers_curves(curves: Sequence[Curve]) -> list[Curve]:
    """Return ES and RSA as the papers define them."""
    plain = [c for c in curves if not any(c.rows[0].parameters.get(key) for key in names.VARIANTS)]
    found = ([curve for curve in plain if curve.decoder == decoder] for decoder in ("es", "rsa"))
    return [max(alike, key=lambda curve: len(curve.rows)) for alike in found if alike]


def match_cider(beam: Row, curves: Sequence[Curve]) -> Matched | None:
    """Read the curves that start at `beam`. Return None if none has both CIDEr and accuracy."""
    curves = [curve for curve in curves if curve.start is beam]
    series = {
        row: (cider, accuracy)
        for row in (beam, *(row for curve in curves for row in curve.rows))
        if (cider := row.per_item("cider")) is not None and (accuracy := row.per_item("accuracy")) is not None
    }
    place = {row: number for number, row in enumerate(series)}
    paths = {curve: [place[row] for row in curve.path() if row in place] for curve in curves}
    paths = {curve: path for curve, path in paths.items() if len(path) > 1}
    if beam not in series or not beam.mean("cider") or not paths:
        return None
    values = np.array([column for pair in series.values() for column in pair])
    draws = np.vstack([np.nanmean(values, axis=1), resampled_means(values, beam.results[0].clusters, DRAWS)])
    cider, accuracy = draws[:, 0::2], draws[:, 1::2]
    levels = np.outer(SHARES, cider[:, place[beam]]) / 100
    read = {curve: _read(cider[:, path], accuracy[:, path], levels) for curve, path in paths.items()}
    zero = _Reading(np.zeros_like(levels), np.zeros(len(SHARES), dtype=bool))
    literal = _Reading(zero.draws + accuracy[:, place[beam]], zero.short)
    pragmatic = [curve for curve in read if curve.pragmatic]
    papers = papers_curves(pragmatic)
    others = [curve for curve in pragmatic if papers and curve not in papers]
    return Matched(
        beam=beam,
        beam_cider=float(cider[0, place[beam]]),
        accuracy={curve: _less(reading, zero) for curve, reading in read.items()},
        gain={curve: _less(reading, literal) for curve, reading in read.items()},
        differences={(a, b): _less(read[a], read[b]) for a, b in combinations(pragmatic, 2)},
        papers=papers,
        over_papers={curve: _less(read[curve], _best([read[c] for c in papers])) for curve in others},
    )


def first_crossing(x: np.ndarray, y: np.ndarray, level: np.ndarray) -> np.ndarray:
    """Return y where each line [draws, points] first reaches x = level [draws], or NaN if it never does."""
    before, after = x[:, :-1] - level[:, None], x[:, 1:] - level[:, None]
    crosses = (before * after <= 0) & (before != after)
    with np.errstate(invalid="ignore", divide="ignore"):
        heights = y[:, :-1] + before / (before - after) * np.diff(y)
    return np.where(crosses.any(axis=1), heights[np.arange(len(x)), crosses.argmax(axis=1)], np.nan)


def _read(cider: np.ndarray, accuracy: np.ndarray, levels: np.ndarray) -> _Reading:
    """Read a curve at each level. One that ends above it is read at its end, which costs less."""
    heights = np.array([first_crossing(cider, accuracy, level) for level in levels])
    return _Reading(np.where(np.isnan(heights), accuracy[:, -1], heights), np.isnan(heights[:, 0]))


def _best(readings: Sequence[_Reading]) -> _Reading:
    return _Reading(np.max([r.draws for r in readings], 0), np.any([r.short for r in readings], 0))


def _less(first: _Reading, second: _Reading) -> Estimates:
    """Subtract two readings. The difference of two lower bounds says nothing, so it is left out."""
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


def _varying(rows: Sequence[Row]) -> list[str]:
    keys = dict.fromkeys(key for row in rows for key in row.parameters)
    return [key for key in keys if len({names.setting_text(row.parameters.get(key)) for row in rows}) > 1]


def _along_strength(rows: list[Row]) -> list[list[Row]]:
    """Split a grid of a strength and other numbers into a curve for each value of the others."""
    varying = _varying(rows)
    for strength in (key for key in STRENGTHS if key in varying):
        others = {row: tuple(row.parameters.get(key) for key in varying if key != strength) for row in rows}
        if len(set(others.values())) < len(rows):
            return grouped(rows, others.__getitem__)
    return [rows]


def _fixed(rows: Sequence[Row]) -> Record:
    """Return a curve's settings, with an ellipsis for a number that varies along it."""
    return rows[0].parameters | rows[0].settings | dict.fromkeys(_varying(rows), "…")


def _label(rows: Sequence[Row]) -> str:
    variants = {key: value for key, value in _fixed(rows).items() if key in names.VARIANTS}
    return rows[0].label if len(rows) == 1 else names.cell_label(rows[0].decoder, variants)


def _mildest_first(rows: list[Row], key: str | None) -> list[Row]:
    """Order rows by strength or cost. Accuracy has no say, or noise would lift the curve."""
    cost = {row: -(row.mean("cider") or 0) for row in rows}
    if key is None:
        return sorted(rows, key=cost.__getitem__)
    ordered = sorted(rows, key=lambda row: STRENGTHS.get(key, 1) * row.parameters[key])
    return ordered if key in STRENGTHS or cost[ordered[0]] <= cost[ordered[-1]] else ordered[::-1]
