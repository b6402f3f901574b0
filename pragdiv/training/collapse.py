"""Noticing early that a speaker has found a way to its reward that no longer is language."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer

from pragdiv.data.corpus import fixed_subset
from pragdiv.games import Game
from pragdiv.progress import above_bars
from pragdiv.text import words

log = logging.getLogger(__name__)

GAMES, EVERY_STEPS = 64, 25
LEAST_DISTINCT = 0.5  # as a share of the distinct texts before tuning
MOST_CUT = 0.25  # the rise in the share of texts that reach max_length
MOST_WORDS = 2  # times the longer of people's texts and those before tuning
MOST_SURPRISAL = 1.5  # times the higher of people's and that before tuning
REMEDY = "Raise tuning.anchor or rewards.cider.weight, or lower tuning.recipe.lr."


@dataclass(frozen=True)
class Signs:
    """What some texts are like. Their likelihood is that of a token, under the speaker before tuning."""

    distinct: float
    cut: float
    words: float
    likelihood: float


def symptoms(now: Signs, before: Signs, people: Signs) -> Iterator[tuple[str, str]]:
    """Yield the kind and the description of each sign of collapse."""
    if now.distinct < LEAST_DISTINCT * min(before.distinct, people.distinct):
        yield "distinct", f"only {now.distinct:.0%} of its texts are distinct, against {before.distinct:.0%}"
    if now.cut > before.cut + MOST_CUT or now.words > MOST_WORDS * max(before.words, people.words):
        length = f"{now.words:.1f} words, against {before.words:.1f}"
        yield "length", f"its texts run on: {now.cut:.0%} reach max_length, and they have {length}"
    if now.likelihood < MOST_SURPRISAL * min(before.likelihood, people.likelihood):
        yield (
            "likelihood",
            f"the log-likelihood of a token is {now.likelihood:.1f}, against {before.likelihood:.1f}",
        )


class CollapseWatch(Callback):
    """Decodes the same few training games now and then, logs their `Signs`, and warns of each symptom."""

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        games = module.data.games("train")
        self.games = [games[at] for at in fixed_subset([game.id for game in games], GAMES)]
        self.warned: set[str] = set()
        self.usual: tuple[Signs, Signs] | None = None

    def on_train_batch_end(
        self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if not trainer.is_global_zero or ((batch_idx + 1) % EVERY_STEPS and not trainer.is_last_batch):
            return
        if self.usual is None:
            people = _signs(module, self.games, [game.references[0] for game in self.games], 0)
            self.usual = self._said_by(module.start, module)[0], people
        now, example = self._said_by(module.tuned, module)
        for logger in trainer.loggers:
            signs = {f"greedy_{name}": value for name, value in asdict(now).items()}
            logger.log_metrics(signs, trainer.global_step - 1)
        for kind, symptom in symptoms(now, *self.usual):
            if kind not in self.warned:
                self.warned.add(kind)
                with above_bars():
                    message = "The speaker is collapsing at step %d: %s before tuning. It says '%.100s'. %s"
                    log.warning(message, trainer.global_step, symptom, example, REMEDY)

    def _said_by(self, speaker: Any, module: Any) -> tuple[Signs, str]:
        said = speaker.greedy(self.games, module.max_length)
        texts = [each.text for each in said]
        return _signs(module, self.games, texts, fmean(each.truncated for each in said)), texts[0]


@torch.no_grad()
def _signs(module: Any, games: Sequence[Game], texts: Sequence[str], cut: float) -> Signs:
    size = max(module.data.batch_size * module.hparams["samples"] // module.passes, 1)
    parts = [(games[at : at + size], texts[at : at + size]) for at in range(0, len(games), size)]
    likelihood = sum(float(module.start.log_likelihoods(*part).sum()) for part in parts)
    tokens = sum(len(each) + 1 for each in module.start.tokens_of(games, texts))
    lengths = [len(words(text, by_character=True)) for text in texts]
    return Signs(len(set(texts)) / len(texts), cut, fmean(lengths), likelihood / tokens)
