"""Paired randomisation tests, which exchange two systems' outputs in whole clusters of items.

Where two ways of clustering cross, as pictures and dialogues can, no part of the items is independent of the
rest. The tests then exchange the clusters of the first way, and add the variance that the others bring.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from pragdiv.stats.clusters import cluster_sums, number_clusters, signed_ways
from pragdiv.stats.intervals import moments
from pragdiv.text import words

WINDOW = 1000  # words, over which a type-token ratio is taken
DIVERSITY_SCORES = ("ttr1", "ttr2", "types")
VARIANCE_DRAWS = 200
_TIE = 1e-9


def mean_p_values(differences: np.ndarray, clusters: np.ndarray, draws: int, seed: int = 0) -> np.ndarray:
    """Return a two-sided p-value for each row of per-item differences [comparisons, items].

    With crossed clusters, none is below that of Student's test with the variance of all ways.
    """
    first, *crossed = np.atleast_2d(clusters)
    sums = cluster_sums(differences, first)
    observed = np.abs(total := sums.sum(axis=0))
    as_extreme = sum(
        (np.abs(total - 2 * (swaps.astype(float) @ sums)) >= observed - _TIE * (1 + observed)).sum(axis=0)
        for swaps in _swaps(len(sums), draws, seed)
    )
    p_values = (np.asarray(as_extreme) + 1) / (draws + 1)
    if crossed:
        each = (moments(row, clusters) for row in differences)
        return np.maximum(p_values, [1 if found is None else found.p or 0 for found in each])
    return p_values


def diversity_p_values(
    pairs: Sequence[tuple[Sequence[str], Sequence[str]]], clusters: np.ndarray, draws: int, seed: int = 0
) -> dict[str, float]:
    """Return a two-sided p-value for each defined score's mean difference over pairs of systems' texts.

    Each draw exchanges the two systems' texts in a random half of the clusters and scores both anew. That is
    too slow for many draws, so Hoeffding's bound for a sum of random signs gives p beyond the last of them.
    """
    mixers, random = [Mixer(*pair) for pair in pairs], np.random.default_rng([seed, 1])
    (_, first), *crossed = signed_ways(clusters)

    def gap(swapped: np.ndarray) -> np.ndarray:
        return np.sum([mixer.diversity(swapped) - mixer.diversity(~swapped) for mixer in mixers], axis=0)

    def spread(way: np.ndarray) -> np.ndarray:
        swaps = chain.from_iterable(_swaps(way.max() + 1, VARIANCE_DRAWS, seed))
        return np.mean([gap(swap[way]) ** 2 for swap in swaps], axis=0)

    added = np.sqrt(np.maximum(sum(sign * spread(way) for sign, way in crossed), 0))
    observed, gaps = gap(np.zeros(len(first), dtype=bool)), []
    for swaps in _swaps(first.max() + 1, draws, seed, 100):
        gaps += [gap(swap[first]) + added * random.normal() for swap in swaps]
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


def _swaps(clusters: int, draws: int, seed: int, batch: int = 250) -> Iterator[np.ndarray]:
    """Yield batches [draws, clusters] that say where the two systems change places."""
    random = np.random.default_rng(seed)
    for done in range(0, draws, batch):
        yield random.integers(2, size=(min(batch, draws - done), clusters), dtype=bool)
