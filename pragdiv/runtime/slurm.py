"""Waiting for a sweep's Slurm jobs.

Hydra's launcher stops waiting at the first job that Slurm kills, waits for it for ever on a cluster without
accounting, and cancels nothing. So it runs in a thread, and the queue itself says when the jobs are over.
"""

import getpass
import logging
import os
import subprocess
import threading
import time
from collections.abc import Callable
from pathlib import Path

log = logging.getLogger(__name__)

MAX_ARRAY = 1000  # Slurm's default limit is 1,001
POLL_SECONDS = 10
REQUEUE_STATUS = {"slurm": -1, "local": 144}  # by the executor's name


def is_requeue(error: BaseException) -> bool:
    """Return whether this is how submitit ends a preempted job that it has put back in the queue."""
    status = REQUEUE_STATUS.get(os.environ.get("SUBMITIT_EXECUTOR", ""))
    return isinstance(error, SystemExit) and status is not None and error.code == status


def run_array(launch: Callable[[], None], submitit_folder: str) -> None:
    """Call `launch`, which submits one array, and wait for its jobs. An interruption cancels them."""
    folder = Path(submitit_folder.partition("%")[0])
    earlier, thread = _submitted(folder), threading.Thread(target=launch, daemon=True)
    logging.getLogger("submitit").setLevel(logging.ERROR)  # it warns at each poll if there is no accounting
    thread.start()
    try:
        while thread.is_alive() and not _submitted(folder) - earlier:
            thread.join(0.1)
        while _any_queued(_submitted(folder) - earlier):
            time.sleep(POLL_SECONDS)
    except KeyboardInterrupt:
        while thread.is_alive() and not _submitted(folder) - earlier:  # sbatch may be under way
            thread.join(0.1)
        if arrays := sorted(_submitted(folder) - earlier):
            log.warning("Cancelling Slurm job %s.", ", ".join(arrays))
            subprocess.run(["scancel", *arrays], check=False)
        raise


def _submitted(folder: Path) -> set[str]:
    """Return the arrays' ids, after which submitit names its files."""
    return {file.name.partition("_")[0] for file in folder.rglob("[0-9]*_submitted.pkl")}


def _any_queued(arrays: set[str]) -> bool:
    """Return whether a job of these arrays is in the queue, or the controller does not answer."""
    if not arrays:
        return False
    command = ["squeue", "--noheader", "--all", "--format=%F", "--user", getpass.getuser()]
    done = subprocess.run(command, capture_output=True, text=True)
    return bool(done.returncode or arrays & set(done.stdout.split()))
