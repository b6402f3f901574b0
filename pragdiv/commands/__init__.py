"""The entry points. A mistake of the user's ends in a few lines, and only our own faults get a traceback."""

import atexit
import gc
import os
import shutil
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from pragdiv.commands.launchers import current_launch, evaluating_as, join_team
from pragdiv.config.hydra_internals import explanation, run_command
from pragdiv.config.job import Config, describe_keys
from pragdiv.keys import ExposedKey, refuse_keys_in
from pragdiv.scripts import command

INTERRUPTED = 130


def launch(name: str, job: Callable[[DictConfig], Any]) -> None:
    for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, signal.default_int_handler)
    os.environ.setdefault("PYTORCH_ENABLE_MPS_FALLBACK", "1")  # the CPU does what Apple's GPUs lack
    if name != "train":  # Python would spend a seventh of a sweep searching the libraries' lasting objects
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    # Hydra takes the help as a template, in which $ is special.
    OmegaConf.register_new_resolver(
        "pragdiv.keys", lambda _root_: describe_keys(_root_).replace("$", "$$"), replace=True
    )
    OmegaConf.register_new_resolver("pragdiv.command", lambda: command(name), replace=True)
    with reported():
        refuse_keys_in(sys.argv[1:])  # before Hydra stores the command line
        if ranked := current_launch():
            join_team(ranked)
        with evaluating_as(ranked) if ranked and name != "train" else nullcontext():
            run_command(name, job)


def checked_config(composed: DictConfig, folder: Path) -> Config:
    try:
        return Config.of(composed)
    except ExposedKey:  # in a config file of the user's, which Hydra has just copied
        shutil.rmtree(folder / ".hydra", ignore_errors=True)
        raise


@contextmanager
def reported() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        print("\nInterrupted. Run the same command again to go on where it stopped.", file=sys.stderr)
        sys.exit(INTERRUPTED)
    except Exception as error:
        if (message := explanation(error)) is None or os.environ.get("PRAGDIV_TRACEBACK"):
            raise
        print(f"Error: {message}", file=sys.stderr)
        sys.exit(1)
