"""Diversity within an item, among its several texts (Shetty et al. 2017; Zhu et al. 2018)."""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import fmean, geometric_mean

from more_itertools import sliding_window

Words = Sequence[str]
ORDERS = 4
SMOOTHING = 0.1  # the count of matches at an order that has none (Chen & Cherry 2014, method 1)


def variety(sets: Sequence[Sequence[Words]]) -> dict[str, list[float | None]]:
    """Return each score for each item. An item with a single text has none."""
    measures = {
        "self_bleu": self_bleu,
        "div1": lambda texts: distinct_ngrams(texts, 1),
        "div2": lambda texts: distinct_ngrams(texts, 2),
        "distinct_texts": lambda texts: 100 * len(set(map(tuple, texts))) / len(texts),
    }
    return {name: [of(texts) if len(texts) > 1 else None for texts in sets] for name, of in measures.items()}


def distinct_ngrams(texts: Sequence[Words], n: int) -> float | None:
    """Return the number of distinct n-grams in the texts, divided by the number of their words."""
    words = sum(map(len, texts))
    return len({ngram for text in texts for ngram in sliding_window(text, n)}) / words if words else None


def self_bleu(texts: Sequence[Words]) -> float:
    """Return the mean BLEU-4 of each text, with the others as its references.

    A text of fewer than four words uses only the orders that it has, so that equal texts always get 1.
    """
    # The k-th use of an n-gram is matched if another text uses it k times too, which is BLEU's clipping.
    uses = [[_uses(text, n) for n in range(1, min(len(text), ORDERS) + 1)] for text in texts]
    users = Counter(use for orders in uses for order in orders for use in order)
    lengths, scores = Counter(map(len, texts)), []
    for text, orders in zip(texts, uses, strict=True):
        matches = [sum(users[use] > 1 for use in order) for order in orders]
        if not any(matches):
            scores.append(0.0)
            continue
        precisions = [(count or SMOOTHING) / len(order) for count, order in zip(matches, orders, strict=True)]
        closest = min(lengths - Counter([len(text)]), key=lambda other: (abs(other - len(text)), other))
        scores.append(min(math.exp(1 - closest / len(text)), 1) * geometric_mean(precisions))
    return fmean(scores)


def _uses(text: Words, n: int) -> list[tuple[tuple[str, ...], int]]:
    return [(ngram, k) for ngram, count in Counter(sliding_window(text, n)).items() for k in range(count)]
