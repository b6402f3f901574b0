"""For notebooks: load a checkpoint, build games, decode and score. Options are the commands' keys."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from pragdiv.config.building import classes
from pragdiv.config.hydra_internals import Catalogue, explanation, written
from pragdiv.config.job import Config, decoder_keys, refuse_unused
from pragdiv.config.schema import KEYS
from pragdiv.data.user_files.columns import note_oddities
from pragdiv.errors import UserError
from pragdiv.evaluation.cell import Outcome, run_cell
from pragdiv.evaluation.histories import placed
from pragdiv.evaluation.memory import Memory
from pragdiv.evaluation.session import Session
from pragdiv.evaluation.texts import generate, notice_truncated
from pragdiv.games import Game, Id, Origin, Referent, Turn, Utterance, id_order
from pragdiv.progress import forget_notices
from pragdiv.speakers.base import Speaker
from pragdiv.training.data import TrainingDataModule
from pragdiv.training.detector import DetectorDataModule, DetectorModule
from pragdiv.training.l0 import L0DataModule, L0Module
from pragdiv.training.mcn import McnDataModule, McnModule
from pragdiv.training.speaker import SpeakerDataModule, SpeakerModule
from pragdiv.training.text import NgramModule, ReconstructorModule, Seq2SeqModule
from pragdiv.training.vse import VseDataModule, VseModule

__all__ = [
    "DetectorDataModule", "DetectorModule", "Game", "L0DataModule", "L0Module", "Lab", "McnDataModule",
    "McnModule", "NgramModule", "ReconstructorModule", "Referent", "Seq2SeqModule", "SpeakerDataModule",
    "SpeakerModule", "Turn", "UserError", "Utterance", "VseDataModule", "VseModule",
]  # fmt: skip

Texts = Sequence[Utterance | str]


class Lab:
    """One speaker with one data set. Every call sees files, code and the loaded speaker as they are then.

    Write `lambda` as `lambda_`, and a nested key as `**{"dataset.file": "mine.csv"}`. `config_dir` is a
    folder of your own config files.

    Example:
        lab = Lab(dataset="shapes")
        games = lab.games(split="val")
        lab.score(games, lab.decode(games, "rsa", alpha=5))["accuracy"]
    """

    def __init__(self, *, config_dir: Path | str | None = None, **options: Any) -> None:
        self._sources, self._options = Catalogue.with_folder(config_dir).sources, options
        self._memory = Memory(in_notebook=True)
        self._origins: dict[frozenset[tuple[Id, str]], dict[Id, Origin | None]] = {}  # for plain strings
        with self._session() as session:  # pinned, so that a later training does not change this lab
            self._options = options | {"dataset": session.dataset}
            if session.checkpoint and not options.get("speaker"):
                self._options["checkpoint"] = session.checkpoint

    @property
    def speaker(self) -> Speaker:
        """The loaded speaker. What you do to it holds for this lab's later calls, and for nothing else."""
        with self._session() as session:
            object.__setattr__(session.speaker, "is_vouched", True)  # or the next call would build it anew
            return session.speaker

    def games(self, **options: Any) -> list[Game]:
        """Return a split's games. It takes split, distractors, distractor_source, limit and their like."""
        with self._session(**options) as session:
            session.fetch_pictures(session.games, download=False)
            return list(session.games)

    def datamodule(
        self, model: str | None = None, batch_size: int = 60, workers: int = 0, **options: Any
    ) -> TrainingDataModule:
        """Return a model's batches of this data set, for your Trainer. It takes backbone, limit and seed."""
        with self._session(**options) as session:
            config, model = session.config, model or session.data.default_speaker
            kind = classes(config.catalogue.option("models", model)[model])[0].data_class
            seed = config.seed if "seed" in config.given else None
            runtime = session.runtime
            data = kind(session.data, config.backbone, batch_size, config.limit, workers, seed, runtime)
            data.origin |= {"dataset": session.dataset, "data": session.data_options}
            return data

    def decode(self, games: Sequence[Game], decoder: str = "beam", **parameters: Any) -> list[Utterance]:
        """Return one utterance for each game."""
        with self._session(decoder=decoder, **parameters) as session:
            given, config = [key.removesuffix("_") for key in parameters], session.config
            refuse_unused(given, {decoder: config.written["decoder"]})
            notice_truncated(utterances := generate(session, games))
        self._origins[_said(utterances)] = {utterance.id: utterance.origin for utterance in utterances}
        return utterances

    def score(
        self, games: Sequence[Game], texts: Texts, human: bool = False, **options: Any
    ) -> dict[str, Any]:
        """Return the scores of one text for each game, and the flags that give reasons to doubt them.

        `human=True` is for references, which have no overlap scores.
        """
        _, outcome = self._run(games, texts, human, options)
        scores = {
            name: value
            for name, value in outcome.scores.values.items()
            if name != "truncated" or value is not None
        }
        return scores | outcome.flags

    def items(self, games: Sequence[Game], texts: Texts, human: bool = False, **options: Any) -> pd.DataFrame:
        """Return a row for each game, in their order: its id, its text and its scores."""
        order, outcome = self._run(games, texts, human, options)
        table, columns = pd.DataFrame(outcome.items, index=order).sort_index(), outcome.scores.per_item
        for name in (name for name in columns if name.partition("_")[0] == "choice"):
            table[name] = pd.Series(columns[name], order, object)  # or ids become floats beside None
        table.insert(2, "text", [text.text if isinstance(text, Utterance) else text for text in texts], True)
        return table

    def _run(
        self, games: Sequence[Game], texts: Texts, human: bool, options: dict[str, Any]
    ) -> tuple[list[int], Outcome]:
        """Return the games' positions in order of id, which TTR depends on, and the outcome in that order."""
        if len(texts) != len(games) or not games:
            raise UserError(f"There are {len(games)} games and {len(texts)} texts. Give one text per game.")
        pairs = zip(games, texts, strict=True)
        said = [text if isinstance(text, Utterance) else Utterance(game.id, text) for game, text in pairs]
        if [utterance.id for utterance in said] != [game.id for game in games]:
            raise UserError(
                "The utterances are of other games, or in another order. Give them as decode did."
            )
        if odd := [utterance for utterance in said if not isinstance(utterance.text, str)]:
            raise UserError(f"The text of item {odd[0].id} is {odd[0].text!r}. Give a string, even if empty.")
        origins = self._origins.get(_said(said), {})
        games = placed(games)  # before their order is lost
        order = sorted(range(len(games)), key=lambda position: id_order(games[position].id))
        said = [replace(said[at], origin=said[at].origin or origins.get(said[at].id)) for at in order]
        with self._session(**options | ({"decoder": "human"} if human else {})) as session:
            note_oddities("this call", [utterance.text for utterance in said])
            return order, run_cell(session, [games[at] for at in order], said)

    @contextmanager
    def _session(self, **options: Any) -> Iterator[Session]:
        forget_notices()  # a warning holds for this call as much as for one of hours ago
        self._memory.renew()
        folders = (Path(source.removeprefix("file://")) for source in self._sources)
        files = frozenset((file, file.read_bytes()) for folder in folders for file in folder.rglob("*.yaml"))
        catalogue = self._memory.get("catalogue", files, lambda: Catalogue(self._sources))
        values = self._options | options
        try:
            decoder = catalogue.option("decoder", values["decoder"]) if "decoder" in values else {}
            named = decoder_keys(decoder)
            keys = [key if key.endswith("_target_") else key.removesuffix("_") for key in values]
            keys = [f"++{key}" if key in named and key not in KEYS else key for key in keys]
            overrides = [f"{key}={written(value)}" for key, value in zip(keys, values.values(), strict=True)]
            yield Session(Config.of(catalogue.compose("evaluate", overrides), catalogue), self._memory)
        except Exception as error:
            if isinstance(error, UserError) or (message := explanation(error)) is None:
                raise
            raise UserError(message) from error


def _said(utterances: Sequence[Utterance]) -> frozenset[tuple[Id, str]]:
    return frozenset((utterance.id, utterance.text) for utterance in utterances)
