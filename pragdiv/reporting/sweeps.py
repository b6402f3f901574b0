"""The planned cells of a folder, each as far as it has come."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pragdiv.errors import UserError
from pragdiv.storage.results import Cell, Record, is_finished, read_cell, read_failure, read_plan


@dataclass(frozen=True)
class Entry:
    folder: Path
    settings: Record
    baseline: bool
    cell: Cell | None = None
    error: str | None = None

    @property
    def status(self) -> Literal["finished", "failed", "pending"]:
        return "finished" if self.cell else "pending" if self.error is None else "failed"

    @property
    def record(self) -> Record:
        return self.cell.metrics if self.cell else self.settings


def read_entries(folder: Path) -> list[Entry]:
    """Takes a sweep's folder or a single evaluation's."""
    if (folder / "sweep.json").exists():
        return [_entry(folder / p["folder"], p["settings"], p["baseline"]) for p in read_plan(folder)]
    if is_finished(folder):
        return [_entry(folder, {}, baseline=False)]
    cause = "holds neither sweep.json nor metrics.json" if folder.is_dir() else "is not a folder"
    raise UserError(f"{folder} {cause}. Give the output folder of a sweep or of a finished evaluation.")


def own_parameters(cell: Cell) -> Record:
    return {key: cell.metrics.get(key) for key in cell.parameters}


def _entry(folder: Path, settings: Record, baseline: bool) -> Entry:
    # Finishing removes error.txt, so scores that lie beside one are from an earlier run.
    error = read_failure(folder)
    cell = read_cell(folder) if error is None and is_finished(folder) else None
    return Entry(folder, settings, baseline, cell, error)
