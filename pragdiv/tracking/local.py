"""The trackers that write only local files: CSV and TensorBoard."""

import csv
import logging
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from pytorch_lightning.loggers import Logger, TensorBoardLogger

from pragdiv.errors import UserError
from pragdiv.reporting.summary import csv_bytes, records_csv, write_records
from pragdiv.storage.cells import Record
from pragdiv.storage.files import fingerprint, write_bytes
from pragdiv.tracking.trackers import FinishedRun, Tracker

log = logging.getLogger(__name__)


class CsvTracker(Tracker):
    """Writes a file for each run, so that parallel jobs need no lock."""

    def log_run(self, run: FinishedRun) -> None:
        folder = self.output_root / "csv" / _slug(run.group)
        if "results" in run.tables:
            write_records(folder / "results.csv", run.tables["results"])
            return
        outcome = {"status": "failed", "error": run.error} if run.error else {"status": "finished"}
        record = run.config | run.scores | outcome
        name = f"{_slug(record.get('decoder', 'run'))}-{fingerprint(record)[:8]}.csv"
        write_records(folder / name, [record])

    def training_logger(self, name: str, config: Record, folder: Path, run_id: str, resumed: bool) -> Any:
        return nullcontext(CsvLogger(folder))


class CsvLogger(Logger):
    """Keeps `training.csv`, with a line for each step and name. Lightning's starts afresh when it resumes."""

    name = version = ""

    def __init__(self, folder: Path) -> None:
        self.folder, self._step, self._started = folder, 0, False

    def log_hyperparams(self, params: Any) -> None:
        """Do nothing, since the checkpoint holds them."""

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        path, self._step = self.folder / "training.csv", self._step if step is None else step
        try:
            if not self._started:
                write_bytes(path, csv_bytes([("step", "name", "value"), *_rows_before(path, self._step)]))
                self._started = True
            with path.open("ab") as file:
                file.write(csv_bytes((self._step, name, float(value)) for name, value in metrics.items()))
        except (OSError, UserError) as error:
            log.warning("Step %d is not logged: %s", self._step, error)

    def log_table(self, key: str, columns: list[str], data: Sequence[Any], step: int | None = None) -> None:
        path = self.folder / key / f"step-{self._step if step is None else step}.csv"
        try:
            write_bytes(path, csv_bytes([columns, *data]))
        except UserError as error:
            log.warning("The table %s is not logged: %s", key, error)


class TensorBoardTracker(Tracker):
    def log_run(self, run: FinishedRun) -> None:
        tables = {"error": [run.config | {"error": run.error}]} if run.error else run.tables
        with self._logger(run.group, run.name) as logger:
            if scores := {key: value for key, value in run.scores.items() if value is not None}:
                logger.log_hyperparams(run.config, scores)
            for key, rows in tables.items():
                logger.experiment.add_text(key, _verbatim(records_csv(rows)), 0)

    def training_logger(self, name: str, config: Record, folder: Path, run_id: str, resumed: bool) -> Any:
        return self._logger("train", f"{name} {run_id}")

    def closing_notice(self) -> str:
        return f"To see the runs: tensorboard --logdir {shlex.quote(str(self.output_root / 'tensorboard'))}"

    @contextmanager
    def _logger(self, group: str, name: str) -> Iterator[Any]:
        folder = self.output_root / "tensorboard"
        logger = TensorBoardTableLogger(folder, _slug(group), _slug(name), default_hp_metric=False)
        with logger.experiment:
            yield logger


class TensorBoardTableLogger(TensorBoardLogger):
    def log_table(self, key: str, columns: list[str], data: Sequence[Any], step: int | None = None) -> None:
        self.experiment.add_text(key, _verbatim(csv_bytes([columns, *data])), step)

    def finalize(self, status: str) -> None:
        """Flush the file and leave it open, since one reopened within the second would replace it."""
        self.experiment.flush()


def _verbatim(table: bytes) -> str:
    """Indent a table, so that TensorBoard's Markdown leaves its text as it is."""
    return "\n".join(f"    {line}" for line in table.decode().splitlines())


def _rows_before(path: Path, step: int) -> list[Sequence[Any]]:
    """Return the logged rows that resumed training does not repeat. A kill may have left half a line."""
    lines = path.read_text(encoding="utf-8").split("\n")[1:-1] if path.exists() else []
    return [(int(at), name, float(value)) for at, name, value in csv.reader(lines) if int(at) < step]


def _slug(name: str) -> str:
    return re.sub(r"[^\w+=.-]+", "_", name)[-200:]
