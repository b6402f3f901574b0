"""The models of one train command, from their configs to their finished checkpoints."""

import logging
import shutil
import sys
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from hydra.utils import instantiate

from pragdiv.commands import reported
from pragdiv.config import Config
from pragdiv.errors import UserError
from pragdiv.hydra_internals import Node
from pragdiv.session import Session, build, is_node
from pragdiv.storage.files import code_version, fingerprint, holding
from pragdiv.training.callbacks import Checkpointer
from pragdiv.training.fit import (
    check_trainer_options,
    fit,
    own_device,
    prepare,
    publish,
    rank,
    ranks_to_start,
    start_ranks,
    world_size,
)
from pragdiv.training.learner import Learner, Setting
from pragdiv.vision.backbone_sources import load_backbone
from pragdiv.vision.images import pixel_keys

# A run may go on with other values of these.
RESUMABLE = ("max_epochs", "max_time", "max_steps", "enable_progress_bar", "log_every_n_steps", "profiler")


class Training:
    def __init__(self, config: Config, folder: Path) -> None:
        self.config, self.folder = config, folder
        check_trainer_options(config.trainer)
        if config.model not in (None, *config.models):
            raise UserError(f"model={config.model} is unknown. Choose from: {', '.join(config.models)}.")
        self.session = Session(replace(config, device=own_device(config.device, config.trainer)))
        listener = self.session.listener_node.get("trained")
        self.models = [config.model] if config.model else ["adaptive", *filter(None, [listener])]
        for key in config.given:
            if key.startswith("models.") and key.split(".")[1] not in self.models:
                trained = " and ".join(self.models)
                raise UserError(f"{key} has no effect, since this command trains only {trained}.")

    def run(self) -> None:
        tracker = self.session.tracker
        count = ranks_to_start(self.config.trainer, self.setting.runtime.device)
        prepare(self.learners, self.config.path("output_root"))
        with ExitStack() as locks:
            if rank() == 0:
                for checkpointer in self.checkpointers:
                    locks.enter_context(
                        holding(checkpointer.folder.with_suffix(".lock"), "with the same settings")
                    )
                    if not self.config.resume:
                        shutil.rmtree(checkpointer.folder, ignore_errors=True)
            if count:
                start_ranks(count, _train_as_rank, self.config, self.folder)
            else:
                self.train()
            # Kept until now, so that an interrupted listener does not cost the speaker's training.
            for checkpointer in self.checkpointers if rank() == 0 else ():
                shutil.rmtree(checkpointer.folder)
        if rank() == 0 and (notice := tracker.closing_notice()):
            print(notice)

    def train(self) -> None:
        options = self._trainer_options()  # once, since Lightning deletes WORLD_SIZE after a fit
        for checkpointer in self.checkpointers if self.config.resume else ():
            checkpointer.restore()
        for checkpointer in self.checkpointers:
            if rank() > 0:
                fit(checkpointer.learner, checkpointer, options)
                continue
            dataset, model = self.config.choices["dataset"], checkpointer.learner.name
            config = checkpointer.provenance["config"] | {"model": model}
            with self.session.tracker.training_run(
                f"{model} {dataset}", config, self.folder / model, checkpointer.run_id
            ) as run:
                fit(checkpointer.learner, checkpointer, options, run)
            publish(checkpointer, self.folder, dataset, self.config.path("output_root"))

    @cached_property
    def setting(self) -> Setting:
        config, data = self.config, self.session.data
        backbone = load_backbone(config.backbone or data.default_backbone)
        return Setting(data, backbone, self.session.runtime, config.seed, config.limit, config.workers)

    @cached_property
    def learners(self) -> list[Learner]:
        return [build(self._model_node(model), setting=self.setting) for model in self.models]

    @cached_property
    def checkpointers(self) -> list[Checkpointer]:
        return [
            self._checkpointer(model, learner)
            for model, learner in zip(self.models, self.learners, strict=True)
        ]

    def _model_node(self, model: str) -> Node:
        node, epochs = self.config.models[model], self.config.trainer.get("max_epochs")
        return node if epochs is None else node | {"recipe": node["recipe"] | {"epochs": epochs}}

    def _checkpointer(self, model: str, learner: Learner) -> Checkpointer:
        config, setting, node = self.config, self.setting, self._model_node(model)
        options = {key: value for key, value in config.trainer.items() if key not in RESUMABLE}
        recipe = fingerprint(
            node | {"recipe": node["recipe"] | {"epochs": None}},
            options,
            [setting.data.corpus.digest, learner.vocabulary.words, setting.limit],
            [setting.backbone.digest, setting.runtime.precision],
            pixel_keys(learner.referents(), setting.runtime.cache),
        )
        provenance = {
            "dataset": config.choices["dataset"],
            "data": self.session.data_options,
            "data_sha256": setting.data.corpus.digest,
            "backbone": str(config.backbone or setting.data.default_backbone),
            "recipe_sha256": fingerprint(recipe, learner.recipe.epochs, config.trainer),
            "code_version": code_version(),
            "config": config.resolved | {"dataset": self.session.data_node, "models": {model: node}},
        }
        state = (
            config.path("output_root") / "unfinished" / f"{model}-{fingerprint(recipe, setting.seed)[:16]}"
        )
        return Checkpointer(learner, state, provenance, config.save_seconds)

    def _trainer_options(self) -> dict[str, Any]:
        options = {key: _built(value) for key, value in self.config.trainer.items()}
        device = self.setting.runtime.device
        if world_size() == 1:
            options["devices"] = [device.index] if device.type == "cuda" else 1
        elif options.get("devices") in (1, "auto", -1):
            options["devices"] = world_size() // options.get("num_nodes", 1)
        return options | {"accelerator": device.type, "default_root_dir": self.folder}


def _built(value: Any) -> Any:
    """Callbacks, profilers and strategies are given as `_target_` nodes."""
    if isinstance(value, list):
        return [_built(member) for member in value]
    return instantiate(value) if is_node(value) else value


def _train_as_rank(*arguments: Any) -> None:
    logging.basicConfig(format="%(message)s", stream=sys.stdout)
    logging.getLogger("pragdiv").setLevel(logging.INFO if rank() == 0 else logging.WARNING)
    with reported():
        training = Training(*arguments)
        for learner in training.learners:
            learner.prepare()
        training.train()
