import csv
import multiprocessing
import os
import random
import resource
import signal
import time
from pathlib import Path

import pytest
import torch
from omegaconf import OmegaConf

from pragdiv.trained import Checkpoint
from pragdiv.vision.backbone_sources import load_backbone
from tests.offline_runs import offline_runs
from tests.running import Running, attempt, refusal, run

ROOT = Path(__file__).parents[2]
SMALL = (
    *("dataset.train=72", "dataset.val=5", "dataset.test=5", "logger=csv", "hydra.run.dir=run"),
    *("models.adaptive.recipe.batch_size=60", "models.adaptive.dropout=0.1"),
)
TWO_STAGES = (*SMALL, "trainer.max_epochs=4", "models.adaptive.recipe.finetune_after=2", "save_seconds=0")
DISTURBED = "trainer.callbacks=[{_target_:tests.rank_recorder.SignalWhileLagging}]"
RECORDED = "trainer.callbacks=[{_target_:tests.rank_recorder.RankRecorder}]"
TWO_RANKS = (*TWO_STAGES, "save_seconds=1000", "models.adaptive.recipe.patience=null", "trainer.devices=2")


def last_state(folder, model="adaptive"):
    """The finished model is the best epoch's. This is the last one's."""
    return torch.load(folder / f"run/{model}.last.ckpt")["state_dict"]


def as_from_a_shell():
    """In a process group of its own, and with the platform's own way of starting workers."""
    os.setsid()
    multiprocessing.set_start_method(multiprocessing.get_all_start_methods()[0], force=True)


def differing(first, second):
    assert first.keys() == second.keys()
    return [name for name in first if not torch.equal(first[name], second[name])]


def saved_step(folder, model):
    try:
        return torch.load(next(folder.glob(f"outputs/unfinished/{model}-*/last.ckpt")))["global_step"]
    except (StopIteration, OSError):
        return 0


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    run(folder, "train", *TWO_STAGES)
    return folder


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
@pytest.mark.slow
def test_training_that_is_killed_at_random_moments_ends_with_the_same_weights(unbroken, tmp_path, how):
    rng = random.Random(int(how))
    # An epoch has 6 of the speaker's steps, so this hits both of its stages, and then the listener.
    for model, step in (
        ("adaptive", rng.randint(1, 9)),
        ("adaptive", rng.randint(13, 20)),
        ("vse", rng.randint(1, 4)),
    ):
        job = Running(tmp_path, "train", *TWO_STAGES)
        assert job.wait_until(lambda: saved_step(tmp_path, model) >= step), job.result().output  # noqa: B023
        time.sleep(rng.uniform(0, 0.02))
        os.kill(job.process.pid, how)
        result = job.result()
        assert result.status != 0 and "Traceback" not in result.output, result.output
    assert "Resuming vse" in run(tmp_path, "train", *TWO_STAGES).output
    for model in ("adaptive", "vse"):
        assert not differing(*(last_state(folder, model) for folder in (tmp_path, unbroken)))
        assert not differing(
            *(Checkpoint.load(folder / f"run/{model}.ckpt").weights for folder in (tmp_path, unbroken))
        )
    assert not list(tmp_path.glob("outputs/unfinished/*/*"))


def interrupt(folder, *arguments, signals):
    """Runs the command once for each of the signals, and then to its end."""
    env = {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
    for step, number, whom in signals:
        how = env | {"SIGNAL": f"{step} {number.value} {whom}"}
        result = attempt(folder, "train", *arguments, env=how, before=as_from_a_shell)
        assert result.status == 130 and "Traceback" not in result.output, result.output
        assert saved_step(folder, "adaptive") == step + 1
    run(folder, "train", *arguments, env=env, before=as_from_a_shell)


@pytest.mark.slow
def test_a_signal_to_the_whole_group_saves_with_workers_and_loses_nothing(tmp_path):
    arguments = (*TWO_STAGES, "model=adaptive", "save_seconds=1000", DISTURBED)
    for name in ("broken", "unbroken"):
        (tmp_path / name).mkdir()
    interrupt(tmp_path / "unbroken", *arguments, signals=[])
    signals = [(2, signal.SIGINT, "group"), (13, signal.SIGTERM, "group")]
    interrupt(tmp_path / "broken", *arguments, "workers=2", signals=signals)
    assert not differing(last_state(tmp_path / "broken"), last_state(tmp_path / "unbroken"))


@pytest.mark.slow
def test_the_backbones_last_stages_change_in_the_second_stage_and_not_before(unbroken, tmp_path):
    initial = load_backbone("tiny").weights
    state = last_state(unbroken)
    tuned = {name: state[f"backbone.body.{name}"] for name in initial}
    assert differing(initial, tuned) == [f"stages.{stage}.0.weight" for stage in (1, 2, 3)]

    run(tmp_path, "train", *TWO_STAGES, "model=adaptive", "trainer.max_epochs=2")
    frozen = Checkpoint.load(tmp_path / "run/adaptive.ckpt").backbone
    assert not frozen.tuned and not differing(initial, frozen.weights)


@pytest.mark.slow
def test_a_tuned_backbone_is_saved_and_used_and_validation_cider_is_evaluations(tmp_path):
    run(
        tmp_path,
        "train",
        *SMALL,
        "model=adaptive",
        "trainer.max_epochs=3",
        "models.adaptive.recipe.finetune_after=0",
    )
    stored = Checkpoint.load(tmp_path / "run/adaptive.ckpt")
    metrics = run(
        tmp_path, "evaluate", "split=val", "decoder=greedy", "metrics=overlap", "logger=csv"
    ).metrics
    assert metrics["backbone_tuned"] and differing(load_backbone("tiny").weights, stored.backbone.weights)
    assert metrics["cider"] == pytest.approx(stored.training["val_cider"])


def test_the_best_epoch_is_kept_and_training_stops_early(tmp_path):
    recipe = ("models.adaptive.recipe.patience=2", "trainer.max_epochs=40")
    output = run(tmp_path, "train", *SMALL, "model=adaptive", *recipe).output
    ciders = [float(line.split()[-1]) for line in output.splitlines() if line.startswith("Epoch")]
    best = ciders.index(max(ciders)) + 1
    assert Checkpoint.load(tmp_path / "run/adaptive.ckpt").training["epoch"] == best == len(ciders) - 2
    assert output.startswith("Device: cpu\nThe feature cache for this run takes 2.9 MB")


@pytest.mark.slow
def test_training_logs_to_wandb_and_warns_of_a_listener_near_chance(tmp_path):
    arguments = [argument for argument in SMALL if argument != "logger=csv"]
    output = run(tmp_path, "train", *arguments, "trainer.max_epochs=1", "models.vse.recipe.lr=1e-9").output
    speaker, _, listener = sorted(offline_runs(tmp_path / "outputs"), key=lambda each: each.config["model"])
    assert {"loss", "val_cider"} <= speaker.logged.keys() and "val_accuracy" in listener.logged
    assert any(key.startswith("samples") for key in speaker.logged)
    assert "near chance" in output


@pytest.mark.slow
def test_a_finished_run_is_continued_to_the_weights_of_an_unbroken_one(unbroken, tmp_path):
    run(tmp_path, "train", *TWO_STAGES, "trainer.max_epochs=1", "hydra.run.dir=first")
    again = ("ckpt_path=first", "logger=csv")
    assert "has had its 1 epochs" in refusal(tmp_path, "train", *again)
    run(tmp_path, "train", *again, "trainer.max_epochs=3", "hydra.run.dir=second")
    output = run(
        tmp_path, "train", "ckpt_path=second", "logger=csv", "trainer.max_epochs=4", "hydra.run.dir=run"
    ).output
    assert "Continuing adaptive after epoch 3" in output and output.count("Epoch ") == 3
    for model in ("adaptive", "vse", "l0"):
        assert not differing(last_state(tmp_path, model), last_state(unbroken, model))
        assert not differing(
            *(Checkpoint.load(folder / f"run/{model}.ckpt").weights for folder in (tmp_path, unbroken))
        )


@pytest.mark.slow
@pytest.mark.parametrize("tuning", [(), ("rewards=[cider]", "tuning.max_length=6")])
def test_a_continued_run_keeps_the_earlier_settings_and_records_them(tmp_path, tuning):
    data = (
        "dataset=shapes_reg",
        "dataset.train=12",
        "dataset.val=4",
        "dataset.test=4",
        "dataset.min_count=1",
    )
    chosen = ("optimizer=adamw", "seed=5", "models.adaptive.hidden=16", "trainer.limit_train_batches=2")
    shared = ("model=adaptive", "logger=csv")
    run(tmp_path, "train", *data, *chosen, *tuning, *shared, "trainer.max_epochs=1", "hydra.run.dir=first")
    again = run(tmp_path, "train", "ckpt_path=first", *shared, "trainer.max_epochs=2", "hydra.run.dir=run")
    assert "Continuing adaptive after epoch 1" in again.output
    record = OmegaConf.load(tmp_path / "run/.hydra/config.yaml")
    assert (record.dataset.name, record.dataset.train, record.backbone) == ("shapes_reg", 12, "tiny")
    assert (record.seed, record.optimizer._target_) == (5, "torch.optim.AdamW")
    assert (record.models.adaptive.hidden, record.trainer.limit_train_batches) == (16, 2)
    assert list(record.rewards or ()) == ["cider"] * bool(tuning)


@pytest.mark.slow
def test_a_file_is_fine_tuned_on_its_own_data_set_with_the_settings_that_are_given(home):
    first = Checkpoint.load(home / "outputs/train/shapes_reg/adaptive.ckpt")
    arguments = (f"ckpt_path={first.path}", "logger=csv", "trainer.max_epochs=1", "hydra.run.dir=run")
    output = run(home, "train", *arguments, "models.adaptive.recipe.lr=1e-7").output
    tuned = Checkpoint.load(home / "run/adaptive.ckpt")
    assert "Fine-tuning adaptive" in output and not (home / "run/vse.ckpt").exists()
    assert tuned.training["data"] == first.training["data"] and tuned.training["dataset"] == "shapes_reg"
    assert tuned.training["recipe_sha256"] != first.training["recipe_sha256"]
    assert 0 < (tuned.weights["query.weight"] - first.weights["query.weight"]).abs().max() < 1e-4
    assert "is for reg" in refusal(home, "train", *arguments, "dataset=shapes")
    assert "cannot be changed" in refusal(home, "train", *arguments, "models.adaptive.hidden=7")


def test_a_trial_never_becomes_the_newest_speaker_or_touches_an_unfinished_one(home):
    before = set(home.rglob("*.ckpt")) | set(home.rglob("*.model.json"))
    output = run(
        home, "train", *SMALL, "trainer.fast_dev_run=true", "callbacks=[lr_monitor,checkpoints]"
    ).output
    assert "nothing is saved" in output and output.count("Epoch 1") == 3
    assert set(home.rglob("*.ckpt")) | set(home.rglob("*.model.json")) == before


@pytest.mark.slow
def test_the_groups_choose_callbacks_optimiser_and_scheduler_for_both_models(tmp_path):
    callbacks = (
        "callbacks=[early_stopping,lr_monitor,checkpoints,summary]",
        "callbacks.early_stopping.patience=1",
        "callbacks.early_stopping.min_delta=100",
    )
    optimisation = ("optimizer=sgd", "scheduler=step", "scheduler.step_size=1")
    run(tmp_path, "train", *SMALL, *callbacks, *optimisation)
    for model in ("adaptive", "vse"):
        with (tmp_path / f"run/{model}/training.csv").open() as file:
            rates = [float(row["value"]) for row in csv.DictReader(file) if row["name"] == "lr-SGD"]
        assert sorted(set(rates)) == pytest.approx([1.5e-3, 3e-3])
        assert len(list(tmp_path.glob(f"run/{model}/checkpoints/*.ckpt"))) == 2
    unknown = ("callbacks=early_stopping", "callbacks.early_stopping.monitor=val_loss")
    assert "val_cider" in refusal(tmp_path, "train", *SMALL, *unknown)


@pytest.mark.slow
def test_the_docs_own_trainer_runs_and_its_checkpoint_is_evaluated(home, monkeypatch):
    example = (ROOT / "docs/training.md").read_text().split("```python\n")[1].split("```")[0]
    assert len(example.splitlines()) < 15 and "EarlyStopping" in example
    monkeypatch.chdir(home)  # whose newest run makes the data set small
    exec(example, names := {})
    path = names["trainer"].checkpoint_callback.best_model_path
    arguments = ("split=val", "decoder=greedy", "metrics=overlap", "logger=csv")
    best = float(names["trainer"].checkpoint_callback.best_model_score)
    assert 0 < run(home, "evaluate", f"checkpoint={path}", *arguments).metrics["cider"] == pytest.approx(best)
    assert all(utterance.text for utterance in names["captions"])


@pytest.mark.slow
def test_load_from_checkpoint_opens_what_the_command_saves_and_the_first_releases_files(unbroken, tmp_path):
    from pragdiv.api import SpeakerModule

    stored = Checkpoint.load(unbroken / "run/adaptive.ckpt")
    stored.save(tmp_path / "first.ckpt")
    assert "state_dict" not in torch.load(tmp_path / "first.ckpt")
    for path in (unbroken / "run", stored.path, tmp_path / "first.ckpt"):
        module = SpeakerModule.load_from_checkpoint(path)
        assert not differing(module.network.state_dict(), stored.weights)
        assert not differing(module.trained_backbone().weights, stored.backbone.weights)
        assert (module.hparams.hidden, module.hparams.dropout, module.hparams.lr) == (128, 0.1, 3e-3)


def fill_the_disk():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))


@pytest.mark.slow
def test_a_full_disk_is_named_and_leaves_the_last_checkpoint_whole(unbroken, tmp_path):
    job = Running(tmp_path, "train", *TWO_STAGES)
    assert job.wait_until(lambda: saved_step(tmp_path, "adaptive") >= 3)
    job.process.kill()
    job.result()
    last = next(tmp_path.glob("outputs/unfinished/adaptive-*/last.ckpt"))
    whole = last.read_bytes()
    assert "is full" in refusal(tmp_path, "train", *TWO_STAGES, before=fill_the_disk)
    assert last.read_bytes() == whole
    run(tmp_path, "train", *TWO_STAGES)
    assert not differing(*(last_state(folder) for folder in (tmp_path, unbroken)))


@pytest.mark.slow
def test_a_damaged_best_epoch_is_not_published_and_costs_no_sound_file(tmp_path):
    job = Running(tmp_path, "train", *TWO_STAGES)
    assert job.wait_until(lambda: saved_step(tmp_path, "vse") >= 1)
    job.process.kill()
    job.result()
    best = next(tmp_path.glob("outputs/unfinished/adaptive-*/best-*.ckpt"))
    sound = {
        path: path.read_bytes() for path in (best.with_name("last.ckpt"), tmp_path / "run/adaptive.ckpt")
    }
    os.truncate(best, 1000)
    assert f"{best.name} is damaged" in refusal(tmp_path, "train", *TWO_STAGES)
    assert sound == {path: path.read_bytes() for path in sound}


REGULARISED = """
from pragdiv.training.speaker import SpeakerModule

class Regularised(SpeakerModule):
    name = "regularised"

    def loss(self, batch):
        return super().loss(batch) + 1e-4 * self.network.embedding.weight.norm()
"""


@pytest.mark.slow
def test_a_new_kind_of_model_is_two_files_and_an_edit_never_loses_its_state(tmp_path):
    (tmp_path / "conf/models").mkdir(parents=True)
    recipe = "{_target_: pragdiv.training.recipe.Recipe, epochs: 1, batch_size: 60, lr: 1e-3}"
    node = f"regularised: {{_target_: mine.Regularised, hidden: 16, recipe: {recipe}}}"
    (tmp_path / "conf/models/regularised.yaml").write_text(node)
    (tmp_path / "mine.py").write_text(REGULARISED)
    arguments = (*SMALL[:5], "model=regularised", DISTURBED, "--config-dir", "conf")
    env = {"PYTHONPATH": os.pathsep.join([str(ROOT), str(tmp_path)])}
    stop = {"SIGNAL": f"2 {signal.SIGTERM.value} group"}
    assert attempt(tmp_path, "train", *arguments, env=env | stop, before=as_from_a_shell).status == 130
    (tmp_path / "mine.py").write_text(REGULARISED.replace("1e-4", "2e-4"))
    message = refusal(tmp_path, "train", *arguments, env=env)
    assert "was edited" in message and "resume=true" in message and "resume=false" in message
    assert "Resuming regularised" in run(tmp_path, "train", "resume=true", *arguments, env=env).output
    assert Checkpoint.load(tmp_path / "run/regularised.ckpt").model == "regularised"


def leave_little_space():
    import shutil
    from types import SimpleNamespace

    shutil.disk_usage = lambda _: SimpleNamespace(free=10**6)


def test_the_disk_is_checked_before_any_image_is_fetched(tmp_path):
    assert "for the feature cache" in refusal(tmp_path, "train", *SMALL, before=leave_little_space)
    assert not list(tmp_path.rglob("*.png"))


@pytest.mark.parametrize(
    "arguments", [("precision=bf16",), ("workers=1", "trainer.accumulate_grad_batches=2")]
)
@pytest.mark.slow
def test_other_ways_of_training_learn(tmp_path, arguments):
    output = run(tmp_path, "train", *SMALL, "trainer.max_epochs=2", *arguments).output
    losses = [float(line.split()[3].rstrip(",")) for line in output.splitlines() if line.startswith("Epoch")]
    assert losses[1] < losses[0] and losses[3] < losses[2]


@pytest.fixture(scope="module")
def on_two_ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    interrupt(folder, *TWO_RANKS, RECORDED, signals=[])
    return folder


@pytest.mark.slow
def test_signals_under_ddp_with_workers_and_a_lagging_rank_lose_nothing(on_two_ranks, tmp_path):
    signals = [(2, signal.SIGTERM, "group"), (8, signal.SIGTERM, "parent"), (13, signal.SIGINT, "group")]
    interrupt(tmp_path, *TWO_RANKS, "model=adaptive", "workers=1", DISTURBED, signals=signals)
    assert not differing(last_state(tmp_path), last_state(on_two_ranks))


@pytest.mark.slow
def test_each_job_of_a_sweep_starts_ranks_of_its_own(tmp_path):
    arguments = (*SMALL[:4], "model=adaptive", "trainer.max_epochs=1", "trainer.devices=2", "seed=1,2")
    output = run(tmp_path, "train", "-m", *arguments, env={"PYTHONPATH": str(ROOT)}).output
    saved = [Checkpoint.load(path).training["seed"] for path in sorted(tmp_path.rglob("adaptive.ckpt"))]
    assert saved == [1, 2] and output.count("Epoch 1:") == 2


@pytest.mark.slow
def test_two_ranks_stay_equal_through_the_unfreezing_and_validate_as_one_process(on_two_ranks):
    for model in ("adaptive", "vse"):
        first, second = (torch.load(on_two_ranks / f"{model}-{rank}.state") for rank in (0, 1))
        assert not differing(first["weights"], second["weights"])
        assert sorted(first["validated"] + second["validated"]) == list(range(5))
    initial, tuned = load_backbone("tiny").weights, torch.load(on_two_ranks / "adaptive-1.state")["weights"]
    assert not torch.equal(initial["stages.3.0.weight"], tuned["backbone.body.stages.3.0.weight"])
    metrics = run(
        on_two_ranks, "evaluate", "split=val", "decoder=greedy", "metrics=overlap", "logger=csv"
    ).metrics
    assert (
        0
        < metrics["cider"]
        == pytest.approx(Checkpoint.load(on_two_ranks / "run/adaptive.ckpt").training["val_cider"])
    )
