"""The part of a session that knows its data set: which it is, with which options, and what it holds."""

import logging
import shlex
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from pragdiv.config.building import build, users_classes
from pragdiv.config.hydra_internals import Node
from pragdiv.config.job import PICTURES
from pragdiv.data.given import GAMES
from pragdiv.data.locations import absolute, data_files
from pragdiv.data.module import GameDataModule
from pragdiv.data.truth import Truth
from pragdiv.data.user_files.columns import share_out
from pragdiv.errors import UserError, require_members
from pragdiv.evaluation.data_options import NOT_INHERITED, file_options, inherited_node, is_plain, with_share
from pragdiv.evaluation.run_session import RunSession
from pragdiv.games import Game, Id, Referent, shown_referents
from pragdiv.progress import say_once
from pragdiv.scripts import command
from pragdiv.storage.cells import flattened
from pragdiv.vision.backbone_sources import BUILT_IN

log = logging.getLogger(__name__)


class CorpusSession(RunSession):
    def adopt_decoder_defaults(self) -> None:
        """Give the decoder the data set's defaults, without reading the data."""
        # Faults in the data's options are reported by whatever needs the data, if anything does.
        with suppress(UserError):
            if defaults := getattr(self.unread_data, "decoder_defaults", None):
                self.config = self.config.with_defaults(defaults)

    @property
    def unread_data(self) -> GameDataModule:
        """The data set, without fetching or reading anything."""
        return build(self.data_node, cache=self.guarded_cache, runtime=self.runtime_for(self.data_node))

    @cached_property
    def dataset(self) -> str:
        if self.config.images is not None:
            return PICTURES
        name = self.config.choices.get("dataset") or str(self.run.get("dataset", "shapes"))
        if not name.replace("+", "").replace("-", "_").isidentifier():
            raise UserError(f"{self.checkpoint} names no data set that pragdiv knows. Give dataset=.")
        return name

    @property
    def models_dataset(self) -> str:
        """The data set whose trained listeners may serve. A notebook's own games may name a related one."""
        return self.data_node.get("related", GAMES) if self.dataset == GAMES else self.dataset

    @cached_property
    def data_node(self) -> Node:
        node = self._inherited_data_node
        return with_share(node, self.columns.get("dataset", {})) if "columns" in node else node

    @cached_property
    def columns(self) -> dict[str, Node]:
        """The part of `columns` that is for each of the user's files, with its part of `where`."""
        data, listeners = self._inherited_data_node, self.config.listeners.values()
        files = {"dataset": "columns" in data and data.get("file"), "predictions": self.config.predictions}
        files["answers"] = next((node["answers"] for node in listeners if "answers" in node), None)
        named = (self.config.columns or {}) | {"where": self.config.where}
        return share_out(named, {use: absolute(path) for use, path in files.items() if path})

    @property
    def data_pins(self) -> Node:
        """The overrides that give another session this data, whichever checkpoint that one has."""
        node = self.data_node
        plain = {key: value for key, value in node.items() if key not in NOT_INHERITED and is_plain(value)}
        pins = plain | flattened(node.get("columns", {}), "columns.") if self.dataset != PICTURES else {}
        return {f"dataset.{key}": value for key, value in pins.items() if value is not None}

    @cached_property
    def data(self) -> GameDataModule:
        if not self.config.choices.get("dataset") and self.dataset != PICTURES:
            say_once(log, f"Data set: {self.dataset}")
        return self._data[1]

    @property
    def data_options(self) -> Node:
        """The data set's options as a checkpoint records them, with absolute paths."""
        paths = {file.key: file.path for file in data_files(self.data)}
        paths["root"] = getattr(self.data, "root", None)  # type: ignore[assignment]
        return {
            key: str(paths[key]) if value and paths.get(key) else value
            for key, value in (self.data_node | dict(self.data.settled_options)).items()
            if key not in NOT_INHERITED and (is_plain(value) or (key == "columns" and value))
        }

    @property
    def answers_options(self) -> Node:
        """The arguments that say how a listener's file of answers is read."""
        one_cell = self.config.predictions and self.config.command != "sweep"
        return file_options(self.columns.get("answers", {})) | ({"one_cell": True} if one_cell else {})

    @cached_property
    def truth(self) -> Truth | None:
        """What the pictures hold. It is downloaded only if the user has named the metrics."""
        truth = self.data.truth(fetch="metrics" in self.config.given)
        return truth and self._kept("truth", [self._data[0], truth.digest], lambda: truth)

    @cached_property
    def targets(self) -> dict[Id, Referent]:
        return self.data.corpus.targets()

    def fetch_pictures(self, games: Sequence[Game], download: bool = True) -> None:
        """Make the games' pictures exist. The data set is asked only for those that it draws or lacks."""
        files = {
            referent: Path(file) for referent in shown_referents(games) for file in referent.content.files
        }
        is_drawn = {referent: file.is_relative_to(self.cache.root) for referent, file in files.items()}
        if asked := [r for r, file in files.items() if is_drawn[r] or (download and not file.is_file())]:
            self.data.fetch_images(asked)

    def training_command(self, model: str | None = None) -> str:
        dataset = self.models_dataset
        named = {PICTURES: [], GAMES: ["dataset=custom", "dataset.file=FILE"]}.get(
            dataset, [f"dataset={dataset}"]
        )
        node, words = self.data_node, [*named, *([f"model={model}"] if model else [])]
        words += [f"data_root={node['root']}"] if node.get("root", "data") != "data" else []
        keys = ("train", "test", "unseen") if dataset == "tangrams" else ("file", "where", "box_unit")
        words += [f"dataset.{key}={node[key]}" for key in keys if node.get(key)]
        words += [f"dataset.columns.{role}={name}" for role, name in node.get("columns", {}).items()]
        has_backbone = model == "detector" and self.run.get("backbone") not in BUILT_IN
        words += [f"backbone={self.run['backbone']}"] if self.run.get("backbone") and not has_backbone else []
        words += [f"output_root={self.config.output_root}"] if "output_root" in self.config.given else []
        return f"{command('train')} {shlex.join(words)}"

    @cached_property
    def _inherited_data_node(self) -> Node:
        return inherited_node(self.config, self.dataset, self.run)

    @cached_property
    def _data(self) -> tuple[str, GameDataModule]:
        """The data set and its key. One whose files are unknown is kept for one run only."""
        node, is_users = self.data_node, bool(users_classes(self.data_node))
        cache = self.guarded_cache if is_users else self.cache
        unread = build(node, cache=cache, runtime=self.runtime_for(node))
        require_members(unread, GameDataModule, "read")
        files = None if is_users else unread.sources()
        version = self.guarded_cache.author if files is None else [(str(file), file) for file in files]
        key = self.cache.key(node, version, str(Path.cwd()))
        return key, self._kept("data", [key], lambda: unread)
