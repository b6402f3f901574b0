import os
import random
import resource
import signal
import time
from pathlib import Path

import pytest
import torch

from pragdiv.vision.backbone_sources import load_backbone
from pragdiv.vision.checkpoint import Checkpoint
from tests.offline_runs import offline_runs
from tests.running import Running, refusal, run

ROOT = Path(__file__).parents[2]
SMALL = (
    *("dataset.train=72", "dataset.val=5", "dataset.test=5", "logger=csv", "hydra.run.dir=run"),
    *("models.adaptive.recipe.batch_size=60", "models.adaptive.dropout=0.1"),
)
TWO_STAGES = (*SMALL, "trainer.max_epochs=4", "models.adaptive.recipe.finetune_after=2", "save_seconds=0")


def keep_last_state():
    """The finished model is the best epoch's. This keeps the last one's too."""
    from pragdiv.commands import course

    fit = course.fit

    def keeping(learner, *arguments):
        fit(learner, *arguments)
        torch.save(learner.state_dict(), f"{learner.name}.state")

    course.fit = keeping


def differing(first, second):
    assert first.keys() == second.keys()
    return [name for name in first if not torch.equal(first[name], second[name])]


def saved_step(folder, model):
    try:
        return torch.load(next(folder.glob(f"outputs/unfinished/{model}-*/last.ckpt")))["position"]["step"]
    except (StopIteration, OSError):
        return 0


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    run(folder, "train", *TWO_STAGES, before=keep_last_state)
    return folder


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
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
    assert "Resuming vse" in run(tmp_path, "train", *TWO_STAGES, before=keep_last_state).output
    for model in ("adaptive", "vse"):
        assert not differing(*(torch.load(folder / f"{model}.state") for folder in (tmp_path, unbroken)))
        assert not differing(
            *(Checkpoint.load(folder / f"run/{model}.ckpt").weights for folder in (tmp_path, unbroken))
        )
    assert not list(tmp_path.glob("outputs/unfinished/*/*"))


def test_the_backbones_last_stages_change_in_the_second_stage_and_not_before(unbroken, tmp_path):
    initial = load_backbone("tiny").weights
    state = torch.load(unbroken / "adaptive.state")
    tuned = {name: state[f"backbone.body.{name}"] for name in initial}
    assert differing(initial, tuned) == [f"stages.{stage}.0.weight" for stage in (1, 2, 3)]

    run(tmp_path, "train", *TWO_STAGES, "model=adaptive", "trainer.max_epochs=2")
    frozen = Checkpoint.load(tmp_path / "run/adaptive.ckpt").backbone
    assert not frozen.tuned and not differing(initial, frozen.weights)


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
    assert output.startswith("The feature cache for this run takes 2.9 MB")


def test_training_logs_to_wandb_and_warns_of_a_listener_near_chance(tmp_path):
    arguments = [argument for argument in SMALL if argument != "logger=csv"]
    output = run(tmp_path, "train", *arguments, "trainer.max_epochs=1", "models.vse.recipe.lr=1e-9").output
    speaker, listener = sorted(offline_runs(tmp_path / "outputs"), key=lambda own: own.config["model"])
    assert {"loss", "val_cider"} <= speaker.logged.keys() and "val_accuracy" in listener.logged
    assert any(key.startswith("samples") for key in speaker.logged)
    assert "near chance" in output


def fill_the_disk():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))


def test_a_full_disk_is_named_and_leaves_the_last_checkpoint_whole(unbroken, tmp_path):
    job = Running(tmp_path, "train", *TWO_STAGES)
    assert job.wait_until(lambda: saved_step(tmp_path, "adaptive") >= 3)
    job.process.kill()
    job.result()
    last = next(tmp_path.glob("outputs/unfinished/adaptive-*/last.ckpt"))
    whole = last.read_bytes()
    assert "is full" in refusal(tmp_path, "train", *TWO_STAGES, before=fill_the_disk)
    assert last.read_bytes() == whole
    run(tmp_path, "train", *TWO_STAGES, before=keep_last_state)
    assert not differing(*(torch.load(folder / "adaptive.state") for folder in (tmp_path, unbroken)))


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
def test_other_ways_of_training_learn(tmp_path, arguments):
    output = run(tmp_path, "train", *SMALL, "trainer.max_epochs=2", *arguments).output
    losses = [float(line.split()[3].rstrip(",")) for line in output.splitlines() if line.startswith("Epoch")]
    assert losses[1] < losses[0] and losses[3] < losses[2]


@pytest.mark.slow
def test_two_ranks_stay_equal_through_the_unfreezing_and_validate_as_one_process(tmp_path):
    recorder = "trainer.callbacks=[{_target_:tests.rank_recorder.RankRecorder}]"
    stages = (
        "trainer.max_epochs=4",
        "models.adaptive.recipe.finetune_after=2",
        "models.adaptive.recipe.patience=null",
    )
    run(tmp_path, "train", *SMALL, *stages, "trainer.devices=2", recorder, env={"PYTHONPATH": str(ROOT)})
    for model in ("adaptive", "vse"):
        first, second = (torch.load(tmp_path / f"{model}-{rank}.state") for rank in (0, 1))
        assert not differing(first["weights"], second["weights"])
        assert sorted(first["validated"] + second["validated"]) == list(range(5))
    initial, tuned = load_backbone("tiny").weights, torch.load(tmp_path / "adaptive-1.state")["weights"]
    assert not torch.equal(initial["stages.3.0.weight"], tuned["backbone.body.stages.3.0.weight"])
    metrics = run(
        tmp_path, "evaluate", "split=val", "decoder=greedy", "metrics=overlap", "logger=csv"
    ).metrics
    assert (
        0
        < metrics["cider"]
        == pytest.approx(Checkpoint.load(tmp_path / "run/adaptive.ckpt").training["val_cider"])
    )
