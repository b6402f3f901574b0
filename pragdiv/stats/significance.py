"""Intervals and paired randomisation tests. The items of one cluster, such as an image, count as one draw.

Per-item scores are float arrays with NaN where an item was not scored. Clusters are numbered from 0.
Intervals also take two ways of clustering at once, as an array [2, items].
"""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain

import numpy as np
from scipy.special import stdtrit

from pragdiv.text import words

Interval = tuple[float, float]

WINDOW = 1000  # words, over which a type-token ratio is taken
CONFIDENCE = 0.95
DIVERSITY_SCORES = ("ttr1", "ttr2", "types")
FLOOR = 0.75  # in simulated studies of a dozen participants, 0.5 covers too seldom and 1 too often
NO_VARIANCE = 1e-18
_TIE = 1e-9


def number_clusters(names: Iterable[Hashable]) -> np.ndarray:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(name, len(numbers)) for name in names], dtype=np.intp)


def fewest_clusters(clusters: np.ndarray) -> int:
    return min(len(np.unique(way)) for way in np.atleast_2d(clusters))


def clustered_variance(errors: np.ndarray, clusters: np.ndarray) -> float:
    """Return the variance of a sum of errors, clustered one way or two (Cameron, Gelbach & Miller 2011)."""
    if clusters.ndim == 1:
        return _one_way_variance(errors, clusters)
    both = np.ravel_multi_index(tuple(clusters), clusters.max(axis=1) + 1)
    first, second, shared = (_one_way_variance(errors, way) for way in (*clusters, both))
    # With few clusters the subtraction can leave next to nothing.
    return max(first + second - shared, FLOOR * min(first, second))


def mean_interval(values: np.ndarray, clusters: np.ndarray) -> Interval | None:
    """Return Student's interval, with a cluster-robust standard error."""
    moments = _moments(values, clusters)
    return None if moments is None else student_interval(*moments)


def share_interval(values: np.ndarray, clusters: np.ndarray) -> Interval | None:
    """Return Wilson's interval at the effective sample size. Unlike Student's, it has a width at 0 and 1."""
    if (moments := _moments(values, clusters)) is None:
        return None
    share, variance, count = moments
    size = share * (1 - share) / variance if variance > NO_VARIANCE else count
    pull = _critical_value(count) ** 2 / size
    centre = (share + pull / 2) / (1 + pull)
    margin = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return max(centre - margin, 0), min(centre + margin, 1)


def student_interval(mean: float, variance: float, clusters: int) -> Interval:
    margin = _critical_value(clusters) * math.sqrt(variance)
    return mean - margin, mean + margin


def resampled_means(values: np.ndarray, clusters: np.ndarray, draws: int, seed: int = 0) -> np.ndarray:
    """Return the means [draws, series] of `values` [series, items] in bootstrap samples of the clusters."""
    sums, sizes = _cluster_sums(values, clusters), _cluster_sums(~np.isnan(values), clusters)
    random, count = np.random.default_rng(seed), len(sums)
    weights = (np.bincount(random.integers(count, size=count), minlength=count) for _ in range(draws))
    with np.errstate(invalid="ignore"):
        return np.array([weight @ sums / (weight @ sizes) for weight in weights])


def mean_p_values(differences: np.ndarray, clusters: np.ndarray, draws: int, seed: int = 0) -> np.ndarray:
    """Return a two-sided p-value for each row of per-item differences [comparisons, items]."""
    sums = _cluster_sums(differences, clusters)
    observed = np.abs(total := sums.sum(axis=0))
    as_extreme = sum(
        (np.abs(total - 2 * (swaps.astype(float) @ sums)) >= observed - _TIE * (1 + observed)).sum(axis=0)
        for swaps in _swaps(len(sums), draws, seed)
    )
    return (np.asarray(as_extreme) + 1) / (draws + 1)


def diversity_p_values(
    pairs: Sequence[tuple[Sequence[str], Sequence[str]]], clusters: np.ndarray, draws: int, seed: int = 0
) -> dict[str, float]:
    """Return a two-sided p-value for each defined score's mean difference over pairs of systems' texts.

    Each draw exchanges the two systems' texts in a random half of the clusters and scores both anew. That is
    too slow for many draws, so Hoeffding's bound for a sum of random signs gives p beyond the last of them.
    """
    mixers = [Mixer(first, second) for first, second in pairs]

    def gap(swapped: np.ndarray) -> np.ndarray:
        return np.sum([mixer.diversity(swapped) - mixer.diversity(~swapped) for mixer in mixers], axis=0)

    observed, gaps = gap(np.zeros(len(clusters), dtype=bool)), []
    for swaps in _swaps(clusters.max() + 1, draws, seed, 100):
        gaps += [gap(swap[clusters]) for swap in swaps]
        # A draw too short for a window has no TTR. Counting it as extreme errs on the safe side.
        as_extreme = len(gaps) - (np.abs(gaps) < np.abs(observed) - _TIE).sum(axis=0)
        bound = 2 * np.exp(-(observed**2) / (2 * np.mean(np.square(gaps), axis=0) + _TIE**2))
        if np.all((as_extreme >= 50) | (bound < 1e-10)):  # more draws would not change the verdict
            break
    p_values = np.minimum((as_extreme + 1) / (len(gaps) + 1), np.where(as_extreme, 1, bound))
    found = zip(DIVERSITY_SCORES, p_values.tolist(), observed, strict=True)
    return {score: p for score, p, value in found if not np.isnan(value)}


def holm(p_values: Sequence[float]) -> list[float]:
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()


class Mixer:
    """Scores corpora that take each item's text from one of two systems. Item i has texts 2i and 2i + 1."""

    def __init__(self, first: Sequence[str], second: Sequence[str]) -> None:
        texts = [words(text) for pair in zip(first, second, strict=True) for text in pair]
        tokens = number_clusters(chain.from_iterable(texts))
        self.vocabulary_size = int(tokens.max(initial=0)) + 1
        # A bigram is one integer, and 32 bits sort twice as fast as 64.
        self.tokens = tokens.astype(np.uint32 if self.vocabulary_size < 2**16 else np.int64)
        self.lengths = np.array([len(text) for text in texts])
        self.ends = self.lengths.cumsum()

    def diversity(self, takes_second: np.ndarray) -> np.ndarray:
        """Return TTR1, TTR2 and the number of types. A TTR is NaN if no window is full."""
        chosen = np.arange(0, len(self.lengths), 2) + takes_second
        lengths = self.lengths[chosen]
        shifts = (self.ends[chosen] - lengths.cumsum()).repeat(lengths)
        tokens = self.tokens.take(shifts + np.arange(len(shifts)))
        bigrams = tokens[:-1] * self.vocabulary_size + tokens[1:]
        return np.array([_ttr(tokens), _ttr(bigrams), np.count_nonzero(np.bincount(tokens))])


def _ttr(grams: np.ndarray) -> float:
    windows = np.sort(grams[: len(grams) // WINDOW * WINDOW].reshape(-1, WINDOW))
    repeats = np.count_nonzero(windows[:, 1:] == windows[:, :-1])
    return 1 - repeats / windows.size if windows.size else math.nan


def _moments(values: np.ndarray, clusters: np.ndarray) -> tuple[float, float, int] | None:
    """Return the mean, its variance and the number of clusters behind it, unless that is under two."""
    values, clusters = values[~np.isnan(values)], clusters[..., ~np.isnan(values)]
    if (count := fewest_clusters(clusters)) < 2:
        return None
    return float(values.mean()), clustered_variance((values - values.mean()) / len(values), clusters), count


def _one_way_variance(errors: np.ndarray, clusters: np.ndarray) -> float:
    sums = np.bincount(np.unique_inverse(clusters).inverse_indices, errors)
    return len(sums) / (len(sums) - 1) * float(sums @ sums)


def _critical_value(clusters: int) -> float:
    return float(stdtrit(clusters - 1, (1 + CONFIDENCE) / 2))


def _cluster_sums(values: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """Return the sums [clusters, series] of `values` [series, items]."""
    return np.stack([np.bincount(clusters, np.nan_to_num(series)) for series in values], axis=1)


def _swaps(clusters: int, draws: int, seed: int, batch: int = 250) -> Iterator[np.ndarray]:
    """Yield batches [draws, clusters] that say where the two systems change places."""
    random = np.random.default_rng(seed)
    for done in range(0, draws, batch):
        yield random.integers(2, size=(min(batch, draws - done), clusters), dtype=bool)
