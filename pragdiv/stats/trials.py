"""Accuracy over people's trials. Participants and items are both samples, so its error has a part for each.

The variance is two-way cluster-robust (Cameron, Gelbach & Miller 2011). A bootstrap of both would count the
noise of single trials three times.
"""

import math
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from pragdiv.stats.significance import (
    NO_VARIANCE,
    Interval,
    critical_value,
    number_clusters,
    wilson_interval,
)

FLOOR = 0.75  # in simulated studies of a dozen participants, 0.5 covers too seldom and 1 too often


class Trial(NamedTuple):
    participant: Hashable
    item: Hashable  # the image, since its objects are not independent
    correct: bool


class Estimate(NamedTuple):
    """In percent or points. It takes two participants and two items to have an interval."""

    value: float
    interval: Interval | None = None
    p: float | None = None


def item_trials(item: Hashable, image: Hashable, answers: Iterable[tuple[str | None, bool]]) -> list[Trial]:
    """A trial that nobody was asked, as for an empty text, is a participant of its own."""
    return [Trial(("nobody", item) if who is None else who, image, correct) for who, correct in answers]


def trial_accuracy(trials: Sequence[Trial]) -> Estimate:
    """The mean over trials, with Wilson's interval at the effective sample size."""
    share, errors = _mean_and_errors(trials)
    if (clusters := _fewer_clusters(trials)) < 2:
        return Estimate(100 * share)
    low, high = wilson_interval(share, _variance(trials, errors), clusters)
    return Estimate(100 * share, (100 * low, 100 * high))


def trial_difference(first: Sequence[Trial], second: Sequence[Trial]) -> Estimate:
    """The first accuracy less the second, with Student's interval and two-sided test.

    The sides may share participants, items, and even trials.
    """
    from scipy.special import stdtr

    (ours, our_errors), (theirs, their_errors) = _mean_and_errors(first), _mean_and_errors(second)
    difference = ours - theirs
    if (clusters := min(_fewer_clusters(first), _fewer_clusters(second))) < 2:
        return Estimate(100 * difference)
    variance = _variance([*first, *second], np.concatenate([our_errors, -their_errors]))
    if variance <= NO_VARIANCE:  # as when everyone is always right, which says nothing of the spread
        return Estimate(100 * difference)
    margin = critical_value(clusters) * math.sqrt(variance)
    p = 2 * float(stdtr(clusters - 1, -abs(difference) / math.sqrt(variance)))
    return Estimate(100 * difference, (100 * (difference - margin), 100 * (difference + margin)), p)


def _mean_and_errors(trials: Sequence[Trial]) -> tuple[float, np.ndarray]:
    """With each trial's part in the mean's error."""
    outcomes = np.array([trial.correct for trial in trials], dtype=float)
    return float(outcomes.mean()), (outcomes - outcomes.mean()) / len(outcomes)


def _fewer_clusters(trials: Sequence[Trial]) -> int:
    return min(len({trial.participant for trial in trials}), len({trial.item for trial in trials}))


def _variance(trials: Sequence[Trial], errors: np.ndarray) -> float:
    by_participant = _clustered(errors, [trial.participant for trial in trials])
    by_item = _clustered(errors, [trial.item for trial in trials])
    by_both = _clustered(errors, [(trial.participant, trial.item) for trial in trials])
    # In a small study the subtraction can leave next to nothing.
    return max(by_participant + by_item - by_both, FLOOR * min(by_participant, by_item))


def _clustered(errors: np.ndarray, names: Sequence[Hashable]) -> float:
    sums = np.bincount(number_clusters(names), errors)
    return len(sums) / (len(sums) - 1) * float(sums @ sums)
