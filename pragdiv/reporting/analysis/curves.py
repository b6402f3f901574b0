"""Each decoder's trade-off curve, and the accuracy that it reaches at a given cost in CIDEr."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from pragdiv.metrics.significance import CONFIDENCE, Interval, resampled_means
from pragdiv.reporting import names
from pragdiv.reporting.analysis.rows import NOT_DECODED, Row
from pragdiv.reporting.analysis.sections import Section, grouped

SHARES = (95, 90, 80, 70)  # percent of beam's CIDEr
DRAWS = 2000
LEAST_DEFINED = 0.95  # of the bootstrap draws; with fewer inside the curve, an interval would mislead


@dataclass(eq=False)
class Curve:
    rows: list[Row]
    start: Row | None  # beam search, for a pragmatic decoder

    @property
    def decoder(self) -> str:
        return self.rows[0].decoder

    @property
    def title(self) -> str:
        if len(self.rows) == 1:
            return self.rows[0].title
        return names.decoder_title(self.decoder) + names.flag_marks(
            {"listener_steered": self.rows[0].steered}
        )

    @property
    def parameter(self) -> str | None:
        """The one number that varies along the curve. If there is none, the curve is a frontier."""
        keys = names.varying([row.parameters for row in self.rows])
        numeric = len(keys) == 1 and all(
            isinstance(r.parameters.get(keys[0]), int | float) for r in self.rows
        )
        return keys[0] if numeric else None

    @property
    def is_frontier(self) -> bool:
        return len(self.rows) > 1 and self.parameter is None

    def path(self, x: str, y: str) -> list[Row]:
        """The rows that the line joins, from beam search outwards."""
        points = {
            row: (a, b)
            for row in self.rows
            if (a := row.mean(x)) is not None and (b := row.mean(y)) is not None
        }
        if key := self.parameter:
            rows = sorted(points, key=lambda row: row.parameters[key], reverse=key == "lambda")
        else:
            rows = _frontier(points)
        if not rows or not self.start or (origin := self.start.mean(x)) is None or self.start.mean(y) is None:
            return rows
        backwards = abs(points[rows[-1]][0] - origin) < abs(points[rows[0]][0] - origin)
        return [self.start, *(rows[::-1] if backwards and key not in ("alpha", "lambda") else rows)]


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: Interval | None


@dataclass(frozen=True)
class Matched:
    """Accuracy at each share of beam's CIDEr that a curve reaches."""

    beam_cider: float
    accuracy: dict[Curve, dict[int, Estimate]]
    gain: dict[Curve, dict[int, Estimate]]  # over beam
    differences: dict[tuple[Curve, Curve], dict[int, Estimate]]  # the first pragmatic curve less the second


def build_curves(section: Section) -> list[Curve]:
    rows = [row for row in section.rows if row.decoder not in (*names.BASELINES, *NOT_DECODED)]
    beam = section.baseline("beam")
    return [
        Curve(own, beam if own[0].pragmatic else None)
        for own in grouped(rows, lambda row: (row.decoder, row.steered))
    ]


def match_cider(section: Section, curves: Sequence[Curve]) -> Matched | None:
    beam = section.baseline("beam")
    series = {
        row: (cider, accuracy)
        for row in section.rows
        if (cider := row.per_item("cider")) is not None and (accuracy := row.per_item("accuracy")) is not None
    }
    if beam is None or beam not in series:
        return None
    values = np.array([column for pair in series.values() for column in pair])
    # Draw 0 is the sample itself, and the others are its bootstrap.
    draws = np.vstack([np.nanmean(values, axis=1), resampled_means(values, beam.runs[0].clusters, DRAWS)])
    place = {row: number for number, row in enumerate(series)}
    cider, accuracy = draws[:, 0::2], draws[:, 1::2]
    levels = np.outer(SHARES, cider[:, place[beam]]) / 100
    read = {}
    for curve in curves:
        path = [place[row] for row in curve.path("cider", "accuracy") if row in place]
        if len(path) > 1:
            read[curve] = np.array([first_crossing(cider[:, path], accuracy[:, path], at) for at in levels])
    rivals = combinations([curve for curve in read if curve.start], 2)
    return Matched(
        beam_cider=float(cider[0, place[beam]]),
        accuracy={curve: found for curve, own in read.items() if (found := _estimates(own))},
        gain={curve: _estimates(own - accuracy[:, place[beam]]) for curve, own in read.items()},
        differences={(a, b): found for a, b in rivals if (found := _estimates(read[a] - read[b]))},
    )


def first_crossing(x: np.ndarray, y: np.ndarray, level: np.ndarray) -> np.ndarray:
    """y where each line [draws, points] first reaches x = level [draws]; NaN if it never does."""
    before, after = x[:, :-1] - level[:, None], x[:, 1:] - level[:, None]
    crosses = (before * after <= 0) & (before != after)
    with np.errstate(invalid="ignore", divide="ignore"):
        heights = y[:, :-1] + before / (before - after) * np.diff(y)
    return np.where(crosses.any(axis=1), heights[np.arange(len(x)), crosses.argmax(axis=1)], np.nan)


def _estimates(read: np.ndarray) -> dict[int, Estimate]:
    found = {}
    for share, draws in zip(SHARES, read, strict=True):
        if not np.isnan(draws[0]):
            defined = draws[1:][~np.isnan(draws[1:])]
            enough = len(defined) >= LEAST_DEFINED * DRAWS
            ends = (
                np.quantile(defined, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2]).tolist()
                if enough
                else None
            )
            found[share] = Estimate(float(draws[0]), (ends[0], ends[1]) if ends else None)
    return found


def _frontier(points: dict[Row, tuple[float, float]]) -> list[Row]:
    """The points that no other beats on both axes, by falling x."""
    kept: list[Row] = []
    for row in sorted(points, key=points.__getitem__, reverse=True):
        if not kept or points[row][1] > points[kept[-1]][1]:
            kept.append(row)
    return kept
