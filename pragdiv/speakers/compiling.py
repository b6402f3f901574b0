"""When a step of decoding goes through compiled kernels, and on which threads they run."""

import os
import sys
from collections.abc import Callable
from functools import cache
from threading import Lock
from typing import Any

import torch

FEWEST_TOKENS = 4096  # a smaller speaker gains less than loading Numba costs

_one_at_a_time = Lock()  # not every kind of Numba's threads may be shared


def kernels_suit(device: torch.device, vocabulary: int) -> bool:
    """On Linux, Numba runs on PyTorch's own threads. Elsewhere the two clash."""
    is_worth_it = device.type == "cpu" and vocabulary >= FEWEST_TOKENS and sys.platform == "linux"
    return is_worth_it and _threaded_process() == os.getpid()


def run_kernel(kernel: Callable[..., Any], *arguments: Any) -> Any:
    import numba

    with _one_at_a_time:
        numba.set_num_threads(min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS))
        return kernel(*arguments)


@cache
def _threaded_process() -> int:
    """Numba would end a process that was forked from this one."""
    import numba

    threads = torch.get_num_threads()
    numba.get_num_threads()  # starts its threads, which resets PyTorch's count
    torch.set_num_threads(threads)
    return os.getpid()
