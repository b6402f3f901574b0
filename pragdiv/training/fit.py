"""Training one model to its end, in one Lightning fit per stage."""

import inspect
import logging
import signal
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pytorch_lightning import Trainer
from pytorch_lightning.plugins.environments import SLURMEnvironment
from pytorch_lightning.utilities.exceptions import MisconfigurationException, SIGTERMException

from pragdiv.errors import UserError
from pragdiv.training.journal import Journal
from pragdiv.training.learner import Learner
from pragdiv.training.monitor import Log, Monitor

log = logging.getLogger(__name__)

PRECISIONS = {"fp32": "32-true", "bf16": "bf16-mixed"}
FIXED = {
    "enable_checkpointing": False,
    "logger": False,
    "reload_dataloaders_every_n_epochs": 1,
    "use_distributed_sampler": False,
    "inference_mode": False,
}
DEFAULTS = {"enable_model_summary": False, "num_sanity_val_steps": 0}


def check_trainer_options(options: Mapping[str, Any]) -> None:
    known = inspect.signature(Trainer.__init__).parameters
    for key, value in options.items():
        if key not in known:
            raise UserError(f"trainer.{key} is not an argument of Lightning's Trainer. Check its spelling.")
        if key in FIXED and value != FIXED[key]:
            raise UserError(f"trainer.{key} is set by pragdiv, which saves and logs by itself. Leave it out.")
    if "precision" in options:
        raise UserError("Set precision=fp32 or precision=bf16 instead of trainer.precision.")
    if any(
        word in str(options.get("strategy")) for word in ("spawn", "fork", "notebook", "fsdp", "deepspeed")
    ):
        raise UserError(f"trainer.strategy={options['strategy']} is not supported. Use trainer.strategy=ddp.")


def fit(learner: Learner, journal: Journal, given: Mapping[str, Any], tracker: Log | None = None) -> None:
    """A second fit for the second stage lets DDP wrap the model anew, or the ranks would silently diverge."""
    options: dict[str, Any] = {**DEFAULTS, **given, **FIXED}
    learner.batch_limit = options.pop("limit_train_batches", None) or 1.0
    show_bar, max_steps = options.pop("enable_progress_bar", True), options.pop("max_steps", -1)
    own_callbacks = options.pop("callbacks", None) or []
    position = journal.position
    for end, tuning in learner.recipe.stages():
        if position.stopped or position.epoch >= end:
            continue
        if tuning:
            log.info("Fine-tuning the backbone's last stages, on images.")
            learner.begin_tuning()
        updates = position.step // options.get("accumulate_grad_batches", 1)
        options |= {"max_epochs": end, "max_steps": max(max_steps - updates, 1) if max_steps > 0 else -1}
        with _lightning():
            trainer = Trainer(
                **options,
                precision=PRECISIONS[learner.setting.runtime.precision],  # type: ignore[arg-type]
                callbacks=[*own_callbacks, Monitor(learner, position, tracker, show_bar), journal],
                enable_progress_bar=False,
                # Slurm's own requeueing resumes through the journal, like any restart.
                plugins=[SLURMEnvironment(auto_requeue=False)] if SLURMEnvironment.detect() else None,
            )
            epochs: Any = trainer.fit_loop.epoch_progress.current
            epochs.ready = epochs.started = epochs.processed = epochs.completed = position.epoch
            learner.train()
            trainer.fit(learner, datamodule=learner.setting.data)


@contextmanager
def _lightning() -> Iterator[None]:
    """Quiet, and with both Ctrl-C and SIGTERM ending between two batches in KeyboardInterrupt."""
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    interrupt = signal.signal(signal.SIGINT, lambda *_: signal.raise_signal(signal.SIGTERM))
    terminate = signal.signal(signal.SIGTERM, signal.SIG_DFL)  # or Lightning would call it mid-batch
    try:
        with warnings.catch_warnings():
            for advice in (
                ".*does not have many workers",
                ".*in eval mode at the start",
                ".*LeafSpec",
                ".*`srun` command",
            ):
                warnings.filterwarnings("ignore", advice)
            yield
    except SIGTERMException:  # a SystemExit with status 0
        raise KeyboardInterrupt from None
    except MisconfigurationException as error:
        raise UserError(f"Lightning refuses the trainer settings: {error}") from error
    finally:
        signal.signal(signal.SIGINT, interrupt)
        signal.signal(signal.SIGTERM, terminate)
