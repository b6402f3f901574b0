"""What a listener makes of candidate texts, for the decoders that it steers."""

from collections.abc import Sequence

import numpy as np
from scipy.special import log_softmax

from pragdiv.games import Game
from pragdiv.listeners.base import RankingListener


def target_log_beliefs(
    guide: RankingListener, games: Sequence[Game], texts: Sequence[Sequence[str]]
) -> list[np.ndarray]:
    """log L(target | text) for each of each game's texts."""
    referents = list(dict.fromkeys(referent for game in games for referent in game.referents))
    seen = dict(zip(referents, guide.embed_referents(referents), strict=True))
    distinct = list(dict.fromkeys(text for own in texts for text in own))
    heard = dict(zip(distinct, guide.embed_texts(distinct, keep=False), strict=True))
    beliefs = []
    for game, own in zip(games, texts, strict=True):
        similarities = np.stack([heard[text] for text in own]) @ np.stack([seen[r] for r in game.referents]).T
        beliefs.append(log_softmax(guide.logit_scale * similarities, axis=1)[:, 0])
    return beliefs
