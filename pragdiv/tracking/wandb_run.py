"""One W&B run, which never stops or blocks the work."""

import logging
import netrc
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from joblib import cpu_count
from PIL import Image

from pragdiv.reporting.summary import columns_of
from pragdiv.storage.cells import Record

if TYPE_CHECKING:
    from pragdiv.tracking.trackers import WandbTracker

log = logging.getLogger(__name__)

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
    "x_disable_machine_info": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
}


class WandbRun(AbstractContextManager["WandbRun"]):
    """Starts when first used. If the service fails or stalls, it is written again offline, whole."""

    def __init__(self, tracker: "WandbTracker", options: Record) -> None:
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
        wandb_settings()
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
    settings = wandb_settings()
    if settings.api_key or settings.identity_token_file or os.environ.get("WANDB_API_KEY"):
        return True
    with suppress(OSError, netrc.NetrcParseError):  # where `wandb login` keeps the key
        stored = netrc.netrc(Path(os.environ.get("NETRC") or "~/.netrc").expanduser())
        return urlsplit(settings.base_url).netloc in stored.hosts
    return False


def wandb_settings() -> Any:
    """Starts W&B's own process. Its address is a local socket, which jobs on other nodes must not inherit."""
    os.environ.pop("WANDB_SERVICE", None)
    settings = import_wandb().setup().settings
    os.environ.pop("WANDB_SERVICE", None)
    return settings


def _images(paths: Sequence[Path]) -> list[Any]:
    """W&B shows a list of images properly only if they are of one size."""
    wandb, pictures = import_wandb(), [Image.open(path) for path in paths]
    size = max(p.width for p in pictures), max(p.height for p in pictures)

    def padded(picture: Image.Image, path: Path) -> Any:
        page = Image.new("RGB", size, "white")
        page.paste(picture, ((size[0] - picture.width) // 2, 0))
        return wandb.Image(page, caption=path.stem)

    with ThreadPoolExecutor(min(cpu_count(), 8)) as threads:
        return list(threads.map(padded, pictures, paths))


def _table(rows: Sequence[Record]) -> Any:
    columns = columns_of(rows)
    data = [[row.get(key) for key in columns] for row in rows]
    # Mixed types, since `distractors` may be 2 in one row and "all" in the next.
    return import_wandb().Table(columns=columns, data=data, allow_mixed_types=True)
