"""Checkpoints and progress.

Lightning's own checkpoints repeat batches after a mid-epoch resume and are not written atomically.
"""

import logging
import math
import time
import uuid
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Protocol

from pytorch_lightning import Callback, Trainer
from pytorch_lightning.utilities.exceptions import SIGTERMException

from pragdiv.errors import UserError
from pragdiv.progress import above_bars, progress
from pragdiv.storage.files import PARTIAL_SUFFIX, write_text
from pragdiv.storage.results import Record
from pragdiv.training.learner import Learner
from pragdiv.vision.checkpoint import Checkpoint, read_checkpoint, write_checkpoint

log = logging.getLogger(__name__)


@dataclass
class Position:
    epoch: int = 0  # finished epochs
    batches: int = 0  # finished batches of the next
    step: int = 0  # finished batches in all
    best_epoch: int = 0  # counted from 1
    best_score: float | None = None
    stopped: bool = False


class Checkpointer(Callback):
    """Keeps `last.ckpt`, from which training goes on, and the best epoch's finished model."""

    def __init__(self, learner: Learner, folder: Path, provenance: Record, save_seconds: float) -> None:
        self.learner, self.folder = learner, folder
        self.provenance, self.save_seconds = provenance, save_seconds
        self.position = Position()
        self._saved_at = time.monotonic()

    @property
    def best_file(self) -> Path:
        return self.folder / f"best-{self.position.best_epoch}.ckpt"

    @property
    def run_id(self) -> str:
        """The same after every interruption, and new once a run has finished."""
        path = self.folder / "run_id"
        if not path.exists():
            write_text(path, uuid.uuid4().hex[:12])
        return path.read_text(encoding="utf-8")

    def restore(self) -> None:
        path = self.folder / "last.ckpt"
        if not path.exists():
            return
        try:
            state = read_checkpoint(path)
            self.position = Position(**state["position"])
            if self.position.best_epoch:
                Checkpoint.load(self.best_file)
        except UserError as error:
            raise UserError(f"{error}\nTo train from the start instead, add resume=false.") from error
        if state["tuning"]:
            self.learner.begin_tuning()
        self.learner.load_state_dict(state["weights"])
        self.learner.optimiser_state = state["optimiser"]
        self.learner.batches_done = self.position.batches
        if self.position.epoch + (self.position.batches > 0) > self.learner.recipe.epochs:
            raise UserError(
                f"An interrupted run of these settings is past epoch {self.learner.recipe.epochs} already. "
                "Raise trainer.max_epochs to go on with it, or add resume=false to start anew."
            )
        log.info(
            "Resuming %s in epoch %d, after batch %d.",
            self.learner.name,
            self.position.epoch + 1,
            self.position.batches,
        )

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        self.position.step += 1
        self.position.batches = self.learner.batches_done = self.position.batches + 1
        if time.monotonic() - self._saved_at >= self.save_seconds and self._can_resume_here(trainer):
            self._save(trainer)

    def on_train_epoch_end(self, trainer: Trainer, *_: Any) -> None:
        position, validation, patience = self.position, self.learner.validation, self.learner.recipe.patience
        position.epoch += 1
        position.batches = self.learner.batches_done = 0
        score, self.learner.validation = validation and validation[0], None
        # Without validation, the newest weights are the best known.
        if position.best_score is None or (score is not None and score > position.best_score):
            position.best_epoch, position.best_score = position.epoch, score
            if trainer.is_global_zero:
                outcome = {"epoch": position.epoch, self.learner.monitor: score}
                self.learner.checkpoint(self.provenance | outcome).save(self.best_file)
        last = position.epoch == self.learner.recipe.epochs
        if patience is not None and position.epoch - position.best_epoch >= patience and not last:
            log.info("Stopping early: no gain in %d epochs.", patience)
            trainer.should_stop = True
        position.stopped = trainer.should_stop or 0 <= trainer.max_steps <= trainer.global_step
        self._save(trainer)

    def on_exception(self, trainer: Trainer, _: Any, exception: BaseException) -> None:
        # Lightning raises this one between batches. Any other may have cut an update in half.
        if isinstance(exception, SIGTERMException):
            if self._can_resume_here(trainer):
                self._save(trainer)
            elif self.position.batches == self.learner.batches_per_epoch:
                self.on_train_epoch_end(trainer)

    def _can_resume_here(self, trainer: Trainer) -> bool:
        batches = self.position.batches
        return batches < self.learner.batches_per_epoch and batches % trainer.accumulate_grad_batches == 0

    def _save(self, trainer: Trainer) -> None:
        self.learner.keep_optimiser_state()
        if trainer.is_global_zero:
            state = {
                "position": asdict(self.position),
                "tuning": self.learner.tuning,
                "weights": self.learner.state_dict(),
                "optimiser": self.learner.optimiser_state,
            }
            write_checkpoint(self.folder / "last.ckpt", state)
            for outdated in [*self.folder.glob("best-*.ckpt"), *self.folder.glob(f".*{PARTIAL_SUFFIX}")]:
                if outdated != self.best_file:
                    outdated.unlink()
        self._saved_at = time.monotonic()


class Log(Protocol):
    def log(self, values: dict[str, float], step: int) -> None: ...

    def log_samples(self, rows: list[Record], step: int) -> None: ...


class Progress(Callback):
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
