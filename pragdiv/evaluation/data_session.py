"""The part of a session that needs no model: the run that it starts from, the data set and the games."""

import logging
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from pragdiv.config.building import build, classes, named_files, source_files, users_classes
from pragdiv.config.hydra_internals import Node
from pragdiv.config.job import PICTURES, Config
from pragdiv.config.supplied import supplied_in
from pragdiv.data.distractors import build_games, resolve_context
from pragdiv.data.given import GAMES
from pragdiv.data.locations import absolute, data_files
from pragdiv.data.module import GameDataModule
from pragdiv.data.truth import Truth
from pragdiv.data.user_files.columns import share_out
from pragdiv.data.user_files.predictions import Predictions
from pragdiv.data.user_files.rows import column_name
from pragdiv.errors import UserError, require_members
from pragdiv.evaluation.data_options import (
    NOT_INHERITED,
    file_options,
    inherited_node,
    is_plain,
    is_unrelated,
    with_share,
)
from pragdiv.evaluation.histories import placed, with_history
from pragdiv.evaluation.memory import Memory
from pragdiv.evaluation.seeding import seeded
from pragdiv.games import Game, Id, Referent, Utterance, shown_referents
from pragdiv.progress import say_once
from pragdiv.runtime import Runtime
from pragdiv.runtime.devices import device_name, find_device
from pragdiv.storage.cells import Record, canonical, flattened, group_column
from pragdiv.storage.runs import model_file, newest_model
from pragdiv.trained import Checkpoint
from pragdiv.vision.backbone_sources import BUILT_IN, load_backbone
from pragdiv.vision.features import Embeddings

log = logging.getLogger(__name__)
T = TypeVar("T")

VISUAL_ENCODER = "facebook/dinov2-small"
MAX_GROUPS, NO_GROUP = 200, "(none)"


class DataSession:
    """Makes each part when it is first asked for. `device` is for planning a job that runs elsewhere."""

    def __init__(self, config: Config, memory: Memory | None = None, device: str | None = None) -> None:
        self.config, self.memory, self._device = config, memory or Memory(), device
        self.cache = self.memory.cache(config.path("cache_root"))
        self.guarded_cache = self.memory.cache(self.cache.root, guarded=True)
        if config.device not in ("auto", "cpu"):  # a device that cannot be used is refused at once
            _ = self.runtime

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
    def runtime(self) -> Runtime:
        config, runs_here = self.config, self._device is None
        device, download = find_device(self._device or config.device), config.download is not False
        runtime = Runtime(self.cache, device, config.precision, config.batch_size, download)
        if runs_here:
            say_once(log, f"Device: {device_name(runtime.device)}")
        if runs_here and runtime.emulates_bfloat16:
            message = "This processor lacks bfloat16, so precision=bf16 is slower here. Use precision=fp32."
            say_once(log, message, logging.WARNING)
        return runtime

    def runtime_for(self, *nodes: Node | None) -> Runtime:
        """Return the runtime for what these nodes build. A user's class gets the guarded cache."""
        return (
            replace(self.runtime, cache=self.guarded_cache)
            if any(map(users_classes, nodes))
            else self.runtime
        )

    def key(self, node: Node | None) -> str:
        """Hash a node's settings and the files that it names. A user's class adds its source and the seed."""
        # Nothing is kept of a notebook's object, and hashing a large one takes time.
        code = None if supplied_in(node) else self.users_code(node)
        return self.cache.key(canonical(node), [code, self.config.seed] if code else named_files(node))

    def users_code(self, node: Node | None) -> str | None:
        """Hash the user's classes in `node` and the files that it names. Return None if all are built in."""
        targets = users_classes(node)
        files = [path for path in named_files(node) if path.is_file()]  # a folder could hold anything
        states = [each.version for each in supplied_in(node)]  # a notebook's code and objects are in no file
        return self.cache.key(list(map(source_files, targets)), files, *states) if targets else None

    @cached_property
    def checkpoint(self) -> Path | None:
        """The speaker's file. Beside `speaker=` or `predictions=`, it supplies only data and listener."""
        if self.config.checkpoint:
            return model_file(self.config.checkpoint, self.speaker_kinds, "checkpoint")
        if self.config.command == "train":
            return None
        trained_on = None if self.config.images is not None else self.config.choices.get("dataset")
        newest = newest_model(self.config.path("output_root"), self.speaker_kinds, trained_on)
        return newest.path if newest else None

    @cached_property
    def speaker_kinds(self) -> list[str]:
        return self.config.catalogue.names("trained_speakers")

    @cached_property
    def run(self) -> Record:
        """How the checkpoint was trained."""
        return self._about_speaker(self.checkpoint)[1] if self.checkpoint else {}

    def _about_speaker(self, path: Path) -> tuple[str, Record]:
        """Return which kind of speaker a checkpoint holds, and how it was trained."""

        def load() -> tuple[str, Record]:
            if (stored := Checkpoint.load(path)).model not in self.speaker_kinds:
                raise UserError(
                    f"{path} holds a model of kind '{stored.model}', where a speaker is needed: "
                    f"{' or '.join(self.speaker_kinds)}. Give the run's folder."
                )
            return stored.model, stored.training

        return self._kept("run", [path], load)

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

    @cached_property
    def split(self) -> Any:
        """The split that was asked for. Predictions for a whole file without splits are scored whole."""
        config = self.config
        if not config.predictions or "split" in config.given or config.split != "test":
            return config.split
        return self._predictions.default_split(self.data.corpus, config.partial)

    def read_predictions(self, games: Sequence[Game]) -> list[Utterance]:
        """Return the file's text for each game. A notebook's games need not be the data set's."""
        targets = {game.id: game.target for game in games}
        if targets.items() <= self._targets.items():
            return self._predictions.utterances(games)
        path, columns = self.config.path("predictions"), self.columns["predictions"]
        return Predictions(path, self._targets | targets, columns, outputs=self.config.outputs).utterances(
            games
        )

    @cached_property
    def _targets(self) -> dict[Id, Referent]:
        return self.data.corpus.targets()

    @cached_property
    def _predictions(self) -> Predictions:
        path, items = self.config.path("predictions"), self.data.numbered_file
        numbered = bool(items and items.resolve() == path.resolve())
        return Predictions(path, self._targets, self.columns["predictions"], numbered, self.config.outputs)

    @property
    def predictions_settings(self) -> Record:
        """The flat settings that say how the file of predictions is read."""
        return flattened(file_options(self.columns["predictions"])) | (
            {"partial": True} if self.config.partial else {}
        )

    @property
    def answers_options(self) -> Node:
        """The arguments that say how a listener's file of answers is read."""
        one_cell = self.config.predictions and self.config.command != "sweep"
        return file_options(self.columns.get("answers", {})) | ({"one_cell": True} if one_cell else {})

    @property
    def distractors(self) -> int | str | None:
        return self.config.distractors

    @cached_property
    def history(self) -> str | None:
        """How the dialogues' histories are filled. None leaves them as the games have them."""
        config = self.config
        is_single = config.command == "evaluate" and not self.memory.in_notebook
        if config.partner and config.history != "own" and is_single:
            raise UserError("partner= is the listener of self-play. Add history=own, or remove it.")
        return config.history or (self._predictions.history if config.predictions else None)

    @cached_property
    def games(self) -> list[Game]:
        # The control draws on the whole split, so that limit= changes no game.
        pool = self._given_games(None) if self.history == "shuffled" and self.data.has_dialogues else ()
        return with_history(self._given_games(self.config.limit), self.history, self.config.seed, pool)

    def told(self, games: Sequence[Game], utterances: Sequence[Utterance] = ()) -> list[Game]:
        """Return any games with the history that was asked for, or else with that which their texts had."""
        games = placed(games)
        written = {said.origin.history if said.origin else None for said in utterances}
        is_given = all(game.place and game.place.history == "given" for game in games)
        source = self.config.history or (written.pop() if is_given and len(written) == 1 else None)
        return with_history(games, source, self.config.seed)

    def _given_games(self, limit: int | None) -> list[Game]:
        if self.memory.games:
            return list(self.memory.games)
        config, data = self.config, self.data
        context = (self.split, self.distractors, config.distractor_source)
        values = (*context, limit, config.keep_single, config.seed)
        if config.partial and not (config.predictions or config.baseline):
            raise UserError("partial=true is for a file that covers part of a split. Add predictions=.")
        only = self._predictions.rows if config.partial and config.predictions else None
        make = partial(
            build_games, data.corpus, self.cache, *values, pool_size=config.distractor_pool, only=only
        )
        if self.distractor_encoder:  # not kept, since these games follow the pictures' content
            return make(embed=self.embed)
        return self._kept("games", [self._data[0], values, config.distractor_pool, only and list(only)], make)

    def fetch_pictures(self, games: Sequence[Game], download: bool = True) -> None:
        """Make the games' pictures exist. The data set is asked only for those that it draws or lacks."""
        files = {
            referent: Path(file) for referent in shown_referents(games) for file in referent.content.files
        }
        is_drawn = {referent: file.is_relative_to(self.cache.root) for referent, file in files.items()}
        if asked := [r for r, file in files.items() if is_drawn[r] or (download and not file.is_file())]:
            self.data.fetch_images(asked)

    @cached_property
    def by(self) -> str | None:
        """The property that divides the items. by=null turns a data set's own off."""
        given = self.config.by or "by" in self.config.given
        return (self.config.by and column_name(self.config.by)) if given else self.data.default_by

    @cached_property
    def cluster(self) -> str | None:
        """The property whose items count as one unit in statistics. cluster=null turns the default off."""
        if self.config.cluster or "cluster" in self.config.given:
            return self.config.cluster and column_name(self.config.cluster)
        return "dialogue" if self.data.has_dialogues else self.data.default_cluster

    def groups(self, games: Sequence[Game]) -> dict[str, list[Any]]:
        """Return each game's values of `by` and `cluster`, as columns of the items."""
        columns: dict[str, list[Any]] = {}
        if any(game.place for game in games):
            columns["dialogue"] = [game.dialogue for game in games]
            columns["turn"] = [game.place and game.place.turn for game in games]
        if self.cluster:  # a game without a value is a cluster by itself
            known = self._property(self.cluster, games)
            columns["cluster"] = [known.get(game.id) or f"({game.id})" for game in games]
        if not self.by:
            return columns
        known = self._property(self.by, games)
        values = [known.get(game.id) or NO_GROUP for game in games]
        if (count := len(set(values))) > MAX_GROUPS:
            raise UserError(
                f"by={self.by} makes {count:,} groups. Choose a property with up to {MAX_GROUPS}."
            )
        return columns | {group_column(self.by): values}

    def _property(self, key: str, games: Sequence[Game]) -> Mapping[Id, str]:
        """Return a property by item. The games of dialogues carry two, even if they are a notebook's."""
        if function := self.memory.properties.get(key):
            return {game.id: str(value) for game in games if (value := function(game)) is not None}
        placed = [(game, game.place) for game in games if game.place]
        if not placed or key not in ("dialogue", "repetition"):
            # A notebook's game may have the id of an item with another target.
            known, targets = self.data.item_property(key), self._targets
            return {g.id: known[g.id] for g in games if g.id in known and targets.get(g.id) == g.target}
        return {
            game.id: str(game.dialogue if key == "dialogue" else place.repetition) for game, place in placed
        }

    @cached_property
    def distractor_encoder(self) -> str | None:
        """The backbone that finds visual distractors, if any. Built-in data uses its built-in backbone."""
        if self.memory.games:
            return None
        config, data = self.config, self.data
        _, source = resolve_context(data.corpus, self.split, self.distractors, config.distractor_source)
        if source != "visual":
            if config.distractor_encoder:
                raise UserError(
                    "distractor_encoder= is for distractor_source=visual. Add that, or remove it."
                )
            return None
        at_hand = (
            data.default_backbone,
            None if config.speaker or is_unrelated(config) else self.run.get("backbone"),
        )
        built_in = next((name for name in at_hand if name in BUILT_IN), None)
        return config.distractor_encoder or built_in or VISUAL_ENCODER

    @cached_property
    def truth(self) -> Truth | None:
        """What the pictures hold. It is downloaded only if the user has named the metrics."""
        truth = self.data.truth(fetch="metrics" in self.config.given)
        return truth and self._kept("truth", [self._data[0], truth.digest], lambda: truth)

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

    def embed(self, referents: Sequence[Referent]) -> np.ndarray:
        self.data.fetch_images(referents)
        name = str(self.distractor_encoder)
        say_once(log, f"Finding the distractors among {len(referents):,} pictures with {name}")
        load = partial(load_backbone, name, self.runtime.download)
        backbone = self._kept("encoder", [name, named_files(name)], load)
        return Embeddings(backbone, self.runtime)(referents)

    def _kept(self, kind: str, key: Iterable[Any], make: Callable[[], T], node: Node | None = None) -> T:
        """Return what `make` gives, from memory if the key, the runtime and the node are the same."""
        runtime = self.runtime
        where = str(self.cache.root), str(runtime.device), *runtime.key, runtime.batch_size
        with seeded(self.config.seed):  # for a user's model with random weights
            return self.memory.get(kind, (self.cache.key(*key), self.key(node), *classes(node), *where), make)

    def training_command(self, model: str | None = None) -> str:
        dataset = self.models_dataset
        named = {PICTURES: [], GAMES: ["dataset=custom", "dataset.file=FILE"]}.get(
            dataset, [f"dataset={dataset}"]
        )
        node, words = self.data_node, [*named, *([f"model={model}"] if model else [])]
        words += [f"data_root={node['root']}"] if node.get("root", "data") != "data" else []
        words += [f"dataset.{key}={node[key]}" for key in ("file", "where", "box_unit") if node.get(key)]
        words += [f"dataset.columns.{role}={name}" for role, name in node.get("columns", {}).items()]
        has_backbone = model == "detector" and self.run.get("backbone") not in BUILT_IN
        words += [f"backbone={self.run['backbone']}"] if self.run.get("backbone") and not has_backbone else []
        words += [f"output_root={self.config.output_root}"] if "output_root" in self.config.given else []
        return f"python train.py {shlex.join(words)}"
