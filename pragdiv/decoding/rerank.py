"""Propose several utterances, then let a listener help to choose (Andreas & Klein 2016)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pragdiv.decoding.decoder import Decoder
from pragdiv.decoding.steering import target_log_beliefs
from pragdiv.games import Game, Utterance
from pragdiv.listeners.base import RankingListener
from pragdiv.ranges import check_number
from pragdiv.speakers.base import Speaker

GAMES_AT_ONCE = 250  # bounds the candidates' embeddings in memory


@dataclass
class Reranker:
    """Takes the candidate with the highest (1 − w) · the proposer's score + w · log L(target | text)."""

    proposer: Decoder
    guide: RankingListener
    weight: float = 0.9
    uses_distractors = True

    def __post_init__(self) -> None:
        check_number("guide_weight", self.weight, 0, 1)

    def decode(self, speaker: Speaker, games: Sequence[Game]) -> list[Utterance]:
        proposals = self.proposer.propose(speaker, games)
        utterances = []
        for start in range(0, len(games), GAMES_AT_ONCE):
            batch, offered = games[start : start + GAMES_AT_ONCE], proposals[start : start + GAMES_AT_ONCE]
            texts = [[speaker.text(candidate.tokens) for candidate in own] for own in offered]
            beliefs = target_log_beliefs(self.guide, batch, texts)
            for game, candidates, own, belief in zip(batch, offered, texts, beliefs, strict=True):
                scores = np.array([candidate.score for candidate in candidates])
                best = int(np.argmax((1 - self.weight) * scores + self.weight * belief))
                utterances.append(Utterance(game.id, own[best], candidates[best].tokens))
        return utterances
