"""Intervals and paired randomisation tests. The items of one cluster, such as an image, count as one draw.

Per-item scores are float arrays with NaN where an item was not scored. Clusters are numbered from 0.
"""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain, pairwise

import numpy as np

from pragdiv.text import words

WINDOW = 1000  # words, over which a type-token ratio is taken

Interval = tuple[float, float]
CONFIDENCE = 0.95
DIVERSITY_SCORES = ("ttr1", "ttr2", "types")
BLOCKS = 32
NO_VARIANCE = 1e-18
_BATCH = 250  # draws held in memory at once
_TIE = 1e-9


def number_clusters(names: Iterable[Hashable]) -> np.ndarray:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(name, len(numbers)) for name in names], dtype=np.intp)


def mean_interval(values: np.ndarray, clusters: np.ndarray) -> Interval | None:
    """Student's interval, with a cluster-robust standard error."""
    if (moments := _moments(values, clusters)) is None:
        return None
    mean, variance, count = moments
    margin = critical_value(count) * math.sqrt(variance)
    return mean - margin, mean + margin


def share_interval(values: np.ndarray, clusters: np.ndarray) -> Interval | None:
    """Wilson's interval at the effective sample size. Unlike Student's, it has a width at 0 and at 1."""
    moments = _moments(values, clusters)
    return None if moments is None else wilson_interval(*moments)


def wilson_interval(share: float, variance: float, clusters: int) -> Interval:
    size = share * (1 - share) / variance if variance > NO_VARIANCE else clusters
    pull = critical_value(clusters) ** 2 / size
    centre = (share + pull / 2) / (1 + pull)
    margin = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return max(centre - margin, 0), min(centre + margin, 1)


def resampled_means(values: np.ndarray, clusters: np.ndarray, draws: int, seed: int = 0) -> np.ndarray:
    """From [series, items] to [draws, series], each draw a bootstrap sample of clusters for all series."""
    sums, sizes = _cluster_sums(values, clusters), _cluster_sums(~np.isnan(values), clusters)
    random, count = np.random.default_rng(seed), len(sums)
    means = []
    for batch in _batches(draws):
        picks = random.integers(count, size=(batch, count))
        weights = np.array([np.bincount(row, minlength=count) for row in picks], dtype=float)
        with np.errstate(invalid="ignore"):
            means.append(weights @ sums / (weights @ sizes))
    return np.concatenate(means)


def mean_p_values(differences: np.ndarray, clusters: np.ndarray, draws: int, seed: int = 0) -> np.ndarray:
    """Two-sided, for each row of per-item differences [comparisons, items]."""
    sums = _cluster_sums(differences, clusters)
    observed = np.abs(total := sums.sum(axis=0))
    as_extreme = sum(
        (np.abs(total - 2 * (swaps.astype(float) @ sums)) >= observed - _TIE * (1 + observed)).sum(axis=0)
        for swaps in _swaps(len(sums), draws, seed)
    )
    return (np.asarray(as_extreme) + 1) / (draws + 1)


def diversity_p_values(
    pairs: Sequence[tuple[Sequence[str], Sequence[str]]],
    clusters: np.ndarray,
    draws: int,
    seed: int = 0,
    further_draws: int = 0,
) -> dict[str, float]:
    """Two-sided, for the mean difference over pairs of systems' texts; undefined scores are left out.

    Each draw exchanges the two systems' texts in a random half of the clusters and scores both anew.
    That is slow, so where no draw was as extreme, the `further_draws` exchange whole blocks of clusters,
    which only turns the sign of each block's difference. As both tests are exact, so is their sequence.
    """
    mixers = [_Mixer(first, second) for first, second in pairs]

    def gap(swaps: np.ndarray) -> np.ndarray:
        return np.sum([mixer.differences(swaps.take(clusters, axis=1)) for mixer in mixers], axis=0)

    [observed] = gap(np.zeros((1, clusters.max() + 1), dtype=bool))
    gaps = np.concatenate([gap(swaps) for swaps in _swaps(clusters.max() + 1, draws, seed)])
    # A draw too short for a window has no TTR. Counting it as extreme errs on the safe side.
    as_extreme = draws - (np.abs(gaps) < np.abs(observed) - _TIE).sum(axis=0)
    p_values = (as_extreme + 1) / (draws + 1)
    if further_draws and not as_extreme.all():
        blocks = clusters * BLOCKS // (clusters.max() + 1)
        by_block = np.sum([mixer.block_differences(blocks) for mixer in mixers], axis=0).T
        finer = mean_p_values(by_block, np.arange(BLOCKS), further_draws, seed)
        # A block's score only resembles the whole's, so it may claim no more than the first draws' tail.
        tail = 2 * np.exp(-(observed**2) / (2 * np.mean(gaps**2, axis=0) + _TIE**2))
        agreed = (as_extreme == 0) & (by_block.sum(axis=1) * observed > 0)
        p_values = np.where(agreed, np.minimum(p_values, np.maximum(finer, tail)), p_values)
    found = zip(DIVERSITY_SCORES, p_values.tolist(), observed, strict=True)
    return {score: p for score, p, value in found if not np.isnan(value)}


def holm(p_values: Sequence[float]) -> list[float]:
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()


class _Mixer:
    """Two systems' words, interleaved item by item."""

    def __init__(self, first: Sequence[str], second: Sequence[str]) -> None:
        from pragdiv.stats.kernels import numbered

        utterances = [words(text) for pair in zip(first, second, strict=True) for text in pair]
        self.tokens = number_clusters(chain.from_iterable(utterances))
        self.lengths = np.array([len(utterance) for utterance in utterances])
        self._texts = numbered(self.tokens, self.lengths)

    def differences(self, swapped: np.ndarray) -> np.ndarray:
        """From [draws, items] to [draws, scores]."""
        from pragdiv.stats.kernels import mixed_diversity

        return mixed_diversity(self._texts, swapped, WINDOW) - mixed_diversity(self._texts, ~swapped, WINDOW)

    def block_differences(self, blocks: np.ndarray) -> np.ndarray:
        """[BLOCKS, scores]: distinct words and bigrams in equally many words, and distinct words in all."""
        owners = (2 * blocks[:, None] + (0, 1)).ravel().repeat(self.lengths)
        found = []
        for block in range(BLOCKS):
            sides = [self.tokens[owners == 2 * block + side].tolist() for side in (0, 1)]
            size = min(map(len, sides))
            counts = [(len(set(own[:size])), len(set(pairwise(own[:size]))), len(set(own))) for own in sides]
            found.append(np.subtract(counts[0], counts[1]))
        return np.array(found, dtype=float)


def _moments(values: np.ndarray, clusters: np.ndarray) -> tuple[float, float, int] | None:
    """The mean, its variance and the number of clusters behind it."""
    sums, sizes = _cluster_sums(np.stack([values, ~np.isnan(values)]), clusters).T
    count = int(np.count_nonzero(sizes))
    if count < 2:
        return None
    mean = sums.sum() / sizes.sum()
    variance = count / (count - 1) * ((sums - mean * sizes) ** 2).sum() / sizes.sum() ** 2
    return float(mean), float(variance), count


def critical_value(clusters: int) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(clusters - 1, (1 + CONFIDENCE) / 2))


def _cluster_sums(values: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """From [series, items] to [clusters, series]."""
    return np.stack([np.bincount(clusters, np.nan_to_num(series)) for series in values], axis=1)


def _swaps(clusters: int, draws: int, seed: int) -> Iterator[np.ndarray]:
    random = np.random.default_rng(seed)
    return (random.integers(2, size=(batch, clusters), dtype=bool) for batch in _batches(draws))


def _batches(draws: int) -> list[int]:
    return [min(_BATCH, draws - start) for start in range(0, draws, _BATCH)]
