"""Saying only what the word detector finds."""

from collections.abc import Sequence

import numpy as np

from pragdiv.errors import UserError
from pragdiv.games import Game
from pragdiv.listeners.detector import Detector
from pragdiv.rewards.base import Reward, Texts


class SupportReward(Reward):
    """Minus the detector's doubt about a text's distinct words, so 0 for a text that it fully supports."""

    def __init__(self, listener: Detector, weight: float = 1.0) -> None:
        super().__init__(weight)
        if not isinstance(listener, Detector):
            raise UserError(
                "The reward support needs a word detector. Set rewards.support.listener=detector."
            )
        self.detector = listener

    def __call__(self, games: Sequence[Game], texts: Texts) -> np.ndarray:
        detector = self.detector
        doubts = detector.doubt(detector.embed_referents([game.target for game in games]))
        bags = detector.embed_texts([text for said in texts for text in said])
        return -np.einsum("gtw,gw->gt", bags.reshape(len(games), -1, bags.shape[1]), doubts)
