"""A loader that resumes within an epoch, and whose workers outlive a signal to stop."""

import math
import multiprocessing
import os
import random
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch.utils.data import DataLoader, DistributedSampler

from pragdiv.games import seed_of

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class ShuffledBatches(DistributedSampler):
    """Gives the epoch with each batch's positions, so that workers can outlive an epoch."""

    def __init__(self, examples: int, size: int, seed: int, rank: int, ranks: int) -> None:
        batches: Any = range(math.ceil(examples / size))
        super().__init__(batches, ranks, rank, seed=seed)
        self.examples, self.size, self.skipped = examples, size, 0

    def __iter__(self) -> Iterator[Any]:
        order, size = list(range(self.examples)), self.size
        random.Random(seed_of("order", self.seed, self.epoch)).shuffle(order)
        for batch in range(self.rank, self.total_size, self.num_replicas)[self.skipped :]:
            yield self.epoch, order[batch * size : (batch + 1) * size] or order[:size]


class ResumableLoader(DataLoader):
    """Lightning saves its state, so a resumed epoch goes on with the batch that was next."""

    sampler: ShuffledBatches
    _given = _resume_at = (0, 0)  # an epoch, and a count of its batches

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        (epoch, done), self._resume_at = self._resume_at, (0, 0)
        self.sampler.skipped = done if epoch == self.sampler.epoch else 0
        with _stop_signals_held():
            batches = super().__iter__()
        for count, batch in enumerate(batches, self.sampler.skipped + 1):
            self._given = self.sampler.epoch, count
            yield batch

    def state_dict(self) -> dict[str, Any]:
        return {"epoch": self._given[0], "batches": self._given[1]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._given = self._resume_at = state["epoch"], state["batches"]


@contextmanager
def _stop_signals_held() -> Iterator[None]:
    """Workers inherit this mask, so that a signal to the whole job does not end them as they start."""
    if not hasattr(signal, "pthread_sigmask"):  # Windows
        yield
        return
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def obey_only_the_parent(_: int) -> None:
    """Ctrl-C and Slurm signal every process, but training needs its workers until it has saved."""

    def wait() -> None:
        while signal.sigwaitinfo([signal.SIGTERM]).si_pid != parent:
            pass
        os._exit(0)

    parent = multiprocessing.parent_process().pid  # type: ignore[union-attr]
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(signal, "sigwaitinfo"):
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        threading.Thread(target=wait, daemon=True).start()
    elif hasattr(os, "setpgrp"):  # macOS cannot tell who sent a signal
        os.setpgrp()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
