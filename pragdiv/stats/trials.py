"""Accuracy over people's trials. Participants and items are both samples, and each adds to its error."""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from pragdiv.stats.clusters import cluster_by, fewest_clusters, variance
from pragdiv.stats.intervals import Interval, Moments, share_interval


class Trial(NamedTuple):
    participant: Hashable
    item: Hashable  # the image, since its objects are not independent
    correct: bool
    clusters: tuple[Hashable, ...] = ()  # the item's further clusters, such as its dialogue


class Estimate(NamedTuple):
    """A value in percent or points. It takes two participants and two items to have an interval."""

    value: float
    interval: Interval | None = None
    p: float | None = None


def item_trials(
    item: Hashable, image: Hashable, answers: Iterable[tuple[str | None, bool]], *clusters: Hashable
) -> list[Trial]:
    """Return an item's trials. One that nobody was asked, as for an empty text, gets a new participant."""
    return [Trial(("nobody", item) if who is None else who, image, right, clusters) for who, right in answers]


def trial_accuracy(trials: Sequence[Trial]) -> Estimate:
    """Return the mean over trials, with Wilson's interval at the effective sample size."""
    outcomes = _outcomes(trials)
    interval = share_interval(outcomes, _clusters(trials), whole=100) if _is_sample(trials) else None
    return Estimate(float(outcomes.mean()), interval)


def trial_difference(first: Sequence[Trial], second: Sequence[Trial]) -> Estimate:
    """Return the first accuracy less the second, with Student's interval and two-sided test.

    The sides may share participants, items, and even trials.
    """
    ours, theirs = _outcomes(first), _outcomes(second)
    difference = float(ours.mean() - theirs.mean())
    if not (_is_sample(first) and _is_sample(second)):
        return Estimate(difference)
    errors = np.concatenate([(ours - ours.mean()) / len(ours), (theirs.mean() - theirs) / len(theirs)])
    count = min(fewest_clusters(_clusters(side)) for side in (first, second))
    found = Moments(difference, variance(errors, _clusters([*first, *second])), count)
    return Estimate(difference, found.interval((-100, 100)), found.p)


def _outcomes(trials: Sequence[Trial]) -> np.ndarray:
    return np.array([100.0 * trial.correct for trial in trials])


def _is_sample(trials: Sequence[Trial]) -> bool:
    return min(len({trial.participant for trial in trials}), len({trial.item for trial in trials})) > 1


def _clusters(trials: Sequence[Trial]) -> np.ndarray:
    participants, items, _, further = zip(*trials, strict=True)
    return cluster_by(participants, items, *zip(*further, strict=True))
