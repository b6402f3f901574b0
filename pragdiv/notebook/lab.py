"""For notebooks: train or load a speaker, build games, decode, score and sweep."""

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from pragdiv.config.building import classes
from pragdiv.config.hydra_internals import CHOSEN_LATER, Catalogue
from pragdiv.config.job import Config, refuse_unused
from pragdiv.data.given import GivenGames
from pragdiv.data.user_files.texts import note_oddities
from pragdiv.decoding.trace import trace
from pragdiv.errors import UserError
from pragdiv.evaluation.cell import Outcome, run_cell
from pragdiv.evaluation.histories import as_played
from pragdiv.evaluation.memory import Memory
from pragdiv.evaluation.rewards import reward_function
from pragdiv.evaluation.session import Session
from pragdiv.evaluation.sweeping import run_sweep
from pragdiv.evaluation.texts import check_task, generate, notice_truncated
from pragdiv.games import Game, Utterance, id_order
from pragdiv.notebook import ownership
from pragdiv.notebook.calls import Call, as_user_errors, call, key_named
from pragdiv.notebook.choices import members
from pragdiv.notebook.inputs import (
    DecodedTexts,
    Said,
    check_sweep_of,
    checked_games,
    checked_texts,
    refuse_other_games,
)
from pragdiv.notebook.lists import Games, Texts, Trace, Traces
from pragdiv.progress import forget_notices
from pragdiv.reporting.results import Results
from pragdiv.scripts import command
from pragdiv.speakers.base import Speaker
from pragdiv.storage.runs import newest_model
from pragdiv.training.data import TrainingDataModule
from pragdiv.training.job import Training

NAMING_A_RUN = ("dataset", "checkpoint", "images", "listener_checkpoint")


class Lab:
    """One speaker with one data set. Every call sees files, code and objects as they are then.

    Args:
        config_dir: A folder of your own config files.
        options: The keys of the commands, for every call of this lab. Write `lambda` as `lambda_`, and a
            nested key as `**{"dataset.file": "mine.csv"}`. `decoder`, `rule`, `metrics`, `listener`, `guide`,
            `partner`, `speaker` and `rewards` take names, instances, classes and functions. `by` also takes
            a function of the game.

    Example:
        lab = Lab(dataset="shapes")
        games = lab.games(split="val")
        lab.score(games, lab.decode(games, "rsa", alpha=5))["accuracy"]
    """

    def __init__(self, *, config_dir: Path | str | None = None, **options: Any) -> None:
        self._sources, self._options = Catalogue.with_folder(config_dir).sources, options
        self._memory = Memory(in_notebook=True)
        self._names_a_run = any(map(options.get, NAMING_A_RUN))
        self._decoded = DecodedTexts()
        with self._session() as session:  # pinned, so that a later training does not change this lab
            self._options = options | {"dataset": session.dataset}
            if session.checkpoint and not options.get("speaker"):
                self._options["checkpoint"] = session.checkpoint

    @property
    def checkpoint(self) -> Path | None:
        """The file of the trained speaker, or None if there is none yet or `speaker=` names another."""
        return self._options.get("checkpoint")

    @property
    def speaker(self) -> Speaker:
        """The loaded speaker. What you do to it holds for this lab's later calls, and for nothing else."""
        with self._session() as session:
            object.__setattr__(session.speaker, "is_vouched", True)  # or the next call would build it anew
            return session.speaker

    def train(self, **options: Any) -> Path:
        """Train as train.py does with these keys, and return the run's folder.

        From then on, this lab uses the speaker that was trained.

        Example:
            lab = Lab(dataset="shapes")
            if not lab.checkpoint:
                lab.train()
        """
        keys = {*self._catalogue().file(None, "train"), *CHOSEN_LATER}
        named = {key: value for key, value in self._options.items() if key.partition(".")[0] in keys}
        with self._call(named | options) as training:
            composed = training.catalogue.compose("train", training.overrides())
            config, folder = Config.of(composed, training.catalogue), Path(composed.hydra.run.dir).absolute()
            if config.trainer.get("devices") != 1 or config.trainer.get("num_nodes", 1) != 1:
                raise UserError(f"Lab.train uses one device. For several, run {command('train')}.")
            Training(config, folder).run()
            trained = newest_model(folder, training.catalogue.names("trained_speakers"))
        if trained:
            kept = {
                k: v for k, v in self._options.items() if k.partition(".")[0] not in ("speaker", "pretrained")
            }
            self._options = kept | {"dataset": trained.dataset, "checkpoint": trained.path}
            self._names_a_run = True
        return folder

    def games(self, **options: Any) -> list[Game]:
        """Return a split's games. It takes `split`, `distractors`, `limit`, `history` and their like."""
        with self._session(**options) as session:
            session.fetch_pictures(session.games, download=False)
            return Games(session.games)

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

    def decode(self, games: Sequence[Game], decoder: Any = None, **parameters: Any) -> list[Utterance]:
        """Return one utterance for each game.

        Args:
            games: The data set's games, or your own.
            decoder: A name, a rule or a whole decoder. The default is beam search, which a rule gets too.
            parameters: The decoder's keys, such as `alpha`, and the parameters of your class or function.
                `rule=` puts a rule into a named decoder.

        Example:
            lab.decode(games, "rsa", alpha=5)
            lab.decode(games, lambda log_probs: log_probs[:, 0] - 0.5 * log_probs.amax(dim=1))
            lab.decode(games, "nucleus", rule=StrongestRival, rivalry=0.8)
        """
        if not (games := checked_games(games)):
            return Texts()
        with self._session(
            games, **parameters | ({} if decoder is None else {"decoder": decoder})
        ) as session:
            given, config = [key.removesuffix("_") for key in parameters], session.config
            refuse_unused(given, {config.decoder_name: config.written["decoder"]})
            notice_truncated(utterances := generate(session, games))
        self._decoded.add(utterances)
        return Texts(utterances, games)

    def trace(self, games: Sequence[Game], texts: Said) -> list[Trace]:
        """Return what the literal speaker and listener make of each token of each game's text."""
        said = self._decoded.with_origins(checked_texts(games := checked_games(games), texts))
        with self._session(games) as session:
            if not (speaker := session.speaker).scores_tokens:
                raise UserError("A trace needs the score of every token, and this speaker gives whole texts.")
            check_task({"speaker": speaker}, games)
            session.fetch_pictures(games := as_played(session.told(games, said), said, human=False))
            tokens = [(session.wrote([each]) and each.tokens) or speaker.encode(each.text) for each in said]
            return Traces(map(Trace, games, trace(speaker, games, tokens, session.config.allow_unknown)))

    def score(
        self, games: Sequence[Game], texts: Said, human: bool = False, **options: Any
    ) -> dict[str, Any]:
        """Return the scores of one text for each game, and the flags that give reasons to doubt them.

        Args:
            games: The data set's games, or your own.
            texts: Utterances, strings or lists of several strings, in the order of the games.
            human: Whether the texts are references, which have no overlap scores.
            options: Keys such as `metrics` and `listener`.

        Example:
            lab.score(games, texts, metrics=["informativity", {"says_big": lambda text: "big" in text}])
        """
        _, outcome = self._run(games, texts, human, options)
        scores = {
            name: value
            for name, value in outcome.scores.values.items()
            if name != "truncated" or value is not None
        }
        return scores | outcome.flags

    def items(self, games: Sequence[Game], texts: Said, human: bool = False, **options: Any) -> pd.DataFrame:
        """Return a row for each game, in their order: its id, its text, its scores and its `by` group."""
        order, outcome = self._run(games, texts, human, options)
        table, columns = pd.DataFrame(outcome.items, index=order).sort_index(), outcome.scores.per_item
        for name in (name for name in columns if name.partition("_")[0] == "choice"):
            table[name] = pd.Series(columns[name], order, object)  # or ids become floats beside None
        said = list(map(Utterance.of, checked_games(games), texts))
        table.insert(2, "text", [utterance.text for utterance in said], True)
        if any(utterance.others for utterance in said):
            table.insert(3, "texts", pd.Series([utterance.texts for utterance in said]), True)
        return table

    def sweep(self, games: Sequence[Game] | None = None, **options: Any) -> Results:
        """Evaluate many settings as sweep.py does, write the report, and return the `Results`.

        After an interruption or a failure, the same call goes on with the texts that were decoded.

        Args:
            games: Games to use in place of a split's.
            options: The keys of sweep.py. A list holds the values to try, and a decoder is crossed only with
                its own parameters. `metrics`, `listener` and `split` take a list as one value.

        Example:
            results = lab.sweep(decoder=["rsa", StrongestRival], alpha=[1, 5], rivalry=0.8, against="rsa")
            results.compare(score="accuracy")
        """
        values, given, dataset = self._merged(options), None, ""
        if games is not None:
            games = sorted(checked_games(games), key=lambda game: id_order(game.id))
            check_sweep_of(games, options)
            ruling = {k: v for k, v in options.items() if k.partition(".")[0] in (*NAMING_A_RUN, "listener")}
            if speakers := members(options.get("speaker")):
                ruling["speaker"] = speakers[0][1]
            with self._session(**ruling) as session:
                given, dataset = self._own_games(session, games, None, options), session.dataset
                splits = ["test"] if given else ownership.splits_of(session, games)
            values = {key: value for key, value in values.items() if key not in ownership.OF_THE_GAMES}
            values |= {"split": splits, "distractors": None}  # which keeps a grid from varying them
        with self._call(values, given, dataset, sweeping=True) as sweep:
            self._memory.games, self._memory.unfinished = games or (), set()
            swept = {"decoder", *map(key_named, options)}
            results = run_sweep(sweep.overrides(swept), sweep.catalogue, self._memory)
            for folder in self._memory.unfinished:
                shutil.rmtree(folder, ignore_errors=True)
            return results

    def reward(
        self, games: Sequence[Game], rewards: Any = None, **options: Any
    ) -> Callable[..., list[float]]:
        """Return a reward function as TRL's trainers take it. Its argument `id` names each text's game.

        Args:
            games: All the games that will be asked about. CIDEr takes its document frequencies from them.
            rewards: Names, objects or functions, or a dict from these to their weights. By default this
                lab's, or else the reward `listener`.
            options: Keys such as `rewards.listener.checkpoint`. `listener` names the one that pays.

        Example:
            reward = lab.reward(games, {"cider": 1, "listener": 2})
            reward(completions=["a red circle"], id=[games[0].id])
        """
        if (listener := options.pop("listener", None)) is not None:  # nothing is judged here
            options["rewards.listener.listener"] = listener
        if rewards is not None or not {"rewards", "experiment"} & {*self._options, *options}:
            options["rewards"] = ["listener"] if rewards is None else rewards
        with self._session(games := checked_games(games), **options) as session:
            return reward_function(session, games)

    def _run(
        self, games: Sequence[Game], texts: Said, human: bool, options: dict[str, Any]
    ) -> tuple[list[int], Outcome]:
        """Return the games' positions in order of id, which TTR depends on, and the outcome in that order."""
        said = self._decoded.with_origins(checked_texts(games := checked_games(games), texts))
        order = sorted(range(len(games)), key=lambda position: id_order(games[position].id))
        with self._session(games, said, **options | ({"decoder": "human"} if human else {})) as session:
            note_oddities("this call", [utterance.text for utterance in said])
            return order, run_cell(session, [games[at] for at in order], [said[at] for at in order])

    @contextmanager
    def _session(
        self, games: Sequence[Game] = (), utterances: Sequence[Utterance] | None = None, /, **options: Any
    ) -> Iterator[Session]:
        """Yield the session of one call. If `games` are not the data set's, they are its data set."""
        if games:
            refuse_other_games(games, options)
        with self._call(self._merged(options)) as present:
            session = present.session()
            if not (games and (given := self._own_games(session, games, utterances, options))):
                yield session
                return
        with self._call(self._merged(options), given, session.dataset) as present:
            yield present.session()

    def _merged(self, options: dict[str, Any]) -> dict[str, Any]:
        """Return the lab's options under a call's. A call may name another speaker for the same data."""
        kept = dict(self._options)
        if options.get("checkpoint"):
            kept.pop("speaker", None)
        elif options.get("speaker") is not None and self.checkpoint:
            with self._session() as session:
                kept = {} if "dataset" in options else session.data_pins
            kept |= {key: value for key, value in self._options.items() if key != "checkpoint"}
        return kept | options

    def _own_games(
        self,
        session: Session,
        games: Sequence[Game],
        utterances: Sequence[Utterance] | None,
        options: Mapping[str, Any],
    ) -> GivenGames | None:
        """Return the games as a data set, or None if they are those of the session's."""
        if ownership.are_of(games, referents := ownership.known_referents(session, games)):
            return None
        is_named = self._names_a_run or any(map(options.get, NAMING_A_RUN))
        is_related = is_named or ownership.uses_run(session, utterances)
        return GivenGames(games, session.unread_data, referents, is_related)

    @contextmanager
    def _call(
        self, options: dict[str, Any], games: GivenGames | None = None, dataset: str = "", **how: Any
    ) -> Iterator[Call]:
        forget_notices()  # a warning holds for this call as much as for one of hours ago
        self._memory.renew()
        with (
            as_user_errors(),
            call(self._catalogue(), self._memory, options, games, dataset, **how) as present,
        ):
            yield present

    def _catalogue(self) -> Catalogue:
        folders = (Path(source.removeprefix("file://")) for source in self._sources)
        files = frozenset((file, file.read_bytes()) for folder in folders for file in folder.rglob("*.yaml"))
        return self._memory.get("catalogue", files, lambda: Catalogue(self._sources))
