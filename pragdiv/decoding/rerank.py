"""Propose several utterances, then let a listener help to choose (Andreas & Klein 2016)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pragdiv.decoding.decoder import Decoder
from pragdiv.decoding.steering import guide_scores
from pragdiv.games import Game, Utterance
from pragdiv.listeners.base import RankingListener
from pragdiv.ranges import check_number
from pragdiv.speakers.base import Speaker

GAMES_AT_ONCE = 250  # bounds the candidates' embeddings in memory


@dataclass
class Reranker:
    """Takes the candidate with the highest (1 − w) · the proposer's score + w · the guide's."""

    proposer: Decoder
    guide: RankingListener
    weight: float = 0.9
    fit: float = 0.0
    uses_distractors = True

    def __post_init__(self) -> None:
        check_number("guide_weight", self.weight, 0, 1)
        check_number("guide_fit", self.fit, 0, 100)

    def decode(self, speaker: Speaker, games: Sequence[Game]) -> list[Utterance]:
        proposals = self.proposer.propose(speaker, games)
        utterances = []
        for start in range(0, len(games), GAMES_AT_ONCE):
            batch, offered = games[start : start + GAMES_AT_ONCE], proposals[start : start + GAMES_AT_ONCE]
            texts = [[speaker.text(candidate.tokens) for candidate in own] for own in offered]
            heard = guide_scores(self.guide, batch, texts, self.fit)
            for game, candidates, own, merits in zip(batch, offered, texts, heard, strict=True):
                scores = np.array([candidate.score for candidate in candidates])
                best = int(np.argmax((1 - self.weight) * scores + self.weight * merits))
                utterances.append(Utterance(game.id, own[best], candidates[best].tokens))
        return utterances
