"""The effort of speaking."""

from collections.abc import Sequence

import numpy as np

from pragdiv.games import Game
from pragdiv.rewards.base import Reward, Texts
from pragdiv.text import words


class WordCost(Reward):
    """Minus the number of words, so that `weight` is the cost of one."""

    def __call__(self, games: Sequence[Game], texts: Texts) -> np.ndarray:
        return -np.array([[len(words(text, by_character=True)) for text in said] for said in texts], float)
