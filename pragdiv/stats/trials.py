"""Accuracy over people's trials. Participants and items are both samples, and each adds to its error."""

import math
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr

from pragdiv.stats import significance
from pragdiv.stats.significance import Interval, fewest_clusters, number_clusters


class Trial(NamedTuple):
    participant: Hashable
    item: Hashable  # the image, since its objects are not independent
    correct: bool


class Estimate(NamedTuple):
    """A value in percent or points. It takes two participants and two items to have an interval."""

    value: float
    interval: Interval | None = None
    p: float | None = None


def item_trials(item: Hashable, image: Hashable, answers: Iterable[tuple[str | None, bool]]) -> list[Trial]:
    """Return an item's trials. One that nobody was asked, as for an empty text, gets a new participant."""
    return [Trial(("nobody", item) if who is None else who, image, correct) for who, correct in answers]


def trial_accuracy(trials: Sequence[Trial]) -> Estimate:
    """Return the mean over trials, with Wilson's interval at the effective sample size."""
    outcomes = np.array([trial.correct for trial in trials], dtype=float)
    ends = significance.share_interval(outcomes, _clusters(trials))
    return Estimate(100 * float(outcomes.mean()), ends and (100 * ends[0], 100 * ends[1]))


def trial_difference(first: Sequence[Trial], second: Sequence[Trial]) -> Estimate:
    """Return the first accuracy less the second, with Student's interval and two-sided test.

    The sides may share participants, items, and even trials.
    """
    (ours, our_errors), (theirs, their_errors) = _mean_and_errors(first), _mean_and_errors(second)
    difference = ours - theirs
    if (clusters := min(fewest_clusters(_clusters(side)) for side in (first, second))) < 2:
        return Estimate(100 * difference)
    variance = significance.clustered_variance(np.r_[our_errors, -their_errors], _clusters([*first, *second]))
    if variance <= significance.NO_VARIANCE:  # as when all are always right, which hides the spread
        return Estimate(100 * difference)
    low, high = significance.student_interval(difference, variance, clusters)
    p = 2 * float(stdtr(clusters - 1, -abs(difference) / math.sqrt(variance)))
    return Estimate(100 * difference, (100 * low, 100 * high), p)


def _mean_and_errors(trials: Sequence[Trial]) -> tuple[float, np.ndarray]:
    """Return the mean, and each trial's part in its error."""
    outcomes = np.array([trial.correct for trial in trials], dtype=float)
    return float(outcomes.mean()), (outcomes - outcomes.mean()) / len(outcomes)


def _clusters(trials: Sequence[Trial]) -> np.ndarray:
    participants, items, _ = zip(*trials, strict=True)
    return np.stack([number_clusters(participants), number_clusters(items)])
