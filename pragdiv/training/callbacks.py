"""The checkpoints and the progress of train.py."""

import logging
import math
import signal
import time
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import Checkpoint as CheckpointCallback
from pytorch_lightning.callbacks import ModelCheckpoint
from pytorch_lightning.plugins.io import TorchCheckpointIO
from pytorch_lightning.utilities.exceptions import SIGTERMException

from pragdiv.errors import UserError
from pragdiv.progress import above_bars, progress
from pragdiv.storage.checkpoints import read_checkpoint, write_checkpoint
from pragdiv.training.loader import STOP_SIGNALS

log = logging.getLogger(__name__)


class CheckedIO(TorchCheckpointIO):
    """Writes atomically across file systems and verifies checksums, which Lightning does not."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        write_checkpoint(Path(path), checkpoint)

    def load_checkpoint(self, path: Any, *_: Any, **options: Any) -> dict[str, Any]:
        return read_checkpoint(Path(path))


class BestCheckpoint(ModelCheckpoint):
    """Keeps one file that each better epoch replaces, so that `last.ckpt` never names a deleted one."""

    def __init__(self, path: Path, monitor: str) -> None:
        super().__init__(
            path.parent,
            path.stem,
            monitor,
            mode="max",
            save_weights_only=True,
            save_on_train_epoch_end=False,
            enable_version_counter=False,
        )

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the best score even if the folder has been moved, when Lightning would forget it."""
        path, score = self.format_checkpoint_name({}), state_dict["best_model_score"]
        if score is not None and Path(path).exists():
            here = {"best_model_path": path, "kth_best_model_path": path, "best_k_models": {path: score}}
            super().load_state_dict(state_dict | here | {"dirpath": self.dirpath})
        elif score is not None:
            log.warning("%s is gone, so the best epoch is chosen among the remaining ones.", path)


class LastCheckpoint(CheckpointCallback):
    """Saves the state of training after each epoch, every `save_seconds`, and when a signal ends it.

    It saves only where Lightning resumes exactly: after an update that no validation follows, or after an
    epoch. It keeps `max_steps` too, since a Trainer with that limit miscounts the epochs when it resumes.
    """

    def __init__(self, path: Path, save_seconds: float, max_steps: int = -1) -> None:
        self.path, self.save_seconds, self.max_steps = path, save_seconds, max_steps
        self.signalled = False
        self._saved_at = time.monotonic()

    def on_train_start(self, trainer: Trainer, _: Any) -> None:
        # Lightning's handler broadcasts at once, which crashes a job whose ranks are at different points.
        # It puts the earlier handlers back when the fit ends.
        for number in STOP_SIGNALS:
            signal.signal(number, self._note_signal)
        differs = trainer.strategy.broadcast(trainer.global_step) != trainer.global_step
        if any(self._on_any_rank(trainer, differs)):
            raise UserError(
                f"The ranks resumed from different states. Put {self.path.parent} on a file system that they "
                "share, and run the command again."
            )

    def on_train_batch_end(self, trainer: Trainer, _: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        done = batch_idx + 1
        if 0 < self.max_steps <= trainer.global_step:
            trainer.should_stop = True
        counted = done if trainer.check_val_every_n_epoch else trainer.fit_loop.total_batch_idx + 1
        validates = trainer.should_stop or counted % (trainer.val_check_batch or math.inf) == 0
        if validates or done == trainer.num_training_batches or done % trainer.accumulate_grad_batches:
            return
        self._save(trainer, due=time.monotonic() - self._saved_at >= self.save_seconds)

    def on_train_epoch_end(self, trainer: Trainer, _: Any) -> None:
        self._save(trainer, due=True)

    def on_save_checkpoint(self, trainer: Trainer, _: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["stopped"] = trainer.should_stop

    def on_load_checkpoint(self, trainer: Trainer, _: Any, checkpoint: dict[str, Any]) -> None:
        """A speaker that stopped early stays finished when its listener is resumed."""
        trainer.should_stop = checkpoint.get("stopped", False)

    def _note_signal(self, *_: Any) -> None:
        self.signalled = True

    def _save(self, trainer: Trainer, due: bool) -> None:
        due, signalled = self._on_any_rank(trainer, due, self.signalled)
        if due or signalled:
            trainer.save_checkpoint(self.path, weights_only=False)
            self._saved_at = time.monotonic()
        if signalled:
            raise SIGTERMException

    def _on_any_rank(self, trainer: Trainer, *flags: bool) -> list[bool]:
        if trainer.world_size == 1:
            return list(flags)
        counts = torch.tensor(flags, dtype=torch.float, device=trainer.strategy.root_device)
        return trainer.strategy.reduce(counts, reduce_op="sum").bool().tolist()


class Progress(Callback):
    """Shows one bar for all epochs, with the time left of the whole training, and a line per epoch."""

    def __init__(self, show_bar: bool) -> None:
        self.show_bar = show_bar
        self._total: Any = 0.0  # of this epoch's losses; it stays on the device until it is shown
        self._batches = 0
        self._bar: Any = None

    @property
    def _loss(self) -> float:
        return float(self._total) / max(self._batches, 1)

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._bar = progress(
            f"Training {module.name}",
            (trainer.max_epochs or 1) * trainer.num_training_batches,
            initial=trainer.fit_loop.total_batch_idx + 1,
            disable=not (self.show_bar and trainer.is_global_zero),
            leave=False,
        )

    def on_train_epoch_start(self, *_: Any) -> None:
        self._total, self._batches = 0.0, 0

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        self._total += outputs["loss"] * trainer.accumulate_grad_batches
        self._batches += 1
        self._bar.update()
        if self._batches % trainer.log_every_n_steps == 0 or trainer.is_last_batch:
            if not math.isfinite(loss := self._loss):
                raise UserError(f"The loss is {loss}. Lower {module.settings_key}.recipe.lr.")
            self._bar.set_postfix(epoch=module.epoch, loss=f"{loss:.3f}", refresh=False)

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.is_global_zero and not trainer.sanity_checking:
            with above_bars():
                log.info(
                    "Epoch %d: loss %.3f, %s %.3f", module.epoch, self._loss, module.monitor, module.score
                )

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        self._bar.close()
        if trainer.should_stop and module.epoch != trainer.max_epochs:
            log.info("Stopping early, in epoch %d.", module.epoch)

    def on_exception(self, *_: Any) -> None:
        if self._bar is not None:
            self._bar.close()
