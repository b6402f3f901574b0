"""The items that are most alike, by their captions or by their looks."""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from pragdiv.progress import progress
from pragdiv.text import words

# NLTK's English list, less the forms with an apostrophe, which normalised text lacks.
STOP_WORDS = """
i me my myself we our ours ourselves you your yours yourself yourselves he him his himself she her hers
herself it its itself they them their theirs themselves what which who whom this that these those am is are
was were be been being have has had having do does did doing a an the and but if or because as until while
of at by for with about against between into through during before after above below to from up down in out
on off over under again further then once here there when where why how all any both each few more most
other some such no nor not only own same so than too very s t can will just don should now d ll m o re ve y
ain aren couldn didn doesn hadn hasn haven isn ma mightn mustn needn shan shouldn wasn weren won wouldn
"""
PAIRS_PER_BLOCK = 2_000_000
TILE = 1000  # larger ones leave the processor's cache, and are slow to read by column


def most_alike(captions: Sequence[Sequence[str]], targets: Sequence[int], count: int) -> list[list[int]]:
    """For each target, the positions of `count` other images, best first. Ties go to the earlier one."""
    has_word = _word_sets(captions)
    by_word = has_word.T.tocsr()
    sizes = np.diff(has_word.indptr)
    step = max(PAIRS_PER_BLOCK // len(captions), 1)
    nearest = []
    for start in progress("Finding distractors", items=range(0, len(targets), step)):
        block = np.asarray(targets[start : start + step])
        shared = (has_word[block] @ by_word).toarray()
        # Division rounds correctly, so equal fractions give equal floats and ties are exact.
        likeness = shared / np.maximum(sizes[block, None] + sizes - shared, 1)
        likeness[np.arange(len(block)), block] = -1
        nearest += [_best(row, count) for row in likeness]
    return nearest


def _word_sets(captions: Sequence[Sequence[str]]) -> Any:
    from scipy.sparse import csr_array

    numbers: dict[str, int] = {}
    columns: list[int] = []
    ends, stop_words = [0], set(STOP_WORDS.split())
    for own in captions:
        columns += [numbers.setdefault(word, len(numbers)) for word in set(words(" ".join(own))) - stop_words]
        ends.append(len(columns))
    parts = tuple(np.asarray(part, dtype=np.int32) for part in (np.ones(len(columns)), columns, ends))
    return csr_array(parts, shape=(len(captions), max(len(numbers), 1)))


def _best(likeness: np.ndarray, count: int) -> list[int]:
    # The count-th best of a sample is a floor for that of the row, and far cheaper to find.
    sample = likeness[: max(len(likeness) // 16, count)]
    contenders = np.flatnonzero(likeness >= np.partition(sample, -count)[-count])
    return contenders[np.argsort(-likeness[contenders], kind="stable")[:count]].tolist()


def nearest_vectors(vectors: np.ndarray, count: int) -> list[list[int]]:
    """For each row, the positions of the `count` others of highest cosine, best first."""
    import torch

    units = torch.nn.functional.normalize(torch.from_numpy(vectors).float(), dim=1)
    best = torch.full((len(units), count), -torch.inf)
    places = torch.zeros(len(units), count, dtype=torch.long)

    def keep(top: int, left: int, cosines: torch.Tensor) -> None:
        rows, found = slice(top, top + TILE), cosines.topk(min(count, cosines.shape[1]))
        best[rows], order = torch.cat([best[rows], found.values], dim=1).topk(count)
        places[rows] = torch.cat([places[rows], found.indices + left], dim=1).gather(1, order)

    # Cosines are symmetric, so each tile above the diagonal serves its rows and its columns.
    tiles = list(combinations_with_replacement(range(0, len(units), TILE), 2))
    for top, left in progress("Finding distractors", items=tiles):
        cosines = units[top : top + TILE] @ units[left : left + TILE].T
        if top == left:
            cosines.fill_diagonal_(-torch.inf)
        else:
            keep(left, top, cosines.T)
        keep(top, left, cosines)
    return places.tolist()
