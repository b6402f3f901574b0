"""Progress bars and notices, which stay quiet for short steps and sparse in log files."""

import logging
import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from itertools import islice
from typing import Any

from tqdm import tqdm

IN_TERMINAL = {"delay": 1, "mininterval": 0.2, "dynamic_ncols": True}
IN_FILE = {"delay": 10, "mininterval": 30, "position": 0, "bar_format": "{desc}: {r_bar}", "leave": False}


class _Lines(tqdm):
    """A line per update, where a terminal's bar would redraw itself."""

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None:
            print(str(self).replace(": |", ":"), file=sys.stderr, flush=True)


def progress(
    description: str, total: float | None = None, items: Iterable[Any] | None = None, **options: Any
) -> "tqdm[Any]":
    bar, style = (tqdm, IN_TERMINAL | options) if sys.stderr.isatty() else (_Lines, options | IN_FILE)
    return bar(items, desc=description, total=total, maxinterval=60, smoothing=0.05, **style)


def above_bars() -> AbstractContextManager[Any]:
    """For messages while a bar is showing."""
    return tqdm.external_write_mode() if sys.stderr.isatty() else nullcontext()


@cache
def say_once(logger: logging.Logger, message: str, level: int = logging.INFO) -> None:
    logger.log(level, message)


def examples(values: Iterable[object], count: int = 3) -> str:
    first = [str(value) for value in islice(values, count + 1)]
    return ", ".join(first[:count]) + (", …" if len(first) > count else "")
