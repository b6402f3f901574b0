"""Settings in; data, speaker, listeners and metrics out. What the user left out comes from the newest run."""

import logging
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pragdiv.config import PICTURES
from pragdiv.errors import UserError
from pragdiv.hydra_internals import Node
from pragdiv.listeners.base import Listener, RankingListener
from pragdiv.metrics.base import Metric
from pragdiv.progress import say_once
from pragdiv.session.building import Memory, build, classes, is_node, takes
from pragdiv.session.data import DataSession
from pragdiv.storage.runs import model_file, newest_model

# So that the keys of texts do not hold the report's code, and a file is scored without torch.
if TYPE_CHECKING:
    from pragdiv.reporting.tracking import Tracker
    from pragdiv.speakers.adaptive import AdaptiveSpeaker
    from pragdiv.speakers.base import Speaker

__all__ = ["Memory", "Session", "build", "classes", "is_node"]

log = logging.getLogger(__name__)

PRETRAINED = "pragdiv.speakers.pretrained.PretrainedSpeaker"


class Session(DataSession):
    @cached_property
    def tracker(self) -> "Tracker":
        return self._kept("tracker", [self.config.logger], lambda: build(self.config.logger))

    @cached_property
    def speaker_node(self) -> Node | None:
        """None for a speaker that pragdiv trained."""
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
    def speaker(self) -> "Speaker":
        from pragdiv.speakers.base import complete_speaker
        from pragdiv.vision.backbone_sources import backbone_name

        config, path = self.config, self.checkpoint
        if node := self.speaker_node:
            make = partial(self._model, node, config.speaker, runtime=self.runtime)
            return self._kept("speaker", [self.key(node)], lambda: complete_speaker(make()), on_device=True)
        if path is None:
            raise UserError(
                f"There is no finished speaker for {self.dataset} under {config.path('output_root')}. "
                f"Train one with `{self._training_command()}`, or give checkpoint= or speaker=."
            )
        say_once(log, f"Speaker: {path}")
        speaker = self._trained_speaker(path, "speaker")
        own, asked = speaker.settings["backbone"], config.backbone
        if "backbone" in config.given and asked and backbone_name(asked) != own:
            raise UserError(
                f"{path} was trained on {own}, not {asked}. Remove backbone=, or give another checkpoint=."
            )
        return speaker

    @cached_property
    def metric_nodes(self) -> dict[str, Node]:
        extra = () if "metrics" in self.config.given else self.data.extra_metrics
        nodes = {name: self.config.option("metrics", name)[name] for name in extra}
        return (self.config.metrics or {}) | nodes

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        def metric(node: Node) -> Metric:
            offered = self.runtime_for(node)
            return self._kept("metric", [self.key(node)], lambda: build(node, **offered), bool(offered))

        metrics = {name: metric(node) for name, node in self.metric_nodes.items()}
        if (lacking := [name for name, own in metrics.items() if own.needs_truth]) and self.truth is None:
            if "metrics" in self.config.given:
                raise UserError(
                    f"{lacking[0]} needs to know what the pictures hold, as coco and the built-in data do, "
                    f"and {self.dataset} does not. Take it out of metrics=, or use fit."
                )
            return {name: own for name, own in metrics.items() if name not in lacking}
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
        """By name. None stands for one that cannot judge this cell."""
        metrics = self.metrics.values()
        # Truthfulness alone takes a listener that was named or costs little, as it needs no pixels otherwise.
        at_hand = any(own.needs_truth for own in metrics) and (
            self.config.listeners or self.data.default_listener
        )
        if not at_hand and not any(metric.needs_listener for metric in metrics):
            return {}
        return {name: self._judge(name, node) for name, node in self.listener_nodes.items()}

    @property
    def listener(self) -> Listener | None:
        """The first, whose score is plain `accuracy`."""
        return next(iter(self.listeners.values()), None)

    @property
    def needs_pixels(self) -> bool:
        """For scoring."""
        return any(own and own.needs_pixels for own in (*self.listeners.values(), *self.metrics.values()))

    @property
    def scores_on_device(self) -> bool:
        nodes = self.metric_nodes.values()
        return bool(self.listeners or self.distractor_encoder) or any(takes(own, "runtime") for own in nodes)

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
            command = self._training_command(node["trained"])
            other = "" if name == "detector" else ", or use guide=siglip"
            raise UserError(f"guide={name} is not trained yet. Run `{command}`{other}.")
        if not isinstance(guide, RankingListener):
            raise UserError(f"guide={name} cannot rank referents. Choose vse, siglip or clip.")
        return guide

    def trained_listener(self, node: Node, role: str) -> Path | None:
        """The given one, else the one of the speaker's run, else the data set's newest."""
        model, given = node.get("trained"), getattr(self.config, f"{role}_checkpoint")
        nodes = self.listener_nodes.values() if role == "listener" else [node]
        trained = [own["trained"] for own in nodes if own.get("trained")]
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
        own_judge = self.dataset == PICTURES and self._beside("vse")
        return self.data.default_listener or (
            "vse" if own_judge or self.data.corpus.task == "reg" else "siglip"
        )

    def _with_literal(self, node: Node) -> Node:
        """A pragmatic listener needs training where its literal one does."""
        if "literal" not in node:
            return node
        from pragdiv.listeners.reasoning import NOT_LITERAL, Bayes, Pragmatic

        if not _is(node, Pragmatic):
            return node
        literal = self.config.option("listener", str(node["literal"] or self._usual_listener))
        if _is(literal, Bayes):
            raise UserError(NOT_LITERAL)
        return node | {"literal": literal} | {key: literal[key] for key in literal.keys() & {"trained"}}

    def _trained_speaker(self, path: Path, kind: str) -> "AdaptiveSpeaker":
        from pragdiv.speakers.adaptive import AdaptiveSpeaker

        key = [AdaptiveSpeaker, path, reset := self.config.sentinel_reset]
        return self._kept(kind, key, lambda: AdaptiveSpeaker.load(path, self.runtime, reset), on_device=True)

    def _reasoner(self, node: Node, role: str, name: str | None) -> Listener | None:
        """It is cheap to make, and its models are kept by themselves."""
        other = node["speaker"] and model_file(str(node["speaker"]), "adaptive", "listener.speaker")
        models: Node = {
            "speaker": self._trained_speaker(other, "imagined speaker") if other else self.speaker
        }
        if "literal" in node:
            models["literal"] = self._listener(node["literal"], role, None)
        own = {key: value for key, value in node.items() if key not in ("trained", *models)}
        return self._model(own, name, runtime=self.runtime, **models) if all(models.values()) else None

    def _judge(self, name: str, node: Node) -> Listener | None:
        if self.config.baseline and "answers" in node:  # nobody was asked about these texts
            return None
        if (listener := self._listener(node, "listener", name)) is None:
            remedy = f"Train one with `{self._training_command(node['trained'])}`."
            if len(self.listener_nodes) > 1:
                raise UserError(f"The listener {name} is not trained yet. {remedy}")
            say_once(log, f"Accuracy is null, since no listener is trained yet. {remedy}", logging.WARNING)
        return listener

    def _beside(self, model: str) -> Path | None:
        """A listener of the speaker's run. For a user's pictures, whichever data that was trained on."""
        path = self.checkpoint and self.checkpoint.with_name(f"{model}.ckpt")
        fits = (
            not self.config.speaker if self.dataset == PICTURES else self.run.get("dataset") == self.dataset
        )
        return path if path and fits and path.is_file() else None

    def _listener(self, node: Node, role: str, name: str | None) -> Listener | None:
        from pragdiv.listeners.reasoning import Bayes

        if _is(node, Bayes):
            return self._reasoner(node, role, name)
        path, offered = self.trained_listener(node, role), dict[str, Any](runtime=self.runtime)
        if node.get("trained"):
            if path is None:
                return None
            say_once(log, f"{role.capitalize()}: {path}")
            offered["checkpoint"] = path
        own = {key: value for key, value in node.items() if key != "trained"}
        if "answers" in own and (named := self.columns.get("answers")):
            own["columns"] = named
        return self._kept(
            "listener", [self.key(own), path], lambda: self._model(own, name, **offered), on_device=True
        )

    def _model(self, node: Node, name: str | None, **offered: Any) -> Any:
        """A user's speaker or listener need not name itself, or hash its own weights."""
        model = build(node, **offered)
        if not getattr(model, "digest", None):
            try:
                object.__setattr__(model, "digest", self.cache.key(model))
            except (RuntimeError, TypeError, ValueError) as error:
                remedy = "Give it a `digest`, a text that changes whenever its weights do."
                raise UserError(f"Cannot hash {node['_target_']} ({error}). {remedy}") from error
        if not getattr(model, "name", None):
            object.__setattr__(model, "name", name or type(model).__name__)
        return model


def _is(node: Node, kind: type) -> bool:
    target = classes(node)[0]
    return isinstance(target, type) and issubclass(target, kind)
