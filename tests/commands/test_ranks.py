"""One cell on several ranks, under the real torchrun and the real srun."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from pragdiv.commands.launchers import _with_overrides
from tests.running import PATIENCE, TORCHRUN, run

ROOT = Path(__file__).parents[2]
CELL = ["split=train", "logger=csv", "metrics=[informativity,diversity]", "distractor_source=random"]
RULE = """
import os, signal, time
from pathlib import Path
from pragdiv.decoding.decoder import Decoder

class Watched(Decoder):
    def decode(self, speaker, games):
        rank = os.environ.get("SLURM_PROCID") or os.environ.get("RANK", "alone")
        with open("parts", "a") as file:
            print(rank, games[0].id, file=file)
        while rank != "alone" and len({line[0] for line in open("parts")}) < 2:  # so that both have a part
            time.sleep(0.1)
        if rank == os.environ.get("DIES"):
            os.kill(os.getpid(), signal.SIGKILL)
        return super().decode(speaker, games)
"""


def launched(home, command, **variables):
    env = os.environ | {"PYTHONPATH": f"{ROOT}{os.pathsep}{home}", "OMP_NUM_THREADS": "1"} | variables
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(command, cwd=home, env=env, timeout=PATIENCE, text=True, **options)


def files_of(folder):
    return [(folder / name).read_bytes() for name in ("predictions.jsonl", "items.jsonl", "metrics.json")]


def test_a_helpers_folders_replace_the_users_and_stay_among_the_overrides():
    arguments = ["-m", "hydra.run.dir=mine", "alpha=1,2", "--config-dir", "conf"]
    wanted = ["-m", "alpha=1,2", "hydra.run.dir=other", "--config-dir", "conf"]
    assert _with_overrides(arguments, ["hydra.run.dir=other"]) == wanted


@pytest.mark.slow
def test_a_sweep_under_torchrun_gives_the_files_of_one_process_once(home):
    arguments = [*CELL, "decoder=nucleus,rsa"]
    alone = run(home, "sweep", *arguments, "cache_root=first", "hydra.sweep.dir=alone")
    ranks = launched(home, [*TORCHRUN, ROOT / "sweep.py", *arguments, "cache_root=second"])
    assert ranks.returncode == 0, ranks.stdout
    assert ranks.stdout.count("Report:") == 1 and "has stopped" not in ranks.stdout
    [folder] = (home / "outputs" / "sweep").iterdir()
    for cell in ("0", "1"):
        assert files_of(folder / cell) == files_of(alone.path_after("Results:").parent / cell)


@pytest.mark.slow
@pytest.mark.external
def test_under_srun_a_users_decoder_is_divided_and_a_killed_ranks_part_is_taken_over(home, slurm):
    (home / "watched.py").write_text(RULE)
    arguments = [*CELL, "decoder=es", "decoder._target_=watched.Watched"]
    alone = run(home, "evaluate", *arguments, "hydra.run.dir=alone", env={"PYTHONPATH": str(home)})
    parts = [line.split()[1] for line in (home / "parts").read_text().splitlines()]
    (home / "parts").unlink()
    command = ["srun", "-n2", sys.executable, ROOT / "evaluate.py", *arguments, "hydra.run.dir=ranks"]
    ranks = launched(home, command, DIES="1", **slurm)
    assert "Results:" in ranks.stdout, ranks.stdout
    assert files_of(home / "ranks") == files_of(alone.path_after("Results:"))
    taken = [line.split() for line in (home / "parts").read_text().splitlines()]
    assert len(parts) == 4 and sorted(first for rank, first in taken if rank == "0") == sorted(parts)
    assert [rank for rank, _ in taken].count("1") == 1


@pytest.mark.slow
@pytest.mark.external
def test_under_srun_ranks_with_other_settings_each_keep_their_results(home, slurm):
    arguments = ["logger=csv", "metrics=[diversity]", "decoder=nucleus", "seed=${oc.env:SLURM_PROCID}"]
    ranks = launched(home, ["srun", "-n2", sys.executable, ROOT / "evaluate.py", *arguments], **slurm)
    assert ranks.returncode == 0, ranks.stdout
    results = (home / "outputs" / "evaluate").glob("*/metrics.json")
    assert sorted(json.loads(path.read_text())["seed"] for path in results) == [0, 1]
