"""Agreement with people's texts (Rennie et al. 2017)."""

from collections.abc import Sequence

import numpy as np

from pragdiv.errors import UserError
from pragdiv.games import Game
from pragdiv.metrics.overlap import Cider
from pragdiv.metrics.referenced import nltk_tokenise
from pragdiv.rewards.base import Reward, Texts
from pragdiv.text import characters_apart


class CiderReward(Reward):
    """CIDEr-D, with the training games' document frequencies. A game without references pays nothing."""

    _cider: Cider

    def prepare(self, games: Sequence[Game]) -> None:
        if len(described := [_tokenised(game.references) for game in games if game.references]) < 2:
            raise UserError("The reward cider needs at least 2 games with references. Add some, or drop it.")
        self._cider = Cider(described)

    def __call__(self, games: Sequence[Game], texts: Texts) -> np.ndarray:
        paid = np.zeros((len(games), len(texts[0])))
        for row, game, said in zip(paid, games, texts, strict=True):
            if game.references:
                row[:] = self._cider.against(_tokenised(said), _tokenised(game.references))
        return paid


def _tokenised(texts: Sequence[str]) -> list[str]:
    # The end counts as a word. Otherwise a speaker learns to stop at "with a", which many references hold.
    return [f"{characters_apart(text)} <end>" for text in nltk_tokenise(texts)]
