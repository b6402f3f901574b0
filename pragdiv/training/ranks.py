"""Starting one process per device.

Lightning would run the whole command again for each rank, which under `-m` repeats every job. Started here,
the ranks look as they do under Slurm's srun or torchrun, so all three take the same path.
"""

import multiprocessing
import os
import signal
import socket
import threading
from collections.abc import Callable, Mapping
from multiprocessing.connection import wait
from typing import Any

import torch

from pragdiv.errors import UserError

GRACE_SECONDS = 120


def rank() -> int:
    return int(os.environ.get("RANK") or (os.environ.get("SLURM_PROCID") if _under_srun() else 0) or 0)


def local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK") or (os.environ.get("SLURM_LOCALID") if _under_srun() else 0) or 0)


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE") or (os.environ["SLURM_STEP_NUM_TASKS"] if _under_srun() else 1))


def own_device(device: str, trainer: Mapping[str, Any]) -> str:
    """This rank's device, from `device=` and Lightning's `accelerator` and `devices`."""
    if device == "auto":
        accelerator = str(trainer.get("accelerator", "auto")).replace("gpu", "cuda")
        device = "cuda" if accelerator == "auto" and torch.cuda.is_available() else accelerator
    devices = trainer.get("devices")
    if device == "cuda":
        return f"cuda:{devices[local_rank()] if isinstance(devices, list) else local_rank()}"
    return device


def ranks_to_start(trainer: Mapping[str, Any], device: torch.device) -> int:
    """0 if this process is the only one, or is already a rank."""
    if "LOCAL_RANK" in os.environ or _under_srun():
        return 0
    if trainer.get("num_nodes", 1) > 1:
        raise UserError("For trainer.num_nodes above 1, start the command with srun or torchrun.")
    devices = trainer.get("devices", 1)
    if devices in ("auto", -1):
        devices = torch.cuda.device_count() if device.type == "cuda" else 1
    count = len(devices) if isinstance(devices, list) else devices
    if not isinstance(count, int) or count < 1:
        raise UserError(f"trainer.devices={devices} is no number of devices. Give a count, a list or auto.")
    return count if count > 1 else 0


def start_ranks(count: int, function: Callable[..., None], *arguments: Any) -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    context = multiprocessing.get_context("spawn")
    threads = max(torch.get_num_threads() // count, 1)
    ranks = [
        context.Process(target=_run, args=(index, count, port, threads, function, arguments))
        for index in range(count)
    ]
    try:
        for process in ranks:
            process.start()
        running = ranks
        while running and not any(process.exitcode for process in ranks):
            wait([process.sentinel for process in running])
            running = [process for process in ranks if process.is_alive()]
    finally:
        # Each rank saves its state when it is asked to end. One that waits for a dead peer has to be killed.
        crashed = any(process.exitcode not in (None, 0, 128 + signal.SIGINT) for process in ranks)
        started = [process for process in ranks if process.pid]
        for process in started:
            process.terminate()
        for process in started:
            process.join(5 if crashed else GRACE_SECONDS)
            process.kill()
    if crashed:
        raise UserError("A training process failed, for the reason above. Run the command again to resume.")
    if any(process.exitcode for process in ranks):
        raise KeyboardInterrupt


def _under_srun() -> bool:
    # A batch script has the task count too, but only srun's steps have several running.
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1


def _run(
    index: int, count: int, port: int, threads: int, function: Callable[..., None], arguments: tuple
) -> None:
    for key in [key for key in os.environ if key.startswith("SLURM_")]:
        del os.environ[key]
    os.environ.update(RANK=str(index), LOCAL_RANK=str(index), WORLD_SIZE=str(count))
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    if "lo" in dict(socket.if_nameindex()).values():
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    torch.set_num_threads(threads)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    function(*arguments)


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
