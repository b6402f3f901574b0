"""The processes that torchrun or srun has started for one command. They divide its work through the cache."""

import math
import os
from dataclasses import dataclass

PARTS = 16  # long work has about this many parts, so that up to as many ranks all have some


@dataclass
class Team:
    size: int = 1
    leads: bool = True  # only the leader prints, logs and writes results
    token: str = ""  # new for each launch, and the same in all its processes


TEAM = Team()  # the commands fill it in, so a notebook's process is always alone


def srun_tasks() -> int:
    # A batch script has a task count too, but only srun's steps have several running.
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))


def part_size(count: int, largest: int) -> int:
    """Return how many of `count` items go into a part.

    That never depends on the number of ranks, so any number of them computes the same batches.
    """
    return min(max(math.ceil(count / PARTS), math.ceil(largest / PARTS)), largest)
