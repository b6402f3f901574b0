"""Plain CSV files, for those who want no W&B."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pragdiv.reporting.spreadsheet import csv_bytes, write_records
from pragdiv.reporting.summary import result_rows
from pragdiv.reporting.trackers.base import Tracker, TrainingLog
from pragdiv.storage.files import fingerprint, write_bytes
from pragdiv.storage.results import Cell, Record


class CsvTracker(Tracker):
    def __init__(self, output_root: str | Path) -> None:
        self.folder = Path(output_root).expanduser().absolute() / "csv"

    def log_cell(self, cell: Cell, group: str) -> None:
        self._write_run(cell.metrics | {"status": "finished"}, group)

    def log_failure(self, settings: Record, message: str, group: str) -> None:
        self._write_run(settings | {"status": "failed", "error": message}, group)

    def log_summary(self, sweep_folder: Path, group: str) -> None:
        write_records(self.folder / _slug(group) / "results.csv", result_rows(sweep_folder))

    @contextmanager
    def training_run(self, name: str, config: Record, folder: Path, run_id: str) -> Iterator[TrainingLog]:
        yield _CsvLog(folder)

    def _write_run(self, record: Record, group: str) -> None:
        # A file per run, so that parallel jobs need no lock.
        name = f"{_slug(record.get('decoder', 'run'))}-{fingerprint(record)[:8]}.csv"
        write_records(self.folder / _slug(group) / name, [record])


class _CsvLog:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.started = False

    def log(self, values: dict[str, float], step: int) -> None:
        path = self.folder / "training.csv"
        if not self.started:
            write_bytes(path, csv_bytes([("step", "name", "value"), *_rows_before(path, step)]))
            self.started = True
        with path.open("ab") as file:
            file.write(csv_bytes((step, name, value) for name, value in values.items()))

    def log_samples(self, rows: list[Record], step: int) -> None:
        write_records(self.folder / "samples" / f"step-{step}.csv", rows)


def _rows_before(path: Path, step: int) -> list[Sequence[Any]]:
    """Resumed training repeats the steps since its checkpoint. A killed one may have left half a line."""
    lines = path.read_text(encoding="utf-8").split("\n")[1:-1] if path.exists() else []
    return [(int(at), name, float(value)) for at, name, value in csv.reader(lines) if int(at) < step]


def _slug(name: str) -> str:
    return re.sub(r"[^\w+-]+", "_", name)
