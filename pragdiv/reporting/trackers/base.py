"""What training and evaluation know of a tracker. Trackers are pickled to reach other processes."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from pragdiv.storage.results import Cell, Record


class TrainingLog(Protocol):
    def log(self, values: dict[str, float], step: int) -> None: ...

    def log_samples(self, rows: list[Record], step: int) -> None: ...


class Tracker(ABC):
    @abstractmethod
    def log_cell(self, cell: Cell, group: str) -> None: ...

    @abstractmethod
    def log_failure(self, settings: Record, message: str, group: str) -> None: ...

    @abstractmethod
    def log_summary(self, sweep_folder: Path, group: str) -> None:
        """Call it after the report is built, whose figures it takes."""

    @abstractmethod
    def training_run(
        self, name: str, config: Record, folder: Path, run_id: str
    ) -> AbstractContextManager[TrainingLog]:
        """Resumed training passes the same `run_id` again."""

    def closing_notice(self) -> str | None:
        return None
