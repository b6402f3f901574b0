"""Whole commands against those of an earlier commit, on the same work. It needs the git history."""

import io
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from measuring import ROOT, Row, medians, options_of, python_seconds, seconds, show

# Those that every release has.
METRICS = "metrics=[overlap,diversity,linguistic,informativity]"
SWEEPS = {"demo": ["distractors=2"], "grid": []}
TOOLS = "from pragdiv.commands.tools import main; main()"
CELLS = """
from pathlib import Path
from benchmarks.synthetic_sweep import PAPER_GRID, synthetic_cell, write_sweep
grid = [own | {"distractors": count} for count in (2, 4, 9) for own in PAPER_GRID]
folder = Path("cells").absolute()
write_sweep(folder, [synthetic_cell(own, 5000, folder / "images", 480) for own in grid])
"""
Sources = dict[str, Path]


def sweeps(name: str, sources: Sources, folder: Path, device: str, repeats: int) -> Iterator[Row]:
    """Both decode the earlier commit's speaker, and begin with an empty cache."""
    common = ["dataset=shapes", f"device={device}"]
    if not (folder / "outputs").exists():
        python_seconds(folder, sources["earlier"] / "train.py", *common, source=sources["earlier"])

    def sweep(source: Path, again: bool) -> float:
        if not again:
            shutil.rmtree(folder / "sweeps", ignore_errors=True)
        arguments = [*common, *SWEEPS[name], METRICS, "cache_root=sweeps"]
        return python_seconds(folder, source / "sweep.py", *arguments, source=source)

    turns = {(own, again): partial(sweep, sources[own], again) for own in sources for again in (False, True)}
    found = medians(turns, repeats)
    for again in (False, True):
        yield _row(f"{name} sweep{' again' * again}", found["earlier", again], found["ours", again])


def report(sources: Sources, folder: Path, repeats: int) -> Row:
    python_seconds(folder, "-c", CELLS, source=sources["earlier"])
    build = partial(python_seconds, folder, "-c", TOOLS, "report", "cells")
    found = medians({name: partial(build, source=source) for name, source in sources.items()}, repeats)
    return _row("report of 51 × 5,000", found["earlier"], found["ours"])


def make_test(sources: Sources, repeats: int) -> Row:
    """With this checkout's environment for both."""

    def make(source: Path) -> float:
        command = ["make", "test", "--old-file=setup", f"BIN={ROOT / '.venv/bin'}", f"PYTHONPATH={source}"]
        return seconds(lambda: subprocess.run(command, cwd=source, check=True, stdout=subprocess.DEVNULL))

    found = medians({name: partial(make, source) for name, source in sources.items()}, repeats)
    return _row("make test", found["earlier"], found["ours"])


def _row(work: str, earlier: float, ours: float) -> Row:
    return {"work": work, "earlier_seconds": earlier, "seconds": ours, "speed_up": earlier / ours}


def main() -> None:
    parser = options_of(__doc__, device=True, repeats=3)
    parser.add_argument("--commit", default="25b971e")
    parser.add_argument("--only", nargs="+", choices=[*SWEEPS, "report", "tests"], default=["demo", "report"])
    options = parser.parse_args()
    archive = subprocess.run(["git", "archive", options.commit], cwd=ROOT, stdout=subprocess.PIPE, check=True)
    with tempfile.TemporaryDirectory() as name, tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        sources = {"earlier": (folder := Path(name)) / "earlier", "ours": ROOT}
        files.extractall(sources["earlier"], filter="data")
        rows: list[Row] = []
        for work in options.only:
            if work in SWEEPS:
                rows += sweeps(work, sources, folder, options.device, options.repeats)
            elif work == "report":
                rows.append(report(sources, folder, options.repeats))
            else:
                rows.append(make_test(sources, options.repeats))
    show(rows, options.json)


if __name__ == "__main__":
    main()
