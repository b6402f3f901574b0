"""The Lightning loggers that the trackers give to training. Each also takes a table, by `log_table`."""

import csv
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytorch_lightning.loggers import Logger, TensorBoardLogger, WandbLogger
from pytorch_lightning.loggers.logger import rank_zero_experiment
from pytorch_lightning.utilities import rank_zero_only

from pragdiv.errors import UserError
from pragdiv.reporting.summary import csv_bytes
from pragdiv.storage.files import write_bytes

if TYPE_CHECKING:
    from pragdiv.tracking.wandb_run import WandbRun

log = logging.getLogger(__name__)

Rows = Sequence[Sequence[Any]]


class PatientWandbLogger(WandbLogger):
    """Logs through a `WandbRun`, which goes on offline when the service fails."""

    def __init__(self, run: "WandbRun") -> None:
        super().__init__(save_dir=run.tracker.output_root, project=run.tracker.project, id=run.options["id"])
        self.run, self._step, self._process = run, 0, os.getpid()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__  # the base class would start a run to attach to

    @property
    @rank_zero_experiment
    def experiment(self) -> Any:
        return self.run.do(lambda _: None)

    @rank_zero_only
    def log_hyperparams(self, params: Any) -> None:
        """The run has the whole config already."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        self._step = self._step if step is None else step
        values = {**metrics, "step": self._step}
        self.run.do(lambda run: run.log(values))

    @rank_zero_only
    def log_table(
        self, key: str, columns: Any = None, data: Any = None, dataframe: Any = None, step: int | None = None
    ) -> None:
        if dataframe is not None:
            columns, data = list(dataframe.columns), dataframe.to_numpy().tolist()
        rows = [dict(zip(columns, row, strict=True)) for row in data]
        self.run.log({"step": self._step if step is None else step}, (), **{key: rows})

    def finalize(self, status: str) -> None:
        if os.getpid() != self._process:  # a spawned rank, whose parent cannot finish the run
            self.run.finish(failed=status != "success")


class CsvLogger(Logger):
    """`training.csv` has a line for each step and name. Lightning's own starts afresh when it resumes."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder, self._step, self._started = folder, 0, False

    @property
    def name(self) -> str:
        return ""

    @property
    def version(self) -> str:
        return ""

    @property
    def save_dir(self) -> str:
        return str(self.folder)

    def log_hyperparams(self, params: Any) -> None:
        """The checkpoint has them."""

    @rank_zero_only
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

    @rank_zero_only
    def log_table(self, key: str, columns: list[str], data: Rows, step: int | None = None) -> None:
        path = self.folder / key / f"step-{self._step if step is None else step}.csv"
        try:
            write_bytes(path, csv_bytes([columns, *data]))
        except (OSError, UserError) as error:
            log.warning("The table %s is not logged: %s", key, error)


class TensorBoardTableLogger(TensorBoardLogger):
    _step = 0

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self._step = self._step if step is None else step
        super().log_metrics(metrics, self._step)

    @rank_zero_only
    def log_table(self, key: str, columns: list[str], data: Rows, step: int | None = None) -> None:
        # Indented, so that TensorBoard's Markdown leaves the text as it is.
        text = "\n".join(f"    {line}" for line in csv_bytes([columns, *data]).decode().splitlines())
        self.experiment.add_text(key, text, self._step if step is None else step)

    @rank_zero_only
    def finalize(self, status: str) -> None:
        """The file stays open for its owner to close: one reopened within the second would replace it."""
        self.experiment.flush()


def _rows_before(path: Path, step: int) -> list[Sequence[Any]]:
    """Resumed training repeats the steps since its checkpoint. A killed one may have left half a line."""
    lines = path.read_text(encoding="utf-8").split("\n")[1:-1] if path.exists() else []
    return [(int(at), name, float(value)) for at, name, value in csv.reader(lines) if int(at) < step]
