"""sweep.py: a Hydra multirun over decoders, which ends in a table and a report."""

import logging
import socket
import traceback
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf

from pragdiv.commands import launch
from pragdiv.config.hydra_internals import Catalogue, explanation, job_failure, register_sweeper
from pragdiv.config.job import Config
from pragdiv.errors import UserError
from pragdiv.evaluation.grid import Grid
from pragdiv.evaluation.memory import Memory
from pragdiv.storage.cells import PlannedCell
from pragdiv.storage.files import write_text
from pragdiv.storage.results import is_finished, read_plan, write_failure, write_plan
from pragdiv.storage.team import TEAM

if TYPE_CHECKING:  # What imports PyTorch is imported where it is used, so that --help need not wait for it.
    from pragdiv.tracking.trackers import Tracker

log = logging.getLogger(__name__)

process_memory = cache(Memory)  # the cells that one process runs share their loaded models


def main() -> None:
    register_sweeper(GridSweeper)
    launch("sweep", sweep_cell)


def sweep_cell(composed: DictConfig) -> None:
    """Run one cell, under any launcher. A failure is recorded and not raised, so that the others go on."""
    from pragdiv.evaluation.recording import record_cell
    from pragdiv.evaluation.session import Session
    from pragdiv.runtime.devices import device_of_worker
    from pragdiv.runtime.slurm import is_requeue

    hydra, config = HydraConfig.get(), Config.of(composed)
    folder, sweep_folder = Path(hydra.runtime.output_dir), Path(hydra.sweep.dir).absolute()
    plan, number = read_plan(sweep_folder), int(hydra.job.num)
    if not _is_local(hydra):
        config.device = device_of_worker(config.device, sweep_folder / ".workers" / socket.gethostname())
    session, place = Session(config, process_memory()), f"[{number + 1}/{len(plan)}]"
    try:
        cell = record_cell(session, folder)
    except (Exception, SystemExit) as error:  # Hydra would let a SystemExit end the sweep with status 0
        if is_requeue(error):
            raise
        message = explanation(error) or traceback.format_exc().strip()
        log.error("%s failed: %s", place, message)
        write_failure(folder, message)
        if TEAM.leads:
            session.tracker.log_failure(plan[number]["settings"], message, sweep_folder.name)
        return
    if TEAM.leads:
        session.tracker.log_cell(cell, sweep_folder.name)
    log.info("%s %s distractors=%s", place, cell.metrics["label"], cell.metrics["distractors"])


def _is_local(hydra: Any) -> bool:
    return hydra.launcher._target_.endswith(".BasicLauncher")


class GridSweeper(Sweeper):
    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self.local = _is_local(config.hydra)
        self.hydra_context, self.config = hydra_context, config
        self.launcher = Plugins.instance().instantiate_launcher(hydra_context, task_function, config)

    def sweep(self, arguments: list[str]) -> Any:
        assert self.config is not None
        folder = Path(self.config.hydra.sweep.dir).absolute()
        grid = Grid(arguments, Catalogue.of(self.config.hydra))
        grid.check(self._compose)

        from pragdiv.evaluation.planner import Planner
        from pragdiv.reporting.summary import write_results

        jobs = Planner(self._compose, grid, process_memory(), self.local).jobs()
        tracker, overrides = jobs[0].session.tracker, [job.overrides for job in jobs]
        self._write_plan([job.plan for job in jobs], folder)
        del jobs  # their sessions hold every model
        try:
            self._launch(overrides)
        finally:
            write_results(folder)
        if TEAM.leads:
            _conclude(folder, tracker)

    def _write_plan(self, plan: list[PlannedCell], folder: Path) -> None:
        log.info("Sweeping %d cells into %s", sum(not cell["baseline"] for cell in plan), folder)
        for cell in plan:
            for name in ("metrics.json", "error.txt"):  # an earlier sweep's must not pass for this one's
                (folder / cell["folder"] / name).unlink(missing_ok=True)
            if not self.local:  # the key holds the device, which only the job knows
                del cell["settings"]["cell"]
        write_plan(folder, plan)
        write_text(folder / "multirun.yaml", OmegaConf.to_yaml(self.config))

    def _compose(self, overrides: list[str]) -> DictConfig:
        assert self.hydra_context is not None and self.config is not None
        return self.hydra_context.config_loader.load_sweep_config(self.config, overrides)

    def _launch(self, jobs: list[tuple[str, ...]]) -> None:
        from pragdiv.runtime.slurm import MAX_ARRAY, run_array

        assert self.config is not None
        launcher = self.config.hydra.launcher
        if not launcher._target_.endswith(".SlurmLauncher"):
            return self._launch_from(0, jobs)
        for first in range(0, len(jobs), MAX_ARRAY):
            array = partial(self._launch_from, first, jobs[first : first + MAX_ARRAY])
            run_array(array, launcher.submitit_folder)
        return None

    def _launch_from(self, first: int, jobs: list[tuple[str, ...]]) -> None:
        assert self.launcher is not None
        try:
            results = self.launcher.launch(jobs, initial_job_idx=first)
        except Exception as error:  # a worker that was killed, or a scheduler that refuses
            if self.local:
                raise
            log.error("The launcher failed: %s", error)
            return
        for problem in filter(None, map(job_failure, results)):
            log.error("A job failed outside its cell: %s", explanation(problem) or repr(problem))


def _conclude(folder: Path, tracker: "Tracker") -> None:
    from pragdiv.reporting.report import build_report
    from pragdiv.reporting.summary import print_results

    print_results(folder)
    report = build_report([folder], folder)
    tracker.log_summary(folder, folder.name)
    notice = tracker.closing_notice()
    print(*filter(None, [notice, f"Results: {folder / 'results.csv'}", f"Report: {report}"]), sep="\n")
    plan = read_plan(folder)
    if unfinished := sum(not is_finished(folder / cell["folder"]) for cell in plan):
        raise UserError(
            f"{unfinished} of {len(plan)} cells did not finish. Repeat the command to redo only those."
        )
