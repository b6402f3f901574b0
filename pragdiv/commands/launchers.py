"""A command under torchrun or srun. One rank leads, and the others only help to fill the cache."""

import os
import re
import sys
import tempfile
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pragdiv.config.hydra_internals import explanation, key_of, quoted
from pragdiv.errors import UserError
from pragdiv.storage.files import fingerprint
from pragdiv.storage.team import TEAM, srun_tasks

if TYPE_CHECKING:  # PyTorch is imported only under a launcher, so that --help need not wait for it.
    from torch.distributed import TCPStore

PATIENCE = timedelta(minutes=10)
PORTS = range(25_000, 32_000)  # above Lightning's, and below those that Linux gives out


class Launch(NamedTuple):
    rank: int
    size: int
    local_rank: int
    host: str
    port: int
    needs_host: bool  # torchrun's own process usually is the meeting place


def current_launch() -> Launch | None:
    """Return this process's place among those that torchrun or srun has started, if there are several."""
    env = os.environ
    if "TORCHELASTIC_RUN_ID" in env and int(env["WORLD_SIZE"]) > 1:
        rank, size, local = (int(env[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK"))
        needs_host = env.get("TORCHELASTIC_USE_AGENT_STORE") != "True"
        return Launch(rank, size, local, env["MASTER_ADDR"], int(env["MASTER_PORT"]) + needs_host, needs_host)
    if "TORCHELASTIC_RUN_ID" not in env and srun_tasks() > 1:
        from pytorch_lightning.plugins.environments import SLURMEnvironment

        rank, size, local = (int(env[f"SLURM_{name}"]) for name in ("PROCID", "STEP_NUM_TASKS", "LOCALID"))
        host = SLURMEnvironment.resolve_root_node_address(env["SLURM_STEP_NODELIST"])
        step = zlib.crc32(f"{env['SLURM_JOB_ID']}.{env['SLURM_STEP_ID']}".encode())
        return Launch(rank, size, local, host, PORTS[step % len(PORTS)], True)
    return None


def join_team(launch: Launch) -> None:
    """Find the ranks that run the same command. One that was given other settings works by itself."""
    from torch.distributed import DistError

    try:
        store = _meeting_place(launch)
        # One launch may run several commands in turn, and torchrun may start it again.
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        meeting = f"pragdiv/{attempt}/{store.add(f'pragdiv/{attempt}/calls/{launch.rank}', 1)}"
        variables = [os.environ.get(name) for name in re.findall(r"oc\.env:(\w+)", " ".join(sys.argv))]
        command = fingerprint(sys.argv, variables, str(Path.cwd()))
        store.set(f"{meeting}/{launch.rank}", f"{command} {uuid.uuid4().hex}")
        said = [store.get(f"{meeting}/{rank}").decode().split() for rank in range(launch.size)]
    except DistError as error:
        raise UserError(
            f"The {launch.size} ranks could not meet at {launch.host}:{launch.port}: {error}. "
            "Every rank must run the command. For a single process, start it with `srun -n 1` or by itself."
        ) from error
    members = [rank for rank, (theirs, _) in enumerate(said) if theirs == command]
    TEAM.size, TEAM.leads, TEAM.token = len(members), launch.rank == members[0], said[members[0]][1]


@contextmanager
def evaluating_as(launch: Launch) -> Iterator[None]:
    """Run an evaluation or a sweep on this rank's GPU. A rank that only helps leaves no files."""
    from pragdiv.runtime.devices import take_gpu

    chosen = {key_of(argument): argument.partition("=")[2] for argument in sys.argv[1:]}
    if TEAM.size > 1 and chosen.get("hydra/launcher", "basic") != "basic":
        raise UserError("hydra/launcher= starts its own processes. Remove it, or run without the launcher.")
    take_gpu(launch.local_rank, chosen.get("device", "auto"))
    if TEAM.leads:
        yield
        return
    try:
        with tempfile.TemporaryDirectory() as folder, Path(os.devnull).open("w") as nowhere:
            places = [f"hydra.{mode}.dir={quoted(folder)}" for mode in ("run", "sweep")]
            sys.argv[1:] = _with_overrides(sys.argv[1:], places)
            with redirect_stdout(nowhere), redirect_stderr(nowhere):
                yield
    except KeyboardInterrupt:
        return
    except Exception as error:  # a failure would have torchrun kill the leader, which can do this work too
        print(f"Rank {launch.rank} has stopped: {explanation(error) or repr(error)}", file=sys.stderr)


def _with_overrides(arguments: list[str], overrides: list[str]) -> list[str]:
    """Return the arguments with these overrides in place of the user's for the same keys."""
    keys = set(map(key_of, overrides))
    last = max((at for at, each in enumerate(arguments) if "=" in each and each[0] != "-"), default=-1)
    before = [each for each in arguments[: last + 1] if key_of(each) not in keys]
    return [*before, *overrides, *arguments[last + 1 :]]  # Hydra takes overrides only in one unbroken run


@cache  # it stays open for as long as the process lives, since other ranks may be slower
def _meeting_place(launch: Launch) -> "TCPStore":
    from torch.distributed import TCPStore

    is_host = launch.needs_host and launch.rank == 0
    return TCPStore(launch.host, launch.port, None, is_host, PATIENCE, wait_for_workers=False)
