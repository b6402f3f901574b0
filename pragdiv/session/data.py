"""The part of a session that needs no model: the run that it starts from, the data set and the games."""

import logging
import os
import shlex
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from pragdiv.config import PICTURES, Config
from pragdiv.data.columns import share_out
from pragdiv.data.distractors import build_games, resolve_context
from pragdiv.data.locations import absolute, data_files
from pragdiv.data.module import GameData, without_lightning
from pragdiv.data.predictions import default_split
from pragdiv.data.tables import column_name
from pragdiv.data.truth import Truth
from pragdiv.errors import UserError, require_members
from pragdiv.games import Game, Referent
from pragdiv.hydra_internals import Node
from pragdiv.progress import say_once
from pragdiv.session.building import Memory, build, classes, takes
from pragdiv.storage.cache import Cache
from pragdiv.storage.files import source_digest
from pragdiv.storage.keys import is_own, named_files
from pragdiv.storage.results import Record, canonical, group_column
from pragdiv.storage.runs import model_file, newest_model

if TYPE_CHECKING:  # Scoring a file needs no torch, so what imports it is imported where it is used.
    from pragdiv.vision.runtime import Runtime

log = logging.getLogger(__name__)
T = TypeVar("T")

# A checkpoint may say where its data was, but not which code reads it or what to contact.
NOT_INHERITED = ("_target_", "name", "download", "image_url")
VISUAL_ENCODER = "facebook/dinov2-small"
MAX_GROUPS, NO_GROUP = 200, "(none)"


class DataSession:
    """Each part is made when it is first asked for. `device` is for a job that will run elsewhere."""

    def __init__(self, config: Config, memory: Memory | None = None, device: str | None = None) -> None:
        self.config, self.memory, self._device = config, memory or Memory(), device
        if config.download is False:
            from huggingface_hub import constants

            os.environ["HF_HUB_OFFLINE"], constants.HF_HUB_OFFLINE = "1", True
        root = config.path("cache_root")
        self.cache = self.memory.get("cache", str(root), lambda: Cache(root, self.memory.for_command))
        if config.device not in ("auto", "cpu"):  # a device that cannot be used is refused at once
            _ = self.runtime

    @cached_property
    def runtime(self) -> "Runtime":
        from pragdiv.vision.devices import device_name, find_device
        from pragdiv.vision.runtime import Runtime

        config, runs_here = self.config, self._device is None
        runtime = Runtime(
            self.cache, find_device(self._device or config.device), config.precision, config.batch_size
        )
        if runs_here:
            say_once(log, f"Device: {device_name(runtime.device)}")
        if runs_here and runtime.emulates_bfloat16:
            message = "This processor lacks bfloat16, so precision=bf16 is slower here. Use precision=fp32."
            say_once(log, message, logging.WARNING)
        return runtime

    def runtime_for(self, node: Node) -> dict[str, "Runtime"]:
        return {"runtime": self.runtime} if takes(node, "runtime") else {}

    def key(self, node: Node) -> str:
        """Of a node's settings, the code of its classes, and the content of the files that it names."""
        return self.cache.key(canonical(node), classes(node), named_files(node))

    def users_code(self, node: Node) -> str | None:
        """Of its classes and files alone. None if the classes are ours, which account for their own files."""
        own = classes(node)
        return None if all(is_own(one.__module__) for one in own) else self.cache.key(own, named_files(node))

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

        def load() -> Record:
            from pragdiv.vision.checkpoint import Checkpoint

            return Checkpoint.load(path, "adaptive").training

        return self._kept("run", [path], lambda: self.cache.get("runs", [path, source_digest()], load))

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
        data, listeners = self._inherited_data_node, self.config.listeners.values()
        files = {"dataset": "columns" in data and data.get("file"), "predictions": self.config.predictions}
        files["answers"] = next((node["answers"] for node in listeners if "answers" in node), None)
        return share_out(self.config.columns or {}, {use: absolute(own) for use, own in files.items() if own})

    @cached_property
    def data(self) -> GameData:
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
        context = (self.split, config.distractors, config.distractor_source)
        values = (*context, config.limit, config.keep_single, config.seed)
        make = partial(build_games, data.corpus, self.cache, *values, pool_size=config.distractor_pool)
        if self.distractor_encoder:  # not kept, since these games follow the pictures' content
            return make(embed=self._embed)
        return self._kept("games", [self._data[0], build_games, values, config.distractor_pool], make)

    @cached_property
    def by(self) -> str | None:
        """The property that divides the items. by=null turns a data set's own off."""
        given = self.config.by or "by" in self.config.given
        return (self.config.by and column_name(self.config.by)) if given else self.data.default_by

    def groups(self, games: Sequence[Game]) -> dict[str, list[str]]:
        """Each game's value of `by`, as a column of the items."""
        if not self.by:
            return {}
        known = self.data.item_property(self.by)
        values = [known.get(game.id) or NO_GROUP for game in games]
        if (count := len(set(values))) > MAX_GROUPS:
            raise UserError(
                f"by={self.by} makes {count:,} groups. Choose a property with up to {MAX_GROUPS}."
            )
        return {group_column(self.by): values}

    @cached_property
    def distractor_encoder(self) -> str | None:
        """None unless the distractors are visual. What needs no download goes on without one."""
        config, data = self.config, self.data
        _, source = resolve_context(data.corpus, self.split, config.distractors, config.distractor_source)
        if source != "visual":
            if config.distractor_encoder:
                raise UserError(
                    "distractor_encoder= is for distractor_source=visual. Add that, or remove it."
                )
            return None
        from pragdiv.vision.backbone_sources import BUILT_IN

        at_hand = (data.default_backbone, None if config.speaker else self.run.get("backbone"))
        built_in = next((own for own in at_hand if own in BUILT_IN), None)
        return config.distractor_encoder or built_in or VISUAL_ENCODER

    @cached_property
    def truth(self) -> Truth | None:
        """Fetched only for those who have named their metrics."""
        truth = self.data.truth(fetch="metrics" in self.config.given)
        return truth and self._kept("truth", [self._data[0], truth.digest], lambda: truth)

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
    def _data(self) -> tuple[str, GameData]:
        node = self.data_node
        if self.memory.for_command:  # a notebook may hand its data to a Trainer
            node = node | {"_target_": without_lightning(node["_target_"])}
        unread = build(node, cache=self.cache, **self.runtime_for(node))
        require_members(unread, GameData, "read")
        sources = unread.sources()
        files = [path for path in named_files(node) if path.is_file()] if sources is None else sources
        key = self.cache.key(node, classes(node), files, list(map(str, files)), str(Path.cwd()))
        return key, self._kept("data", [key], lambda: unread, on_device=takes(node, "runtime"))

    def _embed(self, referents: Sequence[Referent]) -> np.ndarray:
        from pragdiv.vision.backbone_sources import load_backbone
        from pragdiv.vision.features import Embeddings

        self.data.fetch_images(referents)
        name = str(self.distractor_encoder)
        say_once(log, f"Finding the distractors among {len(referents):,} pictures with {name}")
        backbone = self._kept("encoder", [name, named_files(name)], lambda: load_backbone(name))
        return Embeddings(backbone, self.runtime)(referents)

    def _kept(self, kind: str, key: Iterable[Any], make: Callable[[], T], on_device: bool = False) -> T:
        how = [str(self.runtime.device), self.runtime.key, self.runtime.batch_size] if on_device else []
        return self.memory.get(kind, self.cache.key(*key, str(self.cache.root), how), make)

    def _training_command(self, model: str | None = None) -> str:
        from pragdiv.vision.backbone_sources import BUILT_IN

        named = [] if self.dataset == PICTURES else [f"dataset={self.dataset}"]
        node, words = self.data_node, [*named, *([f"model={model}"] if model else [])]
        words += [f"data_root={node['root']}"] if node.get("root", "data") != "data" else []
        words += [f"dataset.file={node['file']}"] if node.get("file") else []
        words += [f"dataset.columns.{role}={name}" for role, name in node.get("columns", {}).items()]
        has_own = model == "detector" and self.run.get("backbone") not in BUILT_IN
        words += [f"backbone={self.run['backbone']}"] if self.run.get("backbone") and not has_own else []
        words += [f"output_root={self.config.output_root}"] if "output_root" in self.config.given else []
        return f"python train.py {shlex.join(words)}"


def _is_plain(value: object) -> bool:
    return value is None or isinstance(value, str | int | float)
