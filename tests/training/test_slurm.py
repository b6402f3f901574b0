"""The ways of starting two ranks, on a real Slurm."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from pragdiv.trained import Checkpoint
from tests.running import PATIENCE, TORCHRUN

ROOT = Path(__file__).parents[2]
TRAIN = shlex.join(
    [
        *(str(ROOT / "train.py"), "dataset.train=24", "dataset.val=5", "dataset.test=5", "model=adaptive"),
        *("logger=csv", "trainer.max_epochs=2", "models.adaptive.recipe.batch_size=40"),
        "trainer.callbacks=[{_target_:tests.rank_recorder.RankRecorder}]",
    ]
)
PYTHON = shlex.quote(sys.executable)
SBATCH = ["sbatch", "--wait", "--output=log"]
WAYS = {
    "sbatch with srun": [*SBATCH, "--ntasks-per-node=2", f"--wrap=srun {PYTHON} {TRAIN} trainer.devices=2"],
    "sbatch -n 2 with srun": [*SBATCH, "-n2", f"--wrap=srun {PYTHON} {TRAIN}"],
    "sbatch -n 2 alone": [*SBATCH, "-n2", f"--wrap={PYTHON} {TRAIN} trainer.devices=2"],
    "sbatch with torchrun": [*SBATCH, "-n1", "-c2", f"--wrap={shlex.join(TORCHRUN)} {TRAIN}"],
    # Lightning takes a job of this name, which salloc gives it, for one without ranks.
    "salloc with srun": [
        *("salloc", "--job-name=interactive", "--ntasks-per-node=2", "sh", "-c"),
        f"srun --ntasks-per-node=2 {PYTHON} {TRAIN} trainer.devices=2 >log 2>&1",
    ],
}


@pytest.mark.slow
@pytest.mark.external
@pytest.mark.parametrize("way", WAYS)
def test_one_model_is_trained_on_two_ranks(way, slurm, tmp_path):
    env = os.environ | slurm | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    job = subprocess.run(WAYS[way], cwd=tmp_path, env=env, timeout=PATIENCE, stdin=subprocess.DEVNULL)
    assert job.returncode == 0, (tmp_path / "log").read_text()
    first, second = (torch.load(tmp_path / f"adaptive-{rank}.state") for rank in (0, 1))
    assert first["ranks"] == second["ranks"] == 2
    assert all(torch.equal(value, second["weights"][name]) for name, value in first["weights"].items())
    assert sorted(first["validated"] + second["validated"]) == list(range(5))
    [saved] = tmp_path.rglob("adaptive.ckpt")
    assert Checkpoint.load(saved).training["items"] == 24
