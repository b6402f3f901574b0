"""Which device to compute on. One counts only once it has done a real operation."""

import logging
import shutil
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch
from filelock import FileLock

from pragdiv.errors import UserError
from pragdiv.progress import say_once

log = logging.getLogger(__name__)

OLDER_CLUSTERS = (
    "PyTorch's default wheel needs NVIDIA's driver 580 and a GPU of sm_75 or later. For an older one, run "
    "`pip install torch==2.6.0 torchvision==0.21.0`, which is built for CUDA 12.4."
)


def find_device(name: str = "auto") -> torch.device:
    if name != "auto":
        if cause := _failure(name):
            remedy = f"Try device=cpu. {OLDER_CLUSTERS}" if name.startswith("cuda") else "Try device=cpu."
            raise UserError(f"device={name} cannot be used here ({cause}). {remedy}")
        return torch.empty(0, device=name).device
    for kind, cause in accelerators().items():
        if cause is None:
            return find_device(kind)
        remedy = OLDER_CLUSTERS if kind == "cuda" else ""
        problem = f"The {kind} device does not work ({cause}), so the CPU is used."
        say_once(log, f"{problem} {remedy}", logging.WARNING)
    return torch.device("cpu")


def accelerators() -> dict[str, str | None]:
    """Return each kind that this machine seems to have, with why it does not work, or None if it does."""
    has_nvidia = torch.cuda.device_count() or shutil.which("nvidia-smi")
    seen = {"cuda": has_nvidia, "mps": torch.backends.mps.is_available()}
    return {kind: _failure(kind) for kind in seen if seen[kind]}


def device_name(device: torch.device) -> str:
    return f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else str(device)


def device_of_worker(name: str, folder: Path) -> str:
    """Under `auto` or `cuda`, the processes that share `folder` take this machine's GPUs in turn."""
    if name not in ("auto", "cuda") or torch.cuda.device_count() < 2:
        return name
    return take_gpu(_seat(folder)[0], name)


def take_gpu(number: int, name: str) -> str:
    """Make a process's own GPU the one that `auto` and `cuda` mean, before it has opened any other."""
    if name not in ("auto", "cuda") or (count := torch.cuda.device_count()) < 2:
        return name
    with suppress(RuntimeError, AssertionError):  # `find_device` says what is wrong
        torch.cuda.set_device(number % count)
    return name if _failure(gpu := f"cuda:{number % count}") else gpu


@cache
def _seat(folder: Path) -> tuple[int, FileLock]:
    """Take the lowest number that no living process holds."""
    number = 0
    while True:
        try:
            (lock := FileLock(folder / f"{number}.lock")).acquire(timeout=0)
            return number, lock
        except TimeoutError:
            number += 1


@cache
def _failure(name: str) -> str | None:
    """Return why the device cannot compute, or None. A GPU whose kernels are missing is still listed."""
    try:
        with warnings.catch_warnings(action="ignore"):
            ones = torch.ones(2, 2, device=name)
            (ones @ ones).sum().item()
    except (RuntimeError, AssertionError) as error:
        return str(error).strip().splitlines()[0]
    if ones.is_cuda:
        torch.backends.cudnn.allow_tf32 = False  # or convolutions in fp32 would keep only 10 bits
        torch.backends.cuda.enable_cudnn_sdp(False)  # it makes a new plan for each length, so at each step
    return None
