"""BLEU, ROUGE-L and CIDEr, on a whole split at once."""

from collections.abc import Sequence
from functools import lru_cache
from statistics import fmean

from pragdiv.metrics.ngram_overlap import ReferenceStatistics
from pragdiv.metrics.referenced import Measured, ReferenceMetric, References
from pragdiv.metrics.tokenisers import NltkTokeniser

BLEU = ("bleu1", "bleu2", "bleu3", "bleu4")


class Overlap(ReferenceMetric):
    names = (*BLEU, "rouge_l", "cider")

    def measure(self, texts: list[str], references: References) -> Measured:
        statistics = _statistics(tuple(map(tuple, references)))
        values: dict[str, float | None] = dict(zip(BLEU, statistics.bleu(texts), strict=True))
        values["rouge_l"] = fmean(statistics.rouge_l(texts))
        if len(texts) == 1:  # every n-gram is then in all documents, and weighs nothing
            return values | {"cider": None}, {}
        each = statistics.cider(texts)
        return values | {"cider": fmean(each)}, {"cider": each}


def cider(texts: Sequence[str], references: References) -> float:
    """The CIDEr of untokenised texts, to choose a checkpoint by. It is 0 where `Overlap` gives None."""
    pairs = [(text, group) for text, group in zip(texts, references, strict=True) if group]
    if len(pairs) < 2:
        return 0.0
    tokenise = NltkTokeniser()
    statistics = _statistics(tuple(tuple(tokenise(group)) for _, group in pairs))
    return fmean(statistics.cider(tokenise([text for text, _ in pairs])))


# A sweep may alternate between the test splits of a data set.
_statistics = lru_cache(maxsize=4)(ReferenceStatistics)
