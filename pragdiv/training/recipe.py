"""How a model is optimised."""

from dataclasses import dataclass

from pragdiv.errors import check_count, check_number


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

    def rate(self, epoch: int) -> float:
        """Epochs count from 0."""
        if self.half_life is None:
            return self.lr
        return self.lr * 0.5 ** (max(epoch + 1 - self.decay_after, 0) / self.half_life)

    def stages(self) -> list[tuple[int, bool]]:
        """The epoch at which each stage ends, and whether it tunes the backbone."""
        if self.finetune_after is None or self.finetune_after >= self.epochs:
            return [(self.epochs, False)]
        return [(self.finetune_after, False), (self.epochs, True)]
