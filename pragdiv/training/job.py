"""The models of one train command, from their settings to their finished checkpoints."""

import logging
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from more_itertools import always_iterable
from omegaconf import OmegaConf
from pytorch_lightning.loggers.logger import DummyLogger

from pragdiv.config.building import classes
from pragdiv.config.job import Config
from pragdiv.errors import UserError
from pragdiv.evaluation.session import Session
from pragdiv.evaluation.speaker_session import READS_TEXT
from pragdiv.listeners.taking_part import digest_of
from pragdiv.runtime.loading import Loading
from pragdiv.storage.files import holding, write_bytes, write_text
from pragdiv.training.earlier import model_kinds, starting_models, with_earlier_rewards, with_earlier_settings
from pragdiv.training.fit import Run, prepare
from pragdiv.training.lightning import check_trainer_options, lightning_errors
from pragdiv.training.module import ListenerModule
from pragdiv.training.planning import LANGUAGE_MODEL, RunPlanner
from pragdiv.training.ranks import Ranks, as_a_command, process_group
from pragdiv.training.reward import RewardModule
from pragdiv.training.tuning import UNTUNED, Part, Tuning

log = logging.getLogger(__name__)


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
        repeats = earlier.get("dataset") == config.choices["dataset"] and "experiment" not in config.given
        self.planner = RunPlanner(config, self.session, folder, self.ranks, self.models, self.starts, repeats)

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
            runs = [self.planner.plan(*part) for part in self.parts]
            if self.tuning and runs:
                self._unsaved_tuning(
                    self.tuning, runs
                )  # so that a wrong setting does not wait for the others
            self._prepare(runs)
            log.info(
                "Training on %s%s.", ranks.device, f", as one of {ranks.count} ranks" * (ranks.count > 1)
            )
            with process_group(), as_a_command(self.config):
                if self.config.trainer.get("fast_dev_run"):
                    for run in runs:
                        run.fit(DummyLogger(), None, self.folder)
                    if self.tuning:
                        module = self._unsaved_tuning(self.tuning, runs)
                        module.attach(self.tuning.data(module, self.planner.limit))
                        self.planner.new_run(module).fit(DummyLogger(), None, self.folder)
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
            self.planner.identified(run, self.planner.node(run.module.name), self.starts.get(run.module.name))
            for run in runs
        ]
        if self.tuning:
            yield [self._plan_tuning(self.tuning, {(run.module.name, run.role): run.best for run in runs})]

    def _lead(self, runs: list[Run]) -> None:
        """Train as rank 0, which alone locks, logs and publishes."""
        with ExitStack() as locks:
            for path in self.tuning.found.values() if self.tuning else ():
                write_bytes(self.folder / path.name, path.read_bytes())  # evaluation looks beside the speaker
            finished: list[Run] = []
            for stage in self._stages(runs):
                for run in stage:
                    locks.enter_context(holding(run.folder.with_suffix(".lock"), "with the same settings"))
                self._correct_hydras_record([*finished, *stage])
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

    def _correct_hydras_record(self, runs: list[Run]) -> None:
        """Hydra stored the config before `ckpt_path=` had handed down its run's settings."""
        path, origins = self.folder / ".hydra/config.yaml", [run.module.data.origin for run in runs]
        if self.config.ckpt_path and origins and path.is_file():
            models = {name: node for origin in origins for name, node in origin["config"]["models"].items()}
            main = origins[-1 if self.tuning else 0]
            applied = main["config"] | {"backbone": main["backbone"], "models": models}
            write_text(path, OmegaConf.to_yaml(applied))

    def _with_states(self, runs: list[Run]) -> list[tuple[Run, Path | None]]:
        return [(run, run.starting_state(self.config.resume, "resume" in self.config.given)) for run in runs]

    def _plan_tuning(self, tuning: Tuning, trained: dict[Part, Path]) -> Run:
        path = tuning.start.path if tuning.start else trained[tuning.speaker, UNTUNED]
        module = tuning.module(self._opened(tuning.speaker, path), trained)
        module.attach(tuning.data(module, self.planner.limit))
        run, start, config = self.planner.new_run(module), module.stored, self.config
        assert start is not None
        rewards = {name: reward | {"checkpoint": None} for name, reward in tuning.rewards.items()}
        node = tuning.node | {
            "optimizer": config.optimizer,
            "scheduler": config.scheduler,
            "rewards": rewards,
        }
        node["paid_by"] = list(map(digest_of, module.rewards.listeners))
        module.data.origin["backbone"] = start.training.get("backbone")
        settings = {"tuning": tuning.node, "rewards": tuning.rewards}
        if not self.planner.recorded(
            run, node, settings | {"models": {module.name: start.model_config}}, start
        ):
            log.info("Tuning %s on %s.", module.name, ", ".join(module.rewards.named))
        if not trained:
            self._prepare([run])
        return self.planner.identified(run, node, start)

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
        return classes(self.planner.node(speaker))[0].load_from_checkpoint(path, finetune_after=None)
