"""Which process this is, among those that train one model, and on which device. Lightning starts them."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import torch
import torch.distributed as distributed
from pytorch_lightning import Trainer
from pytorch_lightning.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from pragdiv.config.hydra_internals import quoted
from pragdiv.config.job import Config
from pragdiv.errors import UserError
from pragdiv.runtime.devices import find_device
from pragdiv.storage.team import srun_tasks


@dataclass(frozen=True)
class Ranks:
    rank: int
    count: int
    device: torch.device
    options: dict[str, Any]  # the Trainer's accelerator, devices and num_nodes

    @classmethod
    def find(cls, device: str, trainer: Mapping[str, Any]) -> "Ranks":
        """Work it out from `device=`, the Trainer's arguments, and what srun or torchrun has started."""
        devices, nodes = _shape(trainer.get("devices", 1), trainer.get("num_nodes", 1))
        accelerator = str(trainer.get("accelerator", "auto")).replace("gpu", "cuda")
        kind, _, index = device.partition(":")
        if "auto" not in (kind, accelerator) and kind != accelerator:
            raise UserError(f"device={device} and trainer.accelerator={accelerator} disagree. Remove one.")
        if kind == "cuda" and index and (devices not in (1, [int(index)]) or nodes > 1):
            raise UserError(
                f"device={device} is one GPU, but trainer.devices is {devices}. Remove device=, and name "
                f"the GPUs as in 'trainer.devices=[{index},{int(index) + 1}]'."
            )
        kind = accelerator if kind == "auto" else kind
        if devices == 1 and nodes == 1:
            found = find_device(device if index else kind)
            devices = [found.index] if found.type == "cuda" else 1
            return cls(0, 1, found, {"accelerator": found.type, "devices": devices, "num_nodes": 1})
        if kind == "auto":  # without a fallback, since the ranks must agree
            kind = "cuda" if torch.cuda.is_available() else "cpu"
        if kind != "cuda" and devices in ("auto", -1):
            devices = 1
        options = {"accelerator": kind, "devices": devices, "num_nodes": nodes}
        try:
            probe = Trainer(**options, plugins=cluster(), barebones=True)
        except (TypeError, ValueError) as error:
            raise UserError(f"Lightning refuses trainer.devices={devices}: {error}") from error
        return cls(probe.global_rank, probe.world_size, find_device(str(probe.strategy.root_device)), options)


def cluster() -> list[Any]:
    """Return the cluster's plugin. Lightning takes any batch job for srun's tasks, and salloc's for none."""
    environment: ClusterEnvironment
    if TorchElasticEnvironment.detect():
        environment = TorchElasticEnvironment()
    elif srun_tasks() > 1:
        # Lightning insists on this variable, which `srun -n` leaves out.
        os.environ["SLURM_NTASKS_PER_NODE"] = str(srun_tasks() // int(os.environ["SLURM_STEP_NUM_NODES"]))
        environment = SLURMEnvironment(auto_requeue=False)  # a requeued job resumes like any other
    elif "SLURM_JOB_ID" in os.environ:
        environment = LightningEnvironment()
    else:
        return []
    return [environment]


@contextmanager
def process_group() -> Iterator[None]:
    """End the ranks that Lightning starts meanwhile and undo its variables, for the next job of a sweep."""
    before, threads = dict(os.environ), torch.get_num_threads()
    try:
        yield
    finally:
        if "LOCAL_RANK" in os.environ.keys() - before and distributed.is_initialized():
            distributed.destroy_process_group()
        os.environ.clear()
        os.environ.update(before)
        torch.set_num_threads(threads)


@contextmanager
def as_a_command(config: Config) -> Iterator[None]:
    """Lightning starts the other ranks by running this process's command again.

    Under `-m` or a launcher, that would be the whole sweep, so it is shown this job's own command instead.
    """
    main = sys.modules["__main__"]
    first, *others = config.catalogue.sources
    flags = [f"--config-path={first.removeprefix('file://')}", f"--config-name={config.config_name}"]
    searched = [f"hydra.searchpath=[{','.join(map(quoted, others))}]"] if others else []
    before = sys.argv, main.__spec__
    sys.argv = [sys.argv[0], *flags, *searched, *config.overrides]
    main.__spec__ = find_spec("pragdiv.commands.train")
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)  # `process_group` restores it
    try:
        yield
    finally:
        sys.argv, main.__spec__ = before


def _shape(devices: Any, nodes: int) -> tuple[Any, int]:
    """Return a node's devices and the number of nodes, which srun and torchrun decide if they run."""
    if TorchElasticEnvironment.detect():
        launcher, per_node = "torchrun", int(os.environ["LOCAL_WORLD_SIZE"])
        started_nodes = int(os.environ["WORLD_SIZE"]) // per_node
    elif srun_tasks() > 1:
        launcher, started_nodes = "srun", int(os.environ["SLURM_STEP_NUM_NODES"])
        per_node = srun_tasks() // started_nodes
        if "," in os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""):
            raise UserError("The nodes have unequal numbers of tasks. Give srun --ntasks-per-node.")
    elif nodes > 1 and "NODE_RANK" not in os.environ:
        raise UserError("For trainer.num_nodes above 1, start the command with srun or torchrun.")
    else:
        return devices, nodes
    count = len(devices) if isinstance(devices, list) else devices
    if count not in (1, -1, "auto", per_node) or nodes not in (1, started_nodes):
        raise UserError(
            f"{launcher} started {per_node} processes on each of {started_nodes} nodes, but trainer.devices "
            f"is {devices} and trainer.num_nodes is {nodes}. Remove both, or make them agree."
        )
    return devices if isinstance(devices, list) and count == per_node else per_node, started_nodes
