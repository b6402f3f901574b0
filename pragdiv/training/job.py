"""The models of one train command, from their settings to their finished checkpoints."""

import inspect
import logging
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import Any

from more_itertools import always_iterable
from omegaconf import OmegaConf
from pytorch_lightning.loggers.logger import DummyLogger

from pragdiv.config.building import build, classes
from pragdiv.config.hydra_internals import Node, quoted
from pragdiv.config.job import Config
from pragdiv.errors import UserError
from pragdiv.evaluation.model_session import READS_TEXT
from pragdiv.evaluation.rewards import PAYING
from pragdiv.evaluation.session import Session
from pragdiv.games import seed_of
from pragdiv.runtime.loading import Loading
from pragdiv.storage.files import fingerprint, holding, write_bytes
from pragdiv.storage.runs import state_file
from pragdiv.trained import Checkpoint
from pragdiv.training.earlier import (
    INHERITED,
    model_kinds,
    starting_models,
    with_earlier_rewards,
    with_earlier_settings,
)
from pragdiv.training.fit import Run, check_trainer_options, lightning_errors, prepare
from pragdiv.training.module import ListenerModule, TrainingModule
from pragdiv.training.ranks import Ranks, process_group
from pragdiv.training.reward import RewardModule
from pragdiv.training.tuning import UNTUNED, Part, Tuning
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


class Training:
    """One train command. The constructor checks the settings, and chooses the models to train."""

    def __init__(self, config: Config, folder: Path) -> None:
        check_trainer_options(config.trainer)
        self.folder, self.starts = folder, starting_models(config)
        speakers = config.catalogue.names("trained_speakers")
        first = next((kind for kind in self.starts if kind in speakers), next(iter(self.starts), ""))
        earlier = self.starts[first].training if self.starts else {}
        if earlier:
            config = with_earlier_rewards(with_earlier_settings(config, earlier), earlier)
        self.config = config
        self.repeats = (
            earlier.get("dataset") == config.choices["dataset"] and "experiment" not in config.given
        )
        with lightning_errors():
            self.ranks = Ranks.find(config.device, config.trainer)
        if self.ranks.rank:
            logging.getLogger("pragdiv").setLevel(logging.WARNING)
        self.session = Session(replace(config, device=str(self.ranks.device)))
        self.session.run = earlier

        listeners = [node["trained"] for node in self.session.listener_nodes.values() if node.get("trained")]
        data = self.session.data
        spare = () if config.listeners else data.spare_listeners
        usual = [
            LANGUAGE_MODEL if config.speaker else data.default_speaker,
            *listeners,
            *spare,
            *always_iterable(config.guides),
        ]
        self.models = list(self.starts or dict.fromkeys([config.model] if config.model else usual))
        if unknown := [name for name in self.models if name not in model_kinds(config)]:
            key, choices = "model" if config.model else "guides", ", ".join(model_kinds(config))
            raise UserError(f"{key}={unknown[0]} is unknown. Choose from: {choices}.")
        if config.speaker:
            self._check_tunable()
        self.parts: list[Part] = [(model, "") for model in self.models]
        self.tuning: Tuning | None = None
        if config.rewards and (speaker := next((kind for kind in self.models if kind in speakers), None)):
            others = [] if config.model else [model for model in usual if model not in speakers]
            self.tuning = Tuning(self.session, speaker, self.starts.get(speaker), others, listeners)
            self.parts, self.starts = self.tuning.lacking, {}
            self.models = list(dict.fromkeys(model for model, _ in self.parts))
        self._refuse_unused()

    def _refuse_unused(self) -> None:
        for key in sorted(self.config.given):
            if key.startswith("models.") and key.split(".")[1] not in self.models:
                trained = " and ".join(self.models + ["on rewards, as tuning.* says"] * bool(self.tuning))
                raise UserError(f"{key} has no effect, since this command trains only {trained}.")
            if not self.tuning and (key.startswith("tuning.") or (key == "rewards" and self.config.rewards)):
                raise UserError(
                    f"{key} has no effect without both a speaker and rewards, as in 'rewards=[cider]'."
                )

    def _check_tunable(self) -> None:
        config, node = self.config, self.session.speaker_node or {}
        if node["_target_"] != READS_TEXT or node.get("trust_remote_code"):
            raise UserError(
                f"speaker={config.speaker} cannot be fine-tuned. That takes a language model that needs no "
                "code of its own, such as speaker=flan_t5."
            )
        if unused := sorted(node.keys() & vars(Loading())):
            raise UserError(
                f"pretrained.{unused[0]} is for evaluation. To fine-tune such a model, save it into a folder "
                "with save_pretrained, and name that as speaker=."
            )
        if LANGUAGE_MODEL not in self.models:
            raise UserError(f"speaker= has no effect, since this command trains only {self.models[0]}.")
        self.session.check_pretrained(self.session.data.corpus.task)

    def run(self) -> None:
        ranks, tracker = self.ranks, self.session.tracker
        try:
            runs = [self._plan(*part) for part in self.parts]
            if self.tuning and runs:
                self._unsaved_tuning(
                    self.tuning, runs
                )  # so that a wrong setting does not wait for the others
            self._prepare(runs)
            log.info(
                "Training on %s%s.", ranks.device, f", as one of {ranks.count} ranks" * (ranks.count > 1)
            )
            with process_group(), _as_a_command(self.config):
                if self.config.trainer.get("fast_dev_run"):
                    for run in runs:
                        run.fit(DummyLogger(), None, self.folder)
                    if self.tuning:
                        module = self._unsaved_tuning(self.tuning, runs)
                        module.attach(self.tuning.data(module, self._limit))
                        self._new_run(module).fit(DummyLogger(), None, self.folder)
                    log.info("That was a trial, so nothing is saved.")
                elif ranks.rank == 0:
                    self._lead(runs)
                else:
                    for run, start in chain.from_iterable(map(self._with_states, self._stages(runs))):
                        run.fit(DummyLogger(), start, self.folder)
        except KeyboardInterrupt:
            if ranks.rank:  # a failure would have the launcher kill rank 0, which is still closing its logs
                sys.exit(0)
            raise
        if ranks.rank == 0 and (notice := tracker.closing_notice()):
            print(notice)

    def _prepare(self, runs: list[Run]) -> None:
        if runs and all(run.continues and run.module.epoch == run.module.recipe.epochs for run in runs):
            raise UserError(
                f"{self.config.ckpt_path} has had its {runs[0].module.epoch} epochs. Raise "
                "trainer.max_epochs to continue it, or change its recipe or data to fine-tune it."
            )
        if runs:
            prepare([run.module for run in runs], self.config.path("output_root"))

    def _stages(self, runs: list[Run]) -> Iterator[list[Run]]:
        """Yield the runs and, once those have ended, the tuning that needs their best weights."""
        yield [
            self._identified(run, self._node(run.module.name), self.starts.get(run.module.name))
            for run in runs
        ]
        if self.tuning:
            yield [self._plan_tuning(self.tuning, {(run.module.name, run.role): run.best for run in runs})]

    def _lead(self, runs: list[Run]) -> None:
        """Train as rank 0, which alone locks, logs and publishes."""
        with ExitStack() as locks:
            for path in self.tuning.found.values() if self.tuning else ():
                write_bytes(self.folder / path.name, path.read_bytes())  # evaluation looks beside the speaker
            finished = []
            for stage in self._stages(runs):
                for run in stage:
                    locks.enter_context(holding(run.folder.with_suffix(".lock"), "with the same settings"))
                for run, start in self._with_states(stage):
                    origin, tracker = run.module.data.origin, self.session.tracker
                    about = f"{run.name} {origin['dataset']}", origin["config"] | {"model": run.module.name}
                    with tracker.training_logger(
                        *about, self.folder / run.name, run.id, start == run.last
                    ) as logger:
                        run.fit(logger, start, self.folder)
                    run.publish(self.folder, self.config.path("output_root"))
                finished += stage
            # Kept until now, so that an interrupted listener does not cost the speaker's training.
            for run in finished:
                shutil.rmtree(run.folder)

    def _with_states(self, runs: list[Run]) -> list[tuple[Run, Path | None]]:
        return [(run, run.starting_state(self.config.resume, "resume" in self.config.given)) for run in runs]

    @property
    def _limit(self) -> int | None:
        """A trial takes few items, or it would encode every image first."""
        trial = ITEMS_PER_TRIAL_BATCH * (self.config.trainer.get("fast_dev_run") or 0)
        return min(filter(None, [self.config.limit, trial]), default=None)

    def _plan(self, model: str, role: str) -> Run:
        config, session, start, node = self.config, self.session, self.starts.get(model), self._node(model)
        arguments = {key: value for key, value in node.items() if key not in ("_target_", "backbone")}
        seed = seed_of(PAYING, config.seed) if role == PAYING else config.seed
        module = classes(node)[0](**arguments | {"recipe": build(node["recipe"]), "seed": seed})
        if start:
            module.restore(start)
        data = module.data_class(
            session.data,
            backbone := self._backbone(model, node.get("backbone")),
            module.recipe.batch_size,
            self._limit,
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
        run = self._new_run(module, role)
        if not self._recorded(run, node, {"models": {model: node}}, start) and start:
            log.info("Fine-tuning %s from the weights of %s, with a new optimiser.", model, start.path)
        return run

    def _plan_tuning(self, tuning: Tuning, trained: dict[Part, Path]) -> Run:
        path = tuning.start.path if tuning.start else trained[tuning.speaker, UNTUNED]
        module = tuning.module(self._opened(tuning.speaker, path), trained)
        module.attach(tuning.data(module, self._limit))
        run, start, config = self._new_run(module), module.stored, self.config
        assert start is not None
        rewards = {name: reward | {"checkpoint": None} for name, reward in tuning.rewards.items()}
        node = tuning.node | {
            "optimizer": config.optimizer,
            "scheduler": config.scheduler,
            "rewards": rewards,
        }
        node["paid_by"] = [listener.digest for listener in module.rewards.listeners]
        module.data.origin["backbone"] = start.training.get("backbone")
        settings = {"tuning": tuning.node, "rewards": tuning.rewards}
        if not self._recorded(run, node, settings | {"models": {module.name: start.model_config}}, start):
            log.info("Tuning %s on %s.", module.name, ", ".join(module.rewards.named))
        if not trained:
            self._prepare([run])
        return self._identified(run, node, start)

    def _unsaved_tuning(self, tuning: Tuning, runs: list[Run]) -> RewardModule:
        """Return the tuning's module with the other models as they are now, for a check or a trial."""
        modules: dict[Part, Any] = {(run.module.name, run.role): run.module for run in runs}
        listeners = {
            part: each.listener() for part, each in modules.items() if isinstance(each, ListenerModule)
        }
        for listener in listeners.values():
            listener.digest = "unsaved"
        speaker = self._opened(tuning.speaker, tuning.start.path) if tuning.start else None
        return tuning.module(speaker or modules[tuning.speaker, UNTUNED], listeners)

    def _opened(self, speaker: str, path: Path | None) -> Any:
        return classes(self._node(speaker))[0].load_from_checkpoint(path, finetune_after=None)

    def _new_run(self, module: TrainingModule, role: str = "") -> Run:
        config, callbacks = self.config, [*(self.config.callbacks or {}).values()]
        return Run(module, self.folder, self.ranks, config.trainer, callbacks, config.save_seconds, role=role)

    def _recorded(self, run: Run, node: Node, shown: Node, start: Checkpoint | None) -> bool:
        """Put the settings into the run's checkpoints. If they are those of `start`, continue that."""
        config, session, data = self.config, self.session, run.module.data
        # A schedule may depend on the number of epochs. Otherwise a run can go on with another.
        recipe = node["recipe"] | {"patience": None} | ({} if node["scheduler"] else {"epochs": None})
        settings = fingerprint(
            [node | {"recipe": recipe}, session.data.corpus.digest, self._limit, config.precision]
        )
        inherited = {key: getattr(config, key) for key in (*INHERITED, "trainer")}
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

    def _node(self, model: str) -> Node:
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

    def _identified(self, run: Run, node: Node, start: Checkpoint | None) -> Run:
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


@contextmanager
def _as_a_command(config: Config) -> Iterator[None]:
    """Lightning starts the other ranks by running this process's command again.

    Under `-m` or a launcher, that would be the whole sweep, so it is shown this job's own command instead.
    """
    main = sys.modules["__main__"]
    first, *others = config.catalogue.sources
    flags = [f"--config-path={first.removeprefix('file://')}", f"--config-name={config.config_name}"]
    searched = [f"hydra.searchpath=[{','.join(map(quoted, others))}]"] if others else []
    before = sys.argv, main.__spec__
    sys.argv = [sys.argv[0], *flags, *searched, *config.overrides]
    main.__spec__ = find_spec("pragdiv.commands.train")
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)  # `process_group` restores it
    try:
        yield
    finally:
        sys.argv, main.__spec__ = before
