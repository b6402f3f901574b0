"""Scores of a whole corpus that follow from sums over its items, such as BLEU.

Each item gets a jackknife pseudo-value. These vary as the items' parts in the score do, and their mean is
the score, so the intervals and tests for means serve it too.
"""

from collections.abc import Callable, Sequence

import numpy as np

from pragdiv.storage.cells import Record


def _bleu(sums: list[int]) -> float:
    from sacrebleu.metrics import BLEU

    length, reference_length, *grams = sums
    return BLEU.compute_bleu(grams[:4], grams[4:], length, reference_length, smooth_method="exp").score


# The per-item columns that hold each score's counts, and the score as a function of their sums.
CORPUS_SCORES: dict[str, tuple[tuple[str, ...], Callable[[list[int]], float]]] = {
    "sacrebleu": (("sacrebleu_counts",), _bleu),
    "slot_error": (("slot_errors", "slots"), lambda sums: 100 * sums[0] / max(sums[1], 1)),
}


def pseudo_values(score: str, items: Sequence[Record]) -> np.ndarray:
    """Return each item's pseudo-value, or NaN where it has no counts."""
    columns, formula = CORPUS_SCORES[score]
    counted = [at for at, item in enumerate(items) if all(item.get(key) is not None for key in columns)]
    values = np.full(len(items), np.nan)
    if counted:
        counts = np.column_stack([[items[at][key] for at in counted] for key in columns])
        sums = counts.sum(axis=0)
        without = np.array(list(map(formula, (sums - counts).tolist())))
        values[counted] = formula(sums.tolist()) + (len(counted) - 1) * (without.mean() - without)
    return values
