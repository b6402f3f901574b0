"""What a listener makes of candidate texts, for the decoders that it steers."""

from collections.abc import Sequence

import numpy as np
from scipy.special import log_softmax

from pragdiv.games import Game
from pragdiv.listeners.base import RankingListener


def guide_scores(
    guide: RankingListener, games: Sequence[Game], texts: Sequence[Sequence[str]], fit: float = 0.0
) -> list[np.ndarray]:
    """log L(target | text) + fit · the target's logit, for each of each game's texts.

    The first term is content with a false text that fits the distractors even less. The second is not.
    """
    referents = list(dict.fromkeys(referent for game in games for referent in game.referents))
    seen = dict(zip(referents, guide.embed_referents(referents), strict=True))
    distinct = list(dict.fromkeys(text for own in texts for text in own))
    heard = dict(zip(distinct, guide.embed_texts(distinct, keep=False), strict=True))
    scores = []
    for game, own in zip(games, texts, strict=True):
        similarities = np.stack([heard[text] for text in own]) @ np.stack([seen[r] for r in game.referents]).T
        logits = guide.logit_scale * similarities
        scores.append(log_softmax(logits, axis=1)[:, 0] + fit * logits[:, 0])
    return scores
