"""How long a sweep has left, from the cells that it has computed."""

import time
from collections.abc import Callable, Sequence
from statistics import fmean, linear_regression
from typing import NamedTuple


class Work(NamedTuple):
    texts: int  # to score
    rows: int  # hypotheses × referents, in one step of decoding them all


class Forecast:
    """A text takes a fixed time to score, and more for each of its rows."""

    def __init__(self, cells: Sequence[Work], clock: Callable[[], float] = time.monotonic) -> None:
        self._cells, self._clock, self._since = cells, clock, clock()
        self._measured: list[tuple[float, float]] = []  # rows and seconds, for one text

    def seconds_left(self, finished: int, was_computed: bool) -> float | None:
        """Call it after each cell. The first computed one tells nothing, as it also encodes the pictures."""
        (texts, rows), began, self._since = self._cells[finished], self._since, self._clock()
        self._measured += [(rows / texts, (self._since - began) / texts)] * was_computed
        if not was_computed or len(self._measured) < 2:
            return None
        sizes, times = zip(*self._measured[1:], strict=True)
        per_row, per_text = linear_regression(sizes, times) if len(set(sizes)) > 1 else (0, fmean(times))
        if min(per_row, per_text) < 0:
            per_row, per_text = (0, fmean(times)) if per_row < 0 else (sum(times) / sum(sizes), 0)
        return sum(per_text * own.texts + per_row * own.rows for own in self._cells[finished + 1 :])


def time_left(seconds: float | None) -> str:
    """To follow a cell's line."""
    if not seconds:
        return ""
    unit, size = ("h", 3600) if seconds >= 7200 else ("min", 60) if seconds >= 120 else ("s", 1)
    return f", about {max(round(seconds / size), 1)} {unit} left"
