"""Work on other cores, in forked copies of a command. Where forking is unsafe, it is done in this process."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, suppress
from multiprocessing.connection import Connection
from typing import Any, TypeVar

T = TypeVar("T")
log = logging.getLogger(__name__)

CAN_FORK = sys.platform == "linux"  # the system libraries of macOS crash in a forked process
MOST_WORKERS = 8
NICENESS = 10  # PyTorch's threads wait for each other, so none should have to share its core

_inherited: Sequence[Callable[[], Any]] = ()


def cores() -> int:
    """Those that this job may use, up to MOST_WORKERS."""
    own = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(own or 1, MOST_WORKERS)


class Helper(AbstractContextManager["Helper"]):
    """A process that makes calls in order. Start it before PyTorch runs, since that starts threads.

    Leaving the context ends it: at once, or if it `finishes`, after the calls that it was told to make.
    """

    def __init__(self, finishes: bool = False) -> None:
        self.finishes, self._process = finishes, None
        if CAN_FORK:
            context = multiprocessing.get_context("fork")
            self._pipe, theirs = context.Pipe()
            self._process = context.Process(target=_serve, args=(theirs, self._pipe))
            self._process.start()
            theirs.close()

    def __exit__(self, *_: Any) -> None:
        if self._process:
            if self.finishes:
                with suppress(OSError):
                    self._pipe.send(None)
            else:
                self._process.kill()
            self._pipe.close()
            self._process.join()

    def tell(self, function: Callable[..., object], *arguments: Any) -> None:
        """Does not wait."""
        if not self._sent(function, arguments, False):
            function(*arguments)

    def ask(self, function: Callable[..., T], *arguments: Any) -> T:
        """Waits for all earlier calls too."""
        if self._sent(function, arguments, True):
            with suppress(EOFError, ConnectionError):
                value, error = self._pipe.recv()
                if error:
                    raise error
                return value
        if self._process:
            log.warning("A helper process was killed, so some of its work may be missing.")
        return function(*arguments)

    def _sent(self, *call: Any) -> bool:
        """A helper that was killed leaves the further calls to this process."""
        if self._process:
            with suppress(ConnectionError):
                self._pipe.send(call)
                return True
        return False


def forked_results(calls: Sequence[Callable[[], T]]) -> Iterator[T]:
    """The calls are inherited, so only their results need to be pickled."""
    global _inherited
    if (workers := min(cores(), len(calls))) < 2 or not CAN_FORK:
        yield from (call() for call in calls)
        return
    _inherited = calls
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _end_with_parent)
    try:
        yield from pool.map(_call, range(len(calls)))
    finally:
        _inherited = ()
        pool.shutdown(cancel_futures=True)


def _call(number: int) -> Any:
    return _inherited[number]()


def _end_with_parent() -> None:
    def wait(parent: Any) -> None:
        parent.join()
        os._exit(1)

    _leave_signals_to_parent()
    threading.Thread(target=wait, args=[multiprocessing.parent_process()], daemon=True).start()


def _leave_signals_to_parent() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)  # unlike SIG_IGN, other programs do not inherit this


def _serve(pipe: Connection, parents_end: Connection) -> None:
    parents_end.close()
    _leave_signals_to_parent()
    os.nice(NICENESS)
    with suppress(EOFError, ConnectionError):
        for function, arguments, is_awaited in iter(pipe.recv, None):
            try:
                outcome: tuple[Any, Exception | None] = function(*arguments), None
            except Exception as error:
                error.add_note(traceback.format_exc())
                outcome = None, error
            if is_awaited:
                pipe.send(outcome)
            elif outcome[1]:
                log.warning("%s failed: %s", function.__name__, outcome[1])
