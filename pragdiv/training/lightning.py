"""Between a user and Lightning: the options that go in, and the warnings and errors that come out."""

import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate
from pytorch_lightning.utilities.exceptions import MisconfigurationException, SIGTERMException

from pragdiv.errors import UserError

INSTEAD = {
    "precision": "Set precision=fp32 or precision=bf16",
    "logger": "Choose one with logger=",
    "enable_checkpointing": "Training always saves. For a trial, set trainer.fast_dev_run=true",
    "overfit_batches": "Set limit=",
}
ADVICE = (
    "does not have many workers",
    "in eval mode at the start",
    "LeafSpec",
    "`srun` command",
    "exists and is not empty",
    "smaller than the logging interval",
    "Experiment logs directory",
)


def check_trainer_options(options: Mapping[str, Any]) -> None:
    for key, value in options.items():
        if key in INSTEAD and value:
            raise UserError(f"trainer.{key} is set by pragdiv. {INSTEAD[key]} instead.")
    strategy = str(options.get("strategy")).lower()
    if any(word in strategy for word in ("spawn", "fork", "notebook", "fsdp", "deepspeed")):
        raise UserError(f"trainer.strategy={options['strategy']} is not supported. Use trainer.strategy=ddp.")


def built(value: Any) -> Any:
    if isinstance(value, list):
        return [built(member) for member in value]
    return (
        instantiate(value, _convert_="all") if isinstance(value, Mapping) and "_target_" in value else value
    )


@contextmanager
def lightning_errors() -> Iterator[None]:
    """Quieten Lightning, and raise its refusals as UserError and its exits as KeyboardInterrupt."""
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            for advice in ADVICE:
                warnings.filterwarnings("ignore", f".*{advice}")
            yield
    except SystemExit as error:  # SIGTERMException has status 0
        if isinstance(error, SIGTERMException) or isinstance(error.__context__, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        raise
    except (MisconfigurationException, InstantiationException) as error:
        raise UserError(f"Lightning refuses the settings: {error}") from error
    except RuntimeError as error:
        if str(error).startswith("Early stopping conditioned"):
            raise UserError(str(error)) from error
        raise
