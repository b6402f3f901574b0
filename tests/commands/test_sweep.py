import os
import signal
from pathlib import Path

import pytest

from pragdiv.storage.results import read_cell, read_plan
from tests.offline_runs import offline_runs
from tests.running import Running, attempt, run, without_figures

pytestmark = pytest.mark.slow

QUICK = ("logger=csv", "metrics=[overlap,diversity,informativity]")
DECODERS = sorted(path.stem for path in (Path(__file__).parents[2] / "conf/decoder").glob("*.yaml"))


def scores(result):
    return [{key: row[key] for key in ("decoder", "accuracy", "cider", "types")} for row in result.rows]


def decodings(home):
    """With its inode, since a decoding that is done again replaces its file."""
    return {(file, file.stat().st_ino) for file in (home / "outputs/cache/predictions").glob("[!.]*")}


def test_each_cell_is_one_wandb_run_and_the_report_has_its_baselines(home):
    result = run(home, "sweep", "-m", "decoder=rsa", "alpha=0.5,1,5")
    folder = result.path_after("Report:").parent
    assert [(row["alpha"], row["folder"]) for row in result.rows] == [("0.5", "0"), ("1", "1"), ("5", "2")]
    assert [cell["settings"]["decoder"] for cell in read_plan(folder) if cell["baseline"]] == [
        "greedy",
        "beam",
        "human",
    ]
    assert "wandb sync" in result.output and (folder / "0/.hydra/config.yaml").exists()
    runs = offline_runs(home / "outputs")
    assert len(runs) == 7 and {own.group for own in runs} == {folder.name}
    assert {own.config.get("decoder") for own in runs} == {"rsa", "greedy", "beam", "human", None}
    logged = {own.config["alpha"]: own.logged for own in runs if "alpha" in own.config}
    for row in result.rows:
        assert logged[float(row["alpha"])]["cider"] == pytest.approx(float(row["cider"]))
        assert logged[float(row["alpha"])]["accuracy"] == pytest.approx(float(row["accuracy"]))


def test_a_bare_sweep_runs_the_papers_grid_and_decodes_nothing_twice(home):
    rows = run(home, "sweep", *QUICK, before=without_figures).rows
    assert len(rows) == 51 and {row["status"] for row in rows} == {"finished"}
    assert {(row["decoder"], row["distractors"]) for row in rows} == {
        (decoder, count)
        for decoder in ("greedy", "beam", "topk", "nucleus", "es", "rsa", "human")
        for count in "249"
    }
    assert len(decodings(home)) == 2 + 8 + 3 * 6


def test_the_reg_grid_has_no_sampling_and_no_count(home):
    rows = run(home, "sweep", "dataset=shapes_reg", "separate_splits=true", "split=[val,test]", *QUICK).rows
    assert [row["decoder"] for row in rows] == ["greedy", "beam", *["es"] * 3, *["rsa"] * 3, "human"] * 2
    assert {(row["split"], row["distractors"]) for row in rows} == {("val", "all"), ("test", "all")}


def test_the_frontier_runs_every_decoder_and_a_cell_equals_its_own_evaluation(home):
    result = run(home, "sweep", "experiment=frontier", "limit=8", *QUICK)
    assert (
        sorted(
            {
                "convention",
                "diverse_beam",
                "faithful",
                "reconstruct",
                *(row["decoder"] for row in result.rows),
            }
        )
        == DECODERS
    )
    assert {(row["listener"], row["listener_steered"]) for row in result.rows} == {("l0", "False")}
    alone = run(home, "evaluate", "decoder=frontier", "limit=8", "cache_root=fresh", *QUICK)
    [preset] = [row for row in result.rows if (row["decoder"], row["lambda"]) == ("frontier", "0.7")]
    cell = read_cell(result.path_after("Report:").parent / preset["folder"])
    assert cell.metrics == alone.metrics and cell.predictions == alone.predictions


def test_files_of_predictions_are_swept(home):
    for decoder in ("greedy", "es"):
        run(home, "evaluate", f"decoder={decoder}", f"hydra.run.dir={decoder}", *QUICK)
    rows = run(home, "sweep", "predictions=greedy/predictions.jsonl,es/predictions.jsonl", *QUICK).rows
    assert [float(row["cider"]) for row in rows] == pytest.approx(
        [read_cell(home / d).metrics["cider"] for d in ("greedy", "es")]
    )


def exit_at_alpha_two():
    from pragdiv.decoding.rules import RationalSpeechActs

    score = RationalSpeechActs.score

    def failing(self, *arguments):
        if self.alpha == 2:
            raise SystemExit(0)
        return score(self, *arguments)

    RationalSpeechActs.score = failing


def test_when_job_two_of_three_fails_the_others_are_reported(home):
    result = attempt(home, "sweep", "decoder=rsa", "alpha=1,2,3", *QUICK, before=exit_at_alpha_two)
    assert result.status == 1 and "FAILED" in result.output
    assert [(row["status"], bool(row["cider"])) for row in result.rows] == [
        ("finished", True),
        ("failed", False),
        ("finished", True),
    ]
    assert result.path_after("Report:").exists()


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM, signal.SIGHUP])
def test_a_killed_sweep_goes_on_where_it_stopped(home, how):
    arguments = ("sweep", "decoder=greedy,beam,human,es", "lambda=0.2,0.4,0.6,0.8", *QUICK)
    killed = Running(home, *arguments, "hydra.sweep.dir=killed")
    assert killed.wait_until((home / "killed/3/metrics.json").exists)
    os.kill(killed.process.pid, how)
    assert killed.result().status == (-how if how == signal.SIGKILL else 130)
    done = decodings(home)
    assert 3 <= len(done) < 6
    assert run(home, "tools", "report", "killed", before=without_figures).path_after("Report:").exists()
    resumed = run(home, *arguments, before=without_figures)
    assert done < decodings(home) and len(decodings(home)) == 6
    assert scores(resumed) == scores(run(home, *arguments, "cache_root=fresh", before=without_figures))


@pytest.mark.parametrize("launcher", ["parallel", "slurm_local"])
def test_launchers_give_the_scores_of_one_process(home, launcher):
    arguments = ("sweep", "decoder=rsa", "alpha=1,5", "metrics=[overlap,diversity,informativity]")
    spread = run(home, *arguments, f"hydra/launcher={launcher}", "cache_root=spread")
    assert len(offline_runs(home / "outputs")) == 6
    assert scores(spread) == scores(run(home, *arguments, "logger=csv"))


PREEMPTED = """
import os, pathlib, signal
from pragdiv.metrics.base import Metric, Scores

class Preempted(Metric):
    def score(self, submission):
        if not (mark := pathlib.Path("signalled")).exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGUSR2)
        return Scores({"finished": 1})
"""


def test_a_cell_that_slurm_local_queues_again_is_no_failure(home):
    (home / "conf/metrics").mkdir(parents=True)
    (home / "conf/metrics/preempted.yaml").write_text("preempted: {_target_: preempted.Preempted}")
    (home / "preempted.py").write_text(PREEMPTED)
    arguments = (
        "decoder=human",
        "metrics=[preempted]",
        "limit=3",
        "logger=csv",
        "hydra/launcher=slurm_local",
    )
    env = {"PYTHONPATH": os.pathsep.join([str(home), os.environ.get("PYTHONPATH", "")])}
    result = run(home, "sweep", *arguments, "--config-dir", "conf", env=env, before=without_figures)
    assert (home / "signalled").exists() and {row["status"] for row in result.rows} == {"finished"}
