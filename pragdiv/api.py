"""For notebooks: load a checkpoint, build games, decode and score. Options are the commands' own keys."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pragdiv.commands import explanation
from pragdiv.config import Config, own_keys, refuse_unused
from pragdiv.data.columns import note_oddities
from pragdiv.errors import UserError
from pragdiv.evaluation.cell import is_human, item_records, notice_truncated, score, vocabulary_of
from pragdiv.evaluation.texts import Generator, check_task
from pragdiv.games import Game, Referent, Utterance, id_order
from pragdiv.hydra_internals import CONF, Catalogue, quoted
from pragdiv.metrics.base import Scores
from pragdiv.progress import forget_notices
from pragdiv.session import Memory, Session, build, classes
from pragdiv.settings import KEYS
from pragdiv.speakers.base import Speaker

if TYPE_CHECKING:
    import pandas as pd

    from pragdiv.training.data import TrainingDataModule
    from pragdiv.training.detector import DetectorDataModule, DetectorModule
    from pragdiv.training.l0 import L0DataModule, L0Module
    from pragdiv.training.mcn import McnDataModule, McnModule
    from pragdiv.training.speaker import SpeakerDataModule, SpeakerModule
    from pragdiv.training.vse import VseDataModule, VseModule

__all__ = [
    "DetectorDataModule", "DetectorModule", "Game", "L0DataModule", "L0Module", "Lab", "McnDataModule",
    "McnModule", "Referent", "SpeakerDataModule", "SpeakerModule", "UserError", "Utterance", "VseDataModule",
    "VseModule",
]  # fmt: skip

Texts = Sequence[Utterance | str]


def __getattr__(name: str) -> Any:
    """The LightningModules and their data modules, which load when they are first used."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    model = name.removesuffix("Module").removesuffix("Data").lower()
    return getattr(import_module(f"pragdiv.training.{model}"), name)


class Lab:
    """One speaker with one data set, such as `Lab(checkpoint="outputs/train/…")` or `Lab(dataset="coco")`.

    Write `lambda` as `lambda_`, and a nested key as `**{"dataset.file": "mine.csv"}`. `config_dir` is a
    folder of your own config files. Every call sees files and code as they are then.
    """

    def __init__(self, *, config_dir: Path | str | None = None, **options: Any) -> None:
        folders = [CONF, *([Path(config_dir).expanduser().absolute()] if config_dir else [])]
        if not folders[-1].is_dir():
            raise UserError(f"config_dir={config_dir} is not a folder. Check the path.")
        self._sources, self._options, self._memory = [f"file://{own}" for own in folders], options, Memory()
        with self._session() as session:  # pinned, so that a later training does not change this lab
            self._options = options | {"dataset": session.dataset}
            if session.checkpoint and not options.get("speaker"):
                self._options["checkpoint"] = session.checkpoint

    @property
    def speaker(self) -> Speaker:
        with self._session() as session:
            return session.speaker

    def games(self, **options: Any) -> list[Game]:
        """Takes split, distractors, distractor_source, distractor_pool, limit, keep_single and seed."""
        with self._session(**options) as session:
            return list(session.games)

    def datamodule(
        self, model: str = "adaptive", batch_size: int = 60, workers: int = 0, **options: Any
    ) -> "TrainingDataModule":
        """A model's batches of this data set, for your own Trainer. Takes backbone, limit and seed too."""
        with self._session(**options) as session:
            config = session.config
            kind = classes(config.catalogue.option("models", model)[model])[0].data_class
            seed = config.seed if "seed" in config.given else None
            data = kind(
                session.data, config.backbone, batch_size, config.limit, workers, seed, session.runtime
            )
            data.origin |= {"dataset": session.dataset, "data": session.data_options}
            return data

    def decode(self, games: Sequence[Game], decoder: str = "beam", **parameters: Any) -> list[Utterance]:
        with self._session(decoder=decoder, **parameters) as session:
            given, config = [key.removesuffix("_") for key in parameters], session.config
            refuse_unused(given, {decoder: config.written["decoder"]}, config.catalogue)
            if is_human(session):
                return build(config.decoder).decode(None, games)
            self._notice_pictures(session, games, needed=True)
            generator = Generator(session)
            check_task({"speaker": generator.speaker, "guide": generator.guide}, games)
            notice_truncated(utterances := generator.decode(games))
            return utterances

    def score(
        self, games: Sequence[Game], texts: Texts, human: bool = False, **options: Any
    ) -> dict[str, float | int | None]:
        """One text per game. `human=True` is for references, which have no overlap scores."""
        with self._session(**options) as session:
            values = self._scores(session, games, texts, human)[2].values
        return {name: value for name, value in values.items() if (name, value) != ("truncated", None)}

    def items(
        self, games: Sequence[Game], texts: Texts, human: bool = False, **options: Any
    ) -> "pd.DataFrame":
        """As `score`, but a row for each game, in their order: its id, text and per-item scores."""
        import pandas as pd

        with self._session(**options) as session:
            order, said, scores = self._scores(session, games, texts, human)
            ours = (session.checkpoint or session.config.speaker) and all(own.tokens for own in said)
            ordered, generator = [games[at] for at in order], Generator(session) if ours else None
            records = item_records(ordered, said, scores, generator, session.groups(ordered))
        table = pd.DataFrame(records, index=order).sort_index()
        for column in (name for name in scores.per_item if name.partition("_")[0] == "choice"):
            # Ids would become floats beside a tie's None.
            table[column] = pd.Series(scores.per_item[column], index=order, dtype=object)
        table.insert(2, "text", [text.text if isinstance(text, Utterance) else text for text in texts], True)
        return table

    def _scores(
        self, session: Session, games: Sequence[Game], texts: Texts, human: bool
    ) -> tuple[list[int], list[Utterance], Scores]:
        """With the games' positions and their texts in order of id, which TTR depends on."""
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
        order = sorted(range(len(games)), key=lambda position: id_order(games[position].id))
        said = [said[at] for at in order]
        note_oddities("this call", [utterance.text for utterance in said])
        self._notice_pictures(session, games, needed=False)
        ours = all(utterance.tokens is not None for utterance in said)
        vocabulary = vocabulary_of(session.speaker) if ours else None
        for listener in session.listeners.values():
            check_task({"listener": listener}, games)
        if session.needs_pixels:
            self._notice_pictures(session, games, needed=True)
        return order, said, score(session, [games[at] for at in order], said, vocabulary, human)

    def _notice_pictures(self, session: Session, games: Sequence[Game], needed: bool) -> None:
        """Games may be your own, so the data set is asked only for what is absent or drawn by it."""
        paths = {r: Path(r.image) for game in games for r in game.referents}
        root = session.cache.root
        if needed and (asked := [r for r, own in paths.items() if root in own.parents or not own.is_file()]):
            session.data.fetch_images(asked)
        self._memory.notice_pictures(
            session.cache.digests(r.image for r, own in paths.items() if own.is_file())
        )

    @contextmanager
    def _session(self, **options: Any) -> Iterator[Session]:
        forget_notices()  # a warning holds for this call as much as for one of hours ago
        catalogue, values = Catalogue(self._sources), self._options | options
        try:
            named = own_keys(catalogue.option("decoder", values["decoder"])) if "decoder" in values else []
            keys = [key if key.endswith("_target_") else key.removesuffix("_") for key in values]
            keys = [f"++{key}" if key in named and key not in KEYS else key for key in keys]
            overrides = [f"{key}={_written(value)}" for key, value in zip(keys, values.values(), strict=True)]
            yield Session(Config.of(catalogue.compose("evaluate", overrides)), self._memory)
        except Exception as error:
            if isinstance(error, UserError) or (message := explanation(error)) is None:
                raise
            raise UserError(message) from error


def _written(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{_written(member)}" for key, member in value.items()) + "}"
    if isinstance(value, Sequence) and not isinstance(value, str):  # a list of another program's config too
        return f"[{','.join(map(_written, value))}]"
    return quoted(value) if isinstance(value, str | Path) else "null" if value is None else str(value)
