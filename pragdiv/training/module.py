"""What the LightningModules share. A step's randomness follows from the seed, the epoch and the batch."""

import logging
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
import torch.distributed as distributed
from omegaconf import OmegaConf
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau
from torch.utils.checkpoint import checkpoint as recomputed

from pragdiv.data.learnt_text import LearntText, joined, learnt_text
from pragdiv.errors import UserError
from pragdiv.games import Game, Task, seed_of
from pragdiv.listeners.base import Listener
from pragdiv.runtime import Runtime
from pragdiv.storage.cells import Record
from pragdiv.storage.files import fingerprint
from pragdiv.storage.migrations import upgraded_checkpoint
from pragdiv.storage.runs import model_file
from pragdiv.storage.source import code_version
from pragdiv.trained import Checkpoint
from pragdiv.training.data import GameBatch, TrainingDataModule, chosen_seed
from pragdiv.training.recipe import OPTIMISATION, Factory, Recipe
from pragdiv.vision.backbone import Backbone
from pragdiv.vision.backbone_sources import backbone_name
from pragdiv.vision.images import LOCATION_FEATURES
from pragdiv.vocabulary import Vocabulary

log = logging.getLogger(__name__)

TORCH_CLASS = re.compile(r"torch\.optim\.(lr_scheduler\.)?\w+")


class TrainingModule(LightningModule):
    """A network with its loss and its validation score. It is built once its data is known.

    Args:
        data: The batches. Without them, the Trainer's datamodule is taken.
        recipe: How to optimise. Keywords such as `lr` override it.
        optimizer, scheduler: A class, a partial, or a dict with a `_target_`.
        **given: Hyper-parameters, in place of the class's `defaults`.

    A subclass sets the class attributes, and writes `loss`, `play` and `summarise`. One of an existing
    model needs only what differs:

        class Regularised(SpeakerModule):
            def loss(self, batch):
                return super().loss(batch) + 1e-4 * self.network.embedding.weight.norm()
    """

    name: ClassVar[str]  # the kind of model, as its checkpoint and its file in conf/models name it
    score_name: ClassVar[str]
    defaults: ClassVar[Record]  # the hyper-parameters, with `dropout` among them
    data_class: ClassVar[type[TrainingDataModule]]
    network_class: ClassVar[Any]  # takes the sizes and the dropout
    sizes_class: ClassVar[Any]  # a dataclass
    passes = 1  # the number of parts that a batch is divided into, to save memory

    network: Any
    data: Any
    task: Task
    vocabulary: Vocabulary
    score: float | None

    def __init__(
        self,
        data: TrainingDataModule | None = None,
        *,
        recipe: Recipe | None = None,
        optimizer: Factory | None = None,
        scheduler: Factory | None = None,
        seed: int | None = None,
        **given: Any,
    ) -> None:
        super().__init__()
        known = [*self.defaults, *OPTIMISATION]
        if unknown := given.keys() - known:
            choices = f"Choose from: {', '.join(known)}."
            raise UserError(f"{type(self).__name__} has no hyper-parameter {min(unknown)}. {choices}")
        optimisation = {key: given[key] for key in OPTIMISATION if key in given}
        self.recipe = replace(recipe or Recipe(epochs=1, batch_size=1, lr=1e-3), **optimisation)
        factories = {"optimizer": optimizer, "scheduler": scheduler}
        self._callables = {key: factory for key, factory in factories.items() if callable(factory)}
        values = {key: getattr(self.recipe, key) for key in OPTIMISATION} | {"seed": chosen_seed(seed)}
        self.save_hyperparameters(
            _plain(self.defaults | given | values | factories | dict.fromkeys(self._callables))
        )
        self.network = self.data = None
        self.epoch, self.score = 0, None  # of the present weights; epochs count from 1
        self._stored: Checkpoint | None = None  # what it was loaded from
        self._images: set[str] = set()
        self._text: LearntText | None = None  # None for a listener, or where some of it is unknown
        if data is not None:
            self.attach(data)

    def sizes(self, data: Any, **computed: Any) -> Any:
        """Return the network's sizes, each from the data or from the hyper-parameter of its name."""
        known = dict(zip(("cells", "channels"), data.backbone.shape, strict=True), **self.hparams)
        known |= {"vocabulary": len(data.vocabulary), "location": LOCATION_FEATURES * data.located} | computed
        return self.sizes_class(**{size.name: known[size.name] for size in fields(self.sizes_class)})

    def new_network(self, data: Any) -> nn.Module:
        sizes = self.sizes(data)
        torch.manual_seed(seed_of("weights", self.name, self.hparams["seed"]))
        return self.network_class(sizes, self.hparams["dropout"])

    def stored_network(self, stored: Checkpoint) -> nn.Module:
        return stored.network(self.network_class, self.sizes_class, dropout=self.hparams["dropout"])

    def loss(self, batch: Any) -> Tensor:
        raise NotImplementedError

    def parts(self, batch: Any) -> list[tuple[Tensor, Any]]:
        """Return the batch in `passes` parts with their shares of the loss, or none if it is indivisible."""
        return []

    def play(self, games: Sequence[Game]) -> list[Any]:
        """Return a picklable outcome for each validation game, which `summarise` turns into the score."""
        raise NotImplementedError

    def summarise(self, games: Sequence[Game], outcomes: list[Any]) -> float:
        raise NotImplementedError

    @property
    def monitor(self) -> str:
        """The logged score that picks the best epoch. Higher is better."""
        return f"val_{self.score_name}"

    @property
    def runtime(self) -> Runtime:
        return replace(self.data.runtime, device=self.device)

    def trained_backbone(self) -> Backbone:
        return self._backbone

    def built(self) -> None:
        """Finish setting up, once the network and the backbone are known."""
        if self.hparams["finetune_after"] is not None:
            raise UserError(f"model={self.name} trains on frozen features only. Set its finetune_after=null.")

    def attach(self, data: Any) -> None:
        """Build the network for this data. Once it is built, the data adapts to the network instead."""
        if not isinstance(data, self.data_class):
            raise UserError(
                f"{type(self).__name__} needs a {self.data_class.__name__}. Give one as its first argument, "
                "or as the Trainer's datamodule."
            )
        if self.network is None:
            self.task, self.vocabulary, self._backbone = data.task, data.vocabulary, data.backbone
            self.network = self.new_network(data)
            self.built()
        elif data.task != self.task:
            raise UserError(f"This {self.name} model is for {self.task}, but {data.dataset.name} is not.")
        elif data.backbone_source and backbone_name(data.backbone_source) != self._backbone.name:
            raise UserError(f"This {self.name} model was trained on {self._backbone.name}. Remove backbone=.")
        self._backbone = self.trained_backbone()
        if vars(data).get("backbone") is not self._backbone or data.vocabulary is not self.vocabulary:
            data.adopt(vocabulary=self.vocabulary, backbone=self._backbone)
        self.data, most = data, data.runtime.batch_size
        self.passes = max(self.passes, math.ceil(data.batch_size / most) if most else 1)

    def setup(self, stage: str) -> None:
        self.attach(self.trainer.datamodule or self.data)  # type: ignore[attr-defined]
        if stage == "fit":
            self.data.prepare_features()
            self._images.update(self.data.image_identities)
            self._text = self._text_after(self._stored.training if self._stored else None)
            self.train()

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        place = (self.current_epoch, batch_idx, self.global_rank)
        torch.manual_seed(seed_of("step", self.hparams["seed"], *place))
        self.epoch, self.score = self.current_epoch + 1, None
        if self.passes > 1 and (parts := self.parts(batch)):
            # Each part's activations are computed again when its gradient is due, so only one's are held.
            losses = [share * recomputed(self.loss, part, use_reentrant=False) for share, part in parts]
            loss = torch.stack(losses).sum()
        else:
            loss = self.loss(batch)
        self.log("loss", loss, prog_bar=True)
        self.log("epoch_loss", loss, on_step=False, on_epoch=True, batch_size=1, sync_dist=True)
        self.log("lr", self.trainer.optimizers[0].param_groups[0]["lr"])
        return loss

    def on_validation_epoch_start(self) -> None:
        self.outcomes: dict[int, tuple[Game, Any]] = {}  # this rank's, by position

    def validation_step(self, batch: GameBatch) -> None:
        if batch.games:
            # Models choose their own precision, exactly as they do in evaluation.
            with torch.autocast(self.device.type, enabled=False):
                played = zip(batch.games, self.play(batch.games), strict=True)
            self.outcomes.update(enumerate(played, batch.start))

    def on_validation_epoch_end(self) -> None:
        score = self._log_score(self.monitor)
        if self.trainer.state.fn == "fit" and not self.trainer.sanity_checking:
            self.score = score
            if isinstance(scheduler := self.lr_schedulers(), ReduceLROnPlateau):
                scheduler.step(score)

    def on_test_epoch_start(self) -> None:
        self.outcomes = {}

    def test_step(self, batch: GameBatch) -> None:
        self.validation_step(batch)

    def on_test_epoch_end(self) -> None:
        self._log_score(f"test_{self.score_name}")

    def _log_score(self, name: str) -> float:
        """Log the score of all games at once, since a mean of the batches' CIDEr would be another number."""
        shares: list[Any] = [self.outcomes] * self.trainer.world_size
        if self.trainer.world_size > 1:
            distributed.all_gather_object(shares, self.outcomes)
        gathered = {position: pair for share in shares for position, pair in share.items()}
        games, outcomes = zip(*(gathered[position] for position in sorted(gathered)), strict=True)
        score = float(self.summarise(games, list(outcomes)))
        self.log(name, score, prog_bar=True, sync_dist=True)
        return score

    def configure_optimizers(self) -> Any:
        groups: list[dict[str, Any]] = [{"params": list(self.network.parameters())}]
        others = [
            p for name, p in self.named_parameters() if p.requires_grad and not name.startswith("network.")
        ]
        if others:
            groups.append({"params": others, "lr": self.hparams["backbone_lr"]})
        # A fused step unscales float16 gradients itself, which is after they are clipped.
        scaled = getattr(self.trainer.precision_plugin, "scaler", None)
        fused = self.device.type in ("cpu", "cuda") and not scaled
        recipe = replace(self.recipe, **{key: self.hparams[key] for key in OPTIMISATION})
        chosen = dict(self.hparams) | self._callables
        optimizer = recipe.optimizer(groups, chosen["optimizer"], fused)
        return {
            "optimizer": optimizer,
            "lr_scheduler": recipe.scheduler(optimizer, chosen["scheduler"], self.trainer),
        }

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        # Lightning steps a plateau after the checkpoint is saved, so a resumed run would miss that step.
        if not isinstance(scheduler, ReduceLROnPlateau):
            scheduler.step()

    def configure_gradient_clipping(
        self,
        optimizer: Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: Any = None,
    ) -> None:
        # Lightning's own clipping refuses fused optimisers under mixed precision.
        clip = nn.utils.clip_grad_value_ if gradient_clip_algorithm == "value" else nn.utils.clip_grad_norm_
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        clip(parameters, gradient_clip_val or self.hparams["clip"])

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Whichever Trainer saves it, the file is a finished model that every command can open."""
        images, weights = sorted(self._images), self.network.state_dict()
        sizes, backbone = vars(self.network.sizes), self.trained_backbone()
        model = Checkpoint(
            self.name, self.task, sizes, weights, self.vocabulary.words, backbone, images, self._record()
        )
        checkpoint.update(model.content())
        saved = checkpoint["state_dict"]  # it holds a backbone that is to be tuned, which is large
        checkpoint["backbone"]["weights"] = {
            name: saved.get(f"backbone.body.{name}", value) for name, value in backbone.weights.items()
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if (checkpoint["vocabulary"], checkpoint["backbone"]["name"]) != (
            self.vocabulary.words,
            self._backbone.name,
        ):
            raise UserError(
                "The checkpoint has another vocabulary or backbone than this model. "
                f"Open it with {type(self).__name__}.load_from_checkpoint instead."
            )
        self._images.update(upgraded_checkpoint(checkpoint)["training_images"])
        if self._trainer and self.trainer.state.fn == "fit":
            self._text = self._text_after(checkpoint["training"])
        self.epoch, self.score = checkpoint["training"]["epoch"], checkpoint["training"][self.monitor]

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | Path,
        map_location: Any = None,
        strict: bool | None = None,
        weights_only: bool | None = None,
        **overrides: Any,
    ) -> Self:
        """Open a file or a run's folder, always strictly and with weights only."""
        stored = Checkpoint.load(model_file(checkpoint_path, cls.name, "checkpoint_path"), cls.name)
        values = cls.stored_hyperparameters(stored)
        data = overrides.pop("data", None)
        module = cls(**values | overrides)
        module.restore(stored)
        if data is not None:
            module.attach(data)
        return module.to(map_location or "cpu")

    @classmethod
    def stored_hyperparameters(cls, stored: Checkpoint) -> Record:
        """Return a checkpoint's hyper-parameters. Where it has none, its config and sizes give them."""
        known = {*cls.defaults, *OPTIMISATION}
        config = stored.model_config | stored.model_config.get("recipe", {}) | stored.sizes
        values = dict(stored.hyperparameters) or {key: config[key] for key in known & config.keys()}
        for key in ("optimizer", "scheduler"):  # a file does not get to choose which module is imported
            if values.get(key) and not TORCH_CLASS.fullmatch(str(values[key].get("_target_"))):
                log.warning("The %s of %s is not torch's own, so give it again.", key, stored.path)
                del values[key]
        return values

    def restore(self, stored: Checkpoint) -> None:
        """Take a trained model's network, vocabulary and backbone."""
        for key in stored.sizes.keys() & self.hparams.keys():
            if self.hparams[key] != stored.sizes[key]:
                raise UserError(f"{stored.path} has {key}={stored.sizes[key]}, which cannot be changed.")
        self.network = self.stored_network(stored)
        self.task, self.vocabulary, self._backbone = (
            stored.task,
            Vocabulary(stored.vocabulary),
            stored.backbone,
        )
        self._stored, self._images = stored, set(stored.training_images)
        self._text = stored.training.get("text")
        self.epoch, self.score = stored.training.get("epoch", 0), stored.training.get(self.monitor)
        self.built()
        self.train()

    def _text_after(self, earlier: Record | None) -> LearntText | None:
        """Return all that a speaker will have learnt from, given how its weights were trained so far."""
        if isinstance(self, ListenerModule):
            return None
        data = self.data
        text = learnt_text(data.dataset.corpus, data.items)
        if not earlier:
            return text
        if "text" in earlier:
            return earlier["text"] and joined(earlier["text"], text)
        same = earlier.get("data_sha256") == data.origin["data_sha256"]  # format 1 says no more
        return text if same and earlier.get("items", math.inf) <= len(data.items) else None

    def _record(self) -> Record:
        data, hyperparameters = self.data, dict(self.hparams)
        backbone = None if self.task == "text" else self._backbone.name
        record = {"backbone": backbone, "code_version": code_version()} | data.origin
        # Reports pool the seeds of one recipe. This is all that can be known of a user's Trainer.
        record.setdefault(
            "recipe_sha256",
            fingerprint(
                hyperparameters | {"seed": None},
                [data.origin, data.batch_size, data.limit, self._backbone.name, self.trainer.max_epochs],
                self._stored and self._stored.training,
            ),
        )
        outcome = {"epoch": self.epoch, self.monitor: self.score, "text": self._text}
        return record | outcome | {"seed": hyperparameters["seed"], "items": len(data.items)}


class ListenerModule(TrainingModule):
    """A listener, which is validated by its accuracy on people's texts."""

    score_name = "accuracy"
    listener_class: ClassVar[Any]

    def listener(self) -> Listener:
        return self.listener_class(self.network, self.vocabulary, self.data.pooled, self.runtime)

    @property
    def chance(self) -> float:
        """The accuracy of a random choice, in percent."""
        games = self.data.games("val")
        texts = sum(len(game.references) for game in games)
        return 100 * sum(len(game.references) / len(game.referents) for game in games) / texts

    def play(self, games: Sequence[Game]) -> list[list[bool]]:
        repeated = [game for game in games for _ in game.references]
        verdicts = iter(self.listener().judge(repeated, [text for game in games for text in game.references]))
        return [[next(verdicts).correct for _ in game.references] for game in games]

    def summarise(self, games: Sequence[Game], outcomes: list[Any]) -> float:
        return 100 * sum(map(sum, outcomes)) / sum(map(len, outcomes))


def _plain(value: Any) -> Any:
    """Convert configs and NumPy numbers, which would make a checkpoint unloadable, to plain values."""
    if OmegaConf.is_config(value):
        return OmegaConf.to_container(value, resolve=True)
    if isinstance(value, Mapping):
        return {key: _plain(member) for key, member in value.items()}
    return value.item() if hasattr(value, "item") else value
