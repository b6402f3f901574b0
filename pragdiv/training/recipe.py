"""How a model is optimised."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from hydra.utils import get_class
from pytorch_lightning import Trainer
from torch.optim import Adam, AdamW, Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, ReduceLROnPlateau

from pragdiv.errors import UserError, check_count, check_number

# A module's hyper-parameters. The rest of a recipe belongs to the Trainer and the data module.
OPTIMISATION = ("lr", "beta1", "decay_after", "half_life", "clip", "finetune_after", "backbone_lr")
Factory = Mapping[str, Any] | Callable[..., Any]  # a `_target_` with its arguments, or a class or a partial


@dataclass(frozen=True)
class Recipe:
    epochs: int
    batch_size: int  # in texts, over all devices together
    lr: float
    beta1: float = 0.9
    decay_after: int = 0  # epochs at the full rate
    half_life: float | None = None  # in epochs
    patience: int | None = None  # stop after this many epochs without gain
    clip: float = 5.0  # the gradient's greatest norm
    finetune_after: int | None = None  # epochs with a frozen backbone; None for all
    backbone_lr: float = 1e-4

    def __post_init__(self) -> None:
        check_count("epochs", self.epochs, 1, 100_000)
        check_count("batch_size", self.batch_size, 1, 100_000)
        check_count("decay_after", self.decay_after, 0, 100_000)
        check_number("beta1", self.beta1, 0, 0.9999)
        for key in ("lr", "backbone_lr", "clip", "half_life"):
            if key != "half_life" or self.half_life is not None:
                check_number(key, getattr(self, key), 0, 1e6, above=True)
        if self.patience is not None:
            check_count("patience", self.patience, 1, 100_000)
        if self.finetune_after is not None:
            check_count("finetune_after", self.finetune_after, 0, 100_000)

    def share(self, epoch: int) -> float:
        """Return the share of the full learning rate. Epochs count from 0."""
        if self.half_life is None:
            return 1.0
        return 0.5 ** (max(epoch + 1 - self.decay_after, 0) / self.half_life)

    def optimizer(self, groups: list[dict[str, Any]], factory: Factory | None, fused: bool) -> Optimizer:
        kind, given = _opened(factory or Adam, "optimizer", Optimizer)
        usual: dict[str, Any] = {} if "lr" in getattr(kind, "keywords", ()) else {"lr": self.lr}
        if kind in (Adam, AdamW):
            usual |= {"betas": (self.beta1, 0.999), "fused": fused}
        return _made(kind, groups, usual | given)

    def scheduler(self, optimizer: Optimizer, factory: Factory | None, trainer: Trainer) -> dict[str, Any]:
        """Return Lightning's scheduler config. By default the network's rate decays, not the backbone's."""
        if factory is None:
            # Given a method, the scheduler would store its object in the checkpoint.
            shares = [lambda epoch: self.share(epoch), lambda _: 1.0]
            return {"scheduler": LambdaLR(optimizer, shares[: len(optimizer.param_groups)])}
        kind, given = _opened(factory, "scheduler", LRScheduler)
        interval = given.pop("interval", "epoch")
        for key in ("T_max", "total_steps", "total_iters"):
            if key in given and given[key] is None:
                given[key] = trainer.max_epochs if interval == "epoch" else trainer.estimated_stepping_batches
        scheduler = _made(kind, optimizer, ({"mode": "max"} if kind is ReduceLROnPlateau else {}) | given)
        if isinstance(scheduler, ReduceLROnPlateau):  # the module steps it, but Lightning wants a monitor
            return {"scheduler": scheduler, "monitor": "lr"}
        return {"scheduler": scheduler, "interval": interval}


def _opened(factory: Factory, key: str, base: type) -> tuple[Any, dict[str, Any]]:
    if callable(factory):
        return factory, {}
    target = factory.get("_target_")
    try:
        kind = get_class(str(target))
    except (ImportError, ValueError) as error:
        raise UserError(f"{key}._target_={target} is not a class. Check its spelling.") from error
    if not issubclass(kind, base):
        raise UserError(f"{key}._target_={target} must be a subclass of torch's {base.__name__}.")
    return kind, {name: value for name, value in factory.items() if name not in ("_target_", "_partial_")}


def _made(kind: Callable[..., Any], first: Any, arguments: dict[str, Any]) -> Any:
    try:
        return kind(first, **arguments)
    except (TypeError, ValueError) as error:
        raise UserError(f"{getattr(kind, '__name__', kind)} refuses its settings: {error}") from error
