"""Long work in batches, with bars and notices that stay quiet for short steps and sparse in log files."""

import logging
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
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

_said: set[str] = set()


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
    """Log a message unless it was said before. A warning always reaches `collected_notices`."""
    for handler in logging.root.handlers if level >= logging.WARNING else ():
        if isinstance(handler, _Collector):
            handler.note(message)
    if message not in _said:
        _said.add(message)
        logger.log(level, message)


def forget_notices() -> None:
    _said.clear()


class _Collector(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def note(self, message: str) -> None:
        if message not in self.messages:
            self.messages.append(message)

    def emit(self, record: logging.LogRecord) -> None:
        self.note(record.getMessage())
        if logging.root.handlers[0] is self and logging.lastResort:  # no other handler prints it
            logging.lastResort.handle(record)


@contextmanager
def collected_notices() -> Iterator[list[str]]:
    """Collect what is logged as a warning meanwhile, and what `warnings.warn` shows but for deprecations."""
    collector, show = _Collector(), warnings.showwarning

    def note_and_show(message: Any, category: type[Warning], *place: Any, **options: Any) -> None:
        if issubclass(category, UserWarning | RuntimeWarning):
            collector.note(str(message))
        show(message, category, *place, **options)

    logging.root.addHandler(collector)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = note_and_show
            yield collector.messages
    finally:
        logging.root.removeHandler(collector)


def examples(values: Iterable[object], count: int = 3) -> str:
    first = [str(value) for value in islice(values, count + 1)]
    return ", ".join(first[:count]) + (", …" if len(first) > count else "")
