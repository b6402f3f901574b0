"""sweep.py: a Hydra multirun over decoders, which ends in a table and a report."""

import logging
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf

from pragdiv.commands.evaluate import checked_evaluation, run_cell
from pragdiv.commands.failures import explanation
from pragdiv.commands.launch import launch
from pragdiv.commands.request import Request
from pragdiv.errors import UserError
from pragdiv.storage.files import write_text
from pragdiv.storage.results import read_plan, write_failure, write_plan

log = logging.getLogger(__name__)

PLUGIN = "hydra_plugins.pragdiv"


def main() -> None:
    # Hydra takes sweepers only from modules whose names begin like this one.
    plugin: Any = sys.modules.setdefault(PLUGIN, ModuleType(PLUGIN))
    plugin.GridSweeper = type("GridSweeper", (GridSweeper,), {"__module__": PLUGIN})
    Plugins.instance().register(plugin.GridSweeper)
    launch("sweep", sweep_cell)


def sweep_cell(config: DictConfig) -> None:
    """A failure is recorded and not raised, so that every launcher goes on with the other cells."""
    from pragdiv.commands.resources import open_tracker
    from pragdiv.commands.setup import Setup
    from pragdiv.reporting.summary import cell_name

    hydra, request = HydraConfig.get(), Request.of(config)
    folder, sweep_folder = Path(hydra.runtime.output_dir), Path(hydra.sweep.dir).absolute()
    tracker, plan, number = open_tracker(request), read_plan(sweep_folder), int(hydra.job.num)
    try:
        cell = run_cell(request, checked_evaluation(Setup(request)), folder)
    except (Exception, SystemExit) as error:  # Hydra would let a SystemExit end the sweep with status 0
        message = explanation(error) or traceback.format_exc().strip()
        log.error("[%d/%d] failed: %s", number + 1, len(plan), message)
        write_failure(folder, message)
        if not request["baseline"]:
            tracker.log_failure(plan[number]["settings"], message, sweep_folder.name)
        return
    log.info("[%d/%d] %s distractors=%s", number + 1, len(plan), cell_name(cell), cell.metrics["distractors"])
    if not request["baseline"]:
        tracker.log_cell(cell, sweep_folder.name)


class GridSweeper(Sweeper):
    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self.hydra_context, self.config = hydra_context, config
        self.launcher = Plugins.instance().instantiate_launcher(hydra_context, task_function, config)

    def sweep(self, arguments: list[str]) -> Any:
        from pragdiv.commands.planning import Planner
        from pragdiv.commands.resources import open_tracker

        assert self.config is not None and self.launcher is not None
        folder = Path(self.config.hydra.sweep.dir).absolute()
        local = self.config.hydra.launcher._target_.endswith(".BasicLauncher")
        jobs = Planner(self._compose, arguments, local).jobs()
        tracker = open_tracker(Request.of(self._compose(list(jobs[0].overrides))))
        log.info("Sweeping %d cells into %s", sum(not job.plan["baseline"] for job in jobs), folder)
        for job in jobs:  # an earlier sweep's result must not pass for this one's
            for name in ("metrics.json", "error.txt"):
                (folder / job.plan["folder"] / name).unlink(missing_ok=True)
        write_plan(folder, [job.plan for job in jobs])
        write_text(folder / "multirun.yaml", OmegaConf.to_yaml(self.config))
        try:
            self._launch([job.overrides for job in jobs], local)
        finally:
            _write_results(folder)
        _conclude(folder, tracker)

    def _compose(self, overrides: list[str]) -> DictConfig:
        assert self.hydra_context is not None and self.config is not None
        return self.hydra_context.config_loader.load_sweep_config(self.config, overrides)

    def _launch(self, jobs: list[tuple[str, ...]], local: bool) -> None:
        assert self.launcher is not None
        try:
            results = self.launcher.launch(jobs, initial_job_idx=0)
        except Exception as error:  # a worker that was killed, or a scheduler that refuses
            if local:
                raise
            log.error("The launcher failed: %s", error)
            return
        for result in results:
            if isinstance(problem := result._return_value, Exception):
                log.error("A job failed outside its cell: %s", explanation(problem) or repr(problem))


def _write_results(folder: Path) -> None:
    from pragdiv.reporting.summary import write_results

    write_results(folder)


def _conclude(folder: Path, tracker: Any) -> None:
    from pragdiv.reporting.report import build_report
    from pragdiv.reporting.summary import print_results
    from pragdiv.storage.results import is_finished

    print_results(folder)
    report = build_report([folder], folder)
    tracker.log_summary(folder, folder.name)
    print(
        *filter(None, [tracker.closing_notice(), f"Results: {folder / 'results.csv'}", f"Report: {report}"]),
        sep="\n",
    )
    plan = read_plan(folder)
    if unfinished := sum(not is_finished(folder / cell["folder"]) for cell in plan):
        raise UserError(
            f"{unfinished} of {len(plan)} cells did not finish. Repeat the command to redo only those."
        )
