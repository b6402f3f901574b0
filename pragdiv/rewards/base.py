"""What training knows of a reward, and the weighted sum of several."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np

from pragdiv.errors import UserError, check_number
from pragdiv.games import Game
from pragdiv.listeners.base import Listener
from pragdiv.listeners.held import held_digests, held_listeners
from pragdiv.listeners.taking_part import watching

Texts = Sequence[Sequence[str]]  # equally many for each game


class Reward(ABC):
    """Pays for texts. A subclass writes `__call__`, whose values the caller multiplies by `weight`.

    The listeners that it holds or asks are recorded in the checkpoint as having paid the speaker.

    Example:
        class NoArticles(Reward):
            def __call__(self, games, texts):
                return np.array([[-words(text).count("the") for text in said] for said in texts])
    """

    weight: float = 1.0
    part_digests: tuple[str, ...] = ()  # of further models that decide its values

    def __init__(self, weight: float = 1.0) -> None:
        self.weight = weight

    def prepare(self, games: Sequence[Game]) -> None:  # noqa: B027
        """Learn what is needed of all the training games, before the first call."""

    @abstractmethod
    def __call__(self, games: Sequence[Game], texts: Texts) -> np.ndarray:
        """Return an array of [games, texts]. A game's first referent is its target."""


class Rewards:
    """Several rewards by name. Those of weight 0 are left out."""

    def __init__(self, rewards: Mapping[str, Reward] | Sequence[Reward]) -> None:
        named = dict(rewards) if isinstance(rewards, Mapping) else _by_class(rewards)
        for name, reward in named.items():
            if not isinstance(reward, Reward):
                raise UserError(f"The reward {name} must extend pragdiv.rewards.base.Reward.")
            check_number(f"rewards.{name}.weight", reward.weight, -1e6, 1e6)
        self.named = {name: reward for name, reward in named.items() if reward.weight}
        if not self.named:
            raise UserError(
                "No reward has a weight. Give one, as in 'rewards=[cider]' rewards.cider.weight=1."
            )
        self.asked: set[str] = set()  # the digests of the listeners that the rewards have asked so far

    @property
    def listeners(self) -> list[Listener]:
        return [each for reward in self.named.values() for each in held_listeners(inspect.unwrap(reward))]

    @property
    def digests(self) -> set[str]:
        """The digests of all the models that decide what is paid, as far as they are known by now."""
        parts = ((*each.part_digests, *held_digests(inspect.unwrap(each))) for each in self.named.values())
        return self.asked.union(*parts)

    def prepare(self, games: Sequence[Game]) -> None:
        with watching() as asked:
            for reward in self.named.values():
                reward.prepare(games)
        self.asked |= asked

    def each(self, games: Sequence[Game], texts: Texts) -> dict[str, np.ndarray]:
        """Return every reward's values, without its weight."""
        with watching() as asked:
            values = {name: np.asarray(reward(games, texts), float) for name, reward in self.named.items()}
        self.asked |= asked
        for name, paid in values.items():
            if paid.shape != (shape := (len(games), len(texts[0]))) or not np.isfinite(paid).all():
                raise UserError(f"The reward {name} must give finite numbers, as an array of shape {shape}.")
        return values

    def total(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        return np.sum([reward.weight * values[name] for name, reward in self.named.items()], axis=0)


def _by_class(rewards: Sequence[Reward]) -> dict[str, Reward]:
    named: dict[str, Reward] = {}
    for number, reward in enumerate(rewards, 1):
        name = type(reward).__name__
        named[f"{name}{number}" if name in named else name] = reward
    return named
