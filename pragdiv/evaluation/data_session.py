"""The part of a session that makes its games, and reads a file of texts for them. It needs no speaker."""

import logging
from collections.abc import Collection, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from pragdiv.config.building import named_files
from pragdiv.data.distractors import build_games, resolve_context
from pragdiv.data.edited_inputs import EDITS
from pragdiv.data.user_files.predictions import Predictions
from pragdiv.data.user_files.rows import column_name
from pragdiv.errors import UserError
from pragdiv.evaluation.corpus_session import CorpusSession
from pragdiv.evaluation.data_options import file_options, is_unrelated
from pragdiv.evaluation.histories import placed, refuse_other_histories, with_history, written_under
from pragdiv.games import Game, Id, Referent, Utterance
from pragdiv.progress import say_once
from pragdiv.storage.cells import Record, flattened
from pragdiv.vision.backbone_sources import BUILT_IN, load_backbone
from pragdiv.vision.features import Embeddings

log = logging.getLogger(__name__)

VISUAL_ENCODER = "facebook/dinov2-small"


class DataSession(CorpusSession):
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
        if targets.items() <= self.targets.items():
            file = self._predictions
        else:
            path, columns = self.config.path("predictions"), self.columns["predictions"]
            file = Predictions(path, self.targets | targets, columns, outputs=self.config.outputs)
        utterances = file.utterances(games, allow_other_distractors=self._chooses_distractors)
        self._check_histories(games, utterances)
        return utterances

    @property
    def _chooses_distractors(self) -> bool:
        """Whether the user has said which distractors the listener faces. A draw needs its seed for that."""
        config = self.config
        if self.memory.games or (self.memory.in_notebook and config.command != "sweep"):
            return True
        if config.distractor_source in ("random", *EDITS):
            return "seed" in config.given
        named = config.distractors, config.distractor_source, config.distractor_encoder
        return any(setting is not None for setting in (*named, config.distractor_pool))

    def _check_histories(self, games: Sequence[Game], utterances: Sequence[Utterance]) -> None:
        if utterances and self.config.history != "given":  # which asks for people's turns as they are now
            refuse_other_histories(games, utterances)

    @cached_property
    def _predictions(self) -> Predictions:
        path, items = self.config.path("predictions"), self.data.numbered_file
        numbered = bool(items and items.resolve() == path.resolve())
        return Predictions(path, self.targets, self.columns["predictions"], numbered, self.config.outputs)

    @property
    def predictions_settings(self) -> Record:
        """The flat settings that say how the file of predictions is read."""
        return flattened(file_options(self.columns["predictions"])) | (
            {"partial": True} if self.config.partial else {}
        )

    @property
    def distractors(self) -> int | str | None:
        return self.config.distractors

    @cached_property
    def history(self) -> str | None:
        """How the dialogues' histories are filled. None leaves them as the games have them."""
        config = self.config
        is_single = config.command == "evaluate" and not self.memory.in_notebook
        if (config.partner or config.partner_checkpoint) and config.history != "own" and is_single:
            key = "partner" if config.partner else "partner_checkpoint"
            raise UserError(f"{key}= is the listener of self-play. Add history=own, or remove it.")
        if config.history or config.predictions:
            return config.history or written_under(self._predictions.origins)
        filled = {game.place.history for game in self.memory.games if game.place} - {"given"}
        return min(filled, default=None)  # as `lab.games(history=)` left them

    @cached_property
    def games(self) -> list[Game]:
        config = self.config
        if config.partial and not (config.predictions or config.baseline):
            raise UserError("partial=true is for a file that covers part of a split. Add predictions=.")
        only = self._predictions.rows if config.partial and config.predictions else None
        # The control draws on the whole split, so that limit= and partial= change no game.
        pool = self._given_games() if self.history == "shuffled" and self.data.has_dialogues else ()
        return with_history(self._given_games(config.limit, only), self.history, config.seed, pool)

    def told(self, games: Sequence[Game], utterances: Sequence[Utterance] = ()) -> list[Game]:
        """Return any games with the history that was asked for, or else with that which their texts had."""
        games = placed(games)
        is_given = all(game.place and game.place.history == "given" for game in games)
        source = self.config.history or (
            written_under(said.origin for said in utterances) if is_given else None
        )
        games = with_history(games, source, self.config.seed)
        self._check_histories(games, utterances)
        return games

    def _given_games(self, limit: int | None = None, only: Collection[Id] | None = None) -> list[Game]:
        if self.memory.games:
            return list(self.memory.games)
        config, data = self.config, self.data
        context = (self.split, self.distractors, config.distractor_source)
        values = (*context, limit, config.keep_single, config.seed)
        make = partial(
            build_games, data.corpus, self.cache, *values, pool_size=config.distractor_pool, only=only
        )
        if self.distractor_encoder:  # not kept, since these games follow the pictures' content
            return make(embed=self.embed)
        return self._kept("games", [self._data[0], values, config.distractor_pool, only and list(only)], make)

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

    def embed(self, referents: Sequence[Referent]) -> np.ndarray:
        self.data.fetch_images(referents)
        name = str(self.distractor_encoder)
        say_once(log, f"Finding the distractors among {len(referents):,} pictures with {name}")
        load = partial(load_backbone, name, self.runtime.download)
        backbone = self._kept("encoder", [name, named_files(name)], load)
        return Embeddings(backbone, self.runtime)(referents)
