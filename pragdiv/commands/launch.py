"""What the three Hydra commands share: reading the command line, and ending without a traceback."""

import os
import signal
import sys
from collections.abc import Callable
from typing import Any

import hydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import DictConfig

from pragdiv.commands import building
from pragdiv.commands.failures import reported

CONFIGS = "pkg://conf"


def launch(config_name: str, job: Callable[[DictConfig], Any]) -> None:
    building.forget()
    sys.argv[1:] = map(as_override, sys.argv[1:])
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with reported(config_name):
        # Hydra then raises its errors, instead of printing them itself.
        os.environ["HYDRA_FULL_ERROR"] = "1"
        hydra.main(CONFIGS, config_name, version_base="1.3")(job)()


def as_override(argument: str) -> str:
    """Quotes what Hydra's grammar would refuse, such as a file name with brackets or accents."""
    key, assigned, value = argument.partition("=")
    if not assigned or key.startswith("-"):
        return argument
    if key.startswith("trainer."):  # Lightning checks these, so they need not be in the config
        key = f"++{key}"
    try:
        OverridesParser.create().parse_override(f"{key}={value}")
    except HydraException:
        if value.startswith("[") and value.endswith("]"):
            value = f"[{','.join(quoted(part.strip()) for part in value[1:-1].split(','))}]"
        else:
            value = quoted(value)
    return f"{key}={value}"


def quoted(value: object) -> str:
    from hydra.core.override_parser.types import Quote, QuotedString

    return QuotedString(str(value), Quote.single).with_quotes()
