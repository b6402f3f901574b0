"""Each decoder's trade-off curve, and the accuracy that it reaches at a given cost in likelihood.

Likelihood is the section's measure of likeness to people's texts: CIDEr, or SacreBLEU.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from pragdiv.reporting import names
from pragdiv.reporting.analysis.rows import NOT_DECODED, Row
from pragdiv.reporting.analysis.sections import Section
from pragdiv.reporting.names import grouped
from pragdiv.stats.intervals import CONFIDENCE, Interval, simulated_means
from pragdiv.storage.cells import Record

# The parameters that say how pragmatic a decoder is, and the sign of their effect.
STRENGTHS = {"guide_weight": 1, "lambda": -1, "alpha": 1}
SHARES = (95, 90, 80, 70)  # percent of beam's likelihood
HEADLINE_SHARE = 90
DRAWS = 10_000
# In percent of beam's. A reading inside a wider gap between two settings, and near neither, is a guess.
WIDEST_GAP, NEAR = 20, 2


class Curve:
    """A line from the beam search that shares its settings through a decoder's rows, the mildest first."""

    def __init__(self, label: str, rows: list[Row], start: Row | None, likelihood: str) -> None:
        self.decoder, self.pragmatic, self.steered = rows[0].decoder, rows[0].pragmatic, rows[0].steered
        # The title names no setting, since a reading of the curve is not that setting's score.
        self.title = label + rows[0].mark
        self.legend = rows[0].title if len(rows) == 1 else self.title
        keys = _varying(rows)
        # The number that varies along the curve, if there is just one.
        self.parameter = keys[0] if len(keys) == 1 and all(keys[0] in r.parameters for r in rows) else None
        self.start, self.likelihood = start, likelihood
        self.rows = _mildest_first(rows, self.parameter, likelihood)

    def path(self, *scores: str) -> list[Row]:
        rows = [self.start, *self.rows] if self.start else self.rows
        return [row for row in rows if all(row.mean(score) is not None for score in scores)]

    def is_gap(self, *ends: Row) -> bool:
        """Return whether two rows are too far apart in likelihood for the line between them to be trusted."""
        whole = self.start and self.start.mean(self.likelihood)
        return _is_wide(*(100 * (row.mean(self.likelihood) or 0) / whole for row in ends)) if whole else False


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: Interval | None
    bound: str = ""  # ≥ or ≤, where a curve ends before it has spent that much likelihood
    rough: bool = False  # mostly interpolation, and so without an interval

    @property
    def mark(self) -> str:
        return self.bound + names.INTERPOLATED * self.rough


Estimates = dict[int, Estimate]  # by share


@dataclass(frozen=True)
class Matched:
    """The accuracy of each curve from one beam search, read at the same shares of its likelihood."""

    beam: Row
    likelihood: str
    beam_likelihood: float
    accuracy: dict[Curve, Estimates]  # or whichever percentage was read
    between: dict[Curve, dict[int, list[Row]]]  # the settings on both sides of a share, or else the last
    gain: dict[Curve, Estimates]  # over beam
    differences: dict[tuple[Curve, Curve], Estimates]  # the first pragmatic curve less the second
    papers: list[Curve]  # plain ES and RSA, unless against= names others
    over_papers: dict[Curve, Estimates]  # each other pragmatic curve less the better of those

    @property
    def papers_title(self) -> str:
        titles = " and ".join(curve.title for curve in self.papers)
        return f"the better of {titles}" if len(self.papers) > 1 else titles

    @property
    def ranking(self) -> list[Curve]:
        """The curves by accuracy at the headline's cost. Rough and inflated figures come last."""
        at = {curve: estimates[HEADLINE_SHARE] for curve, estimates in self.accuracy.items()}
        return sorted(at, key=lambda curve: (curve.steered, at[curve].rough, -at[curve].value))

    @property
    def contenders(self) -> list[Curve]:
        """The curves that may lead the answer, the best first. An inflated one does only if all are."""
        curves = [curve for curve in self.ranking if curve.pragmatic] or self.ranking
        curves = [curve for curve in curves if not curve.steered] or curves
        return [curve for curve in curves if not self.accuracy[curve][HEADLINE_SHARE].rough]

    def share(self, row: Row) -> float:
        """Return a row's likelihood in percent of beam's."""
        return 100 * (row.mean(self.likelihood) or 0) / self.beam_likelihood


@dataclass(frozen=True)
class _Reading:
    draws: np.ndarray  # [shares, 1 + DRAWS]: the sample itself, then its simulations
    short: np.ndarray  # [shares]: the sample's curve ends above the level
    rough: np.ndarray  # [shares]: the sample's curve passes the level in a wide gap


def build_curves(section: Section) -> list[Curve]:
    def method(row: Row) -> tuple[object, ...]:
        """A mask, a switch or another guide makes another method, not another setting."""
        choices = [(k, str(value)) for k, value in row.settings.items() if type(value) not in (int, float)]
        search, masked = row.results[0].identity.search, bool(row.parameters.get("plausibility"))
        return row.steered, row.attempt, masked, section.beams[row], frozenset([*choices, *search.items()])

    rows = [row for row in section.rows if row.decoder not in (*names.BASELINES, *NOT_DECODED)]
    groups = [group for alike in grouped(rows, method) for group in _along_strength(alike)]
    labels = names.told_apart(list(map(_label, groups)), list(map(_fixed, groups)))
    labelled = zip(labels, groups, strict=True)
    return [Curve(label, group, section.beams[group[0]], section.likelihood) for label, group in labelled]


def papers_curves(curves: Sequence[Curve]) -> list[Curve]:
    """Return ES and RSA as the papers define them."""
    plain = [c for c in curves if not any(c.rows[0].parameters.get(key) for key in names.VARIANTS)]
    found = ([curve for curve in plain if curve.decoder == decoder] for decoder in ("es", "rsa"))
    return [max(alike, key=lambda curve: len(curve.rows)) for alike in found if alike]


def match_likelihood(
    beam: Row, curves: Sequence[Curve], score: str = "accuracy", rivals: Sequence[Curve] = ()
) -> Matched | None:
    """Read a percentage along the curves that start at `beam`. Return None if none has it.

    The other curves are compared with the `rivals`, by default the papers' ES and RSA.
    """
    if not (curves := [curve for curve in curves if curve.start is beam]):
        return None
    measure = curves[0].likelihood
    series = {
        row: (likeness, heights)
        for row in (beam, *(row for curve in curves for row in curve.rows))
        if (likeness := row.per_item(measure)) is not None and (heights := row.per_item(score)) is not None
    }
    place = {row: number for number, row in enumerate(series)}
    paths = {curve: [row for row in curve.path() if row in place] for curve in curves}
    paths = {curve: path for curve, path in paths.items() if len(path) > 1}
    if beam not in series or not beam.mean(measure) or not paths:
        return None
    values = np.array([column for pair in series.values() for column in pair])
    draws = np.vstack([np.nanmean(values, axis=1), simulated_means(values, beam.clusters, DRAWS)])
    likeness, heights = draws[:, 0::2].clip(0), draws[:, 1::2].clip(0, 100)
    levels = np.outer(SHARES, likeness[:, place[beam]]) / 100
    read, between = {}, {}
    for curve, path in paths.items():
        columns = [place[row] for row in path]
        read[curve], starts = _read(likeness[:, columns], heights[:, columns], levels)
        between[curve] = {share: path[at:][:2] for share, at in zip(SHARES, starts, strict=True)}
    never = np.zeros(len(SHARES), dtype=bool)
    zero = _Reading(np.zeros_like(levels), never, never)
    literal = _Reading(zero.draws + heights[:, place[beam]], never, never)
    pragmatic = sorted((curve for curve in read if curve.pragmatic), key=rivals.__contains__)
    papers = [curve for curve in pragmatic if curve in rivals] or papers_curves(pragmatic)
    others = [curve for curve in pragmatic if papers and curve not in papers]
    return Matched(
        beam=beam,
        likelihood=measure,
        beam_likelihood=float(likeness[0, place[beam]]),
        accuracy={curve: _less(reading, zero) for curve, reading in read.items()},
        between=between,
        gain={curve: _less(reading, literal) for curve, reading in read.items()},
        differences={(a, b): _less(read[a], read[b]) for a, b in combinations(pragmatic, 2)},
        papers=papers,
        over_papers={curve: _less(read[curve], _best([read[c] for c in papers])) for curve in others},
    )


def _is_wide(first: float, second: float) -> bool:
    """Return whether two percentages of beam's likelihood are too far apart to interpolate between."""
    return round(abs(first - second), 6) > WIDEST_GAP


def _first_crossing(x: np.ndarray, y: np.ndarray, level: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return y where each line [draws, points] first reaches x = level [draws], and the point before that.

    A line that never does is read at its last point, which buys that accuracy for less.
    """
    before, after = x[:, :-1] - level[:, None], x[:, 1:] - level[:, None]
    crosses = np.column_stack([(before * after <= 0) & (before != after), np.ones(len(x), dtype=bool)])
    with np.errstate(invalid="ignore", divide="ignore"):
        heights = np.column_stack([y[:, :-1] + before / (before - after) * np.diff(y), y[:, -1]])
    starts = crosses.argmax(axis=1)
    return heights[np.arange(len(x)), starts], starts


def _read(likeness: np.ndarray, heights: np.ndarray, levels: np.ndarray) -> tuple[_Reading, list[int]]:
    """Read a curve at each level. Also return the last point that the sample's curve passes before each."""
    found, points = zip(*(_first_crossing(likeness, heights, level) for level in levels), strict=True)
    starts, shares = [int(point[0]) for point in points], 100 * likeness[0] / likeness[0, 0]
    sides = [shares[start : start + 2] for start in starts]
    rough = [
        _is_wide(ends[0], ends[-1]) and min(abs(ends - share)) > NEAR
        for share, ends in zip(SHARES, sides, strict=True)
    ]
    return _Reading(np.array(found), np.array([len(ends) == 1 for ends in sides]), np.array(rough)), starts


def _best(readings: Sequence[_Reading]) -> _Reading:
    short, rough = np.any([(reading.short, reading.rough) for reading in readings], axis=0)
    return _Reading(np.max([reading.draws for reading in readings], axis=0), short, rough)


def _less(first: _Reading, second: _Reading) -> Estimates:
    """Subtract two readings. The difference of two lower bounds says nothing, so it is left out."""
    gaps, rough = first.draws - second.draws, (first.rough | second.rough).tolist()
    ends = np.quantile(gaps[:, 1:], [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], axis=1).T.tolist()
    return {
        share: Estimate(
            float(gaps[n, 0]),
            (low, high) if round(high - low, 4) and not rough[n] else None,
            "≥" if first.short[n] else "≤" if second.short[n] else "",
            rough[n],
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
    varying = _varying(rows) or [key for key in STRENGTHS if key in rows[0].parameters][:1]
    return rows[0].parameters | rows[0].settings | dict.fromkeys(varying, "…")


def _label(rows: Sequence[Row]) -> str:
    variants = {key: value for key, value in _fixed(rows).items() if key in names.VARIANTS}
    return names.cell_label(rows[0].decoder, variants)


def _mildest_first(rows: list[Row], key: str | None, likelihood: str) -> list[Row]:
    """Order rows by strength or cost. Accuracy has no say, or noise would lift the curve."""
    cost = {row: -(row.mean(likelihood) or 0) for row in rows}
    if key is None:
        return sorted(rows, key=cost.__getitem__)
    ordered = sorted(rows, key=lambda row: STRENGTHS.get(key, 1) * row.parameters[key])
    return ordered if key in STRENGTHS or cost[ordered[0]] <= cost[ordered[-1]] else ordered[::-1]
