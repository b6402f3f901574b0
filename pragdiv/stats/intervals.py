"""95% intervals of means over clustered items. Per-item scores are floats, with NaN where there is none."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from pragdiv.stats.clusters import covariance, fewest_clusters, variance

Interval = tuple[float, float]

CONFIDENCE = 0.95
NO_VARIANCE = 1e-18
FEWEST_UNUSUAL = 5  # items that differ from a group's commonest value, for its own spread to be trusted
UNBOUNDED = (-math.inf, math.inf)


class Moments(NamedTuple):
    mean: float
    variance: float  # of the mean
    clusters: int  # in the way that has the fewest

    @property
    def critical_value(self) -> float:
        return float(stdtrit(self.clusters - 1, (1 + CONFIDENCE) / 2))

    @property
    def p(self) -> float | None:
        """Student's two-sided p-value for a mean of 0, or None if nothing varies."""
        if self.variance <= NO_VARIANCE:
            return None
        return 2 * float(stdtr(self.clusters - 1, -abs(self.mean) / math.sqrt(self.variance)))

    def interval(self, limits: Interval) -> Interval | None:
        """Return Student's interval within `limits`. A sample without spread says nothing of its error."""
        if self.variance <= NO_VARIANCE:
            return None
        margin = self.critical_value * math.sqrt(self.variance)
        return max(self.mean - margin, limits[0]), min(self.mean + margin, limits[1])


def moments(values: np.ndarray, clusters: np.ndarray) -> Moments | None:
    """Return None unless the scored items lie in at least two clusters."""
    values, clusters = values[~np.isnan(values)], clusters[..., ~np.isnan(values)]
    if (count := fewest_clusters(clusters)) < 2:
        return None
    return Moments(float(values.mean()), variance((values - values.mean()) / len(values), clusters), count)


def mean_interval(values: np.ndarray, clusters: np.ndarray, limits: Interval = UNBOUNDED) -> Interval | None:
    """Return Student's interval with a cluster-robust standard error, cut at the score's `limits`."""
    found = moments(values, clusters)
    return None if found is None else found.interval(limits)


def share_interval(values: np.ndarray, clusters: np.ndarray, whole: float = 1) -> Interval | None:
    """Return Wilson's interval at the effective sample size, for values from 0 to `whole`.

    Unlike Student's, it never leaves that range, and it has a width at both of its ends.
    """
    if (found := moments(values / whole, clusters)) is None:
        return None
    share = found.mean
    size = share * (1 - share) / found.variance if found.variance > NO_VARIANCE else found.clusters
    pull = found.critical_value**2 / size
    centre = (share + pull / 2) / (1 + pull)
    margin = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return whole * max(centre - margin, 0), whole * min(centre + margin, 1)


def simulated_means(values: np.ndarray, clusters: np.ndarray, draws: int, seed: int = 0) -> np.ndarray:
    """Draw means [draws, series] of `values` [series, items] from their joint Student distribution.

    A bootstrap would not do for crossed clusters, since it counts each item's noise once for every way.
    """
    means = np.nanmean(values, axis=1)
    if (freedom := fewest_clusters(clusters) - 1) < 1:
        return np.tile(means, (draws, 1))
    errors = (values - means[:, None]) / np.sum(~np.isnan(values), axis=1, keepdims=True)
    random = np.random.default_rng(seed)
    noise = random.multivariate_normal(np.zeros_like(means), covariance(errors, clusters), draws)
    return means + noise * np.sqrt(freedom / random.chisquare(freedom, (draws, 1)))


def group_difference(
    values: np.ndarray, clusters: np.ndarray, first: np.ndarray, second: np.ndarray
) -> Moments | None:
    """Return the mean of the items that `first` marks, less that of those that `second` marks.

    It is Welch's variance if no cluster has items of both groups, and the paired one if all have one of each.
    """
    ways, known = np.atleast_2d(clusters), ~np.isnan(values)
    sides = first & known, second & known
    if (count := min(fewest_clusters(ways[:, side]) for side in sides)) < 2:
        return None
    errors, total = np.zeros(len(values)), ways[0].max() + 1
    for sign, side in zip((1, -1), sides, strict=True):
        size = len(np.unique(ways[0, side]))
        correction = math.sqrt(size / (size - 1) * (total - 1) / total)  # for this group's own clusters
        errors[side] = sign * correction * (values[side] - values[side].mean()) / side.sum()
    groups = [values[side] for side in sides]
    spread = variance(errors, ways) + _unseen_variance(groups)
    return Moments(float(groups[0].mean() - groups[1].mean()), spread, count)


def _unseen_variance(groups: list[np.ndarray]) -> float:
    """Return the variance that groups of nearly equal items lack, if they vary as both groups together do.

    Six games are often all won by luck, and their mean would then seem to have no error.
    """
    pooled = sum(len(group) * group.var() for group in groups) / (sum(map(len, groups)) - len(groups))
    alike = [g for g in groups if len(g) - np.unique(g, return_counts=True)[1].max() < FEWEST_UNUSUAL]
    return float(sum(max(pooled - group.var(ddof=1), 0) / len(group) for group in alike))
