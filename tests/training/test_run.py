"""train.py's own checkpoints, in this process."""

import shutil
import signal

import pytest
import torch
from pytorch_lightning import Callback

from pragdiv.errors import UserError
from pragdiv.training.fit import Run
from pragdiv.training.ranks import Ranks
from pragdiv.training.recipe import Recipe
from pragdiv.training.speaker import SpeakerModule
from pragdiv.vision.checkpoint import Checkpoint


class SignalOnce(Callback):
    """During the first batch of each fit."""

    def on_train_batch_start(self, *_):
        signal.raise_signal(signal.SIGTERM)


@pytest.fixture
def train(data_for, tmp_path):
    def train(folder, *callbacks, patience=None, **trainer):
        recipe = Recipe(3, 30, 0.01, half_life=1, patience=patience, finetune_after=2)
        module = SpeakerModule(data_for(SpeakerModule, batch_size=30), embedding=8, hidden=16, recipe=recipe)
        run = Run(module, tmp_path / folder, Ranks.find("cpu", {}), trainer, callbacks)
        run.fit(None, run.starting_state(resume=True), tmp_path)
        return run

    return train


def weights(path):
    stored = Checkpoint.load(path)
    return torch.cat([w.flatten() for w in (*stored.weights.values(), *stored.backbone.weights.values())])


@pytest.mark.parametrize(
    "trainer",
    [
        {},
        {"accumulate_grad_batches": 3},
        {"max_steps": 7},
        {"val_check_interval": 2},
        {"limit_val_batches": 0},
        {"check_val_every_n_epoch": 2},
        {"limit_train_batches": 3},
    ],
    ids=str,
)
def test_a_run_that_is_interrupted_wherever_it_can_be_ends_as_an_unbroken_one(train, tmp_path, trainer):
    unbroken = train("unbroken", **trainer)
    for attempt in range(20):
        try:
            resumed = train(f"broken{attempt}", SignalOnce(), **trainer)
            break
        except KeyboardInterrupt:
            shutil.move(tmp_path / f"broken{attempt}", tmp_path / f"broken{attempt + 1}")
    assert attempt >= 4
    assert torch.equal(weights(unbroken.last), weights(resumed.last))
    assert torch.equal(weights(unbroken.best), weights(resumed.best))
    assert torch.load(resumed.last)["global_step"] == trainer.get(
        "max_steps", torch.load(unbroken.last)["global_step"]
    )


def test_a_run_that_stopped_early_stays_stopped(train):
    stopping = {
        "_target_": "pytorch_lightning.callbacks.EarlyStopping",
        "monitor": None,
        "min_delta": 100,
        "patience": 1,
    }
    assert [train("run", stopping).module.epoch for _ in range(2)] == [2, 2]


def test_a_best_epoch_that_is_damaged_is_never_published_and_can_be_given_up(train, tmp_path, caplog):
    run = train("run")
    run.best.write_bytes(run.best.read_bytes()[:1000])
    with pytest.raises(UserError, match="is damaged"):
        run.publish(tmp_path / "out", tmp_path)
    with pytest.raises(UserError, match="Delete it to go on"):
        train("run")
    assert not (tmp_path / "out").exists()
    run.best.unlink()
    assert torch.equal(weights(train("run").best), weights(run.last)) and "is gone" in caplog.text


@pytest.mark.parametrize(
    ("device", "trainer", "variables", "message"),
    [
        ("cuda:1", {"devices": 2}, {}, r"trainer.devices=\[1,2\]"),
        ("cuda:1", {"devices": [0]}, {}, "is one GPU"),
        ("cpu", {"accelerator": "gpu"}, {}, "disagree"),
        ("cpu", {"num_nodes": 2}, {}, "srun or torchrun"),
        ("cpu", {"devices": 4}, {"SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NUM_NODES": "1"}, "srun started 2"),
    ],
)
def test_devices_that_disagree_are_refused(device, trainer, variables, message, monkeypatch):
    for key, value in variables.items():
        monkeypatch.setenv(key, value)
    with pytest.raises(UserError, match=message):
        Ranks.find(device, trainer)
