"""Items that share a cluster, such as an image or a dialogue, are not independent observations.

Clusters are an array [ways, items] that numbers them from 0 in each way of clustering, or one such row.
Variances over several ways follow Cameron, Gelbach & Miller (2011).
"""

from collections.abc import Hashable, Iterable, Iterator
from itertools import combinations

import numpy as np

FLOOR = 0.75  # in simulated studies of a dozen participants, 0.5 covers too seldom and 1 too often


def number_clusters(names: Iterable[Hashable]) -> np.ndarray:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(name, len(numbers)) for name in names], dtype=np.intp)


def cluster_by(*ways: Iterable[Hashable]) -> np.ndarray:
    """Return the clusters for several lists of each item's name, with the coarsest way first.

    A way whose clusters lie within those of another adds nothing. One with a single cluster, such as a file's
    only speaker, is no sample, so the result holds for that cluster. Both are left out.
    """
    numbered = sorted(map(number_clusters, ways), key=np.max)
    kept: list[np.ndarray] = []
    for way in filter(np.any, numbered):
        if all(_intersection(way, coarser).max() > way.max() for coarser in kept):
            kept.append(way)
    return np.stack(kept or numbered[:1])


def fewest_clusters(clusters: np.ndarray) -> int:
    return min(len(np.unique(way)) for way in np.atleast_2d(clusters))


def signed_ways(clusters: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each way and each intersection of ways, with the sign that its variance has in the total."""
    ways = list(np.atleast_2d(clusters))
    for size in range(1, len(ways) + 1):
        for crossed in combinations(ways, size):
            yield (-1) ** (size + 1), _intersection(*crossed)


def variance(errors: np.ndarray, clusters: np.ndarray) -> float:
    """Return the variance of the sum of the items' errors."""
    terms = [sign * _one_way(errors[None], way).item() for sign, way in signed_ways(clusters)]
    # With few clusters the subtraction can leave next to nothing.
    return max(sum(terms), FLOOR * min(terms[: len(np.atleast_2d(clusters))]))


def covariance(errors: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """Return the covariance of the sums of errors [series, items]. Further ways only add to the first's."""
    first, *others = (sign * _one_way(errors, way) for sign, way in signed_ways(clusters))
    sizes, directions = np.linalg.eigh(sum(others, np.zeros_like(first)))
    return first + directions * sizes.clip(0) @ directions.T


def cluster_sums(values: np.ndarray, way: np.ndarray) -> np.ndarray:
    """Return the sums [clusters, series] of `values` [series, items], in which NaN counts as 0."""
    return np.stack([np.bincount(way, np.nan_to_num(series)) for series in values], axis=1)


def _one_way(errors: np.ndarray, way: np.ndarray) -> np.ndarray:
    sums = cluster_sums(errors, way)
    return len(sums) / (len(sums) - 1) * sums.T @ sums


def _intersection(*ways: np.ndarray) -> np.ndarray:
    places = np.ravel_multi_index(ways, [way.max() + 1 for way in ways])
    return np.unique(places, return_inverse=True)[1]
