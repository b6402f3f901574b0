"""A trained listener for the pictures that it was taught, and a pretrained one for all others."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np

from pragdiv.games import Game
from pragdiv.listeners.bag import BagListener
from pragdiv.listeners.base import ScoringListener, Verdict
from pragdiv.runtime import Runtime
from pragdiv.storage.cache import Cache
from pragdiv.storage.files import fingerprint
from pragdiv.vision.images import images_seen

T = TypeVar("T")


class Backoff(ScoringListener):
    """`trained` judges a game if it was trained on all the game's options, and `pretrained` if not.

    A few hundred photographs are enough to learn them by heart, and too few to learn to see.
    """

    name = "backoff"

    def __init__(self, trained: ScoringListener, pretrained: ScoringListener, cache: Cache) -> None:
        self.trained, self.pretrained, self._cache = trained, pretrained, cache
        self.task, self.training_images = trained.task, trained.training_images
        self.part_digests = (trained.digest, pretrained.digest)
        self.digest = fingerprint(*self.part_digests)

    @classmethod
    def load(cls, checkpoint: Path, pretrained: ScoringListener, runtime: Runtime) -> Self:
        return cls(BagListener.load(checkpoint, runtime), pretrained, runtime.cache)

    def logits(
        self, games: Sequence[Game], texts: Sequence[Sequence[str]], keep: bool = False
    ) -> list[np.ndarray]:
        return self._divided(games, texts, lambda listener, *asked: listener.logits(*asked, keep=keep))

    def judge(self, games: Sequence[Game], texts: Sequence[str]) -> list[Verdict]:
        return self._divided(games, texts, lambda listener, *asked: listener.judge(*asked))

    def _divided(self, games: Sequence[Game], texts: Sequence[Any], ask: Callable[..., list[T]]) -> list[T]:
        """Ask each listener about its share of the games, and return the answers in the games' order."""
        referents = list(dict.fromkeys(referent for game in games for referent in game.referents))
        seen = dict(zip(referents, images_seen(self.training_images, referents, self._cache), strict=True))
        judges = [self.trained if all(map(seen.get, game.referents)) else self.pretrained for game in games]
        found: dict[int, T] = {}
        for listener in dict.fromkeys(judges):
            share = [at for at, judge in enumerate(judges) if judge is listener]
            answers = ask(listener, [games[at] for at in share], [texts[at] for at in share])
            found.update(zip(share, answers, strict=True))
        return [found[at] for at in range(len(games))]
