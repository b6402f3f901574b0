"""Logging to W&B, which never prompts and never stops the work. Its client has no common base for errors."""

import logging
import math
import netrc
import os
import secrets
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import wandb
from PIL import Image
from pytorch_lightning.loggers import WandbLogger

from pragdiv.errors import UserError, check_number
from pragdiv.reporting.summary import columns_of
from pragdiv.storage.cells import Record, flattened
from pragdiv.tracking.trackers import FinishedRun, Tracker

log = logging.getLogger(__name__)

MODES = ("auto", "online", "offline", "disabled")
# A sweep starts dozens of runs, so each collects nothing but what it is given.
LEAN_SETTINGS = {
    "console": "off",
    "disable_job_creation": True,
    "finish_timeout_raises": True,
    "reinit": "create_new",
    "save_code": False,
    "silent": True,
    "symlink": False,
    "x_disable_machine_info": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
}


class WandbTracker(Tracker):
    """Logs online for a user who is logged in. After a failure, the process's later runs are offline."""

    def __init__(
        self,
        output_root: str | Path,
        project: str = "pragdiv",
        entity: str | None = None,
        mode: str = "auto",
        download: bool | None = None,
        patience: float = 15,
    ) -> None:
        super().__init__(output_root)
        if mode not in MODES:
            raise UserError(f"logger.mode={mode} is unknown. Choose from {', '.join(MODES)}.")
        check_number("logger.patience", patience, 0, 10**6, above=True)
        self.project, self.entity, self.patience = str(project), entity and str(entity), patience
        if len(self.project) > 128 or set(self.project) & set("/\\#?%:"):
            raise UserError(f"logger.project={project}: W&B takes up to 128 characters, and none of /\\#?%:")
        self.mode = "offline" if download is False and mode != "disabled" else mode
        if self.mode == "online" and not wandb_logged_in():
            raise UserError("logger.mode=online needs a W&B login. Run `wandb login`, or leave the mode out.")

    def log_run(self, run: FinishedRun) -> None:
        group = f"evaluate {run.config.get('dataset')}" if run.group == "evaluate" else run.group
        values = {key: value for key, value in run.scores.items() if value is not None}
        values |= {key: _table(rows) for key, rows in run.tables.items()}
        values |= {"figures": _images(run.figures)} if run.figures else {}
        config = flattened(run.config)
        options = {"name": run.name, "group": group, "job_type": run.job_type, "config": config}
        with self._run(options, failed=bool(run.error)) as started:
            _log(started, {"error": run.error} if run.error else values)

    @contextmanager
    def training_logger(self, name: str, config: Record, folder: Path, run_id: str, resumed: bool) -> Any:
        # A cell has the key `dataset` too, so one filter finds a speaker's training and its cells.
        settings = flattened(config) | {"folder": str(folder), "dataset": config["dataset"].get("name")}
        options = {"name": f"{name} {run_id}", "group": f"train {settings['dataset']}", "job_type": "train"}
        resume = "allow" if resumed else None
        if self._awaits_upload(run_id):  # uploading its start later would overwrite what followed
            self.mode = "offline"
        with self._run(options | {"config": settings, "id": run_id, "resume": resume}) as run:
            # W&B drops steps of its own that go backwards, as they do when training resumes.
            run.define_metric("*", step_metric="step")
            yield _TrainingLogger(save_dir=self.output_root, experiment=run)

    def closing_notice(self) -> str | None:
        command = f"wandb login && wandb sync {shlex.quote(str(self.output_root / 'wandb'))}"
        return f"W&B runs are kept offline. To upload them: {command}" if self._awaits_upload() else None

    @contextmanager
    def _run(self, options: Record, failed: bool = False) -> Iterator[Any]:
        run, exit_code = self._start(options), 1
        try:
            yield run
            exit_code = int(failed)
        finally:
            try:
                run.finish(exit_code)
            except Exception as error:
                self._go_offline(error)
                # `wandb sync` uploads the folders that are named as offline.
                if (folder := Path(run.dir).parent).name.startswith("run-") and folder.is_dir():
                    folder.rename(folder.with_name(f"offline-{folder.name}"))

    def _start(self, options: Record) -> Any:
        """Start a run online if the service answers, else offline, and else one that records nothing."""
        # Tables wait here to be uploaded, not in the home folder, which a cluster's nodes may not share.
        os.environ.setdefault("WANDB_DATA_DIR", str(self.output_root / "wandb"))
        os.environ.setdefault("WANDB_HTTP_TIMEOUT", str(math.ceil(self.patience)))
        try:
            self.output_root.mkdir(parents=True, exist_ok=True)
            chosen = _settings().mode  # by WANDB_MODE or `wandb offline`
            if self.mode == "auto":
                online = chosen in ("online", "run", "shared") and wandb_logged_in()
                self.mode = "online" if online else "disabled" if chosen == "disabled" else "offline"
            if self.mode == "online":
                try:
                    return self._init(options, init_timeout=self.patience, finish_timeout=self.patience)
                except Exception as error:
                    self._go_offline(error)
                    if "id" in options:  # only a teardown frees the id of a run that failed to start
                        wandb.teardown()
                        _settings()
            return self._init(options)
        except Exception as error:
            log.warning("The W&B run %s is not logged: %s", options["name"], error)
            return wandb.init(mode="disabled")

    def _init(self, options: Record, **limits: float) -> Any:
        settings = wandb.Settings(**LEAN_SETTINGS | limits | {"mode": self.mode})
        # Each run gets a new id, or a WANDB_RUN_ID left in the shell would merge all cells into one.
        options = {"id": secrets.token_hex(4), "project": self.project, "entity": self.entity} | options
        return wandb.init(dir=self.output_root, settings=settings, **options)

    def _go_offline(self, error: Exception) -> None:
        log.warning("W&B failed (%s), so runs are kept offline from here on.", error)
        self.mode = "offline"

    def _awaits_upload(self, run_id: str = "*") -> bool:
        files = self.output_root.glob(f"wandb/offline-run-*/run-{run_id}.wandb")
        return any(not file.with_suffix(".wandb.synced").exists() for file in files)


class _TrainingLogger(WandbLogger):
    def log_hyperparams(self, params: Any) -> None:
        """Do nothing, since the run has the whole config already."""

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        _log(self.experiment, {**metrics} | ({} if step is None else {"step": step}))


def wandb_logged_in() -> bool:
    """Return whether W&B has credentials on this machine. They are not checked with the service."""
    settings = _settings()
    if settings.api_key or settings.identity_token_file or os.environ.get("WANDB_API_KEY"):
        return True
    with suppress(OSError, netrc.NetrcParseError):  # where `wandb login` keeps the key
        stored = netrc.netrc(Path(os.environ.get("NETRC") or "~/.netrc").expanduser())
        return urlsplit(settings.base_url).netloc in stored.hosts
    return False


def _settings() -> Any:
    """Start W&B's process. Its address is a local socket, which jobs on other nodes must not inherit."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    os.environ.pop("WANDB_SERVICE", None)
    settings = wandb.setup().settings
    os.environ.pop("WANDB_SERVICE", None)
    return settings


def _log(run: Any, values: Record) -> None:
    """Log one step. W&B refuses a run's first table during an outage, which must not cost the scores."""
    tables = {key: value for key, value in values.items() if isinstance(value, wandb.Table)}
    for part, commit in ((tables, False), ({key: values[key] for key in values.keys() - tables}, True)):
        try:
            run.log(part, commit=commit)
        except Exception as error:
            log.warning("W&B did not take %s: %s", ", ".join(part), error)


def _table(rows: Sequence[Record]) -> Any:
    columns: list[Any] = columns_of(rows)
    # The types are mixed, since `distractors` may be 2 in one row and "all" in the next.
    return wandb.Table(columns, [list(map(row.get, columns)) for row in rows], allow_mixed_types=True)


def _images(paths: Sequence[Path]) -> list[Any]:
    """Pad the figures, since W&B shows a list of images properly only if they are of one size."""
    pictures, images = [Image.open(path) for path in paths], []
    size = max(picture.width for picture in pictures), max(picture.height for picture in pictures)
    for picture, path in zip(pictures, paths, strict=True):
        page = Image.new("RGB", size, "white")
        page.paste(picture, ((size[0] - picture.width) // 2, 0))
        images.append(wandb.Image(page, caption=path.stem))
    return images
