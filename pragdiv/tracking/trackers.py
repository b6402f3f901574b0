"""The base class of what `logger=` chooses from, and what it records of cells and sweeps."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pragdiv.reporting.names import record_label
from pragdiv.reporting.summary import result_rows
from pragdiv.storage.cells import Cell, Record, flattened

SAMPLES = 40


@dataclass
class FinishedRun:
    name: str
    group: str
    config: Record
    scores: Record = field(default_factory=dict)
    tables: dict[str, list[Record]] = field(default_factory=dict)
    figures: Sequence[Path] = ()
    error: str | None = None
    job_type: str = "evaluate"


class Tracker(ABC):
    def __init__(self, output_root: str | Path) -> None:
        self.output_root = Path(output_root).expanduser().absolute()

    @abstractmethod
    def log_run(self, run: FinishedRun) -> None: ...

    @abstractmethod
    def training_logger(self, name: str, config: Record, folder: Path, run_id: str, resumed: bool) -> Any:
        """Return a context manager that gives a Lightning logger, which also has `log_table`."""

    def log_cell(self, cell: Cell, group: str) -> None:
        config = {key: value for key, value in cell.metrics.items() if key not in cell.scores}
        config |= flattened(cell.config.get("speaker_recipe") or {}, "speaker_recipe.")
        scores = {key: cell.metrics.get(key) for key in cell.scores}
        self.log_run(FinishedRun(_run_name(config), group, config, scores, {"samples": _samples(cell)}))

    def log_failure(self, settings: Record, message: str, group: str) -> None:
        self.log_run(FinishedRun(_run_name(settings), group, settings, error=message))

    def log_summary(self, sweep_folder: Path, group: str) -> None:
        """Log a sweep's table of results, and the figures of its report."""
        run = FinishedRun(f"summary {group}", group, {"folder": str(sweep_folder)}, job_type="summary")
        run.tables = {"results": result_rows(sweep_folder)}
        run.figures = sorted(sweep_folder.glob("paper/*.png"))
        self.log_run(run)

    def closing_notice(self) -> str | None:
        """Return what the user must do to see the runs, if anything."""
        return None


def _run_name(settings: Record) -> str:
    context = [str(settings[key]) for key in ("dataset", "split") if key in settings]
    context += [f"{key}={settings[key]}" for key in ("distractors", "seed") if key in settings]
    return " · ".join(filter(None, [record_label(settings), " ".join(context), settings.get("cell")]))


def _samples(cell: Cell) -> list[Record]:
    references = {item["id"]: item["references"] for item in cell.gallery}
    return [
        {"id": said["id"], "text": said["text"], "references": " | ".join(references.get(said["id"], []))}
        | {key: item[key] for key in ("correct", "cider") if key in item}
        for said, item in zip(cell.predictions, cell.items, strict=True)
        if said["id"] in references or not references
    ][:SAMPLES]
