"""Where runs are logged: the classes that `logger=` chooses from. They are pickled for other processes."""

import csv
import logging
import os
import re
import secrets
import shlex
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, Protocol

from PIL import Image, ImageOps

from pragdiv.errors import UserError
from pragdiv.reporting.names import record_label
from pragdiv.reporting.summary import cell_name, columns_of, csv_bytes, result_rows, write_records
from pragdiv.storage.files import fingerprint, write_bytes
from pragdiv.storage.results import Cell, Record, flattened

log = logging.getLogger(__name__)

MODES = ("auto", "online", "offline", "disabled")
SAMPLES = 40
# A sweep starts dozens of runs, so each collects nothing but what it is given.
LEAN_SETTINGS = {
    "console": "off",
    "disable_code": True,
    "disable_git": True,
    "disable_job_creation": True,
    "init_timeout": 30,
    "save_code": False,
    "silent": True,
    "symlink": False,
    "use_dot_wandb": False,
    "x_disable_machine_info": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
}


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


def import_wandb() -> Any:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    return wandb


def wandb_logged_in() -> bool:
    """Whether W&B has credentials on this machine. They are not checked with the service."""
    wandb = import_wandb()
    from wandb.sdk.lib.wbauth import authenticate_session

    host = wandb.setup().settings.base_url
    try:
        return bool(authenticate_session(host=host, source="pragdiv", prompt=False, update_session=False))
    except wandb.errors.AuthenticationError as error:
        log.warning("W&B cannot use its stored key (%s). Run `wandb login --relogin`.", error)
        return False


class WandbTracker(Tracker):
    def __init__(
        self,
        output_root: str | Path,
        project: str = "pragdiv",
        entity: str | None = None,
        mode: str = "auto",
        download: bool | str | None = None,
    ) -> None:
        if mode not in MODES:
            raise UserError(f"logger.mode={mode} is unknown. Choose from {', '.join(MODES)}.")
        self.project, self.entity = str(project), entity and str(entity)
        if len(self.project) > 128 or set(self.project) & set("/\\#?%:"):
            raise UserError(f"logger.project={project}: W&B takes up to 128 characters, and none of /\\#?%:")
        self.output_root = Path(output_root).expanduser().absolute()
        self._mode = "offline" if download is False and mode != "disabled" else mode
        if self._mode == "online" and not wandb_logged_in():
            raise UserError("logger.mode=online needs a W&B login. Run `wandb login`, or leave the mode out.")

    @property
    def mode(self) -> str:
        if self._mode == "auto":
            chosen = import_wandb().setup().settings.mode  # by WANDB_MODE or `wandb offline`
            online = chosen in ("online", "run", "shared") and wandb_logged_in()
            self._mode = "online" if online else "disabled" if chosen == "disabled" else "offline"
        return self._mode

    def log_cell(self, cell: Cell, group: str) -> None:
        config = {key: value for key, value in cell.metrics.items() if key not in cell.scores}
        scores = {key: cell.metrics[key] for key in cell.scores if cell.metrics.get(key) is not None}
        with self._run(_run_name(cell_name(cell), config), config, group=group, job_type="evaluate") as run:
            run.log(scores | {"samples": _table(_samples(cell))})

    def log_failure(self, settings: Record, message: str, group: str) -> None:
        name = record_label(settings)
        with self._run(_run_name(name, settings), settings, group=group, job_type="evaluate") as run:
            run.summary["error"] = message
            run.finish(exit_code=1)

    def log_summary(self, sweep_folder: Path, group: str) -> None:
        figures = sorted((sweep_folder / "paper").glob("*.png"))
        with self._run("summary", {"folder": str(sweep_folder)}, group=group, job_type="summary") as run:
            images = _images(figures)
            run.log({"results": _table(result_rows(sweep_folder))} | ({"figures": images} if images else {}))

    @contextmanager
    def training_run(self, name: str, config: Record, folder: Path, run_id: str) -> Iterator[TrainingLog]:
        settings = config | {"folder": str(folder)}
        with self._run(name, settings, job_type="train", id=run_id, resume="allow") as run:
            # W&B drops steps of its own that go backwards, as they do when training resumes.
            run.define_metric("*", step_metric="step")
            yield _WandbLog(run)

    def closing_notice(self) -> str | None:
        if self.mode != "offline":
            return None
        folder = shlex.quote(str(self.output_root / "wandb"))
        return f"W&B runs are kept offline. To upload them: wandb login && wandb sync {folder}"

    @contextmanager
    def _run(self, name: str, config: Record, **options: Any) -> Iterator[Any]:
        self.output_root.mkdir(parents=True, exist_ok=True)
        # Tables wait here to be synced, not in the home folder, which a cluster's nodes may not share.
        os.environ.setdefault("WANDB_DATA_DIR", str(self.output_root / "wandb"))
        # An id of its own, or a WANDB_RUN_ID left in the shell would merge all cells into one run.
        with self._start(
            name=name, config=flattened(config), **{"id": secrets.token_hex(4)} | options
        ) as run:
            yield run

    def _start(self, **options: Any) -> Any:
        wandb = import_wandb()
        try:
            return wandb.init(
                dir=self.output_root,
                project=self.project,
                entity=self.entity,
                mode=self.mode,
                reinit="create_new",
                settings=wandb.Settings(**LEAN_SETTINGS),
                **options,
            )
        except wandb.errors.CommError as error:
            if self.mode != "online":
                raise
            log.warning("Cannot reach W&B (%s), so runs are kept offline from here on.", error)
            self._mode = "offline"
            return self._start(**options)


class _WandbLog:
    def __init__(self, run: Any) -> None:
        self.run = run

    def log(self, values: dict[str, float], step: int) -> None:
        self.run.log(values | {"step": step})

    def log_samples(self, rows: list[Record], step: int) -> None:
        self.run.log({"samples": _table(rows), "step": step})


def _run_name(label: str, settings: Record) -> str:
    return f"{label} distractors={settings['distractors']}" if "distractors" in settings else label


def _samples(cell: Cell) -> list[Record]:
    references = {item["id"]: item["references"] for item in cell.gallery}
    pairs = zip(cell.predictions, cell.items, strict=True)
    return [
        {"id": said["id"], "text": said["text"], "references": " | ".join(references.get(said["id"], []))}
        | {key: item[key] for key in ("correct", "cider") if key in item}
        for said, item in pairs
        if said["id"] in references or not references
    ][:SAMPLES]


def _images(paths: Sequence[Path]) -> list[Any]:
    """W&B shows a list of images properly only if they are of one size."""
    pictures = [Image.open(path).convert("RGB") for path in paths]
    size = max((p.width for p in pictures), default=0), max((p.height for p in pictures), default=0)
    return [
        import_wandb().Image(ImageOps.pad(picture, size, color="white"), caption=path.stem)
        for picture, path in zip(pictures, paths, strict=True)
    ]


def _table(rows: Sequence[Record]) -> Any:
    columns = columns_of(rows)
    data = [[row.get(key) for key in columns] for row in rows]
    # Mixed types, since `distractors` may be 2 in one row and "all" in the next.
    return import_wandb().Table(columns=columns, data=data, allow_mixed_types=True)
