"""The interface of a metric: what it is given, and what it returns."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pragdiv.data.corpus import TrainingText, Trial
from pragdiv.data.truth import Truth
from pragdiv.games import Game, Id
from pragdiv.listeners.base import Listener, Verdict
from pragdiv.progress import say_once
from pragdiv.storage.cache import Cache
from pragdiv.text import normalise, unsegmented

log = logging.getLogger(__name__)

Value = float | int | str | bool | None


@dataclass(frozen=True)
class Submission:
    """What a metric scores: one text for each game of a whole split, in order of id."""

    games: Sequence[Game]
    texts: Sequence[str]
    cache: Cache
    training_text: Callable[[], TrainingText | None]  # the speaker's, read on demand; None if unknown
    vocabulary: Sequence[str] | None = None  # a trained speaker's words; None means the training split's
    listener: Listener | None = None
    human: bool = False  # the texts are references, so they have no overlap scores
    listeners: Mapping[str, Listener | None] = field(default_factory=dict)  # by name, `listener` first
    truth: Truth | None = None
    trials: Mapping[Id, Sequence[Trial]] = field(default_factory=dict)  # people's choices for the references
    clusters: Sequence[str] = ()  # each game's value of `cluster=`, if there is one
    inputs: Callable[[], Iterable[str | None]] = tuple  # the data set's text referents, of every split
    partner_choices: Sequence[Id | None] = ()  # in self-play, for each game
    sets: Sequence[Sequence[str]] = ()  # each game's texts, its entry of `texts` first, if any has several

    @cached_property
    def by_character(self) -> bool:
        """Whether characters count as words, since texts or references lack spaces between words."""
        found = unsegmented(self.texts, (text for game in self.games for text in game.references))
        if found:
            say_once(log, "The texts or references are unsegmented, so each character counts as a word.")
        return found

    @property
    def segmentation(self) -> dict[str, Value]:
        """The setting that a metric records if it counts words."""
        return {"segmentation": "characters"} if self.by_character else {}

    @cached_property
    def people_trials(self) -> list[list[Trial]]:
        """For each game, the choices of the people who heard this text among these referents."""
        return [
            [
                trial
                for trial in self.trials.get(game.id, ())
                if normalise(trial.text) == normalise(text)
                and trial.referents == {r.id for r in game.referents}
            ]
            for game, text in zip(self.games, self.texts, strict=True)
        ]

    @cached_property
    def verdicts(self) -> dict[str, list[Verdict | None]]:
        """Each listener's verdict on each game. A game without distractors cannot be lost, and has None."""
        contested = [position for position, game in enumerate(self.games) if game.distractors]
        games, texts = [self.games[at].blind() for at in contested], [self.texts[at] for at in contested]
        found = {}
        for name, listener in (self.listeners or {"": self.listener}).items():
            judged = zip(contested, listener.judge(games, texts), strict=True) if listener and games else ()
            found[name] = list(map(dict(judged).get, range(len(self.games))))
        return found


@dataclass(frozen=True)
class Scores:
    """What a metric returns: the values of the whole split and, if it has them, those of each item."""

    values: dict[str, float | int | None]  # an undefined score is None, never 0 or NaN
    per_item: dict[str, Sequence[Any]] = field(default_factory=dict)
    settings: dict[str, Value] = field(default_factory=dict)  # recorded beside the scores, like the tokeniser
    averages: dict[str, str] = field(default_factory=dict)  # the per-item column behind a score


class Metric(ABC):
    """Scores the texts of a split. One instance serves every cell of a sweep.

    `score` takes a `Submission`, and returns `Scores` with the split's values. A value that `averages` links
    to a per-item column gets an interval and a test.

    Example:
        class Questions(Metric):
            def score(self, submission):
                asks = [text.endswith("?") for text in submission.texts]
                share = 100 * sum(asks) / len(asks)
                return Scores({"questions": share}, {"asks": asks}, averages={"questions": "asks"})
    """

    needs_listener: bool = False
    needs_pixels: bool = False
    needs_truth: bool = False  # without it, the metric is left out of the default ones

    def check(self) -> None:  # noqa: B027
        """Raise UserError now, before any decoding, if `score` could not work."""

    def resources(self) -> dict[str, Value]:
        """Return what the scores depend on besides the code, the settings and the files that these name."""
        return {}

    @abstractmethod
    def score(self, submission: Submission) -> Scores: ...
