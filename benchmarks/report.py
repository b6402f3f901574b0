"""Time and size of the report for the papers' 51 cells. Run it as `python benchmarks/report.py`."""

import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean

from measuring import options_of, peak_mb, show
from synthetic_sweep import PAPER_GRID, synthetic_cell, write_sweep

from pragdiv.reporting.report import build_report
from pragdiv.storage.cells import Cell

MOST_SECONDS, MOST_MEGABYTES = 120, 15
PHOTOGRAPH_HEIGHT = 480


def with_every_column(cell: Cell) -> Cell:
    """Add the other per-item scores that the default metrics give."""
    for item, said in zip(cell.items, cell.predictions, strict=True):
        words = said["text"].split()
        item |= {"length": len(words), "rouge_l": 1 / len(set(words)), "novel": words[0] != "w1"}
        item |= {"empty": False, "truncated": False}
    for score, factor in {"length": 1, "rouge_l": 1, "novel": 100, "empty": 100, "truncated": 100}.items():
        cell.metrics[score] = factor * fmean(item[score] for item in cell.items)
        cell.scores += [] if score in cell.scores else [score]
    return cell


def measure(items: int, folder: Path) -> dict[str, float]:
    grid = [settings | {"distractors": count} for count in (2, 4, 9) for settings in PAPER_GRID]
    cells = [synthetic_cell(cell, items, folder / "images", PHOTOGRAPH_HEIGHT) for cell in grid]
    write_sweep(folder, list(map(with_every_column, cells)))
    started = time.perf_counter()
    page = build_report([folder], folder)
    sizes = {"html_mb": page.stat().st_size / 1e6, "peak_mb": peak_mb()}
    return {"cells": len(grid), "items": items, "seconds": time.perf_counter() - started} | sizes


def main() -> None:
    parser = options_of(__doc__)
    parser.add_argument("--items", type=int, default=5000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        result = measure(options.items, Path(folder))
    show([result], options.json)
    if result["seconds"] > MOST_SECONDS or result["html_mb"] > MOST_MEGABYTES:
        sys.exit(f"The report must build in {MOST_SECONDS} s and stay under {MOST_MEGABYTES} MB.")


if __name__ == "__main__":
    main()
