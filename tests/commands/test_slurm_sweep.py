"""Sweeps on a real Slurm, each with one cell that waits until the test lets it go on."""

import os
import signal
import subprocess
import time

import pytest

from tests.running import Running

pytestmark = pytest.mark.external

WAITING = """
import os, time
from pragdiv.metrics.base import Metric, Scores

class Waiting(Metric):
    def score(self, submission):
        if not submission.human and not os.environ.get("SLURM_RESTART_COUNT"):
            job = os.environ["SLURM_JOB_ID"]
            os.close(os.open(f"job-{os.environ.get('SLURM_ARRAY_TASK_ID')}-{job}", os.O_CREAT))
            while not os.path.exists("go"):
                time.sleep(0.1)
        return Scores({"restarts": int(os.environ.get("SLURM_RESTART_COUNT", 0))})
"""
LAUNCHER = ("hydra/launcher=slurm", "hydra.launcher.gpus_per_node=null", "hydra.launcher.cpus_per_task=1")


def small_arrays():
    from pragdiv.commands import sweep
    from pragdiv.runtime import slurm

    sweep.MAX_ARRAY, slurm.POLL_SECONDS = 2, 0.5


@pytest.fixture
def sweep(home, slurm):
    (home / "conf/metrics").mkdir(parents=True)
    (home / "conf/metrics/waiting.yaml").write_text("waiting: {_target_: waiting.Waiting}")
    (home / "waiting.py").write_text(WAITING)
    arguments = ("decoder=greedy,beam,human", "metrics=[waiting]", "limit=3", "logger=csv", *LAUNCHER)
    env = slurm | {"PYTHONPATH": os.pathsep.join([str(home), os.environ.get("PYTHONPATH", "")])}
    running = Running(home, "sweep", *arguments, "--config-dir", "conf", env=env, before=small_arrays)
    assert running.wait_until(lambda: len(list(home.glob("job-*"))) == 2), running.result().output
    yield running
    (home / "go").touch()


def job(home, number):
    return next(home.glob(f"job-{number}-*")).name.rpartition("-")[2]


def ask(slurm, *command):
    return subprocess.check_output(command, env=os.environ | slurm, text=True).split()


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def test_a_requeued_cell_is_finished_and_reported(home, slurm, sweep):
    [array] = set(ask(slurm, "squeue", "--noheader", "--format=%F", "--jobs", job(home, 0)))
    ask(slurm, "scancel", "--signal=USR2", f"{array}_0")  # as Slurm warns of preemption
    wait_for(
        lambda: any("Requeued" in log.read_text() for log in home.glob("outputs/sweep/*/.submitit/*/*.out"))
    )
    (home / "go").touch()
    result = sweep.result()
    assert result.status == 0, result.output
    assert [(row["status"], row["restarts"]) for row in result.rows] == [
        ("finished", count) for count in "100"
    ]
    assert result.path_after("Report:").exists()


def test_a_killed_job_does_not_end_the_wait_for_the_others(home, slurm, sweep):
    [array] = set(ask(slurm, "squeue", "--noheader", "--format=%F", "--jobs", job(home, 0)))
    ask(slurm, "scancel", "--signal=KILL", f"{array}_0")
    wait_for(lambda: f"{array}_0" not in ask(slurm, "squeue", "--noheader", "--format=%i"))
    (home / "go").touch()
    result = sweep.result()
    assert result.status == 1 and "1 of 3 cells did not finish" in result.output
    assert [row["status"] == "finished" for row in result.rows] == [False, True, True]


def test_an_interruption_cancels_the_array(home, slurm, sweep):
    os.kill(sweep.process.pid, signal.SIGINT)
    assert sweep.result().status == 130
    running = ask(slurm, "squeue", "--noheader", "--format=%A", "--states=RUNNING,PENDING")
    assert not {job(home, 0), job(home, 1)} & set(running)
