"""A real Slurm cluster of one node, on this machine's loopback.

The fixture gives the variables that a process needs to reach it: `env=os.environ | slurm`.
"""

import getpass
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

SEARCH_PATH = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
PROGRAMS = {name: shutil.which(name, path=SEARCH_PATH) for name in ("munged", "slurmctld", "slurmd", "sinfo")}
PATIENCE = 120


@pytest.fixture(scope="session")
def slurm():
    if not all(PROGRAMS.values()):
        pytest.skip("Slurm is absent")
    with ExitStack() as cleanup:
        # Not under pytest's folder: a socket's path must be short, and munged wants it open to everyone.
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="slurm-", dir="/tmp")))
        folder.chmod(0o755)
        (folder / "slurm.conf").write_text(_configuration(folder))
        (folder / "key").write_bytes(os.urandom(64))
        (folder / "key").chmod(0o600)
        variables = {"SLURM_CONF": str(folder / "slurm.conf")}
        env, log = os.environ | variables, cleanup.enter_context((folder / "log").open("w"))

        def start(program, *arguments):
            daemon = subprocess.Popen([PROGRAMS[program], *arguments], env=env, stdout=log, stderr=log)
            cleanup.callback(daemon.wait, PATIENCE)
            cleanup.callback(daemon.terminate)

        def ask(*command):
            return subprocess.run(command, env=env, capture_output=True, text=True).stdout.strip()

        def wait_until(condition):
            deadline = time.monotonic() + PATIENCE
            while not condition():
                assert time.monotonic() < deadline, (folder / "log").read_text()
                time.sleep(0.2)

        files = [f"--{name}-file={folder / name}" for name in ("key", "pid", "seed")]
        start("munged", "--foreground", "--force", f"--socket={folder / 'munge'}", *files)
        wait_until((folder / "munge").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D", "-N", "localhost")
        wait_until(lambda: ask("sinfo", "--noheader", "--format=%T") == "idle")
        yield variables
        ask("scancel", "--me", "--signal=KILL")
        wait_until(lambda: not ask("squeue", "--noheader"))


def _configuration(folder):
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        controller_port, node_port = first.getsockname()[1], second.getsockname()[1]
    user = getpass.getuser()
    return f"""
ClusterName=pragdiv
SlurmctldHost={socket.gethostname().split(".")[0]}(127.0.0.1)
SlurmctldPort={controller_port}
# Ranks meet at a port that follows from their job's id, and each of pytest's workers has a cluster.
FirstJobId={controller_port}
SlurmUser={user}
SlurmdUser={user}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
# A requeued job waits for as long as a credential lasts, which is two minutes by default.
AuthInfo=socket={folder}/munge,cred_expire=10
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/node.pid
# No cgroups, which a container does not offer.
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=localhost NodeAddr=127.0.0.1 Port={node_port} CPUs=8 RealMemory=256000
PartitionName=main Nodes=localhost Default=YES State=UP
"""
