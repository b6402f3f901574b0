"""What evaluation knows of a metric."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from pragdiv.data.corpus import TrainingText
from pragdiv.games import Game
from pragdiv.listeners.base import Listener
from pragdiv.storage.cache import Cache

Value = float | int | str | bool | None


@dataclass(frozen=True)
class Submission:
    """One text per game, for a whole split, in order of item id."""

    games: Sequence[Game]
    texts: Sequence[str]
    cache: Cache
    training_text: Callable[[], TrainingText]  # a function, since only some metrics pay for it
    vocabulary: Sequence[str] | None = None  # a trained speaker's words; None means the training split's
    listener: Listener | None = None
    human: bool = False  # the texts are references, so they have no overlap scores


@dataclass(frozen=True)
class Scores:
    values: dict[str, float | int | None]  # an undefined score is None, never 0 or NaN
    per_item: dict[str, Sequence[Any]] = field(default_factory=dict)
    settings: dict[str, Value] = field(default_factory=dict)  # recorded beside the scores, like the tokeniser
    averages: dict[str, str] = field(default_factory=dict)  # the per-item column behind a score


class Metric(ABC):
    """One instance scores every cell of a sweep, so it may keep what the cells share."""

    needs_listener: bool = False

    def check(self) -> None:  # noqa: B027
        """Raise UserError now, before any decoding, if `score` could not work."""

    def resources(self) -> dict[str, Value]:
        """What its scores depend on besides its code, its settings and the files that these name."""
        return {}

    @abstractmethod
    def score(self, submission: Submission) -> Scores: ...
