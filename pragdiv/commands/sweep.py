"""sweep.py: a Hydra multirun over decoders, which ends in a table and a report."""

import logging
import socket
from functools import cache, partial
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf

from pragdiv.commands import launch
from pragdiv.config.hydra_internals import Catalogue, explanation, job_failure, register_sweeper
from pragdiv.config.job import Config
from pragdiv.evaluation.grid import Grid
from pragdiv.evaluation.memory import Memory
from pragdiv.storage.files import write_text

log = logging.getLogger(__name__)

process_memory = cache(Memory)  # the cells that one process runs share their loaded models


def main() -> None:
    register_sweeper(GridSweeper)
    launch("sweep", sweep_cell)


def sweep_cell(composed: DictConfig) -> None:
    # What imports PyTorch is imported where it is used, so that --help need not wait for it.
    from pragdiv.evaluation.session import Session
    from pragdiv.evaluation.sweeping import run_job
    from pragdiv.runtime.devices import device_of_worker

    hydra, config = HydraConfig.get(), Config.of(composed)
    folder, sweep_folder = Path(hydra.runtime.output_dir), Path(hydra.sweep.dir).absolute()
    if not _is_local(hydra):
        config.device = device_of_worker(config.device, sweep_folder / ".workers" / socket.gethostname())
    run_job(Session(config, process_memory()), folder, sweep_folder, int(hydra.job.num))


def _is_local(hydra: Any) -> bool:
    return hydra.launcher._target_.endswith(".BasicLauncher")


class GridSweeper(Sweeper):
    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self.local = _is_local(config.hydra)
        self.hydra_context, self.config = hydra_context, config
        self.launcher = Plugins.instance().instantiate_launcher(hydra_context, task_function, config)

    def sweep(self, arguments: list[str]) -> Any:
        assert self.config is not None
        self.folder = Path(self.config.hydra.sweep.dir).absolute()
        grid = Grid(arguments, Catalogue.of(self.config.hydra))
        grid.check(self._compose)

        from pragdiv.evaluation.planner import Planner
        from pragdiv.evaluation.sweeping import conduct

        conduct(Planner(self._compose, grid, process_memory(), self.local), self.folder, self._launch)

    def _compose(self, overrides: list[str]) -> DictConfig:
        assert self.hydra_context is not None and self.config is not None
        return self.hydra_context.config_loader.load_sweep_config(self.config, overrides)

    def _launch(self, jobs: list[tuple[str, ...]]) -> None:
        from pragdiv.runtime.slurm import MAX_ARRAY, run_array

        assert self.config is not None
        write_text(self.folder / "multirun.yaml", OmegaConf.to_yaml(self.config))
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
