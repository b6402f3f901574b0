"""Training's progress, in the terminal and in the tracker."""

import logging
import math
from typing import Any, Protocol

from pytorch_lightning import Callback, Trainer

from pragdiv.errors import UserError
from pragdiv.progress import above_bars, progress
from pragdiv.storage.results import Record
from pragdiv.training.journal import Position
from pragdiv.training.learner import Learner

log = logging.getLogger(__name__)


class Log(Protocol):
    def log(self, values: dict[str, float], step: int) -> None: ...

    def log_samples(self, rows: list[Record], step: int) -> None: ...


class Monitor(Callback):
    """One bar for all epochs, so that it shows the time left of the whole training."""

    def __init__(self, learner: Learner, position: Position, tracker: Log | None, show_bar: bool) -> None:
        self.learner, self.position, self.tracker, self.show_bar = learner, position, tracker, show_bar
        self._losses: list[Any] = []
        self._loss = math.nan
        self._bar: Any = None

    def on_train_start(self, trainer: Trainer, *_: Any) -> None:
        total = self.learner.recipe.epochs * self.learner.batches_per_epoch
        hidden = not (self.show_bar and trainer.is_global_zero)
        self._bar = progress(
            f"Training {self.learner.name}", total, initial=self.position.step, disable=hidden, leave=False
        )

    def on_train_batch_end(self, trainer: Trainer, _: Any, outputs: Any, *__: Any) -> None:
        self._losses.append(outputs["loss"] * trainer.accumulate_grad_batches)
        self._bar.update()
        last = self.learner.batches_done + 1 == self.learner.batches_per_epoch
        if len(self._losses) < trainer.log_every_n_steps and not last:  # type: ignore[attr-defined]
            return
        self._loss, self._losses = float(sum(self._losses) / len(self._losses)), []
        if not math.isfinite(self._loss):
            raise UserError(f"The loss is {self._loss}. Lower models.{self.learner.name}.recipe.lr.")
        self._bar.set_postfix(epoch=self.position.epoch + 1, loss=f"{self._loss:.3f}", refresh=False)
        if self.tracker:
            rate = self.learner.recipe.rate(self.position.epoch)
            self.tracker.log(
                {"loss": self._loss, "epoch": self.position.epoch + 1, "lr": rate}, self.position.step + 1
            )

    def on_validation_end(self, trainer: Trainer, *_: Any) -> None:
        if self.learner.validation is None or trainer.sanity_checking or not self.tracker:
            return
        score, samples = self.learner.validation
        epoch = self.position.epoch + 1
        with above_bars():
            log.info("Epoch %d: loss %.3f, %s %.3f", epoch, self._loss, self.learner.monitor, score)
        self.tracker.log({self.learner.monitor: score, "epoch": epoch}, self.position.step)
        if samples:
            self.tracker.log_samples(samples, self.position.step)

    def on_train_end(self, *_: Any) -> None:
        self._bar.close()
