"""A sweep's W&B runs and its report, each made in a process of its own while the cells run."""

import importlib
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pragdiv.processes import Helper
from pragdiv.storage.cache import Cache
from pragdiv.storage.results import Cell, Record, read_cell

if TYPE_CHECKING:
    from pragdiv.reporting.tracking import Tracker

WANDB = "pragdiv.reporting.tracking.WandbTracker"
FOR_ANY_REPORT = ("pragdiv.reporting.report", "scipy.special")
FOR_A_NEW_REPORT = ("pragdiv.reporting.figures", "matplotlib.backends.backend_pdf", "pragdiv.metrics.kernels")

_trackers: dict[int, "Tracker"] = {}  # the helper's copies, which remember an outage


class Publisher(ExitStack):
    """Any other tracker stays in this process: it is quick, or else a user's and may not be pickled."""

    def __init__(self, tracker_target: str) -> None:
        super().__init__()
        self._logs = self.enter_context(Helper(finishes=True)) if tracker_target == WANDB else None
        self._report = self.enter_context(Helper())
        self._report.tell(_load, *FOR_ANY_REPORT)
        self._has_news = False

    def begin(self, tracker: "Tracker") -> None:
        if helper := self._helper_for(tracker):
            helper.tell(_with_kept, _start, id(tracker), tracker)
            self.callback(helper.tell, _stop_wandb)

    def log_cell(self, tracker: "Tracker", cell: Cell, group: str, is_new: bool) -> None:
        if is_new and not self._has_news:
            self._has_news = True
            self._report.tell(_load, *FOR_A_NEW_REPORT)
        if cell.folder and (helper := self._helper_for(tracker)):
            helper.tell(_with_kept, _log_stored, id(tracker), tracker, cell.folder.absolute(), group)
        else:
            tracker.log_cell(cell, group)

    def log_failure(self, tracker: "Tracker", settings: Record, message: str, group: str) -> None:
        if helper := self._helper_for(tracker):
            helper.tell(_with_kept, type(tracker).log_failure, id(tracker), tracker, settings, message, group)
        else:
            tracker.log_failure(settings, message, group)

    def report(self, folder: Path, cache_root: Path) -> Path:
        return self._report.ask(_build_report, folder, cache_root)

    def log_summary(self, tracker: "Tracker", folder: Path) -> str | None:
        """Returns the tracker's closing notice."""
        if helper := self._helper_for(tracker):
            return helper.ask(_with_kept, _sum_up, id(tracker), tracker, folder)
        return _sum_up(tracker, folder)

    def _helper_for(self, tracker: "Tracker") -> Helper | None:
        return self._logs if f"{type(tracker).__module__}.{type(tracker).__name__}" == WANDB else None


def _load(*modules: str) -> None:
    for name in modules:
        importlib.import_module(name)


def _with_kept(action: Callable[..., Any], number: int, tracker: "Tracker", *arguments: Any) -> Any:
    return action(_trackers.setdefault(number, tracker), *arguments)


def _start(tracker: Any) -> str:
    """Finding the mode starts W&B's own process."""
    return tracker.mode


def _stop_wandb() -> None:
    from pragdiv.reporting.wandb_run import import_wandb

    import_wandb().teardown()  # W&B does this at exit, which a forked process skips


def _log_stored(tracker: "Tracker", folder: Path, group: str) -> None:
    tracker.log_cell(read_cell(folder), group)


def _sum_up(tracker: "Tracker", folder: Path) -> str | None:
    tracker.log_summary(folder, folder.name)
    return tracker.closing_notice()


def _build_report(folder: Path, cache_root: Path) -> Path:
    from pragdiv.reporting.report import build_report

    return build_report([folder], folder, Cache(cache_root), forking=True)
