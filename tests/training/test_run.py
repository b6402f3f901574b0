"""train.py's own checkpoints, in this process."""

import shutil
import signal

import pytest
import torch
from pytorch_lightning import Callback

from pragdiv.errors import UserError
from pragdiv.trained import Checkpoint
from pragdiv.training.fit import Run
from pragdiv.training.mcn import McnModule
from pragdiv.training.ranks import Ranks
from pragdiv.training.recipe import Recipe
from pragdiv.training.speaker import SpeakerModule


class SignalOnce(Callback):
    """During the first batch of each fit."""

    def on_train_batch_start(self, *_):
        signal.raise_signal(signal.SIGTERM)


@pytest.fixture
def train(data_for, tmp_path):
    def train(folder, *callbacks, patience=None, dropout=0.5, **trainer):
        recipe = Recipe(3, 30, 0.01, half_life=1, patience=patience, finetune_after=2)
        data = data_for(SpeakerModule, batch_size=30)
        module = SpeakerModule(data, embedding=8, hidden=16, dropout=dropout, recipe=recipe)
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
        pytest.param({"accumulate_grad_batches": 3}, marks=pytest.mark.slow),
        pytest.param({"max_steps": 7}, marks=pytest.mark.slow),
        pytest.param({"val_check_interval": 2}, marks=pytest.mark.slow),
        pytest.param({"limit_val_batches": 0}, marks=pytest.mark.slow),
        pytest.param({"check_val_every_n_epoch": 2}, marks=pytest.mark.slow),
        pytest.param({"limit_train_batches": 3}, marks=pytest.mark.slow),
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


class SmallDevice(Callback):
    """Holds a quarter of a batch, from some step on."""

    def __init__(self, step):
        self.step = step

    def on_after_backward(self, trainer, module):
        if trainer.global_step >= self.step and module.passes < 4:
            raise torch.OutOfMemoryError("CUDA out of memory")


@pytest.mark.parametrize("step", [1, 9])
def test_training_that_runs_out_of_memory_goes_on_with_the_same_updates(train, step, caplog):
    roomy, cramped = train("roomy", dropout=0), train("cramped", SmallDevice(step), dropout=0)
    assert cramped.module.passes == 4 and "now takes 4 passes" in caplog.text
    assert torch.allclose(weights(roomy.last), weights(cramped.last), atol=2e-3)
    assert torch.load(cramped.last)["global_step"] == torch.load(roomy.last)["global_step"]


@pytest.mark.parametrize("kind", [SpeakerModule, McnModule])
def test_the_parts_of_a_batch_add_up_to_its_loss(data_for, kind):
    module = kind(data := data_for(kind, reg=True, batch_size=60), dropout=0)
    batch, module.passes = next(iter(data.train_dataloader())), 3
    shares, parts = zip(*module.parts(batch), strict=True)
    assert len(parts) == 3 and float(sum(shares)) == pytest.approx(1)
    total = sum(share * module.loss(part) for share, part in zip(shares, parts, strict=True))
    assert torch.allclose(total, module.loss(batch), atol=1e-5)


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
