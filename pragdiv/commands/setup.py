"""From a request to an evaluation, with whatever the user left out taken from the newest run."""

import logging
import shlex
from functools import cached_property
from pathlib import Path
from typing import Any

from hydra.errors import HydraException
from hydra.utils import get_object

from pragdiv.commands.building import Node, build, once, targets
from pragdiv.commands.request import Request
from pragdiv.commands.resources import (
    dataset_node,
    listener_name,
    open_data,
    open_runtime,
    warn_of_slow_precision,
)
from pragdiv.data.distractors import build_games, resolve_context
from pragdiv.data.module import GameDataModule
from pragdiv.decoding.human import Human
from pragdiv.errors import UserError
from pragdiv.evaluation.cell import Evaluation
from pragdiv.evaluation.generation import Generator
from pragdiv.evaluation.sources import FileSource, HumanSource, Source, SpeakerSource
from pragdiv.games import Game
from pragdiv.listeners.base import Listener, RankingListener
from pragdiv.metrics.base import Metric
from pragdiv.progress import say_once
from pragdiv.speakers.adaptive import AdaptiveSpeaker
from pragdiv.speakers.base import Speaker
from pragdiv.storage.files import fingerprint
from pragdiv.storage.results import Record
from pragdiv.storage.runs import model_file, newest_model
from pragdiv.vision.backbone_sources import backbone_name
from pragdiv.vision.checkpoint import Checkpoint

log = logging.getLogger(__name__)

PRETRAINED = "pragdiv.speakers.pretrained.PretrainedSpeaker"


class Setup:
    def __init__(self, request: Request, device: str | None = None) -> None:
        self.request, self.runtime = request, open_runtime(request, device)
        if device is None:  # otherwise this only checks a job that will run elsewhere
            warn_of_slow_precision(self.runtime)
        if request["speaker"] and request["checkpoint"]:
            raise UserError("speaker= and checkpoint= each name what to evaluate. Give one of them.")
        if request["predictions"] and "decoder" in request.given:
            raise UserError("predictions= scores a file, so there is nothing to decode. Remove decoder=.")
        unused = [key for key in request.given if key.startswith("pretrained.") and not request["speaker"]]
        unused += [key for key in request.given & {"backbone", "sentinel_reset"} if request["speaker"]]
        if unused:
            raise UserError(
                f"{unused[0]} does not apply to this kind of speaker. Remove it, or change speaker=."
            )

    @cached_property
    def checkpoint(self) -> Path | None:
        """With `speaker=` or `predictions=`, it only supplies the data set and the listener."""
        if self.request["checkpoint"]:
            return model_file(str(self.request["checkpoint"]), "adaptive", "checkpoint")
        newest = newest_model(
            self.request.path("output_root"), "adaptive", self.request.choices.get("dataset")
        )
        return newest.path if newest else None

    @cached_property
    def run(self) -> Record:
        """How the checkpoint was trained."""
        if (path := self.checkpoint) is None:
            return {}
        return once(
            "run", self.runtime.cache.digest(path), lambda: Checkpoint.load(path, "adaptive").training
        )

    @cached_property
    def dataset(self) -> str:
        name = self.request.choices.get("dataset") or str(self.run.get("dataset", "shapes"))
        if not name.replace("+", "").replace("-", "_").isidentifier():
            raise UserError(f"{self.checkpoint} names no data set that pragdiv knows. Give dataset=.")
        return name

    @cached_property
    def data_node(self) -> Node:
        return dataset_node(self.request, self.dataset, self.run)

    @cached_property
    def data(self) -> GameDataModule:
        if not self.request.choices.get("dataset"):
            say_once(log, f"Data set: {self.dataset}")
        return open_data(self.data_node, self.runtime.cache)

    @cached_property
    def games(self) -> list[Game]:
        keys = ("split", "distractors", "distractor_source", "limit", "keep_single", "seed")
        values, cache = [self.request[key] for key in keys], self.runtime.cache
        return once(
            "games",
            [self.data_node, cache.root, values],
            lambda: build_games(self.data.corpus, cache, *values),
            keep=12,
        )

    @cached_property
    def speaker(self) -> Speaker:
        if self.request["speaker"]:
            node = self._pretrained_node(str(self.request["speaker"]))
            return once(
                "speaker", [node, self.runtime.key], lambda: build(node, runtime=self.runtime), keep=1
            )
        if (path := self.checkpoint) is None:
            raise UserError(
                f"There is no finished speaker for {self.dataset} under {self.request.path('output_root')}. "
                f"Train one with `{self._training_command()}`, or give checkpoint= or speaker=."
            )
        say_once(log, f"Speaker: {path}")
        reset = self.request["sentinel_reset"]
        key = [self.runtime.cache.digest(path), reset, self.runtime.key]
        speaker = once("speaker", key, lambda: AdaptiveSpeaker.load(path, self.runtime, reset), keep=1)
        own, asked = speaker.settings["backbone"], self.request["backbone"]
        if "backbone" in self.request.given and asked and backbone_name(str(asked)) != own:
            raise UserError(
                f"{path} was trained on {own}, not {asked}. Remove backbone=, or give another checkpoint=."
            )
        return speaker

    @cached_property
    def metrics(self) -> list[Metric]:
        nodes = (self.request["metrics"] or {}).values()
        return [once("metric", node, lambda: build(node), keep=16) for node in nodes]  # noqa: B023

    @cached_property
    def listener_node(self) -> Node:
        return self.request["listener"] or self.request.option(
            "listener", listener_name(self.request, self.data)
        )

    @cached_property
    def listener(self) -> Listener | None:
        if not any(metric.needs_listener for metric in self.metrics):
            return None
        if self.request["baseline"] and "answers" in self.listener_node:  # nobody was asked about these texts
            return None
        listener = self._listener(self.listener_node, "listener")
        if listener is None:
            command = self._training_command(self.listener_node["trained"])
            say_once(
                log,
                f"Accuracy is null, since no listener is trained yet. Train one with `{command}`.",
                logging.WARNING,
            )
        return listener

    @cached_property
    def guide(self) -> RankingListener:
        node = self.request.option("listener", str(self.request["guide"]))
        guide = self._listener(node, "guide")
        if guide is None:
            command = self._training_command(node["trained"])
            raise UserError(
                f"guide={self.request['guide']} is not trained yet. Run `{command}`, or use guide=siglip."
            )
        if not isinstance(guide, RankingListener):
            raise UserError(
                f"guide={self.request['guide']} cannot rank referents. Choose vse, siglip or clip."
            )
        return guide

    def trained_listener(self, node: Node, role: str) -> Path | None:
        """The given one, else the one of the speaker's run, else the data set's newest."""
        model, given = node.get("trained"), self.request[f"{role}_checkpoint"]
        if given and not model:
            raise UserError(f"{role}_checkpoint= is for a trained listener. Add {role}=vse, or remove it.")
        if given or not model:
            return model_file(str(given), model, f"{role}_checkpoint") if model else None
        beside = self.checkpoint and self.checkpoint.with_name(f"{model}.ckpt")
        if beside and beside.is_file() and self.run.get("dataset") == self.dataset:
            return beside
        newest = newest_model(self.request.path("output_root"), model, self.dataset)
        return newest.path if newest else None

    def source(self, decoder_node: Node | None = None) -> Source:
        if self.request["predictions"]:
            return FileSource(self.request.path("predictions"))
        node = decoder_node or self.request["decoder"]
        guide = self.guide if decoder_node is None and "guide" in self.request.parameters() else None
        decoder = build(node, runtime=self.runtime, **({"guide": guide} if guide else {}))
        if isinstance(decoder, Human):
            return HumanSource(decoder)
        modules = [get_object(target) for target in targets(node)]
        modules += [type(guide)] if guide else []
        identity = [_numbers_as_floats(node), self.runtime.cache.key(modules), guide and guide.digest]
        generator = Generator(self.speaker, self.runtime)
        return SpeakerSource(generator, decoder, identity, guide, self.request["allow_unknown"])

    def evaluation(self) -> Evaluation:
        """Checked, but nothing is decoded yet."""
        request, source = self.request, self.source()
        games, parameters = self.games, self._parameters(source)
        # A sweep's human row is measured against the vocabulary of the speaker that it stands beside.
        beside_speaker = isinstance(source, HumanSource) and request["checkpoint"]
        vocabulary = getattr(self.speaker, "vocabulary", None) if source.generator or beside_speaker else None
        config = request.settings | {"dataset": self.data_node, "listener": self.listener_node}
        evaluation = Evaluation(
            self.data,
            games,
            source,
            self.metrics,
            self.listener,
            vocabulary.words if vocabulary else None,
            self._settings(source),
            parameters,
            config,
        )
        evaluation.check()
        return evaluation

    def _parameters(self, source: Source) -> Record:
        if isinstance(source, FileSource):
            return {"predictions": str(source.path)}
        return self.request.parameters() | ({"guide_sha256": source.guide.digest} if source.guide else {})

    def _settings(self, source: Source) -> Record:
        request, corpus = self.request, self.data.corpus
        count, kind = resolve_context(
            corpus, request["split"], request["distractors"], request["distractor_source"]
        )
        settings = {
            "dataset": self.dataset,
            "task": corpus.task,
            "split": "+".join(corpus.split_names(request["split"])),
            "decoder": "predictions" if isinstance(source, FileSource) else request.choices["decoder"],
            "distractors": count,
            "distractor_source": kind,
            **{key: request[key] for key in ("seed", "limit", "keep_single", "precision")},
            "device": self.runtime.device.type,
            "count_restval": self.data.count_restval,
        }
        if isinstance(source, FileSource) and source.path.is_file():
            settings["predictions_sha256"] = self.runtime.cache.digest(source.path)
        if source.generator:
            # One hash lets the report keep apart speakers whose settings it has never heard of.
            shared = fingerprint(self.speaker.settings | {"training_seed": None})
            settings |= self.speaker.settings
            settings |= {"checkpoint_sha256": self.speaker.digest, "speaker_settings_sha256": shared}
        if source.generator and not request["speaker"]:
            settings |= {"checkpoint": str(self.checkpoint), "training_sha256": self.run.get("recipe_sha256")}
        return settings

    def _listener(self, node: Node, role: str) -> Listener | None:
        path, offered = self.trained_listener(node, role), dict[str, Any](runtime=self.runtime)
        if node.get("trained"):
            if path is None:
                return None
            say_once(log, f"{role.capitalize()}: {path}")
            offered["checkpoint"] = path
        key = [node, path and self.runtime.cache.digest(path), self.runtime.key]
        return once(
            "listener", key, lambda: build({k: v for k, v in node.items() if k != "trained"}, **offered)
        )

    def _pretrained_node(self, name: str) -> Node:
        options = {key: value for key, value in self.request["pretrained"].items() if value is not None}
        try:
            preset = self.request.option("speakers", name) if name.isidentifier() else None
        except HydraException:
            preset = None
        node = preset or {"_target_": PRETRAINED, "model": name}
        if "processor" in options:
            options["processor"] = node.get("processor", {}) | options["processor"]
        return node | options if node["_target_"] == PRETRAINED else node

    def _training_command(self, model: str | None = None) -> str:
        words = [f"dataset={self.dataset}", *([f"model={model}"] if model else [])]
        words += (
            [f"data_root={self.data_node['root']}"] if self.data_node.get("root", "data") != "data" else []
        )
        words += [f"dataset.file={self.data_node['file']}"] if self.data_node.get("file") else []
        words += [f"backbone={self.run['backbone']}"] if self.run.get("backbone") else []
        words += [f"output_root={self.request['output_root']}"] if "output_root" in self.request.given else []
        return f"python train.py {shlex.join(words)}"


def _numbers_as_floats(node: Any) -> Any:
    """`alpha=1` and `alpha=1.0` are one decoder. A seed stays exact."""
    if isinstance(node, dict):
        return {key: value if key == "seed" else _numbers_as_floats(value) for key, value in node.items()}
    return float(node) if type(node) is int else node
