"""W&B runs are real and offline, and W&B's own reader reads them back."""

import json
import os
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from pragdiv.errors import UserError
from pragdiv.reporting import names
from pragdiv.storage.results import read_cell
from pragdiv.tracking import dashboard
from pragdiv.tracking.local import CsvTracker, TensorBoardTracker
from pragdiv.tracking.wandb_run import WandbTracker

ROOT = Path(__file__).parents[2]
LOGGED = {"beam": "1", "es": "4", "rsa": "6", "human": "2"}


def read_runs(output_root):
    runs = []
    for file in sorted(output_root.glob("wandb/offline-run-*/*.wandb")):
        command = [sys.executable, "-m", "wandb", "leet", "inspect", "--json", file]
        records = [json.loads(line) for line in subprocess.check_output(command).splitlines()]
        [run] = [record["run"] for record in records if record["type"] == "run"]
        history = [record["history"]["item"] for record in records if record["type"] == "history"]
        runs.append(
            run
            | {"config": run["config"]["update"], "history": history, "files": file.parent / "files"}
            | {"exit": next(record["exit"]["exit_code"] for record in records if record["type"] == "exit")}
        )
    return runs


def table(run, key):
    content = json.loads((run["files"] / run["history"][-1][f"{key}.path"]).read_text())
    return [dict(zip(content["columns"], row, strict=True)) for row in content["data"]]


def named_keys(is_open=True):
    """(source, key) for everything that the saved view would ask the service for."""
    workspace = dashboard.build_dashboard("someone", "pragdiv")
    keys = {("config", key.name) for key in workspace.runset_settings.groupby}
    for panel in (panel for part in workspace.sections if part.is_open == is_open for panel in part.panels):
        for field in ("x", "y", "metrics", "groupby", "columns", "media_keys", "table_name"):
            value = getattr(panel, field, None) or []
            for member in value if isinstance(value, list) else [value]:
                metric = getattr(member, "metric", member)
                source = "config" if type(metric).__name__ == "Config" else "history"
                training = type(panel).__name__ == "LinePlot"
                keys.add(("training" if training else source, getattr(metric, "name", metric)))
    return keys


def logged_keys(runs):
    return {key.split(".")[0] for run in runs for step in run["history"] for key in step}


@pytest.fixture(scope="module")
def runs(sweep, tmp_path_factory):
    folder = tmp_path_factory.mktemp("outputs")
    tracker = WandbTracker(folder)
    for number in LOGGED.values():
        cell = read_cell(sweep / number)
        cell.config["speaker_recipe"] = {"recipe": {"lr": 0.003}}
        tracker.log_cell(cell, "group")
    tracker.log_failure({"decoder": "es", "lambda": 0.1}, "Out of memory", "group")
    tracker.log_summary(sweep, "group")
    assert f"wandb sync {folder / 'wandb'}" in tracker.closing_notice()
    return {run["display_name"].split(" · ")[0]: run for run in read_runs(folder)}


@pytest.mark.slow
def test_each_cell_is_a_run_of_its_own(runs, sweep):
    assert len({run["run_id"] for run in runs.values()}) == len(LOGGED) + 2
    assert {run["run_group"] for run in runs.values()} == {"group"}
    run, cell = runs["ES λ=0.7"], read_cell(sweep / LOGGED["es"])
    [step] = run["history"]
    assert {key: (run["config"] | step)[key] for key in cell.metrics} == cell.metrics
    assert run["display_name"] == f"ES λ=0.7 · coco test distractors=2 seed=0 · {cell.metrics['cell']}"
    assert run["config"]["speaker_recipe.recipe.lr"] == 0.003
    assert "lambda" not in runs["RSA α=1"]["config"]
    assert "cider" not in runs["Human"]["history"][0]
    samples = table(run, "samples")
    assert len(samples) == 40 and all(row["text"] == cell.predictions[row["id"]]["text"] for row in samples)


@pytest.mark.slow
def test_a_failed_cell_is_a_failed_run(runs):
    assert [name for name, run in runs.items() if run["exit"]] == ["ES λ=0.1"]


@pytest.mark.slow
def test_the_summary_run_holds_the_results_and_figures(runs, sweep):
    run = runs["summary group"]
    results = table(run, "results")
    assert [row["cider"] for row in results] == [
        read_cell(sweep / str(n)).metrics["cider"] for n in range(10)
    ]
    assert len(list(run["files"].glob("media/images/*.png"))) == len(list(sweep.glob("paper/*.png"))) > 3


@pytest.mark.slow
def test_every_key_of_the_dashboard_is_logged_by_the_real_commands(tmp_path):
    common = [f"output_root={tmp_path}", "download=false"]
    training = ["dataset.train=100", "dataset.val=10", "dataset.test=400", "trainer.max_epochs=1"]
    sweeping = ["decoder=es,rsa,human", "metrics=[overlap,diversity,informativity]"]
    for script, arguments in (("train.py", training), ("sweep.py", sweeping)):
        command = [sys.executable, ROOT / script, *common, *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    runs = read_runs(tmp_path)
    trained = [run for run in runs if run["job_type"] == "train"]
    evaluated = [run for run in runs if run not in trained]
    assert (len(trained), len(evaluated)) == (3, 6) and "samples" in logged_keys(trained)
    assert {run["config"].get("decoder") for run in evaluated} == {
        "es",
        "rsa",
        "human",
        "beam",
        "greedy",
        None,
    }
    assert {run["config"]["dataset"] for run in runs if run["job_type"] != "summary"} == {"shapes"}
    assert len({run["display_name"] for run in runs}) == len(runs)
    logged = {("config", key) for run in evaluated for key in run["config"]}
    logged |= {("history", key) for key in logged_keys(evaluated)}
    logged |= {("training", key) for key in logged_keys(trained)}
    assert len(named_keys()) > 15 and named_keys() - logged == set()


def test_the_dashboard_serialises_with_its_panels_grouped_by_decoder():
    view = dashboard.build_dashboard("someone", "pragdiv")._to_model().spec.model_dump_json(by_alias=True)
    for kind in ("Scatter Plot", "Bar Chart", "Parallel Coordinates Plot", "Media Browser"):
        assert f'"viewType":"{kind}"' in view
    assert '"grouping":[{"section":"config","name":"decoder' in view


def test_the_closed_sections_name_only_scores_that_the_report_knows():
    scores = {key for source, key in named_keys(is_open=False) if source == "history"}
    assert {"sacrebleu", "slot_error", "self_bleu", "reused", "refused"} <= scores <= names.SCORES.keys()


def test_saving_a_dashboard_needs_a_login(monkeypatch):
    monkeypatch.setattr(dashboard, "wandb_logged_in", lambda: False)
    with pytest.raises(UserError, match="wandb login"):
        dashboard.save_dashboard("someone", "pragdiv")


@pytest.mark.slow
def test_without_a_login_runs_stay_offline_and_nothing_prompts(tmp_path):
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("WANDB_", "XDG_"))}
    environment |= {"HOME": str(tmp_path), "NETRC": str(tmp_path / "netrc")}
    environment["PYTHONPATH"] = str(ROOT)
    code = "from pragdiv.tracking.wandb_run import WandbTracker\n"
    code += "WandbTracker('.').log_failure({'decoder': 'es'}, 'no', 'g')"
    with ThreadingHTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as service:
        environment["WANDB_BASE_URL"] = f"http://127.0.0.1:{service.server_port}"
        options = {"cwd": tmp_path, "env": environment, "stdin": subprocess.DEVNULL, "timeout": 120}
        assert (
            subprocess.check_output([sys.executable, "-c", code], stderr=subprocess.STDOUT, **options) == b""
        )
    assert [run["exit"] for run in read_runs(tmp_path)] == [1]


@pytest.mark.parametrize("options", [{"mode": "ofline"}, {"project": "a/b"}, {"patience": 0}])
def test_wrong_logger_settings_are_named(tmp_path, options):
    with pytest.raises(UserError, match=f"logger.{next(iter(options))}="):
        WandbTracker(tmp_path, **options)


def test_the_csv_tracker_writes_a_file_for_each_run(sweep, tmp_path, read_csv):
    tracker = CsvTracker(tmp_path)
    tracker.log_cell(read_cell(sweep / "1"), "group")
    tracker.log_failure({"decoder": "es"}, "=boom", "group")
    tracker.log_summary(sweep, "group")
    [beam], [es], results = map(read_csv, sorted(tmp_path.glob("csv/group/*.csv")))
    assert (beam["status"], es["error"], len(results)) == ("finished", "'=boom", 10)


def test_resumed_training_replaces_the_steps_that_it_repeats(tmp_path, read_csv):
    for loss, steps in ((2.0, (1, 2, 3)), (1.0, (3, 4))):
        with CsvTracker(tmp_path).training_logger("speaker", {}, tmp_path, "id", False) as logger:
            for step in steps:
                logger.log_metrics({"loss": loss}, step)
    assert [row["value"] for row in read_csv(tmp_path / "training.csv")] == ["2.0", "2.0", "1.0", "1.0"]


def events(folder):
    return b"".join(file.read_bytes() for file in folder.rglob("events.out.tfevents.*"))


@pytest.mark.parametrize("tracker", [CsvTracker, TensorBoardTracker, WandbTracker])
def test_a_trainer_and_its_callbacks_log_through_each_tracker(tracker, tmp_path, read_csv):
    from pytorch_lightning import Trainer
    from pytorch_lightning.callbacks import LearningRateMonitor
    from pytorch_lightning.demos.boring_classes import BoringModel

    quiet = dict.fromkeys(["enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    short = {"accelerator": "cpu", "max_steps": 2, "limit_val_batches": 0, "log_every_n_steps": 1}
    with tracker(tmp_path).training_logger(
        "m", {"dataset": {"name": "shapes"}}, tmp_path, "id", False
    ) as logger:
        Trainer(logger=logger, callbacks=[LearningRateMonitor("step")], **quiet, **short).fit(BoringModel())
        logger.log_table("samples", ["text"], [["a dog"]], step=1)
    if tracker is CsvTracker:
        assert [(row["name"], row["value"]) for row in read_csv(tmp_path / "training.csv")] == [
            ("lr-SGD", "0.1")
        ] * 2
        assert read_csv(tmp_path / "samples/step-1.csv") == [{"text": "a dog"}]
    elif tracker is TensorBoardTracker:
        assert events(tmp_path).count(b"lr-SGD") == 2 and b"a dog" in events(tmp_path)
    else:
        [run] = read_runs(tmp_path)
        assert (run["run_id"], run["config"]["dataset"], run["exit"]) == ("id", "shapes", 0)
        assert [step.get("lr-SGD") for step in run["history"]] == [0.1, 0.1, None]
        assert table(run, "samples") == [{"text": "a dog"}]


def test_tensorboard_gets_each_cell(sweep, tmp_path):
    tracker, cell = TensorBoardTracker(tmp_path), read_cell(sweep / "4")
    tracker.log_cell(cell, "group")
    tracker.log_failure({"decoder": "rsa"}, "Out of memory", "group")
    tracker.log_summary(sweep, "group")
    es, rsa, summary = map(events, sorted(tmp_path.glob("tensorboard/group/*")))
    assert all(text.encode() in es for text in ("cider", cell.metrics["cell"], cell.predictions[0]["text"]))
    assert b"Out of memory" in rsa and b"finished" in summary


def test_a_folder_that_cannot_hold_runs_stops_nothing(sweep, tmp_path, caplog):
    (tmp_path / "file").touch()
    WandbTracker(tmp_path / "file").log_cell(read_cell(sweep / "1"), "group")
    assert "is not logged" in caplog.text
