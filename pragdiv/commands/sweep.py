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

from pragdiv.commands import explanation, launch
from pragdiv.commands.forecast import Forecast, time_left
from pragdiv.commands.planning import Grid, Job, Planner
from pragdiv.commands.publishing import Publisher
from pragdiv.commands.slurm import MAX_ARRAY, is_requeue, run_array
from pragdiv.config import Config
from pragdiv.errors import UserError
from pragdiv.hydra_internals import Catalogue, composing_once, job_failure, register_sweeper
from pragdiv.storage.files import write_text
from pragdiv.storage.results import PlannedCell, is_finished, read_plan, write_failure, write_plan

if TYPE_CHECKING:
    from pragdiv.session import Memory, Session

log = logging.getLogger(__name__)

# By number, for the launcher that stays in this process.
_planned_here: dict[int, tuple[Job, Publisher, Forecast]] = {}


def main() -> None:
    register_sweeper(GridSweeper)
    launch("sweep", sweep_cell)


def sweep_cell(composed: DictConfig) -> None:
    """A failure is recorded and not raised, so that every launcher goes on with the other cells."""
    from pragdiv.evaluation.cell import Evaluation

    hydra = HydraConfig.get()
    folder, sweep_folder = Path(hydra.runtime.output_dir), Path(hydra.sweep.dir).absolute()
    plan, number = read_plan(sweep_folder), int(hydra.job.num)
    job, publisher, forecast = _planned_here.pop(number, (None, None, None))
    session = job.evaluation.session if job else _session_of_worker(Config.of(composed), sweep_folder)
    try:
        cell = (job.evaluation if job else Evaluation(session)).run(folder)
    except (Exception, SystemExit) as error:  # Hydra would let a SystemExit end the sweep with status 0
        if is_requeue(error):
            raise
        message = explanation(error) or traceback.format_exc().strip()
        log.error("[%d/%d] failed: %s", number + 1, len(plan), message)
        write_failure(folder, message)
        log_failure = (
            partial(publisher.log_failure, session.tracker) if publisher else session.tracker.log_failure
        )
        log_failure(plan[number]["settings"], message, sweep_folder.name)
        return
    done = f"[{number + 1}/{len(plan)}] {cell.metrics['label']} distractors={cell.metrics['distractors']}"
    if job and publisher and forecast:
        is_new = not job.evaluation.was_recalled
        publisher.log_cell(session.tracker, cell, sweep_folder.name, is_new)
        log.info("%s%s", done, time_left(forecast.seconds_left(number, is_new)))
    else:
        log.info("%s", done)
        session.tracker.log_cell(cell, sweep_folder.name)


def _session_of_worker(config: Config, sweep_folder: Path) -> "Session":
    from pragdiv.session import Session
    from pragdiv.vision.devices import device_of_worker

    config.device = device_of_worker(config.device, sweep_folder / ".workers" / socket.gethostname())
    return Session(config, _memory_of_worker())


@cache
def _memory_of_worker() -> "Memory":
    from pragdiv.session import Memory

    return Memory(for_command=True)


class GridSweeper(Sweeper):
    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self.local = config.hydra.launcher._target_.endswith(".BasicLauncher")
        hydra_context = composing_once(hydra_context) if self.local else hydra_context
        self.hydra_context, self.config = hydra_context, config
        self.launcher = Plugins.instance().instantiate_launcher(hydra_context, task_function, config)

    def sweep(self, arguments: list[str]) -> Any:
        assert self.config is not None
        folder = Path(self.config.hydra.sweep.dir).absolute()
        with Publisher((self.config.get("logger") or {}).get("_target_", "")) as publisher:
            jobs = Planner(self._compose, Grid(arguments, Catalogue.of(self.config.hydra)), self.local).jobs()
            session, overrides = jobs[0].evaluation.session, [job.overrides for job in jobs]
            publisher.begin(session.tracker)
            self._write_plan([job.plan for job in jobs], folder)
            forecast = Forecast([job.work for job in jobs])
            _planned_here.update({n: (job, publisher, forecast) for n, job in enumerate(jobs) if self.local})
            del jobs

            from pragdiv.reporting.summary import write_results

            try:
                self._launch(overrides)
            finally:
                _planned_here.clear()
                write_results(folder)
            _conclude(folder, session, publisher)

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


def _conclude(folder: Path, session: "Session", publisher: Publisher) -> None:
    from pragdiv.reporting.summary import print_results

    print_results(folder)
    report = publisher.report(folder, session.cache.root)
    notice = publisher.log_summary(session.tracker, folder)
    print(*filter(None, [notice, f"Results: {folder / 'results.csv'}", f"Report: {report}"]), sep="\n")
    plan = read_plan(folder)
    if unfinished := sum(not is_finished(folder / cell["folder"]) for cell in plan):
        raise UserError(
            f"{unfinished} of {len(plan)} cells did not finish. Repeat the command to redo only those."
        )
