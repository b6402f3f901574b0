"""The models of one train command, from their configs to their finished checkpoints."""

import logging
import shutil
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from hydra.utils import instantiate

from pragdiv.commands.building import Node, build, is_node
from pragdiv.commands.failures import reported
from pragdiv.commands.request import Request
from pragdiv.commands.resources import (
    data_options,
    dataset_node,
    listener_name,
    open_data,
    open_runtime,
    open_tracker,
    warn_of_slow_precision,
)
from pragdiv.errors import UserError, check_count, check_number, check_switch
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


@dataclass
class Course:
    """Plain values only, so that each rank can be handed one."""

    request: Request
    data_node: Node
    models: list[str]
    folder: Path

    @classmethod
    def plan(cls, request: Request, folder: Path) -> "Course":
        check_trainer_options(request["trainer"])
        check_switch("resume", request["resume"])
        check_number("save_seconds", request["save_seconds"], 0, 10**7)
        check_count("workers", request["workers"], 0, 256)
        if (model := request["model"]) not in (None, *request["models"]):
            raise UserError(f"model={model} is unknown. Choose from: {', '.join(request['models'])}.")
        node = dataset_node(request, request.choices["dataset"])
        data = open_data(node, open_runtime(request, "cpu").cache)
        listener = request["listener"] or request.option("listener", listener_name(request, data))
        models = [model] if model else ["adaptive", *filter(None, [listener.get("trained")])]
        for key in request.given:
            if key.startswith("models.") and key.split(".")[1] not in models:
                raise UserError(
                    f"{key} has no effect, since this command trains only {' and '.join(models)}."
                )
        return cls(request, node, models, folder)

    def run(self) -> None:
        tracker = open_tracker(self.request)
        count = ranks_to_start(self.request["trainer"], self.setting.runtime.device)
        prepare(self.learners, self.request.path("output_root"))
        with ExitStack() as locks:
            if rank() == 0:
                for checkpointer in self.checkpointers:
                    locks.enter_context(
                        holding(checkpointer.folder.with_suffix(".lock"), "with the same settings")
                    )
                    if not self.request["resume"]:
                        shutil.rmtree(checkpointer.folder, ignore_errors=True)
            if count:
                start_ranks(count, _train_as_rank, self.request, self.data_node, self.models, self.folder)
            else:
                self.train()
            # Kept until now, so that an interrupted listener does not cost the speaker's training.
            for checkpointer in self.checkpointers if rank() == 0 else ():
                shutil.rmtree(checkpointer.folder)
        if rank() == 0 and (notice := tracker.closing_notice()):
            print(notice)

    def train(self) -> None:
        options = self._trainer_options()  # once, since Lightning deletes WORLD_SIZE after a fit
        for checkpointer in self.checkpointers if self.request["resume"] else ():
            checkpointer.restore()
        for checkpointer in self.checkpointers:
            if rank() > 0:
                fit(checkpointer.learner, checkpointer, options)
                continue
            dataset, model = self.request.choices["dataset"], checkpointer.learner.name
            config = checkpointer.provenance["config"] | {"model": model}
            with open_tracker(self.request).training_run(
                f"{model} {dataset}", config, self.folder / model, checkpointer.run_id
            ) as run:
                fit(checkpointer.learner, checkpointer, options, run)
            publish(checkpointer, self.folder, dataset, self.request.path("output_root"))

    @cached_property
    def setting(self) -> Setting:
        request = self.request
        runtime = open_runtime(request, own_device(str(request["device"]), request["trainer"]))
        warn_of_slow_precision(runtime)
        data = open_data(self.data_node, runtime.cache)
        backbone = load_backbone(str(request["backbone"] or data.default_backbone))
        return Setting(data, backbone, runtime, request["seed"], request["limit"], request["workers"])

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
        node, epochs = self.request["models"][model], self.request["trainer"].get("max_epochs")
        return node if epochs is None else node | {"recipe": node["recipe"] | {"epochs": epochs}}

    def _checkpointer(self, model: str, learner: Learner) -> Checkpointer:
        request, setting, node = self.request, self.setting, self._model_node(model)
        options = {key: value for key, value in request["trainer"].items() if key not in RESUMABLE}
        recipe = fingerprint(
            node | {"recipe": node["recipe"] | {"epochs": None}},
            options,
            [setting.data.corpus.digest, learner.vocabulary.words, setting.limit],
            [setting.backbone.digest, setting.runtime.precision],
            pixel_keys(learner.referents(), setting.runtime.cache),
        )
        provenance = {
            "dataset": request.choices["dataset"],
            "data": data_options(self.data_node, setting.data),
            "data_sha256": setting.data.corpus.digest,
            "backbone": str(request["backbone"] or setting.data.default_backbone),
            "recipe_sha256": fingerprint(recipe, learner.recipe.epochs, request["trainer"]),
            "code_version": code_version(),
            "config": request.settings | {"dataset": self.data_node, "models": {model: node}},
        }
        state = (
            request.path("output_root") / "unfinished" / f"{model}-{fingerprint(recipe, setting.seed)[:16]}"
        )
        return Checkpointer(learner, state, provenance, request["save_seconds"])

    def _trainer_options(self) -> dict[str, Any]:
        options = {key: _built(value) for key, value in self.request["trainer"].items()}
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
        course = Course(*arguments)
        for learner in course.learners:
            learner.prepare()
        course.train()
