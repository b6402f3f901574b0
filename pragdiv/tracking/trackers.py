"""Where runs are logged: the classes that `logger=` chooses from. They are pickled for other processes."""

import logging
import re
import secrets
import shlex
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from pragdiv.errors import UserError
from pragdiv.reporting.names import record_label
from pragdiv.reporting.summary import columns_of, result_rows, write_records
from pragdiv.storage.cells import Cell, Record, flattened
from pragdiv.storage.files import fingerprint
from pragdiv.tracking.wandb_run import WandbRun, wandb_logged_in, wandb_settings

log = logging.getLogger(__name__)

MODES = ("auto", "online", "offline", "disabled")
ALONE = "evaluate"  # the group of a cell that belongs to no sweep
SAMPLES = 40


class Tracker(ABC):
    @abstractmethod
    def log_cell(self, cell: Cell, group: str) -> None: ...

    @abstractmethod
    def log_failure(self, settings: Record, message: str, group: str) -> None: ...

    @abstractmethod
    def log_summary(self, sweep_folder: Path, group: str) -> None:
        """Call it after the report is built, whose figures it takes."""

    @abstractmethod
    def training_logger(
        self, name: str, config: Record, folder: Path, run_id: str
    ) -> AbstractContextManager[Any]:
        """A Lightning logger that writes on rank 0 only. Resumed training passes the same `run_id` again."""

    def closing_notice(self) -> str | None:
        return None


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
    def training_logger(self, name: str, config: Record, folder: Path, run_id: str) -> Iterator[Any]:
        from pragdiv.tracking.loggers import CsvLogger

        yield CsvLogger(folder)

    def _write_run(self, record: Record, group: str) -> None:
        # A file per run, so that parallel jobs need no lock.
        name = f"{_slug(record.get('decoder', 'run'))}-{fingerprint(record)[:8]}.csv"
        write_records(self.folder / _slug(group) / name, [record])


class TensorBoardTracker(Tracker):
    def __init__(self, output_root: str | Path) -> None:
        self.folder = Path(output_root).expanduser().absolute() / "tensorboard"

    def log_cell(self, cell: Cell, group: str) -> None:
        config, scores = _config_and_scores(cell)
        with self._logger(group, _run_name(config)) as logger:
            logger.log_hyperparams(config, scores)
            _log_rows(logger, "samples", _samples(cell))

    def log_failure(self, settings: Record, message: str, group: str) -> None:
        with self._logger(group, _run_name(settings)) as logger:
            _log_rows(logger, "error", [settings | {"error": message}])

    def log_summary(self, sweep_folder: Path, group: str) -> None:
        with self._logger(group, "summary") as logger:
            _log_rows(logger, "results", result_rows(sweep_folder))

    def training_logger(
        self, name: str, config: Record, folder: Path, run_id: str
    ) -> AbstractContextManager[Any]:
        return self._logger("train", f"{name} {run_id}")

    def closing_notice(self) -> str:
        return f"To see the runs: tensorboard --logdir {shlex.quote(str(self.folder))}"

    @contextmanager
    def _logger(self, group: str, name: str) -> Iterator[Any]:
        from pragdiv.tracking.loggers import TensorBoardTableLogger

        logger = TensorBoardTableLogger(self.folder, _slug(group), _slug(name), default_hp_metric=False)
        try:
            yield logger
        finally:
            logger.experiment.close()


class WandbTracker(Tracker):
    """Online for those who are logged in, otherwise offline, and never a prompt."""

    def __init__(
        self,
        output_root: str | Path,
        project: str = "pragdiv",
        entity: str | None = None,
        mode: str = "auto",
        download: bool | str | None = None,
        patience: float = 15,
    ) -> None:
        if mode not in MODES:
            raise UserError(f"logger.mode={mode} is unknown. Choose from {', '.join(MODES)}.")
        if not isinstance(patience, int | float) or not patience > 0:
            raise UserError(f"logger.patience={patience} must be a number of seconds above 0.")
        self.project, self.entity, self.patience = str(project), entity and str(entity), patience
        if len(self.project) > 128 or set(self.project) & set("/\\#?%:"):
            raise UserError(f"logger.project={project}: W&B takes up to 128 characters, and none of /\\#?%:")
        self.output_root = Path(output_root).expanduser().absolute()
        self._mode = "offline" if download is False and mode != "disabled" else mode
        if self._mode == "online" and not wandb_logged_in():
            raise UserError("logger.mode=online needs a W&B login. Run `wandb login`, or leave the mode out.")

    @property
    def mode(self) -> str:
        if self._mode == "auto":
            try:
                chosen = wandb_settings().mode  # by WANDB_MODE or `wandb offline`
                online = chosen in ("online", "run", "shared") and wandb_logged_in()
                self._mode = "online" if online else "disabled" if chosen == "disabled" else "offline"
            except Exception as error:  # W&B's own process does not start
                self.go_offline(error)
        return self._mode

    def go_offline(self, error: Exception) -> None:
        log.warning("W&B failed (%s), so runs are kept offline from here on.", error)
        self._mode = "offline"

    def log_cell(self, cell: Cell, group: str) -> None:
        config, scores = _config_and_scores(cell)
        with self._run(_run_name(config), config, group, "evaluate") as run:
            run.log(scores, samples=_samples(cell))

    def log_failure(self, settings: Record, message: str, group: str) -> None:
        with self._run(_run_name(settings), settings, group, "evaluate") as run:
            run.do(lambda own: own.summary.update({"error": message}))
            run.finish(failed=True)

    def log_summary(self, sweep_folder: Path, group: str) -> None:
        figures = sorted((sweep_folder / "paper").glob("*.png"))
        with self._run(f"summary {group}", {"folder": str(sweep_folder)}, group, "summary") as run:
            run.log({}, figures, results=result_rows(sweep_folder))
        self._outage_mark(group).unlink(missing_ok=True)

    @contextmanager
    def training_logger(self, name: str, config: Record, folder: Path, run_id: str) -> Iterator[Any]:
        from pragdiv.tracking.loggers import PatientWandbLogger

        settings, node = flattened(config) | {"folder": str(folder)}, config.get("dataset")
        # As in a cell's config, so that one filter finds a speaker's training and its cells.
        settings.setdefault("dataset", node and (node.get("name") if isinstance(node, dict) else node))
        options = {"name": f"{name} {run_id}", "id": run_id, "resume": "allow", "job_type": "train"}
        with WandbRun(self, options | {"config": settings, "group": f"train {settings['dataset']}"}) as run:
            yield PatientWandbLogger(run)

    def closing_notice(self) -> str | None:
        if self.mode != "offline":
            return None
        folder = shlex.quote(str(self.output_root / "wandb"))
        return f"W&B runs are kept offline. To upload them: wandb login && wandb sync {folder}"

    @contextmanager
    def _run(self, name: str, config: Record, group: str, job_type: str) -> Iterator[WandbRun]:
        """A sweep's processes tell each other of an outage, so that only the first waits for it."""
        mark = self._outage_mark(group)
        if self.mode == "online" and mark.exists():
            self._mode = "offline"
        online, shown = self.mode == "online", f"{ALONE} {config.get('dataset')}" if group == ALONE else group
        # An id of its own, or a WANDB_RUN_ID left in the shell would merge all cells into one run.
        options = {"name": name, "id": secrets.token_hex(4), "group": shown, "job_type": job_type}
        with WandbRun(self, options | {"config": flattened(config)}) as run:
            yield run
        if online and self.mode == "offline" and group != ALONE:
            with suppress(OSError):
                mark.touch()

    def _outage_mark(self, group: str) -> Path:
        return self.output_root / "wandb" / f".outage-{_slug(group)}"


def _config_and_scores(cell: Cell) -> tuple[Record, Record]:
    config = {key: value for key, value in cell.metrics.items() if key not in cell.scores}
    recipe = flattened(cell.config.get("speaker_recipe") or {}, "speaker_recipe.")
    scores = {key: cell.metrics[key] for key in cell.scores if cell.metrics.get(key) is not None}
    return config | recipe, scores


def _run_name(settings: Record) -> str:
    context = [str(settings[key]) for key in ("dataset", "split") if key in settings]
    context += [f"{key}={settings[key]}" for key in ("distractors", "seed") if key in settings]
    return " · ".join(filter(None, [record_label(settings), " ".join(context), settings.get("cell")]))


def _samples(cell: Cell) -> list[Record]:
    references = {item["id"]: item["references"] for item in cell.gallery}
    pairs = zip(cell.predictions, cell.items, strict=True)
    return [
        {"id": said["id"], "text": said["text"], "references": " | ".join(references.get(said["id"], []))}
        | {key: item[key] for key in ("correct", "cider") if key in item}
        for said, item in pairs
        if said["id"] in references or not references
    ][:SAMPLES]


def _log_rows(logger: Any, key: str, rows: Sequence[Record]) -> None:
    columns = columns_of(rows)
    logger.log_table(key, columns, [[row.get(column) for column in columns] for row in rows])


def _slug(name: str) -> str:
    return re.sub(r"[^\w+=.-]+", "_", name)[-200:]
