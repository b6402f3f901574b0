"""pycocoevalcap's BLEU, ROUGE-L and CIDEr, on a whole split at once."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property, lru_cache
from statistics import fmean
from typing import Any

from pycocoevalcap.bleu.bleu_scorer import BleuScorer
from pycocoevalcap.cider.cider_scorer import cook_test as count_ngrams
from pycocoevalcap.rouge.rouge import Rouge

from pragdiv.metrics.referenced import Measured, ReferenceMetric, References, nltk_tokenise

BLEU = ("bleu1", "bleu2", "bleu3", "bleu4")
ORDERS = (1, 2, 3, 4)
LENGTH_SIGMA = 6
Vector = tuple[dict[tuple[str, ...], float], list[float], int]  # weights, each order's norm, and bigrams


class Overlap(ReferenceMetric):
    names = (*BLEU, "rouge_l", "cider")
    set_names = ("mean_cider", "best_cider")

    def measure(self, texts: list[str], references: References) -> Measured:
        references = tuple(map(tuple, references))
        bleu = _bleu_scorer(references).retest(texts).compute_score(option="closest")[0]
        values: dict[str, float | None] = dict(zip(BLEU, bleu, strict=True))
        pairs = zip(texts, references, strict=True)
        each = {"rouge_l": [Rouge().calc_score([text], group) for text, group in pairs]}
        if len(texts) > 1:  # otherwise every n-gram is in all documents, and weighs nothing
            each["cider"] = _cider_scorer(references).scores(texts)
        means = {name: fmean(each[name]) if name in each else None for name in ("rouge_l", "cider")}
        return values | means, each

    def measure_sets(self, sets: References, references: References) -> Measured:
        if len(sets) < 2:
            return dict.fromkeys(self.set_names), {}
        scorer = _cider_scorer(tuple(map(tuple, references)))
        scores = [[scorer.score(text, item) for text in texts] for item, texts in enumerate(sets)]
        each = {"mean_cider": list(map(fmean, scores)), "best_cider": list(map(max, scores))}
        return {name: fmean(column) for name, column in each.items()}, each


def cider(texts: Sequence[str], references: References) -> float:
    """Return the CIDEr of untokenised texts, to choose a checkpoint by. It is 0 where `Overlap` has None."""
    pairs = [(text, group) for text, group in zip(texts, references, strict=True) if group]
    if len(pairs) < 2:
        return 0.0
    scorer = _cider_scorer(tuple(tuple(nltk_tokenise(group)) for _, group in pairs))
    return fmean(scorer.scores(nltk_tokenise([text for text, _ in pairs])))


class Cider:
    """CIDEr-D. pycocoevalcap's scorer weighs the references again for every cell; this does it once."""

    def __init__(self, references: References) -> None:
        documents = Counter(ngram for group in references for ngram in set().union(*map(count_ngrams, group)))
        self._unseen_idf = math.log(len(references))
        self._idf = {ngram: self._unseen_idf - math.log(count) for ngram, count in documents.items()}
        self._groups = references

    def scores(self, texts: Sequence[str]) -> list[float]:
        return [
            self.score(text, item) for text, item in zip(texts, range(len(self._references)), strict=True)
        ]

    def score(self, text: str, item: int) -> float:
        vector = self._vector(text)
        return 10 * fmean(_similarity(vector, reference) for reference in self._references[item])

    def against(self, texts: Sequence[str], references: Sequence[str]) -> list[float]:
        """Score several texts against one item's references, which need not be among the corpus's."""
        wanted = list(map(self._vector, references))
        return [10 * fmean(_similarity(text, each) for each in wanted) for text in map(self._vector, texts)]

    @cached_property
    def _references(self) -> list[list[Vector]]:
        return [list(map(self._vector, group)) for group in self._groups]

    def _vector(self, text: str) -> Vector:
        counts = count_ngrams(text)
        weights = {ngram: count * self._idf.get(ngram, self._unseen_idf) for ngram, count in counts.items()}
        norms = [math.hypot(*(weights[ngram] for ngram in weights if len(ngram) == n)) for n in ORDERS]
        return weights, norms, max(len(text.split()) - 1, 0)


def _similarity(text: Vector, reference: Vector) -> float:
    (weights, norms, length), (wanted, wanted_norms, wanted_length) = text, reference
    cosines = 0.0
    for ngram, weight in weights.items():
        if weight and ngram in wanted:
            order = len(ngram) - 1
            cosines += min(weight, wanted[ngram]) * wanted[ngram] / (norms[order] * wanted_norms[order])
    return cosines / len(ORDERS) * math.exp(-((length - wanted_length) ** 2) / (2 * LENGTH_SIGMA**2))


_cider_scorer = lru_cache(maxsize=4)(Cider)  # a sweep may alternate between the test splits of a data set


@lru_cache(maxsize=4)
def _bleu_scorer(references: References) -> Any:
    scorer = BleuScorer(n=len(ORDERS))
    for group in references:
        scorer.cook_append(None, group)
    return scorer
