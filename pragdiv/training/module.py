"""What the LightningModules share. A step's randomness follows from the seed, the epoch and the batch."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, ClassVar

import torch
import torch.distributed as distributed
from omegaconf import OmegaConf
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau
from torch.utils.checkpoint import checkpoint as recomputed

from pragdiv.errors import UserError
from pragdiv.games import Game, seed_of
from pragdiv.listeners.base import Listener
from pragdiv.runtime import Runtime
from pragdiv.training.data import GameBatch, TrainingDataModule, chosen_seed
from pragdiv.training.recipe import OPTIMISATION, Factory, Recipe
from pragdiv.training.saving import SavedModule
from pragdiv.vision.backbone_sources import backbone_name
from pragdiv.vision.images import LOCATION_FEATURES

SAMPLES = 8


class TrainingModule(SavedModule):
    """A network with its loss and its validation score. It is built once its data is known.

    Args:
        data: The batches. Without them, the Trainer's datamodule is taken.
        recipe: How to optimise. Keywords such as `lr` override it.
        optimizer, scheduler: A class, a partial, or a dict with a `_target_`.
        **given: Hyper-parameters, in place of the class's `defaults`.

    A subclass sets the class attributes, with those of `SavedModule`, and writes `loss`, `play` and
    `summarise`. One of an existing model needs only what differs:

        class Regularised(SpeakerModule):
            def loss(self, batch):
                return super().loss(batch) + 1e-4 * self.network.embedding.weight.norm()
    """

    data_class: ClassVar[type[TrainingDataModule]]
    passes = 1  # the number of parts that a batch is divided into, to save memory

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
    def settings_key(self) -> str:
        """Where train.py's config holds this module's settings."""
        return f"models.{self.name}"

    @property
    def runtime(self) -> Runtime:
        return replace(self.data.runtime, device=self.device)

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
            self._text = self._text_after(self.stored.training if self.stored else None)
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

    def log_samples(self, games: Sequence[Game], texts: Sequence[str]) -> None:
        """Show the first validation texts beside people's, in the loggers that take tables."""
        pairs = zip(games[:SAMPLES], texts, strict=False)
        rows = [[game.id, text, " | ".join(game.references)] for game, text in pairs]
        for logger in self.loggers if self.global_rank == 0 and not self.trainer.sanity_checking else ():
            if hasattr(logger, "log_table"):
                logger.log_table(
                    "samples", ["id", "text", "references"], rows, step=self.trainer.global_step - 1
                )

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


class ListenerModule(TrainingModule):
    """A listener, which is validated by its accuracy on people's texts."""

    score_name, speaks = "accuracy", False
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
