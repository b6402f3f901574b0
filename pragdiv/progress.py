"""Long work in batches, with bars and notices that stay quiet for short steps and sparse in log files."""

import logging
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from itertools import islice
from typing import Any, TypeVar

from tqdm import tqdm

from pragdiv.errors import UserError

log = logging.getLogger(__name__)
T = TypeVar("T")
R = TypeVar("R")

# Each backend words it its own way.
OUT_OF_MEMORY = re.compile("out of memory|can't allocate memory|_ALLOC_FAILED")
IN_TERMINAL = {"delay": 1, "mininterval": 0.2, "dynamic_ncols": True}
IN_FILE = {"delay": 10, "mininterval": 30, "position": 0, "bar_format": "{desc}: {r_bar}", "leave": False}

_notices: ContextVar[tuple[list[str], ...]] = ContextVar("notices", default=())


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


def in_batches(
    items: Sequence[T], compute: Callable[[list[T]], R], size: int, description: str | None = None
) -> Iterator[R]:
    """Yield each batch's result. Running out of memory halves the batch, for the rest too."""
    done = 0
    with progress(description or "", len(items), disable=not description) as bar:
        while batch := list(items[done : done + size]):
            try:
                result = compute(batch)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if len(batch) == 1:
                    remedy = "Free the device, or try precision=bf16, a smaller beam or fewer distractors."
                    raise UserError(f"Out of memory for a single item. {remedy}") from error
                size = len(batch) // 2
                say_once(log, "Out of memory, so the batch is halved. batch_size= sets it.", logging.WARNING)
                continue
            yield result
            done += len(batch)
            bar.update(len(batch))


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or bool(OUT_OF_MEMORY.search(str(error)))


def above_bars() -> AbstractContextManager[Any]:
    """Return a context in which messages do not break a bar that is showing."""
    return tqdm.external_write_mode() if sys.stderr.isatty() else nullcontext()


def say_once(logger: logging.Logger, message: str, level: int = logging.INFO) -> None:
    """Log a message unless it was said before. A warning also reaches every open `collected_notices`."""
    for notices in _notices.get() if level >= logging.WARNING else ():
        notices += [message] * (message not in notices)
    _say(logger, message, level)


@contextmanager
def collected_notices() -> Iterator[list[str]]:
    token = _notices.set((*_notices.get(), notices := list[str]()))
    try:
        yield notices
    finally:
        _notices.reset(token)


def forget_notices() -> None:
    _say.cache_clear()


@cache
def _say(logger: logging.Logger, message: str, level: int) -> None:
    logger.log(level, message)


def examples(values: Iterable[object], count: int = 3) -> str:
    first = [str(value) for value in islice(values, count + 1)]
    return ", ".join(first[:count]) + (", …" if len(first) > count else "")
