"""For notebooks: load a checkpoint, build games, decode and score. Options are the commands' own keys."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_module
from hydra.core.global_hydra import GlobalHydra

from pragdiv.commands.failures import explanation
from pragdiv.commands.launch import quoted
from pragdiv.commands.request import Request, refuse_unused
from pragdiv.commands.setup import Setup
from pragdiv.errors import UserError
from pragdiv.evaluation.cell import check_task
from pragdiv.evaluation.scoring import score_all
from pragdiv.games import Game, Referent, Utterance, id_order
from pragdiv.metrics.base import Submission
from pragdiv.speakers.base import Speaker

__all__ = ["Game", "Lab", "Referent", "UserError", "Utterance"]


class Lab:
    """One speaker with one data set, such as `Lab(checkpoint="outputs/train/…")` or `Lab(dataset="coco")`.

    Write `lambda` as `lambda_`, and a nested key as `**{"dataset.file": "mine.csv"}`.
    """

    def __init__(self, **options: Any) -> None:
        self._options = options
        with self._setup() as setup:  # pinned, so that a later training does not change this lab
            self._options = options | {"dataset": setup.dataset}
            if setup.checkpoint and not options.get("speaker"):
                self._options["checkpoint"] = setup.checkpoint

    @property
    def speaker(self) -> Speaker:
        with self._setup() as setup:
            return setup.speaker

    def games(self, **options: Any) -> list[Game]:
        """Takes split, distractors, distractor_source, limit, keep_single and seed."""
        with self._setup(**options) as setup:
            return list(setup.games)

    def decode(self, games: Sequence[Game], decoder: str = "beam", **parameters: Any) -> list[Utterance]:
        with self._setup(decoder=decoder, **parameters) as setup:
            given = frozenset(key.removesuffix("_") for key in parameters)
            refuse_unused(given, {decoder: setup.request.written["decoder"]})
            source = setup.source()
            if source.generator:
                check_task({"speaker": source.generator.speaker, "guide": source.guide}, games)
                self._fetch_images(setup, games)
            return source.utterances(games)

    def score(
        self, games: Sequence[Game], texts: Sequence[Utterance | str], human: bool = False, **options: Any
    ) -> dict[str, float | int | None]:
        """One text per game. `human=True` is for references, which have no overlap scores."""
        if len(texts) != len(games) or not games:
            raise UserError(f"There are {len(games)} games and {len(texts)} texts. Give one text per game.")
        if any(
            isinstance(text, Utterance) and text.id != game.id
            for game, text in zip(games, texts, strict=True)
        ):
            raise UserError(
                "The utterances are of other games, or in another order. Give them as decode did."
            )
        # TTR depends on the order, and is defined in that of the ids.
        order = sorted(range(len(games)), key=lambda position: id_order(games[position].id))
        said = [text.text if isinstance(text, Utterance) else text for text in texts]
        ours = all(isinstance(text, Utterance) and text.tokens is not None for text in texts)
        with self._setup(**options) as setup:
            vocabulary = getattr(setup.speaker, "vocabulary", None) if ours else None
            check_task({"listener": setup.listener}, games)
            if setup.listener and setup.listener.needs_pixels:
                self._fetch_images(setup, games)
            submission = Submission(
                [games[position] for position in order],
                [said[position] for position in order],
                setup.runtime.cache,
                lambda: setup.data.training_text,
                vocabulary.words if vocabulary else None,
                setup.listener,
                human,
            )
            return score_all(setup.metrics, submission).values

    def _fetch_images(self, setup: Setup, games: Sequence[Game]) -> None:
        if absent := [r for game in games for r in game.referents if not Path(r.image).is_file()]:
            setup.data.fetch_images(absent)

    @contextmanager
    def _setup(self, **options: Any) -> Iterator[Setup]:
        overrides = [
            f"{key.removesuffix('_')}={_written(value)}" for key, value in (self._options | options).items()
        ]
        if GlobalHydra.instance().is_initialized():
            raise UserError("Lab composes its own config, so it cannot be used inside another Hydra program.")
        try:
            with initialize_config_module("conf", version_base="1.3"):
                yield Setup(Request.of(compose("evaluate", overrides, return_hydra_config=True)))
        except Exception as error:
            if isinstance(error, UserError) or (message := explanation(error, "evaluate")) is None:
                raise
            raise UserError(message) from error


def _written(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{_written(member)}" for key, member in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_written, value))}]"
    return quoted(value) if isinstance(value, str | Path) else "null" if value is None else str(value)
