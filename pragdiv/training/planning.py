"""From the settings of a train command to one model's run: its module, its data and its identity."""

import inspect
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from pragdiv.config.building import build, classes
from pragdiv.config.hydra_internals import Node
from pragdiv.config.job import Config
from pragdiv.evaluation.rewards import PAYING
from pragdiv.evaluation.session import Session
from pragdiv.games import seed_of
from pragdiv.storage.files import fingerprint
from pragdiv.storage.runs import state_file
from pragdiv.trained import Checkpoint
from pragdiv.training.earlier import INHERITED, OPTIMISERS
from pragdiv.training.fit import Run
from pragdiv.training.module import TrainingModule
from pragdiv.training.ranks import Ranks
from pragdiv.vision.backbone_sources import BUILT_IN
from pragdiv.vision.images import content_keys

log = logging.getLogger(__name__)

# A run may go on with other values of these.
RESUMABLE = ("max_epochs", "max_time", "max_steps", "enable_progress_bar", "log_every_n_steps", "profiler")
LANGUAGE_MODEL = "language_model"  # the kind that `speaker=` trains
ITEMS_PER_TRIAL_BATCH = 128
TRAINING_SOURCE = sorted(
    path for part in ("training", "rewards") for path in Path(__file__).parents[1].glob(f"{part}/*.py")
)


@dataclass
class RunPlanner:
    config: Config
    session: Session
    folder: Path
    ranks: Ranks
    models: list[str]  # all the kinds that the command trains
    starts: dict[str, Checkpoint]  # by kind, the checkpoints of `ckpt_path=`
    repeats: bool  # whether those also hand down their recipes

    @property
    def limit(self) -> int | None:
        """A trial takes few items, or it would encode every image first."""
        trial = ITEMS_PER_TRIAL_BATCH * (self.config.trainer.get("fast_dev_run") or 0)
        return min(filter(None, [self.config.limit, trial]), default=None)

    def plan(self, model: str, role: str) -> Run:
        config, session, start, node = self.config, self.session, self.starts.get(model), self.node(model)
        arguments = {key: value for key, value in node.items() if key not in ("_target_", "backbone")}
        seed = seed_of(PAYING, config.seed) if role == PAYING else config.seed
        module = classes(node)[0](**arguments | {"recipe": build(node["recipe"]), "seed": seed})
        if start:
            module.restore(start)
        data = module.data_class(
            session.data,
            backbone := self._backbone(model, node.get("backbone")),
            module.recipe.batch_size,
            self.limit,
            config.workers,
            seed,
            session.runtime,
        )
        module.attach(data)
        if config.batch_size:
            size = f"models.{model}.recipe.batch_size, which is {data.batch_size} texts"
            log.info("batch_size= only saves memory. An update takes %s.", size)
        data.origin["backbone"] = backbone or (
            start.backbone.name if start else session.data.default_backbone
        )
        run = self.new_run(module, role)
        if not self.recorded(run, node, {"models": {model: node}}, start) and start:
            log.info("Fine-tuning %s from the weights of %s, with a new optimiser.", model, start.path)
        return run

    def new_run(self, module: TrainingModule, role: str = "") -> Run:
        config, callbacks = self.config, [*(self.config.callbacks or {}).values()]
        return Run(module, self.folder, self.ranks, config.trainer, callbacks, config.save_seconds, role=role)

    def recorded(self, run: Run, node: Node, shown: Node, start: Checkpoint | None) -> bool:
        """Put the settings into the run's checkpoints. If they are those of `start`, continue that."""
        config, session, data = self.config, self.session, run.module.data
        # A schedule may depend on the number of epochs. Otherwise a run can go on with another.
        recipe = node["recipe"] | {"patience": None} | ({} if node["scheduler"] else {"epochs": None})
        settings = fingerprint(
            [node | {"recipe": recipe}, session.data.corpus.digest, self.limit, config.precision]
        )
        inherited = {key: getattr(config, key) for key in (*INHERITED, "trainer")}
        inherited |= {key: node[key] for key in OPTIMISERS}
        data.origin |= {
            "dataset": session.dataset,
            "data": session.data_options,
            "backbone": None if data.task == "text" else data.origin["backbone"],
            "settings_sha256": settings,
            "config": config.resolved | inherited | {"dataset": session.data_node} | shown,
        }
        if not start or not start.path or config.trainer.get("fast_dev_run"):
            return False
        is_same = (start.training.get("settings_sha256"), start.training.get("seed")) == (
            settings,
            config.seed,
        )
        if is_same and state_file(start.path).is_file():
            run.continue_from(start.path)
        return bool(run.continues)

    def _backbone(self, model: str, preferred: str | None) -> str | None:
        """Return the backbone that the model prefers, unless the run's is built in or is meant for it."""
        given = self.config.backbone
        if f"models.{model}.backbone" in self.config.given:
            return preferred
        built_in = (given or self.session.data.default_backbone) in BUILT_IN
        gives_way = built_in or model in self.starts or (given and self.models == [model])
        return given if gives_way else preferred or given

    def node(self, model: str) -> Node:
        """Return the model's settings: its file's, its starting checkpoint's over those, then the user's."""
        config, start = self.config, self.starts.get(model)
        composed = config.models.get(model, {})  # incomplete if conf/train.yaml does not list its file
        file = {} if "_target_" in composed else config.option("models", model)[model]
        merged: Any = OmegaConf.to_container(OmegaConf.merge(file, composed))
        node = {"optimizer": config.optimizer, "scheduler": config.scheduler} | merged
        recipe = node["recipe"]
        if start:
            kind: type[TrainingModule] = classes(node)[0]
            earlier = kind.stored_hyperparameters(start) if self.repeats else dict(start.sizes)
            given = {key.partition(".")[0] for key in config.given} | config.given
            for key in earlier.keys() & node.keys() - {"_target_", "recipe"}:
                if not given & {f"models.{model}.{key}", key}:
                    node[key] = earlier[key]
            earlier = start.model_config.get("recipe", {}) | earlier if self.repeats else {}
            for key in earlier.keys() & recipe.keys() - {"_target_"}:
                if f"models.{model}.recipe.{key}" not in given:
                    recipe[key] = earlier[key]
        if model == LANGUAGE_MODEL and (named := self.session.speaker_node):
            node |= {"base": named["model"], "prompt": named.get("prompt", node["prompt"])}
        if (epochs := config.trainer.get("max_epochs")) is not None:
            recipe["epochs"] = epochs
        return node

    def identified(self, run: Run, node: Node, start: Checkpoint | None) -> Run:
        """Name the folder of the run's state after its settings and pixels, and record its code."""
        config, data, model = self.config, run.module.data, run.module.name
        recipe = fingerprint(
            [data.origin["settings_sha256"], run.module.recipe.patience],
            [{key: value for key, value in config.trainer.items() if key not in RESUMABLE}, config.callbacks],
            [data.vocabulary.words, data.backbone.digest, content_keys(data.referents(), self.session.cache)],
            start and start.training.get("recipe_sha256"),
        )
        users_code, network = self.session.users_code(node), Path(inspect.getfile(run.module.network_class))
        data.origin["recipe_sha256"] = fingerprint(
            recipe, users_code, node["recipe"]["epochs"], config.trainer
        )
        data.origin["code_sha256"] = self.session.cache.key(TRAINING_SOURCE, network, users_code)
        state = self.session.cache.key(recipe, run.module.hparams["seed"], start and start.path)
        run.folder = config.path("output_root") / "unfinished" / f"{model}-{state[:16]}"
        return run
