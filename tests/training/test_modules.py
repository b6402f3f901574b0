"""The modules and data modules in a Trainer of the user's own."""

import pickle
from collections import Counter
from functools import partial

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from pytorch_lightning import Callback, Trainer, seed_everything
from pytorch_lightning.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger

from pragdiv.api import DetectorModule, L0Module, Lab
from pragdiv.errors import UserError
from pragdiv.trained import Checkpoint
from pragdiv.training.bag import BagModule
from pragdiv.training.loader import ShuffledBatches
from pragdiv.training.mcn import McnModule
from pragdiv.training.speaker import SpeakerModule
from pragdiv.training.vse import VseModule
from pragdiv.vision.features import Features

pytestmark = pytest.mark.filterwarnings("ignore:::pytorch_lightning")
SMALL = {
    SpeakerModule: {"embedding": 8, "hidden": 16},
    VseModule: {"embedding": 8, "joint": 8},
    McnModule: {"embedding": 8, "width": 8, "image_size": 48},
    L0Module: {"embedding": 8, "hidden": 8},
    BagModule: {"joint": 4},
    DetectorModule: {"width": 8},
}


@pytest.fixture
def trainer(tmp_path):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return partial(Trainer, accelerator="cpu", default_root_dir=tmp_path, **quiet)


def speaker(*data, **options):
    return SpeakerModule(*data, **SMALL[SpeakerModule] | options)


def same(first, second):
    first, second = first.state_dict(), second.state_dict()
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


class Rates(Callback):
    def __init__(self):
        self.seen = []

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        if batch_idx == 0:
            self.seen.append(trainer.optimizers[0].param_groups[0]["lr"])


@pytest.mark.parametrize("kind", SMALL)
def test_each_model_trains_reopens_and_scores_as_it_did(kind, data_for, trainer):
    data = partial(data_for, kind, reg=kind is McnModule)
    module = kind(
        **SMALL[kind], lr=np.float64(0.01), optimizer=OmegaConf.create({"_target_": "torch.optim.AdamW"})
    )
    fitting = trainer(max_epochs=2)
    fitting.fit(module, data())
    reopened = kind.load_from_checkpoint(fitting.checkpoint_callback.best_model_path)
    assert same(module, reopened) and reopened.hparams == module.hparams
    assert not same(module, kind(data(), **SMALL[kind]))
    [scores] = trainer().validate(reopened, data(), verbose=False)
    assert scores[module.monitor] == pytest.approx(module.score)
    assert list(trainer().test(reopened, data(), verbose=False)[0]) == [f"test_{kind.score_name}"]


def test_a_data_module_gives_batches_without_a_model_or_a_trainer(data_for):
    data = data_for(SpeakerModule)
    batches = list(data.train_dataloader())
    said = [data.vocabulary.decode(row.tolist()) for *_, tokens in batches for row in tokens]
    assert sorted(said) == sorted(text for item in data.items for text in item.references)
    assert [game.id for batch in data.val_dataloader() for game in batch.games] == [
        item.referent.id for item in data.dataset.corpus.items("val")
    ]


@pytest.mark.parametrize(("examples", "size", "ranks"), [(10, 3, 1), (10, 3, 3), (1, 4, 2), (12, 2, 2)])
def test_the_ranks_take_equally_many_batches_and_leave_no_example_out(examples, size, ranks):
    shares = [list(ShuffledBatches(examples, size, 0, rank, ranks)) for rank in range(ranks)]
    taken = [position for share in shares for _, batch in share for position in batch]
    assert len({len(share) for share in shares}) == 1
    assert set(taken) == set(range(examples)) and len(taken) <= examples + size * (ranks - 1)


def test_workers_that_are_not_forked_can_be_given_the_batches(data_for, trainer):
    module, data = speaker(), data_for(SpeakerModule)
    trainer(max_steps=1).fit(module, data)
    batches = data.train_dataloader().dataset
    for first, copied in zip(batches[0, [1, 2]], pickle.loads(pickle.dumps(batches))[0, [1, 2]], strict=True):
        assert torch.equal(first, copied)


@pytest.mark.parametrize(
    "scheduler", [None, {"_target_": "torch.optim.lr_scheduler.ReduceLROnPlateau", "patience": 0}]
)
@pytest.mark.slow
def test_lightnings_own_checkpoints_resume_exactly_within_and_between_epochs(
    scheduler, data_for, trainer, tmp_path
):
    make = partial(speaker, half_life=1, finetune_after=1, scheduler=scheduler)
    unbroken = make()
    savers = [
        ModelCheckpoint(tmp_path / "saved", "step{step}", every_n_train_steps=5, save_top_k=-1),
        ModelCheckpoint(tmp_path / "saved", "end{epoch}", save_top_k=-1),
    ]
    trainer(max_epochs=4, callbacks=savers).fit(unbroken, data_for(SpeakerModule))
    saved = sorted((tmp_path / "saved").iterdir())
    assert len(saved) == 8
    for path in saved:
        resumed = make()
        trainer(max_epochs=4, enable_checkpointing=False).fit(
            resumed, data_for(SpeakerModule), ckpt_path=path
        )
        assert same(unbroken, resumed), path.name


@pytest.mark.parametrize(
    ("options", "rates"),
    [
        ({"decay_after": 2, "half_life": 1}, [0.1, 0.1, 0.05, 0.025]),
        (
            {"scheduler": {"_target_": "torch.optim.lr_scheduler.CosineAnnealingLR", "T_max": None}},
            [0.1, 0.08536, 0.05, 0.01464],
        ),
        (
            {"scheduler": partial(torch.optim.lr_scheduler.StepLR, step_size=2, gamma=0.1)},
            [0.1, 0.1, 0.01, 0.01],
        ),
        ({"optimizer": partial(torch.optim.SGD, lr=0.3)}, [0.3] * 4),
        # No score can gain 1000, so every epoch after the first is a plateau.
        (
            {
                "scheduler": {
                    "_target_": "torch.optim.lr_scheduler.ReduceLROnPlateau",
                    "patience": 0,
                    "threshold": 1000,
                    "threshold_mode": "abs",
                }
            },
            [0.1, 0.1, 0.01, 0.001],
        ),
    ],
)
def test_the_rate_follows_its_schedule(options, rates, data_for, trainer):
    seen = Rates()
    trainer(max_epochs=4, limit_train_batches=1, callbacks=[seen]).fit(
        speaker(lr=0.1, **options), data_for(SpeakerModule)
    )
    assert seen.seen == pytest.approx(rates, rel=1e-3)


def test_early_stopping_and_the_rate_monitor_work(data_for, trainer, tmp_path):
    callbacks = [EarlyStopping("val_cider", min_delta=100, patience=2, mode="max"), LearningRateMonitor()]
    fitting = trainer(max_epochs=9, callbacks=callbacks, logger=CSVLogger(tmp_path), log_every_n_steps=1)
    fitting.fit(speaker(), data_for(SpeakerModule))
    columns = next(tmp_path.rglob("metrics.csv")).read_text().splitlines()[0].split(",")
    assert fitting.current_epoch == 3 and {"lr-Adam", "loss", "val_cider"} <= set(columns)


def test_seed_everything_seeds_a_model_that_has_no_seed_of_its_own(data_for, monkeypatch):
    monkeypatch.setenv("PL_GLOBAL_SEED", "0")
    monkeypatch.setenv("PL_SEED_WORKERS", "0")
    data = data_for(SpeakerModule)
    seed_everything(3, verbose=False)
    assert same(speaker(data), speaker(data, seed=3)) and not same(speaker(data), speaker(data, seed=0))


def test_a_reopened_model_keeps_its_vocabulary_on_other_data_and_refuses_another_task(
    data_for, trainer, tmp_path
):
    first, other = data_for(SpeakerModule), data_for(SpeakerModule, limit=10)
    first.dataset.min_count = 12
    fitting = trainer(max_epochs=1)
    fitting.fit(speaker(), first)
    path = fitting.checkpoint_callback.best_model_path
    assert len(first.vocabulary) < len(other.vocabulary)
    with pytest.raises(UserError, match="is for captioning"):
        SpeakerModule.load_from_checkpoint(path, data=data_for(SpeakerModule, reg=True))
    with pytest.raises(UserError, match="hidden=16, which cannot be changed"):
        SpeakerModule.load_from_checkpoint(path, hidden=32)
    tuning = trainer(max_epochs=1)
    tuning.fit(SpeakerModule.load_from_checkpoint(path, lr=1e-4), other)
    tuning.save_checkpoint(tmp_path / "tuned.ckpt")
    tuned = Checkpoint.load(tmp_path / "tuned.ckpt")
    assert tuned.vocabulary == other.vocabulary.words == first.vocabulary.words
    assert len(tuned.training_images) == 24


def test_a_checkpoint_cannot_choose_a_module_to_import(data_for, trainer, tmp_path, monkeypatch):
    fitting = trainer(max_steps=1)
    fitting.fit(speaker(), data_for(SpeakerModule))
    fitting.save_checkpoint(path := tmp_path / "model.ckpt")
    (tmp_path / "planted.py").write_text("raise AssertionError('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    content = torch.load(path)
    content["hyper_parameters"]["optimizer"] = {"_target_": "planted.Optimizer"}
    torch.save(content, path)
    fitting = trainer(max_steps=1, enable_checkpointing=False)
    fitting.fit(SpeakerModule.load_from_checkpoint(path), data_for(SpeakerModule))
    assert type(fitting.optimizers[0]) is torch.optim.Adam


@pytest.mark.parametrize(("kind", "workers"), [(SpeakerModule, 1), (VseModule, 0)])
def test_a_labs_data_checks_stored_features_with_a_few_pictures(
    kind, workers, trainer, tmp_path, monkeypatch
):
    encoded, compute = Counter(), Features._compute
    sizes = {"dataset.train": 24, "dataset.val": 5, "dataset.test": 5, "dataset.min_count": 1}
    modules = []
    for attempt in ("cold", "warm"):

        def counted(features, referents, attempt=attempt):
            encoded[attempt] += len(referents)
            return compute(features, referents)

        monkeypatch.setattr(Features, "_compute", counted)
        data = Lab(dataset="shapes", output_root=tmp_path, **sizes).datamodule(kind.name, 20, workers)
        modules.append(kind(**SMALL[kind]))
        trainer(max_epochs=2, enable_checkpointing=False).fit(modules[-1], data)
    assert encoded == {"cold": 29, "warm": 1} and same(*modules)


def test_mistakes_are_named(data_for, trainer):
    with pytest.raises(UserError, match="no hyper-parameter epochs"):
        speaker(epochs=3)
    with pytest.raises(UserError, match="needs a SpeakerDataModule"):
        trainer(max_epochs=1).fit(speaker(), data_for(VseModule))
    with pytest.raises(UserError, match="SGD refuses its settings"):
        optimizer = {"_target_": "torch.optim.SGD", "moment": 0.9}
        trainer(max_epochs=1).fit(speaker(optimizer=optimizer), data_for(SpeakerModule))


def test_training_needs_no_function_that_windows_lacks(data_for, trainer, monkeypatch):
    monkeypatch.delattr("signal.pthread_sigmask")
    fitting = trainer(max_steps=2, limit_val_batches=0, enable_checkpointing=False)
    fitting.fit(speaker(), data_for(SpeakerModule))
    assert fitting.global_step == 2


@pytest.mark.parametrize("reg", [False, True])
def test_l0_tells_a_target_from_its_pictures_objects_and_from_other_pictures(data_for, reg):
    data = data_for(L0Module, reg=reg)
    data.prepare_features()
    examples = data.examples[::2][:8]
    _, shown, rivals, *_ = data.collate(examples, 0)
    sizes = (shown >= 0).sum(dim=1)
    pictures = [game.target.image_id for game, _ in examples]
    assert sizes.tolist() == [sum(i.referent.image_id == picture for i in data.items) for picture in pictures]
    assert rivals.tolist() == [[first != second for second in pictures] for first in pictures]
