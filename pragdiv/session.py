"""Settings in; data, speaker, listeners and metrics out. What the user left out comes from the newest run."""

import inspect
import logging
import os
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from hydra.utils import get_object

from pragdiv.config import PICTURES, Config
from pragdiv.data.columns import share_out
from pragdiv.data.distractors import build_games, resolve_context
from pragdiv.data.locations import absolute, data_files
from pragdiv.data.module import GameDataModule
from pragdiv.data.predictions import default_split
from pragdiv.errors import UserError, nearest, require_members
from pragdiv.games import Game, Referent
from pragdiv.hydra_internals import Node
from pragdiv.listeners.base import Listener, RankingListener
from pragdiv.metrics.base import Metric
from pragdiv.progress import say_once
from pragdiv.reporting.tracking import Tracker
from pragdiv.speakers.adaptive import AdaptiveSpeaker
from pragdiv.speakers.base import Speaker, complete_speaker
from pragdiv.storage.cache import Cache
from pragdiv.storage.keys import is_own, named_files
from pragdiv.storage.results import Record, canonical
from pragdiv.storage.runs import model_file, newest_model
from pragdiv.vision.backbone_sources import backbone_name, load_backbone
from pragdiv.vision.checkpoint import Checkpoint
from pragdiv.vision.devices import device_name, find_device
from pragdiv.vision.features import Embeddings
from pragdiv.vision.runtime import Runtime

log = logging.getLogger(__name__)
T = TypeVar("T")

PRETRAINED = "pragdiv.speakers.pretrained.PretrainedSpeaker"
# A checkpoint may say where its data was, but not which code reads it or what to contact.
NOT_INHERITED = ("_target_", "name", "download", "image_url")
VISUAL_ENCODER = "facebook/dinov2-small"
KEPT = {"speaker": 1, "encoder": 1, "listener": 4, "data": 4}  # and 16 of each lighter kind


class Memory:
    """What the sessions of one command or one Lab share: the last used of each kind, under `Cache.key`."""

    def __init__(self) -> None:
        self._kept: dict[str, dict[str, Any]] = defaultdict(dict)
        self._pictures: dict[str, str] = {}

    def get(self, kind: str, key: str, make: Callable[[], T]) -> T:
        kept = self._kept[kind]
        kept[key] = kept.pop(key) if key in kept else make()
        while len(kept) > KEPT.get(kind, 16):
            del kept[next(iter(kept))]
        return kept[key]

    def notice_pictures(self, digests: Mapping[str, str]) -> None:
        """A user's class may remember a picture by its path, so none is kept once a picture has changed."""
        if any(self._pictures.get(path, digest) != digest for path, digest in digests.items()):
            for kind in ("speaker", "listener", "metric"):
                self._kept[kind].clear()
        self._pictures |= digests


class Session:
    """Each part is made when it is first asked for. `device` is for a job that will run elsewhere."""

    def __init__(self, config: Config, memory: Memory | None = None, device: str | None = None) -> None:
        self.config, self.memory = config, memory or Memory()
        if config.download is False:
            from huggingface_hub import constants

            os.environ["HF_HUB_OFFLINE"], constants.HF_HUB_OFFLINE = "1", True
        root = config.path("cache_root")
        self.cache = self.memory.get("cache", str(root), lambda: Cache(root))
        found = find_device(device or config.device)
        self.runtime = Runtime(self.cache, found, config.precision, config.batch_size)
        if device is None:
            say_once(log, f"Device: {device_name(found)}")
        if device is None and self.runtime.emulates_bfloat16:
            message = "This processor lacks bfloat16, so precision=bf16 is slower here. Use precision=fp32."
            say_once(log, message, logging.WARNING)

    def key(self, node: Node) -> str:
        """Of a node's settings, the code of its classes, and the content of the files that it names."""
        return self.cache.key(canonical(node), classes(node), named_files(node))

    def users_code(self, node: Node) -> str | None:
        """Of its classes and files alone. None if the classes are ours, which account for their own files."""
        own = classes(node)
        return None if all(is_own(one.__module__) for one in own) else self.cache.key(own, named_files(node))

    @cached_property
    def tracker(self) -> Tracker:
        return self._kept("tracker", [self.config.logger], lambda: build(self.config.logger))

    @cached_property
    def checkpoint(self) -> Path | None:
        """With `speaker=` or `predictions=`, it only supplies the data set and the listener."""
        if self.config.checkpoint:
            return model_file(self.config.checkpoint, "adaptive", "checkpoint")
        if self.config.command == "train":
            return None
        trained_on = None if self.config.images is not None else self.config.choices.get("dataset")
        newest = newest_model(self.config.path("output_root"), "adaptive", trained_on)
        return newest.path if newest else None

    @cached_property
    def run(self) -> Record:
        """How the checkpoint was trained."""
        if (path := self.checkpoint) is None:
            return {}
        return self._kept("run", [path], lambda: Checkpoint.load(path, "adaptive").training)

    @cached_property
    def dataset(self) -> str:
        if self.config.images is not None:
            return PICTURES
        name = self.config.choices.get("dataset") or str(self.run.get("dataset", "shapes"))
        if not name.replace("+", "").replace("-", "_").isidentifier():
            raise UserError(f"{self.checkpoint} names no data set that pragdiv knows. Give dataset=.")
        return name

    @cached_property
    def data_node(self) -> Node:
        node = self._inherited_data_node
        if "columns" not in node:
            return node
        same_file = self.run.get("dataset") == self.dataset and "dataset.file" not in self.config.given
        inherited = self.run.get("data", {}).get("columns", {}) if same_file else {}
        own = {role: name for role, name in (node["columns"] or {}).items() if name is not None}
        return node | {"columns": inherited | self.columns.get("dataset", {}) | own}

    @cached_property
    def columns(self) -> dict[str, Node]:
        """The part of `columns` that is for each of the user's files."""
        data, listener = self._inherited_data_node, self.config.listener or {}
        files = {"dataset": "columns" in data and data.get("file"), "predictions": self.config.predictions}
        files["answers"] = listener.get("answers")
        return share_out(self.config.columns or {}, {use: absolute(own) for use, own in files.items() if own})

    @cached_property
    def _inherited_data_node(self) -> Node:
        config, given, options = self.config, self.config.given, self.run.get("data", {})
        node = dict(config.dataset or config.option("dataset", self.dataset))
        stated = "data_root" in given or ("root" in node and "PRAGDIV_DATA" in os.environ)
        if stated and not config.path("data_root").is_dir() and config.download is not True:
            raise UserError(
                f"data_root={config.data_root} is not a folder. Correct it, or add download=true to create "
                "it and fetch the data."
            )
        fixed = {*NOT_INHERITED, "root", *(key.removeprefix("dataset.") for key in given if "." in key)}
        if config.as_authors or given & {"as_authors", "count_restval"}:
            fixed.add("count_restval")
        if self.run.get("dataset") == self.dataset:
            node |= {k: v for k, v in options.items() if k in node and k not in fixed and _is_plain(v)}
        inherits_root = "root" in node and not stated and "dataset.root" not in given
        if inherits_root and os.path.isdir(root := str(options.get("root"))):  # noqa: PTH112
            node["root"] = root
        if node.get("count_restval", True) is None:
            node["count_restval"] = not config.as_authors
        return node

    @cached_property
    def data(self) -> GameDataModule:
        if not self.config.choices.get("dataset") and self.dataset != PICTURES:
            say_once(log, f"Data set: {self.dataset}")
        return self._data[1]

    @property
    def data_options(self) -> Node:
        """As a checkpoint records them, with absolute paths."""
        paths = {file.key: file.path for file in data_files(self.data)}
        paths["root"] = getattr(self.data, "root", None)  # type: ignore[assignment]
        return {
            key: str(paths[key]) if value and paths.get(key) else value
            for key, value in self.data_node.items()
            if key not in NOT_INHERITED and (_is_plain(value) or (key == "columns" and value))
        }

    @cached_property
    def split(self) -> Any:
        """As it was set, except for predictions for a whole file that has no splits."""
        config, named = self.config, self.columns.get("predictions")
        if not config.predictions or "split" in config.given or config.split != "test":
            return config.split
        return default_split(config.path("predictions"), self.data.corpus, named)

    @cached_property
    def games(self) -> list[Game]:
        config, data = self.config, self.data
        names = ("distractors", "distractor_source", "limit", "keep_single", "seed")
        values = [self.split, *(getattr(config, name) for name in names)]
        if self.distractor_encoder:  # not kept, since these games follow the pictures' content
            return build_games(data.corpus, self.cache, *values, embed=self._embed)  # type: ignore[misc]
        key = [self._data[0], build_games, values]
        return self._kept("games", key, lambda: build_games(data.corpus, self.cache, *values))

    @cached_property
    def distractor_encoder(self) -> str | None:
        """None unless the distractors are visual. What needs no download goes on without one."""
        config, data = self.config, self.data
        if (
            resolve_context(data.corpus, self.split, config.distractors, config.distractor_source)[1]
            != "visual"
        ):
            if config.distractor_encoder:
                raise UserError(
                    "distractor_encoder= is for distractor_source=visual. Add that, or remove it."
                )
            return None
        tiny = "tiny" in (data.default_backbone, None if config.speaker else self.run.get("backbone"))
        return config.distractor_encoder or ("tiny" if tiny else VISUAL_ENCODER)

    def _embed(self, referents: Sequence[Referent]) -> np.ndarray:
        self.data.fetch_images(referents)
        name = str(self.distractor_encoder)
        say_once(log, f"Finding the distractors among {len(referents):,} pictures with {name}")
        backbone = self._kept("encoder", [name, named_files(name)], lambda: load_backbone(name))
        return Embeddings(backbone, self.runtime)(referents)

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

    @cached_property
    def speaker(self) -> Speaker:
        config, path = self.config, self.checkpoint
        if node := self.speaker_node:
            make = partial(self._model, node, config.speaker, runtime=self.runtime)
            return self._kept("speaker", [self.key(node)], lambda: complete_speaker(make()))
        if path is None:
            raise UserError(
                f"There is no finished speaker for {self.dataset} under {config.path('output_root')}. "
                f"Train one with `{self._training_command()}`, or give checkpoint= or speaker=."
            )
        say_once(log, f"Speaker: {path}")
        key = [AdaptiveSpeaker, path, reset := config.sentinel_reset]
        speaker = self._kept("speaker", key, lambda: AdaptiveSpeaker.load(path, self.runtime, reset))
        own, asked = speaker.settings["backbone"], config.backbone
        if "backbone" in config.given and asked and backbone_name(asked) != own:
            raise UserError(
                f"{path} was trained on {own}, not {asked}. Remove backbone=, or give another checkpoint=."
            )
        return speaker

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        def metric(node: Node) -> Metric:
            return self._kept("metric", [self.key(node)], lambda: build(node, runtime=self.runtime))

        return {name: metric(node) for name, node in (self.config.metrics or {}).items()}

    @cached_property
    def listener_node(self) -> Node:
        if self.config.listener:
            return self.config.listener
        own_judge = self.dataset == PICTURES and self._beside("vse")
        by_task = "vse" if own_judge or self.data.corpus.task == "reg" else "siglip"
        return self.config.option("listener", self.data.default_listener or by_task)

    @cached_property
    def listener(self) -> Listener | None:
        if not any(metric.needs_listener for metric in self.metrics.values()):
            return None
        if self.config.baseline and "answers" in self.listener_node:  # nobody was asked about these texts
            return None
        listener = self._listener(self.listener_node, "listener", self.config.choices.get("listener"))
        if listener is None:
            remedy = f"Train one with `{self._training_command(self.listener_node['trained'])}`."
            say_once(log, f"Accuracy is null, since no listener is trained yet. {remedy}", logging.WARNING)
        return listener

    @cached_property
    def guide_node(self) -> Node | None:
        name = None if self.config.predictions else self.config.parameters.get("guide")
        return self.config.option("listener", name) if name else None

    @cached_property
    def guide(self) -> RankingListener | None:
        if (node := self.guide_node) is None:
            return None
        guide = self._listener(node, "guide", name := self.config.parameters["guide"])
        if guide is None:
            command = self._training_command(node["trained"])
            raise UserError(f"guide={name} is not trained yet. Run `{command}`, or use guide=siglip.")
        if not isinstance(guide, RankingListener):
            raise UserError(f"guide={name} cannot rank referents. Choose vse, siglip or clip.")
        return guide

    def trained_listener(self, node: Node, role: str) -> Path | None:
        """The given one, else the one of the speaker's run, else the data set's newest."""
        model, given = node.get("trained"), getattr(self.config, f"{role}_checkpoint")
        if given and not model:
            raise UserError(f"{role}_checkpoint= is for a trained listener. Add {role}=vse, or remove it.")
        if given or not model:
            return model_file(given, model, f"{role}_checkpoint") if model else None
        if beside := self._beside(model):
            return beside
        newest = newest_model(self.config.path("output_root"), model, self.dataset)
        return newest.path if newest else None

    def _beside(self, model: str) -> Path | None:
        """A listener of the speaker's run. For a user's pictures, whichever data that was trained on."""
        path = self.checkpoint and self.checkpoint.with_name(f"{model}.ckpt")
        fits = (
            not self.config.speaker if self.dataset == PICTURES else self.run.get("dataset") == self.dataset
        )
        return path if path and fits and path.is_file() else None

    @cached_property
    def _data(self) -> tuple[str, GameDataModule]:
        node = self.data_node
        unread = build(node, cache=self.cache, runtime=self.runtime)
        require_members(unread, GameDataModule, "read")
        sources = unread.sources()
        files = [path for path in named_files(node) if path.is_file()] if sources is None else sources
        key = self.cache.key(node, classes(node), files, list(map(str, files)), str(Path.cwd()))
        return key, self._kept("data", [key], lambda: unread)

    def _listener(self, node: Node, role: str, name: str | None) -> Listener | None:
        path, offered = self.trained_listener(node, role), dict[str, Any](runtime=self.runtime)
        if node.get("trained"):
            if path is None:
                return None
            say_once(log, f"{role.capitalize()}: {path}")
            offered["checkpoint"] = path
        own = {key: value for key, value in node.items() if key != "trained"}
        if "answers" in own and (named := self.columns.get("answers")):
            own["columns"] = named
        return self._kept("listener", [self.key(own), path], lambda: self._model(own, name, **offered))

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

    def _kept(self, kind: str, key: Iterable[Any], make: Callable[[], T]) -> T:
        where = [str(self.cache.root), str(self.runtime.device), self.runtime.key, self.runtime.batch_size]
        return self.memory.get(kind, self.cache.key(*key, where), make)

    def _training_command(self, model: str | None = None) -> str:
        named = [] if self.dataset == PICTURES else [f"dataset={self.dataset}"]
        node, words = self.data_node, [*named, *([f"model={model}"] if model else [])]
        words += [f"data_root={node['root']}"] if node.get("root", "data") != "data" else []
        words += [f"dataset.file={node['file']}"] if node.get("file") else []
        words += [f"dataset.columns.{role}={name}" for role, name in node.get("columns", {}).items()]
        words += [f"backbone={self.run['backbone']}"] if self.run.get("backbone") else []
        words += [f"output_root={self.config.output_root}"] if "output_root" in self.config.given else []
        return f"python train.py {shlex.join(words)}"


def build(node: Mapping[str, Any], **offered: Any) -> Any:
    """Each target also gets those of `offered` that it has a parameter for, such as `runtime` or `cache`.

    Unlike Hydra's `instantiate`, this interprets no value, so text from a checkpoint stays text.
    """
    target, name = classes(node)[0], node["_target_"]
    if inspect.isabstract(target):
        lacking = ", ".join(sorted(target.__abstractmethods__))
        raise UserError(f"{name} lacks: {lacking}. See docs/extending.md.")
    signature = inspect.signature(target)
    arguments = {k: build(v, **offered) if is_node(v) else v for k, v in node.items() if k != "_target_"}
    arguments |= {key: value for key, value in offered.items() if key in signature.parameters}
    try:
        signature.bind(**arguments)
    except TypeError as error:
        unknown = [key for key in arguments if key not in signature.parameters]
        hint = f" {nearest(unknown[0], signature.parameters)}" if unknown else ""
        raise UserError(f"The config does not fit {name}: {error}.{hint}") from error
    return target(**arguments)


def is_node(value: object) -> bool:
    return isinstance(value, Mapping) and "_target_" in value


def classes(node: Any) -> list[Any]:
    """What each `_target_` in a node names, the outermost first."""
    try:
        own = [get_object(node["_target_"])] if is_node(node) else []
    except ImportError as error:
        name, cause = node["_target_"], str(error).splitlines()[0]
        raise UserError(f"Cannot import {name} ({cause}). Check the name and PYTHONPATH.") from error
    children = node.values() if isinstance(node, Mapping) else ()
    return own + [target for child in children for target in classes(child)]


def _is_plain(value: object) -> bool:
    return value is None or isinstance(value, str | int | float)
