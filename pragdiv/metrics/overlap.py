"""pycocoevalcap's BLEU, ROUGE-L and CIDEr, on a whole split at once.

BLEU is its scorer. Its CIDEr and ROUGE-L scorers redo the references for every submission, so their
last step is restated here, and tests hold it equal to theirs.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from statistics import fmean
from typing import Any

import numpy as np
from pycocoevalcap.bleu.bleu_scorer import BleuScorer
from pycocoevalcap.cider.cider_scorer import CiderScorer, cook_test
from pycocoevalcap.rouge.rouge import Rouge

from pragdiv.metrics.referenced import Measured, NltkTokeniser, ReferenceMetric, References

BLEU = ("bleu1", "bleu2", "bleu3", "bleu4")
Ngram = tuple[str, ...]
ORDERS = 4


class Overlap(ReferenceMetric):
    names = (*BLEU, "rouge_l", "cider")

    def measure(self, texts: list[str], references: References) -> Measured:
        references = tuple(map(tuple, references))
        bleu = _bleu_scorer(references).retest(texts).compute_score(option="closest")[0]
        values: dict[str, float | None] = dict(zip(BLEU, bleu, strict=True))
        each = {"rouge_l": [_rouge_l(*pair) for pair in zip(texts, references, strict=True)]}
        if len(texts) > 1:  # otherwise every n-gram is in all documents, and weighs nothing
            each["cider"] = _cider_scorer(references).scores(texts).tolist()
        means = {name: fmean(each[name]) if name in each else None for name in ("rouge_l", "cider")}
        return values | means, each


def cider(texts: Sequence[str], references: References) -> float:
    """The CIDEr of untokenised texts, to choose a checkpoint by. It is 0 where `Overlap` gives None."""
    pairs = [(text, group) for text, group in zip(texts, references, strict=True) if group]
    if len(pairs) < 2:
        return 0.0
    tokenise = NltkTokeniser()
    scorer = _cider_scorer(tuple(tuple(tokenise(group)) for _, group in pairs))
    return fmean(scorer.scores(tokenise([text for text, _ in pairs])))


@lru_cache(maxsize=4)  # a sweep may alternate between the test splits of a data set
def _bleu_scorer(references: References) -> Any:
    scorer = BleuScorer(n=ORDERS)
    for group in references:
        scorer.cook_append(None, group)
    return scorer


@lru_cache(maxsize=4)
def _cider_scorer(references: References) -> "_Cider":
    return _Cider(references)


class _Cider:
    def __init__(self, references: Sequence[Sequence[str]]) -> None:
        scorer = CiderScorer(n=ORDERS)
        for group in references:
            scorer.cook_append(None, group)
        scorer.compute_doc_freq()
        self.sigma = scorer.sigma
        self.column = {ngram: column for column, ngram in enumerate(scorer.document_frequency)}
        self.order = np.array([len(ngram) - 1 for ngram in self.column], dtype=int)
        # The last entry serves every n-gram that no reference has.
        self.idf = np.log(len(references)) - np.log([*scorer.document_frequency.values(), 1.0])
        self.sizes = np.array([len(group) for group in references])
        self.item = np.repeat(np.arange(len(references)), self.sizes)
        self.weights, self.norms, self.lengths = self._weigh([one for group in scorer.crefs for one in group])

    def scores(self, texts: Sequence[str]) -> np.ndarray:
        weights, norms, lengths = self._weigh([cook_test(text) for text in texts])
        weights, norms, lengths = weights[self.item], norms[self.item], lengths[self.item]
        clipped = weights.minimum(self.weights).multiply(self.weights).tocoo()  # [references, n-grams]
        products = _sum_by_order(clipped.row, self.order[clipped.col], clipped.data, len(self.item))
        scale = norms * self.norms
        cosines = products / np.where(scale > 0, scale, 1)  # [references, orders]
        penalty = np.exp(-((lengths - self.lengths) ** 2) / (2 * self.sigma**2))
        return 10 * np.bincount(self.item, cosines.mean(axis=1) * penalty) / self.sizes

    def _weigh(self, counts: Sequence[Mapping[Ngram, int]]) -> tuple[Any, np.ndarray, np.ndarray]:
        """Tf-idf weights [texts, n-grams], their norms [texts, orders], and lengths in bigrams [texts]."""
        from scipy import sparse

        rows = np.repeat(np.arange(len(counts)), [len(one) for one in counts])
        columns = np.array([self.column.get(ngram, -1) for one in counts for ngram in one], dtype=int)
        orders = np.array([len(ngram) - 1 for one in counts for ngram in one], dtype=int)
        frequencies = np.array([count for one in counts for count in one.values()], dtype=float)
        weights, known = frequencies * self.idf[columns], columns >= 0
        shape = (len(counts), len(self.column))
        return (
            sparse.csr_array((weights[known], (rows[known], columns[known])), shape=shape),
            np.sqrt(_sum_by_order(rows, orders, weights**2, len(counts))),
            _sum_by_order(rows, orders, frequencies, len(counts))[:, 1],
        )


def _sum_by_order(rows: np.ndarray, orders: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    return np.bincount(rows * ORDERS + orders, values, size * ORDERS).reshape(size, ORDERS)


def _rouge_l(text: str, references: Sequence[str], beta: float = Rouge().beta) -> float:
    tokens = text.split(" ")
    places: dict[str, int] = {}
    for place, token in enumerate(tokens):
        places[token] = places.get(token, 0) | 1 << place
    precision = recall = 0.0
    for reference in references:
        words = reference.split(" ")
        common = _longest_common_subsequence(places, len(tokens), words)
        precision, recall = max(precision, common / len(tokens)), max(recall, common / len(words))
    return (1 + beta**2) * precision * recall / (recall + beta**2 * precision) if precision else 0.0


def _longest_common_subsequence(places: dict[str, int], length: int, words: list[str]) -> int:
    """Bit-parallel: `row` is one row of the usual table, with a zero bit wherever the length goes up."""
    row = ones = (1 << length) - 1
    for word in words:
        if word in places:
            matches = row & places[word]
            row = ((row + matches) | (row - matches)) & ones
    return length - row.bit_count()
