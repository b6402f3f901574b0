"""Not saying a thing twice. A listener's reward favours telling words, and does not mind their return."""

from collections.abc import Sequence

import numpy as np

from pragdiv.data.neighbours import STOP_WORDS
from pragdiv.games import Game
from pragdiv.rewards.base import Reward, Texts
from pragdiv.text import words


class RepeatCost(Reward):
    """Minus the number of content words that have been said before in the text."""

    def __call__(self, games: Sequence[Game], texts: Texts) -> np.ndarray:
        return -np.array([list(map(_repeats, said)) for said in texts], float)


def _repeats(text: str) -> int:
    content = [word for word in words(text) if word not in STOP_WORDS]
    return len(content) - len(set(content))
