"""What the benchmarks share: their options, clocks, memory and output."""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, TypeVar

import rich
from rich.table import Table

T = TypeVar("T")
Row = dict[str, Any]

ROOT = Path(__file__).parents[1]
OFFLINE = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}


def options_of(description: str | None, device: bool = False, repeats: int = 0) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--json", action="store_true")
    if device:
        parser.add_argument("--device", default="auto")
    if repeats:
        parser.add_argument("--repeats", type=int, default=repeats, help="the median counts")
    return parser


def seconds(
    work: Callable[[], object], device: Any = None, clock: Callable[[], float] = time.perf_counter
) -> float:
    started = clock()
    work()
    if device is not None:
        sys.modules["torch"].zeros(1, device=device).item()  # waits for the device
    return clock() - started


def medians(measures: Mapping[T, Callable[[], float]], repeats: int) -> dict[T, float]:
    """Return each measure's median. They take turns, so that their ratios survive a drift in speed."""
    found = defaultdict(list)
    for _ in range(repeats):
        for name, measure in measures.items():
            found[name].append(measure())
    return {name: statistics.median(times) for name, times in found.items()}


def python_seconds(folder: Path, *arguments: object) -> float:
    """Time a whole Python process, which keeps its bytecode as an installed package does."""
    environment = os.environ | OFFLINE | {"PYTHONPATH": str(ROOT), "PYTHONDONTWRITEBYTECODE": ""}
    command, started = [sys.executable, *map(str, arguments)], time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
    return time.perf_counter() - started


def in_new_process(function: Callable[..., T], *arguments: Any) -> T:
    """Call a function in a new process, so that its imports and its peak of memory count."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_mb() -> int:
    """Return the peak memory of this process, or of the largest that it has started and seen end."""
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return peak // (2**20 if sys.platform == "darwin" else 2**10)


def show(rows: Sequence[Row], as_json: bool) -> None:
    if as_json:
        print(json.dumps(rows, indent=2))
        return
    columns = list(dict.fromkeys(key for row in rows for key in row))
    table = Table(*(key.replace("_", " ") for key in columns), box=None)
    for values in ([row.get(key, "") for key in columns] for row in rows):
        table.add_row(*(f"{value:.2f}" if isinstance(value, float) else str(value) for value in values))
    rich.print(table)
