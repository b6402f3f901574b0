"""Where runs are logged: the classes that `logger=` chooses from. They are pickled for other processes."""

import logging
import os
import re
import secrets
import shlex
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from PIL import Image, ImageOps

from pragdiv.errors import UserError
from pragdiv.reporting.names import record_label
from pragdiv.reporting.summary import columns_of, result_rows, write_records
from pragdiv.storage.files import fingerprint
from pragdiv.storage.results import Cell, Record, flattened

log = logging.getLogger(__name__)

MODES = ("auto", "online", "offline", "disabled")
ALONE = "evaluate"  # the group of a cell that belongs to no sweep
SAMPLES = 40
# A sweep starts dozens of runs, so each collects nothing but what it is given.
LEAN_SETTINGS = {
    "console": "off",
    "disable_code": True,
    "disable_git": True,
    "disable_job_creation": True,
    "finish_timeout_raises": True,
    "save_code": False,
    "silent": True,
    "symlink": False,
    "use_dot_wandb": False,
    "x_disable_machine_info": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
}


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
        from pragdiv.reporting.loggers import CsvLogger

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
        from pragdiv.reporting.loggers import TensorBoardTableLogger

        logger = TensorBoardTableLogger(self.folder, _slug(group), _slug(name), default_hp_metric=False)
        try:
            yield logger
        finally:
            logger.finalize("finished")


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
                chosen = _wandb_settings().mode  # by WANDB_MODE or `wandb offline`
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
        from pragdiv.reporting.loggers import PatientWandbLogger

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
    def _run(self, name: str, config: Record, group: str, job_type: str) -> Iterator["WandbRun"]:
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


class WandbRun(AbstractContextManager["WandbRun"]):
    """Starts when first used. If the service fails or stalls, it is written again offline, whole."""

    def __init__(self, tracker: WandbTracker, options: Record) -> None:
        self.tracker, self.options = tracker, options
        self._actions: list[Callable[[Any], Any]] = []
        self._run: Any = None
        self._over = False

    def __exit__(self, kind: type[BaseException] | None, *_: Any) -> None:
        self.finish(failed=kind is not None)

    def __reduce__(self) -> tuple[Any, ...]:
        return WandbRun, (self.tracker, self.options)

    def log(self, values: Record, figures: Sequence[Path] = (), **tables: Sequence[Record]) -> None:
        def action(run: Any) -> None:  # a table or an image belongs to one run, so each gets new ones
            media = {key: _table(rows) for key, rows in tables.items()}
            run.log(values | media | ({"figures": _images(figures)} if figures else {}))

        self.do(action)

    def finish(self, failed: bool = False) -> None:
        if self._actions:
            self.do(lambda run: run.finish(exit_code=int(failed)))
        self._over = True

    def do(self, action: Callable[[Any], Any]) -> Any:
        """Returns W&B's own run."""
        self._actions.append(action)
        if not self._over and self.tracker.mode == "online":
            try:
                self._run = self._run or self._patiently(self._starter())
                self._patiently(lambda: action(self._run))
                return self._run
            except Exception as error:  # the client has no common base for its errors
                self.tracker.go_offline(error)
                self._abandon()
        try:
            if not self._over:
                pending = self._actions[-1:] if self._run else self._actions
                self._run = self._run or self._start_offline()
                for own in pending:
                    own(self._run)
        except Exception as error:
            log.warning("The W&B run %s is not logged: %s", self.options["name"], error)
            self._over = True
        return self._run

    def _starter(self) -> Callable[[], Any]:
        """Starts W&B's own process at once, since the time that this takes is no outage."""
        tracker, wandb = self.tracker, import_wandb()
        tracker.output_root.mkdir(parents=True, exist_ok=True)
        # Tables wait here to be synced, not in the home folder, which a cluster's nodes may not share.
        os.environ.setdefault("WANDB_DATA_DIR", str(tracker.output_root / "wandb"))
        _wandb_settings()
        limits = {"init_timeout": tracker.patience, "finish_timeout": tracker.patience}
        settings = wandb.Settings(**LEAN_SETTINGS, **(limits if tracker.mode == "online" else {}))
        where = {"dir": tracker.output_root, "project": tracker.project, "entity": tracker.entity}
        options = where | self.options | {"mode": tracker.mode, "reinit": "create_new", "settings": settings}

        def start() -> Any:
            run = wandb.init(**options)
            if options["job_type"] == "train":
                # W&B drops steps of its own that go backwards, as they do when training resumes.
                run.define_metric("*", step_metric="step")
            return run

        return start

    def _abandon(self) -> None:
        """Frees the id, so that syncing the offline run completes the online one."""
        run, self._run, wandb = self._run, None, import_wandb()
        # Only a teardown frees the id of a run that never started, and it would end a run of the user's.
        if run or wandb.run is None:
            with suppress(Exception, SystemExit):
                self._patiently(run.finish if run else wandb.teardown)

    def _start_offline(self) -> Any:
        try:
            return self._starter()()
        except Exception:  # the id is still held
            self.options = self.options | {"id": f"{self.options['id']}-offline"}
            return self._starter()()

    def _patiently(self, call: Callable[[], Any]) -> Any:
        """Some of W&B's requests have no time limit, so they are left behind in a thread."""
        outcome: Future[Any] = Future()

        def work() -> None:
            try:
                outcome.set_result(call())
            except BaseException as error:
                outcome.set_exception(error)

        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        thread.join(self.tracker.patience + 2)  # W&B's own limits come first
        if thread.is_alive():
            raise ConnectionError(f"no answer in {self.tracker.patience:g} s")
        return outcome.result()


def import_wandb() -> Any:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    return wandb


def wandb_logged_in() -> bool:
    """Whether W&B has credentials on this machine. They are not checked with the service."""
    wandb = import_wandb()
    from wandb.sdk.lib.wbauth import authenticate_session

    host = _wandb_settings().base_url
    try:
        return bool(authenticate_session(host=host, source="pragdiv", prompt=False, update_session=False))
    except wandb.errors.AuthenticationError as error:
        log.warning("W&B cannot use its stored key (%s). Run `wandb login --relogin`.", error)
        return False


def _wandb_settings() -> Any:
    """Starts W&B's own process. Its address is a local socket, which jobs on other nodes must not inherit."""
    os.environ.pop("WANDB_SERVICE", None)
    settings = import_wandb().setup().settings
    os.environ.pop("WANDB_SERVICE", None)
    return settings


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


def _images(paths: Sequence[Path]) -> list[Any]:
    """W&B shows a list of images properly only if they are of one size."""
    pictures = [Image.open(path).convert("RGB") for path in paths]
    size = max(p.width for p in pictures), max(p.height for p in pictures)
    return [
        import_wandb().Image(ImageOps.pad(picture, size, color="white"), caption=path.stem)
        for picture, path in zip(pictures, paths, strict=True)
    ]


def _table(rows: Sequence[Record]) -> Any:
    columns = columns_of(rows)
    data = [[row.get(key) for key in columns] for row in rows]
    # Mixed types, since `distractors` may be 2 in one row and "all" in the next.
    return import_wandb().Table(columns=columns, data=data, allow_mixed_types=True)


def _log_rows(logger: Any, key: str, rows: Sequence[Record]) -> None:
    columns = columns_of(rows)
    logger.log_table(key, columns, [[row.get(column) for column in columns] for row in rows])


def _slug(name: str) -> str:
    return re.sub(r"[^\w+=.-]+", "_", name)[-200:]
