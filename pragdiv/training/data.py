"""What the LightningDataModules share. A batch follows from the seed, the epoch and its number alone."""

import copy
import math
import os
import pickle
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, ClassVar

import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from pragdiv.data.corpus import Item, fixed_subset
from pragdiv.data.distractors import build_games
from pragdiv.data.module import GameDataModule
from pragdiv.errors import UserError, check_count
from pragdiv.evaluation.seen import dialogue_mark
from pragdiv.games import Game, Referent, Task
from pragdiv.runtime import Runtime
from pragdiv.runtime.devices import find_device
from pragdiv.storage.cells import Record
from pragdiv.training.loader import ResumableLoader, ShuffledBatches, obey_only_the_parent
from pragdiv.vision.backbone import Backbone
from pragdiv.vision.backbone_sources import load_backbone
from pragdiv.vision.features import Features, PooledFeatures, pooled_inputs
from pragdiv.vision.images import image_identities
from pragdiv.vocabulary import PAD, Vocabulary

GAMES_PER_BATCH = 500
STANDARDISED_ON = 4096


def chosen_seed(seed: int | None) -> int:
    """Return the given seed, else that of Lightning's `seed_everything`, else 0."""
    return int(os.environ.get("PL_GLOBAL_SEED", 0)) if seed is None else seed


class TrainingDataModule(LightningDataModule):
    """One kind of model's batches of a data set.

    Args:
        dataset: Where the items come from.
        backbone: A name as for `backbone=`. None is the data set's default.
        batch_size: The texts in an update, over all devices together.
        limit: The most items to take from each split.

    A subclass lists its `examples`, and turns some of them into a batch:

        class Targets(PooledDataModule):
            examples = cached_property(lambda self: self.items)

            def collate(self, examples, epoch):
                return self.pooled.read([item.referent for item in examples])
    """

    tasks: ClassVar[tuple[Task, ...]] = ("captioning", "reg")

    def __init__(
        self,
        dataset: GameDataModule,
        backbone: str | None = None,
        batch_size: int = 60,
        limit: int | None = None,
        workers: int = 0,
        seed: int | None = None,
        runtime: Runtime | None = None,
    ) -> None:
        super().__init__()
        check_count("batch_size", batch_size, 1, 100_000)
        self.dataset, self.backbone_source = dataset, backbone
        self.batch_size, self.limit, self.workers, self.seed = batch_size, limit, workers, chosen_seed(seed)
        self.runtime = runtime or Runtime(dataset.cache, find_device())
        self.task = dataset.corpus.task
        if self.task not in self.tasks:
            needed = "finds boxes" if self.tasks == ("reg",) else f"is for {' or '.join(self.tasks)}"
            raise UserError(f"This model {needed}, and {dataset.name} is for {self.task}. Change model=.")
        # What a checkpoint records of its data. It tells evaluation which data set to take.
        self.origin: Record = {"dataset": dataset.name, "data_sha256": dataset.corpus.digest}
        self._games: dict[str, list[Game]] = {}
        self.needs_features = True
        self._prepared = False

    @cached_property
    def examples(self) -> Sequence[Any]:
        raise NotImplementedError

    def collate(self, examples: list[Any], epoch: int) -> Any:
        raise NotImplementedError

    @property
    def located(self) -> bool:
        return self.task == "reg"

    @cached_property
    def items(self) -> list[Item]:
        return self.described("train")

    @cached_property
    def vocabulary(self) -> Vocabulary:
        if not (words := self.dataset.training_text.vocabulary):
            raise UserError(
                f"No training word occurs {self.dataset.min_count} times. "
                "Add data, or set dataset.min_count=1."
            )
        return Vocabulary(words)

    @cached_property
    def backbone(self) -> Backbone:
        return load_backbone(self.backbone_source or self.dataset.default_backbone, self.runtime.download)

    @cached_property
    def features(self) -> Features:
        return Features(self.backbone, self.runtime)

    @cached_property
    def image_identities(self) -> set[str]:
        identities = image_identities([item.referent for item in self.items], self.runtime.cache)
        dialogues = {dialogue_mark(item.game()) for item in self.items if item.place}
        return dialogues.union(*identities)

    def adopt(self, **attributes: Any) -> None:
        """Take a trained model's vocabulary, backbone or picture size in place of the data set's."""
        vars(self).update(attributes)
        vars(self).pop("features", None)
        self._prepared = False

    def described(self, split: str) -> list[Item]:
        items = [item for item in self.dataset.corpus.items(split) if item.references]
        if len(items) < 2:
            raise UserError(f"Training needs at least 2 described items in the {split} split.")
        return [items[p] for p in fixed_subset([item.id for item in items], self.limit)]

    def games(self, split: str) -> list[Game]:
        """Return the games that a model is scored on."""
        if split not in self._games:
            self._games[split] = self.build_games(split)
        return self._games[split]

    def build_games(self, split: str) -> list[Game]:
        games = build_games(self.dataset.corpus, self.runtime.cache, split, limit=self.limit)
        if not (games := [game for game in games if game.references]):
            raise UserError(f"A listener needs items in the {split} split that have a distractor and a text.")
        return games

    def referents(self) -> list[Referent]:
        """Return all the referents whose features training reads."""
        validated = [referent for game in self.games("val") for referent in game.referents]
        return list(dict.fromkeys([item.referent for item in self.items] + validated))

    def prepare_features(self) -> None:
        """Fetch and encode the pictures. Every rank calls this, and one computes while the others wait."""
        if not self._prepared:
            self.dataset.fetch_images(self.referents())
            if self.needs_features:
                self.compute_features()
            self._prepared = True

    def compute_features(self) -> None:
        self.features.prepare(self.referents())

    def examples_per_batch(self, ranks: int) -> int:
        texts_per_example = sum(len(item.references) for item in self.items) / len(self.examples)
        return max(round(self.batch_size / texts_per_example / ranks), 1)

    def train_dataloader(self) -> ResumableLoader:
        self.prepare_features()
        rank, ranks = self._rank()
        size = self.examples_per_batch(ranks)
        return ResumableLoader(
            _Batches(self),
            batch_size=None,
            sampler=ShuffledBatches(len(self.examples), size, self.seed, rank, ranks),
            num_workers=self.workers,
            persistent_workers=self.workers > 0,
            worker_init_fn=obey_only_the_parent,
            pin_memory=self.runtime.device.type == "cuda",
        )

    def val_dataloader(self) -> DataLoader[Any]:
        self.prepare_features()
        return self._game_loader("val")

    def test_dataloader(self) -> DataLoader[Any]:
        self.dataset.fetch_images([referent for game in self.games("test") for referent in game.referents])
        return self._game_loader("test")

    def _game_loader(self, split: str) -> DataLoader[Any]:
        games, (rank, ranks) = self.games(split), self._rank()
        # Lightning would repeat games to give the ranks equally many steps. Empty batches do so instead.
        steps = math.ceil(len(games) / GAMES_PER_BATCH / ranks)
        starts = [GAMES_PER_BATCH * number for number in range(steps * ranks)]
        batches: Any = [GameBatch(games[start : start + GAMES_PER_BATCH], start) for start in starts]
        return DataLoader(
            batches, batch_size=None, sampler=DistributedSampler(batches, ranks, rank, shuffle=False)
        )

    def _rank(self) -> tuple[int, int]:
        return (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)


class PooledDataModule(TrainingDataModule):
    """The batches of a model that reads only the mean of each feature grid."""

    @cached_property
    def pooled(self) -> PooledFeatures:
        return PooledFeatures(self.features)

    def adopt(self, **attributes: Any) -> None:
        super().adopt(**attributes)
        vars(self).pop("pooled", None)

    def compute_features(self) -> None:
        self.pooled.prepare(self.referents())

    def some_inputs(self) -> Tensor:
        """Return the inputs of enough training items to estimate their mean and deviation."""
        self.prepare_features()
        some = self.items[:: max(len(self.items) // STANDARDISED_ON, 1)]
        return pooled_inputs(self.pooled, [item.referent for item in some], self.located)


def divided(owners: Tensor, tokens: Tensor, parts: int) -> Iterator[tuple[Tensor, Tensor, Tensor, Tensor]]:
    """Split a batch by referent. Yield each part's referents, its texts' rows, their owners and tokens."""
    for places in torch.arange(int(owners.max()) + 1, device=owners.device).chunk(parts):
        rows = torch.isin(owners, places)
        yield places, rows, owners[rows] - places[0], tokens[rows][:, (tokens[rows] != PAD).any(dim=0)]


class GameBatch:
    """Some games to score. It is no dataclass, since Lightning would try to move its frozen games."""

    def __init__(self, games: list[Game], start: int) -> None:
        self.games, self.start = games, start


class _Batches(Dataset):
    def __init__(self, data: TrainingDataModule) -> None:
        self.data = data

    def __getitem__(self, key: tuple[int, list[int]]) -> Any:
        epoch, positions = key
        return self.data.collate([self.data.examples[position] for position in positions], epoch)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the data apart for workers that are not forked, so its tensors take no file descriptors."""
        data = copy.copy(self.data)
        data.trainer = None
        return _unpickled_batches, (pickle.dumps(data),)


def _unpickled_batches(content: bytes) -> _Batches:
    return _Batches(pickle.loads(content))
