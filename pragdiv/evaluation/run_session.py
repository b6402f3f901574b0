"""The base of a session: its settings, its device, the run that it starts from, and what it keeps."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from pragdiv.config.building import classes, named_files, source_files, users_classes
from pragdiv.config.hydra_internals import Node
from pragdiv.config.job import Config
from pragdiv.config.supplied import supplied_in
from pragdiv.errors import UserError
from pragdiv.evaluation.memory import Memory
from pragdiv.evaluation.seeding import seeded
from pragdiv.progress import say_once
from pragdiv.runtime import Runtime
from pragdiv.runtime.devices import device_name, find_device
from pragdiv.storage.cells import Record, canonical
from pragdiv.storage.runs import model_file, newest_model
from pragdiv.trained import Checkpoint

log = logging.getLogger(__name__)
T = TypeVar("T")


class RunSession:
    """Makes each part when it is first asked for. `device` is for planning a job that runs elsewhere."""

    def __init__(self, config: Config, memory: Memory | None = None, device: str | None = None) -> None:
        self.config, self.memory, self._device = config, memory or Memory(), device
        self.cache = self.memory.cache(config.path("cache_root"))
        self.guarded_cache = self.memory.cache(self.cache.root, guarded=True)
        if config.device not in ("auto", "cpu"):  # a device that cannot be used is refused at once
            _ = self.runtime

    @cached_property
    def runtime(self) -> Runtime:
        config, runs_here = self.config, self._device is None
        device, download = find_device(self._device or config.device), config.download is not False
        runtime = Runtime(self.cache, device, config.precision, config.batch_size, download)
        if runs_here:
            say_once(log, f"Device: {device_name(runtime.device)}")
        if runs_here and runtime.emulates_bfloat16:
            message = "This processor lacks bfloat16, so precision=bf16 is slower here. Use precision=fp32."
            say_once(log, message, logging.WARNING)
        return runtime

    def runtime_for(self, *nodes: Node | None) -> Runtime:
        """Return the runtime for what these nodes build. A user's class gets the guarded cache."""
        return (
            replace(self.runtime, cache=self.guarded_cache)
            if any(map(users_classes, nodes))
            else self.runtime
        )

    def key(self, node: Node | None) -> str:
        """Hash a node's settings and the files that it names. A user's class adds its source and the seed."""
        # Nothing is kept of a notebook's object, and hashing a large one takes time.
        code = None if supplied_in(node) else self.users_code(node)
        return self.cache.key(canonical(node), [code, self.config.seed] if code else named_files(node))

    def users_code(self, node: Node | None) -> str | None:
        """Hash the user's classes in `node` and the files that it names. Return None if all are built in."""
        targets = users_classes(node)
        files = [path for path in named_files(node) if path.is_file()]  # a folder could hold anything
        states = [each.version for each in supplied_in(node)]  # a notebook's code and objects are in no file
        return self.cache.key(list(map(source_files, targets)), files, *states) if targets else None

    @cached_property
    def checkpoint(self) -> Path | None:
        """The speaker's file. Beside `speaker=` or `predictions=`, it supplies only data and listener."""
        if self.config.checkpoint:
            return model_file(self.config.checkpoint, self.speaker_kinds, "checkpoint")
        if self.config.command == "train":
            return None
        trained_on = None if self.config.images is not None else self.config.choices.get("dataset")
        newest = newest_model(self.config.path("output_root"), self.speaker_kinds, trained_on)
        return newest.path if newest else None

    @cached_property
    def speaker_kinds(self) -> list[str]:
        return self.config.catalogue.names("trained_speakers")

    @cached_property
    def run(self) -> Record:
        """How the checkpoint was trained."""
        return self._about_speaker(self.checkpoint)[1] if self.checkpoint else {}

    def _about_speaker(self, path: Path) -> tuple[str, Record]:
        """Return which kind of speaker a checkpoint holds, and how it was trained."""

        def load() -> tuple[str, Record]:
            if (stored := Checkpoint.load(path)).model not in self.speaker_kinds:
                raise UserError(
                    f"{path} holds a model of kind '{stored.model}', where a speaker is needed: "
                    f"{' or '.join(self.speaker_kinds)}. Give the run's folder."
                )
            return stored.model, stored.training

        return self._kept("run", [path], load)

    def _kept(self, kind: str, key: Iterable[Any], make: Callable[[], T], node: Node | None = None) -> T:
        """Return what `make` gives, from memory if the key, the runtime and the node are the same."""
        runtime = self.runtime
        where = str(self.cache.root), str(runtime.device), *runtime.key, runtime.batch_size
        with seeded(self.config.seed):  # for a user's model with random weights
            return self.memory.get(kind, (self.cache.key(*key), self.key(node), *classes(node), *where), make)
