"""Being understood (Luo et al. 2018; White et al. 2020)."""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from pragdiv.errors import UserError, check_number
from pragdiv.games import Game
from pragdiv.listeners.base import ScoringListener
from pragdiv.rewards.base import Reward, Texts
from pragdiv.text import words


class ListenerReward(Reward):
    """The listener's probability of the target among the game's referents. An empty text earns nothing.

    Above a `temperature` of 1 the listener is less easily sure, so a clearer text still earns more.
    """

    def __init__(self, listener: ScoringListener, weight: float = 1.0, temperature: float = 1.0) -> None:
        super().__init__(weight)
        if not isinstance(listener, ScoringListener):
            raise UserError(
                f"{type(listener).__name__} gives no probabilities, so it cannot pay a speaker. "
                "Set rewards.listener.listener= to one that ranks referents, such as l0."
            )
        check_number("rewards.listener.temperature", temperature, 0.001, 1000)
        self.listener, self.temperature = listener, temperature

    def prepare(self, games: Sequence[Game]) -> None:
        if not any(game.distractors for game in games):
            raise UserError("The reward listener needs games with distractors. Ask for some, or drop it.")

    def __call__(self, games: Sequence[Game], texts: Texts) -> np.ndarray:
        beliefs = [
            softmax(logits / self.temperature, axis=1) for logits in self.listener.logits(games, texts)
        ]
        speaks = [[bool(words(text)) for text in said] for said in texts]
        return np.array([belief[:, 0] for belief in beliefs]) * speaks
