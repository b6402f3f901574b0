"""What the three LightningModules share. All randomness follows from the seed, the epoch and the batch."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
import torch.distributed as distributed
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.utils.data import DataLoader

from pragdiv.data.corpus import Item, fixed_subset
from pragdiv.data.distractors import build_games
from pragdiv.data.module import GameDataModule
from pragdiv.errors import UserError
from pragdiv.games import Game, Referent, Task, seed_of
from pragdiv.listeners.base import Listener
from pragdiv.storage.results import Record
from pragdiv.training.recipe import Recipe
from pragdiv.vision.backbone import Backbone
from pragdiv.vision.checkpoint import Checkpoint
from pragdiv.vision.features import Features
from pragdiv.vision.images import image_identities
from pragdiv.vision.runtime import Runtime
from pragdiv.vocabulary import Vocabulary

VALIDATION_BATCH = 500


@dataclass(frozen=True)
class Setting:
    data: GameDataModule
    backbone: Backbone
    runtime: Runtime
    seed: int = 0
    limit: int | None = None
    workers: int = 0


class Learner(LightningModule):
    """A subclass sets `network`, `features`, `examples` and `games` when it is constructed."""

    name: ClassVar[str]
    monitor: ClassVar[str]  # the validation score that picks the checkpoint
    tasks: ClassVar[tuple[Task, ...]] = ("captioning", "reg")
    network: Any
    features: Features
    examples: Sequence[Any]
    games: Sequence[Game]

    def __init__(self, setting: Setting, recipe: Recipe) -> None:
        super().__init__()
        self.setting, self.recipe, corpus = setting, recipe, setting.data.corpus
        self.task = corpus.task
        if self.task not in self.tasks:
            raise UserError(
                f"model={self.name} finds boxes, and {setting.data.name} has none. Try model=vse."
            )
        self.items = self.described("train")
        self.vocabulary = Vocabulary(setting.data.training_text.vocabulary)
        if not self.vocabulary.words:
            raise UserError(
                f"No training word occurs {setting.data.min_count} times. "
                "Add data, or set dataset.min_count=1."
            )
        self._texts = sum(len(item.references) for item in self.items)
        self.batches_done = 0  # of this epoch
        self.batch_limit: int | float = 1.0
        self.tuning = False
        self.optimiser_state: dict[str, Any] = {}  # by parameter name, so that it outlives a stage
        self.validation: tuple[float, list[Record]] | None = None  # the score and some samples

    def seed_weights(self) -> None:
        torch.manual_seed(seed_of("weights", self.name, self.setting.seed))

    def described(self, split: str) -> list[Item]:
        items = [item for item in self.setting.data.corpus.items(split) if item.references]
        if len(items) < 2:
            raise UserError(f"Training needs at least 2 described items in the {split} split.")
        return [items[p] for p in fixed_subset([item.referent.id for item in items], self.setting.limit)]

    def referents(self) -> list[Referent]:
        """Everything whose features training reads."""
        seen = [item.referent for item in self.items] + [r for game in self.games for r in game.referents]
        return list(dict.fromkeys(seen))

    def prepare(self) -> None:
        self.features.prepare(self.referents())

    def begin_tuning(self) -> None:
        raise UserError(f"model={self.name} trains on frozen features only. Set its finetune_after=null.")

    def collate(self, examples: list[Any]) -> Any:
        raise NotImplementedError

    def loss(self, batch: Any) -> Tensor:
        raise NotImplementedError

    def validate_games(self, games: Sequence[Game]) -> list[Any]:
        """One picklable outcome per game."""
        raise NotImplementedError

    def summarise(self, games: Sequence[Game], outcomes: list[Any]) -> tuple[float, list[Record]]:
        raise NotImplementedError

    def trained_backbone(self) -> Backbone:
        return self.setting.backbone

    def checkpoint(self, training: Record) -> Checkpoint:
        images = image_identities([item.referent for item in self.items], self.setting.runtime.cache)
        return Checkpoint(
            self.name,
            self.task,
            vars(self.network.sizes),
            on_cpu(self.network),
            self.vocabulary.words,
            self.trained_backbone(),
            sorted(set(images)),
            training | {"seed": self.setting.seed, "items": len(self.items)},
        )

    @property
    def batches_per_epoch(self) -> int:
        batches = math.ceil(len(self.examples) / (self._examples_per_batch * self.trainer.world_size))
        limit = self.batch_limit
        return min(batches, limit) if isinstance(limit, int) else math.ceil(batches * limit)

    def loader(self, training: bool) -> DataLoader[Any]:
        rank, ranks = self.trainer.global_rank, self.trainer.world_size
        if not training:
            # Every rank takes equally many steps, and no game is repeated to make it so.
            starts = range(0, len(self.games), VALIDATION_BATCH * ranks)
            share = [start + rank * VALIDATION_BATCH for start in starts]
            return DataLoader(share, batch_size=None)  # type: ignore[arg-type]
        order = list(range(len(self.examples)))
        random.Random(seed_of("order", self.setting.seed, self.current_epoch)).shuffle(order)
        size = self._examples_per_batch
        starts = range(rank * size, self.batches_per_epoch * ranks * size, ranks * size)
        batches = [order[start : start + size] or order[:size] for start in starts][self.batches_done :]
        return DataLoader(
            self.examples,  # type: ignore[arg-type]
            batch_sampler=batches,
            collate_fn=self.collate,
            num_workers=self.setting.workers,
            multiprocessing_context="fork" if self.setting.workers else None,  # a learner cannot be pickled
            pin_memory=self.setting.runtime.device.type == "cuda",
        )

    def training_step(self, batch: Any) -> Tensor:
        place = (self.current_epoch, self.batches_done, self.trainer.global_rank)
        torch.manual_seed(seed_of("step", self.setting.seed, *place))
        self.trainer.optimizers[0].param_groups[0]["lr"] = self.recipe.rate(self.current_epoch)
        return self.loss(batch)

    def on_validation_epoch_start(self) -> None:
        self._outcomes: dict[int, Any] = {}

    def validation_step(self, start: int) -> None:
        if games := self.games[start : start + VALIDATION_BATCH]:
            # Models choose their own precision, exactly as they do in evaluation.
            with torch.autocast(self.device.type, enabled=False):
                self._outcomes.update(enumerate(self.validate_games(games), start))

    def on_validation_epoch_end(self) -> None:
        shares: list[Any] = [self._outcomes] * self.trainer.world_size
        if self.trainer.world_size > 1:
            distributed.all_gather_object(shares, self._outcomes)
        outcomes = dict(sorted(pair for share in shares for pair in share.items()))
        self.validation = self.summarise([self.games[place] for place in outcomes], list(outcomes.values()))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        own: dict[str, Any] = {"params": list(self.network.parameters())}
        backbone = [
            p for name, p in self.named_parameters() if p.requires_grad and not name.startswith("network.")
        ]
        groups = [own, {"params": backbone, "lr": self.recipe.backbone_lr}] if backbone else [own]
        fused = self.device.type in ("cpu", "cuda")
        optimiser = torch.optim.Adam(groups, self.recipe.lr, (self.recipe.beta1, 0.999), fused=fused)
        for name, parameter in self.named_parameters():
            if state := self.optimiser_state.get(name):
                optimiser.state[parameter] = {key: value.to(self.device) for key, value in state.items()}
        return optimiser

    def keep_optimiser_state(self) -> None:
        state = self.trainer.optimizers[0].state
        self.optimiser_state = {name: state[p] for name, p in self.named_parameters() if p in state}

    def configure_gradient_clipping(self, optimizer: Any, *_: Any, **options: Any) -> None:
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        nn.utils.clip_grad_norm_(parameters, self.trainer.gradient_clip_val or self.recipe.clip, foreach=True)

    @property
    def _examples_per_batch(self) -> int:
        texts_per_example = self._texts / len(self.examples)
        return max(round(self.recipe.batch_size / texts_per_example / self.trainer.world_size), 1)


def on_cpu(module: nn.Module) -> dict[str, Tensor]:
    return {name: tensor.to("cpu", copy=True) for name, tensor in module.state_dict().items()}


class ListenerLearner(Learner):
    monitor = "val_accuracy"

    def __init__(self, setting: Setting, recipe: Recipe) -> None:
        super().__init__(setting, recipe)
        if recipe.finetune_after is not None:
            self.begin_tuning()
        games = build_games(setting.data.corpus, setting.runtime.cache, "val", limit=setting.limit)
        self.games = [game for game in games if game.references]
        if not self.games:
            raise UserError(f"model={self.name} needs validation items that have a distractor and a text.")

    @property
    def chance(self) -> float:
        """In percent, for picking one of the referents at random."""
        texts = sum(len(game.references) for game in self.games)
        return 100 * sum(len(game.references) / len(game.referents) for game in self.games) / texts

    def listener(self) -> Listener:
        raise NotImplementedError

    def validate_games(self, games: Sequence[Game]) -> list[list[bool]]:
        repeated = [game for game in games for _ in game.references]
        verdicts = iter(self.listener().judge(repeated, [text for game in games for text in game.references]))
        return [[next(verdicts).correct for _ in game.references] for game in games]

    def summarise(self, games: Sequence[Game], outcomes: list[Any]) -> tuple[float, list[Record]]:
        return 100 * sum(map(sum, outcomes)) / sum(map(len, outcomes)), []
