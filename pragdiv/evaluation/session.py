"""The speaker, listeners and metrics that a config names. The rest comes from the newest run."""

import copy
import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pragdiv.config.building import (
    build,
    builds_a,
    classes,
    is_built_in,
    takes,
    users_classes,
    vouched_digests,
)
from pragdiv.config.hydra_internals import Node
from pragdiv.config.job import PICTURES
from pragdiv.decoding.human import Human
from pragdiv.errors import UserError
from pragdiv.evaluation.data_session import DataSession
from pragdiv.games import Utterance
from pragdiv.listeners.base import Listener, RankingListener
from pragdiv.listeners.reasoning import NOT_LITERAL, Bayes, Pragmatic
from pragdiv.metrics.base import Metric
from pragdiv.progress import say_once
from pragdiv.runtime import Runtime
from pragdiv.speakers.base import Speaker, complete_speaker
from pragdiv.storage.runs import model_file, newest_model
from pragdiv.tracking.trackers import Tracker
from pragdiv.vision.backbone_sources import backbone_name

log = logging.getLogger(__name__)

PRETRAINED = "pragdiv.speakers.pretrained.PretrainedSpeaker"


class Session(DataSession):
    """Everything that one cell needs. Loaded models are shared with other sessions of the same `memory`."""

    def with_decoder(self, name: str, **parameters: Any) -> Self:
        """Return a session with another decoder, and the same games and speaker."""
        other = copy.copy(self)
        other.config = self.config.with_decoder(name, **parameters)
        for stale in ("guide_node", "guide"):
            vars(other).pop(stale, None)
        return other

    @property
    def is_human(self) -> bool:
        return not self.config.predictions and builds_a(self.config.decoder, Human)

    @property
    def decodes(self) -> bool:
        return not self.config.predictions and not self.is_human

    @property
    def has_users_code(self) -> bool:
        nodes = [self.data_node, self.metric_nodes, self.listener_nodes, self.guide_node]
        return any(map(users_classes, nodes + [self.speaker_node, self.config.decoder] * self.decodes))

    def wrote(self, utterances: Sequence[Utterance]) -> bool:
        """Return whether this session's speaker decoded all these texts."""
        speakers = {utterance.origin and utterance.origin.speaker for utterance in utterances}
        has_speaker = bool(self.checkpoint or self.config.speaker)
        return None not in speakers and has_speaker and speakers == {self.speaker.digest}

    def vocabulary(self, decoded: bool) -> Sequence[str] | None:
        """Return the speaker's words, for its texts and for a sweep's human row, which stands beside them."""
        if not (decoded or (self.is_human and self.config.checkpoint and not self.memory.in_notebook)):
            return None
        return getattr(getattr(self.speaker, "vocabulary", None), "words", None)

    @cached_property
    def tracker(self) -> Tracker:
        return self._kept("tracker", [self.config.logger], lambda: build(self.config.logger))

    @cached_property
    def speaker_node(self) -> Node | None:
        """The node that `speaker=` names, or None for a speaker that pragdiv trained."""
        if not (name := self.config.speaker):
            return None
        options = {key: value for key, value in vars(self.config.pretrained).items() if value is not None}
        is_preset = name in self.config.catalogue.names("speakers")
        node = self.config.option("speakers", name) if is_preset else {"_target_": PRETRAINED, "model": name}
        if "processor" in options:
            options["processor"] = node.get("processor", {}) | options["processor"]
        return node | options if node["_target_"] == PRETRAINED else node

    @property
    def is_pretrained(self) -> bool:
        return (self.speaker_node or {}).get("_target_") == PRETRAINED

    @cached_property
    def speaker(self) -> Speaker:
        config, path = self.config, self.checkpoint
        if node := self.speaker_node:
            runtime = self._runtime_of_decoding(node)
            return complete_speaker(self._model("speaker", node, config.speaker, runtime))
        if path is None:
            raise UserError(
                f"There is no finished speaker for {self.dataset} under {config.path('output_root')}. "
                f"Train one with `{self.training_command()}`, or give checkpoint= or speaker=."
            )
        say_once(log, f"Speaker: {path}")
        speaker = self._trained_speaker(path, "speaker", self._runtime_of_decoding(None))
        trained_on, asked = speaker.settings.get("backbone"), config.backbone
        if "backbone" in config.given and asked and backbone_name(asked) != trained_on:
            raise UserError(
                f"{path} was trained on {trained_on}, not {asked}. Remove backbone=, or change checkpoint=."
            )
        return speaker

    @cached_property
    def metric_nodes(self) -> dict[str, Node]:
        extra = () if "metrics" in self.config.given else self.data.extra_metrics
        nodes = {name: self.config.option("metrics", name)[name] for name in extra}
        return (self.config.metrics or {}) | nodes

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        metrics = {name: self._metric(node) for name, node in self.metric_nodes.items()}
        if (
            lacking := [name for name, metric in metrics.items() if metric.needs_truth]
        ) and self.truth is None:
            if "metrics" in self.config.given:
                raise UserError(
                    f"{lacking[0]} needs to know what the pictures hold, as coco and the built-in data do, "
                    f"and {self.dataset} does not. Take it out of metrics=, or use fit."
                )
            return {name: metric for name, metric in metrics.items() if name not in lacking}
        return metrics

    @cached_property
    def listener_nodes(self) -> dict[str, Node]:
        nodes = self.config.listeners or {
            self._usual_listener: self.config.option("listener", self._usual_listener)
        }
        return {name: self._with_literal(node) for name, node in nodes.items()}

    @property
    def listener_node(self) -> Node:
        return next(iter(self.listener_nodes.values()))

    @cached_property
    def listeners(self) -> dict[str, Listener | None]:
        """The listeners by name. None stands for one that cannot judge this cell."""
        metrics = self.metrics.values()
        # Truthfulness alone takes a listener that was named or costs little, as it needs no pixels otherwise.
        at_hand = any(metric.needs_truth for metric in metrics) and (
            self.config.listeners or self.data.default_listener
        )
        if not at_hand and not any(metric.needs_listener for metric in metrics):
            return {}
        return {name: self._judge(name, node) for name, node in self.listener_nodes.items()}

    @property
    def listener(self) -> Listener | None:
        """The first listener, whose score is plain `accuracy`."""
        return next(iter(self.listeners.values()), None)

    @property
    def needs_pixels(self) -> bool:
        """Whether scoring looks at the pictures."""
        judges = *self.listeners.values(), *self.metrics.values()
        return any(judge and judge.needs_pixels for judge in judges)

    @property
    def scores_on_device(self) -> bool:
        nodes = self.metric_nodes.values()
        return bool(self.listeners or self.distractor_encoder) or any(
            takes(node, "runtime") for node in nodes
        )

    @cached_property
    def guide_node(self) -> Node | None:
        name = None if self.config.predictions else self.config.parameters.get("guide")
        return self._with_literal(self.config.option("listener", name)) if name else None

    @cached_property
    def guide(self) -> RankingListener | None:
        if (node := self.guide_node) is None:
            return None
        guide = self._listener(node, "guide", name := self.config.parameters["guide"])
        if guide is None:
            command = self.training_command(node["trained"])
            other = "" if name == "detector" else ", or use guide=siglip"
            raise UserError(f"guide={name} is not trained yet. Run `{command}`{other}.")
        if not isinstance(guide, RankingListener):
            raise UserError(f"guide={name} cannot rank referents. Choose vse, siglip or clip.")
        return guide

    def trained_listener(self, node: Node, role: str) -> Path | None:
        """Return the given checkpoint, else the one of the speaker's run, else the data set's newest."""
        model, given = node.get("trained"), getattr(self.config, f"{role}_checkpoint")
        nodes = self.listener_nodes.values() if role == "listener" else [node]
        trained = [each["trained"] for each in nodes if each.get("trained")]
        if given and not trained:
            raise UserError(f"{role}_checkpoint= is for a trained listener. Add {role}=vse, or remove it.")
        if not model:
            return None
        if given and model == trained[0]:
            return model_file(given, model, f"{role}_checkpoint")
        if beside := self._beside(model):
            return beside
        newest = newest_model(self.config.path("output_root"), model, self.dataset)
        return newest.path if newest else None

    @cached_property
    def _usual_listener(self) -> str:
        has_judge = self.dataset == PICTURES and self._beside("vse")
        is_trained = has_judge or self.data.corpus.task == "reg"
        return self.data.default_listener or ("vse" if is_trained else "siglip")

    def _with_literal(self, node: Node) -> Node:
        """A pragmatic listener needs training where its literal one does."""
        if "literal" not in node:
            return node
        if not builds_a(node, Pragmatic):
            return node
        literal = self.config.option("listener", str(node["literal"] or self._usual_listener))
        if builds_a(literal, Bayes):
            raise UserError(NOT_LITERAL)
        return node | {"literal": literal} | {key: literal[key] for key in literal.keys() & {"trained"}}

    def _runtime_of_decoding(self, node: Node | None) -> Runtime:
        """A user's decoder is handed the speaker and the guide, and may change them."""
        decoder = self.config.decoder
        return self.runtime_for(node, None if not decoder or is_built_in(classes(decoder)[0]) else decoder)

    def _trained_speaker(self, path: Path, kind: str, runtime: Runtime) -> Speaker:
        node = self.config.option("trained_speakers", self._about_speaker(path)[0])
        runtime = self.runtime_for(node) if users_classes(node) else runtime
        return complete_speaker(self._model(kind, node, None, runtime, checkpoint=path))

    def _metric(self, node: Node) -> Metric:
        run = users_classes(node) and self.guarded_cache.author  # a user's metric is kept for one run
        return self._kept("metric", [run], lambda: build(node, runtime=self.runtime_for(node)), node)

    def _reasoner(self, node: Node, role: str, name: str | None) -> Listener | None:
        """Build a listener that reasons about a speaker. That is cheap, since its models are kept."""
        other = node["speaker"] and model_file(str(node["speaker"]), self.speaker_kinds, "listener.speaker")
        speaker = self._trained_speaker(other, "imagined speaker", self.runtime) if other else self.speaker
        models: Node = {"speaker": speaker}
        if "literal" in node:
            models["literal"] = self._listener(node["literal"], role, None)
        if not all(models.values()):
            return None
        is_ours = all(is_built_in(type(model)) for model in models.values())
        runtime = self.runtime_for(node) if is_ours else replace(self.runtime, cache=self.guarded_cache)
        settings = {key: value for key, value in node.items() if key not in ("trained", *models)}
        reasoner = self._completed(settings, build(settings, runtime=runtime, **models), name)
        reasoner.is_vouched &= all(getattr(model, "is_vouched", True) for model in models.values())
        return reasoner

    def _judge(self, name: str, node: Node) -> Listener | None:
        if self.config.baseline and "answers" in node:  # nobody was asked about these texts
            return None
        if (listener := self._listener(node, "listener", name)) is None:
            remedy = f"Train one with `{self.training_command(node['trained'])}`."
            if len(self.listener_nodes) > 1:
                raise UserError(f"The listener {name} is not trained yet. {remedy}")
            say_once(log, f"Accuracy is null, since no listener is trained yet. {remedy}", logging.WARNING)
        return listener

    def _beside(self, model: str) -> Path | None:
        """Return the listener of the speaker's run, if it is for this data set or a user's pictures."""
        path = self.checkpoint and self.checkpoint.with_name(f"{model}.ckpt")
        is_for_data = self.run.get("dataset") == self.dataset
        fits = not self.config.speaker if self.dataset == PICTURES else is_for_data
        return path if path and fits and path.is_file() else None

    def _listener(self, node: Node, role: str, name: str | None) -> Listener | None:
        if builds_a(node, Bayes):
            return self._reasoner(node, role, name)
        path = self.trained_listener(node, role)
        if node.get("trained") and path is None:
            return None
        if path:
            say_once(log, f"{role.capitalize()}: {path}")
        settings = {key: value for key, value in node.items() if key != "trained"}
        settings |= self.answers_options if "answers" in settings else {}
        runtime = self._runtime_of_decoding(node) if role == "guide" else self.runtime_for(node)
        return self._model("listener", settings, name, runtime, **({"checkpoint": path} if path else {}))

    def _model(self, kind: str, node: Node, name: str | None, runtime: Runtime, **files: Path) -> Any:
        def make() -> Any:
            return self._completed(node | files, build(node, runtime=runtime, **files), name)

        return self._kept(kind, [files, runtime.cache.guarded], make, node)

    def _completed(self, node: Node, model: Any, name: str | None) -> Any:
        """Give a user's speaker or listener the name and the digest that it may lack."""
        object.__setattr__(model, "is_vouched", vouched_digests(node, model) is not None)
        if not getattr(model, "digest", None):
            object.__setattr__(model, "digest", self.cache.key(node, self.users_code(node)))
        if not getattr(model, "name", None):
            object.__setattr__(model, "name", name or type(model).__name__)
        return model
