"""Propose several utterances, then let a listener help to choose (Andreas & Klein 2016)."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from more_itertools import unique_everseen
from scipy.special import log_softmax

from pragdiv.decoding.decoder import Decoder, uttered
from pragdiv.errors import UserError, check_number
from pragdiv.games import Game, Utterance
from pragdiv.listeners.base import ScoringListener
from pragdiv.speakers.base import Speaker, TextSpeaker

GAMES_AT_ONCE = 250  # bounds the candidates' embeddings in memory


@dataclass
class Reranker:
    """Take the candidate with the highest (1 − w) · the proposer's score + w · the guide's."""

    proposer: Decoder
    guide: ScoringListener
    weight: float = 0.9
    fit: float = 0.0
    outputs: int = field(default=1, kw_only=True)  # how many of the best distinct candidates to keep
    uses_distractors = True

    def __post_init__(self) -> None:
        check_number("guide_weight", self.weight, 0, 1)
        check_number("guide_fit", self.fit, 0, 100)

    def with_outputs(self, count: int) -> Self:
        if count > (offered := getattr(self.proposer.search, "slots", None) or count):
            raise UserError(f"outputs={count} is more than the {offered} texts to rerank. Raise samples=.")
        return replace(self, outputs=count)

    def decode(self, speaker: Speaker | TextSpeaker, games: Sequence[Game]) -> list[Utterance]:
        proposals = self.proposer.propose(speaker, games)
        utterances = []
        for start in range(0, len(games), GAMES_AT_ONCE):
            batch, offered = games[start : start + GAMES_AT_ONCE], proposals[start : start + GAMES_AT_ONCE]
            texts = [[candidate.text for candidate in candidates] for candidates in offered]
            judged = self.merits(batch, texts)
            for game, candidates, merits in zip(batch, offered, judged, strict=True):
                scores = np.array([candidate.score for candidate in candidates])
                order = np.argsort(-((1 - self.weight) * scores + self.weight * merits), kind="stable")
                ranked = list(unique_everseen((candidates[at] for at in order), key=lambda each: each.text))
                utterances.append(uttered(game, ranked[: self.outputs]))
        return utterances

    def merits(self, games: Sequence[Game], texts: Sequence[Sequence[str]]) -> list[np.ndarray]:
        return guide_scores(self.guide, games, texts, self.fit)


def guide_scores(
    guide: ScoringListener, games: Sequence[Game], texts: Sequence[Sequence[str]], fit: float = 0.0
) -> list[np.ndarray]:
    """Return log L(target | text) + fit · the target's logit, for each of each game's texts.

    The first term is content with a false text that fits the distractors even less. The second is not.
    """
    return [log_softmax(logits, axis=1)[:, 0] + fit * logits[:, 0] for logits in guide.logits(games, texts)]
