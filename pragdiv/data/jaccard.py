"""The images whose captions are most alike."""

from collections.abc import Sequence
from importlib.resources import files

import numpy as np
from scipy.sparse import csr_array

from pragdiv.progress import progress
from pragdiv.text import words

STOP_WORDS = frozenset(files(__package__).joinpath("stop_words.txt").read_text(encoding="utf-8").split())
PAIRS_PER_BLOCK = 2_000_000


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


def _word_sets(captions: Sequence[Sequence[str]]) -> csr_array:
    numbers: dict[str, int] = {}
    columns: list[int] = []
    ends = [0]
    for own in captions:
        columns += [numbers.setdefault(word, len(numbers)) for word in set(words(" ".join(own))) - STOP_WORDS]
        ends.append(len(columns))
    parts = tuple(np.asarray(part, dtype=np.int32) for part in (np.ones(len(columns)), columns, ends))
    return csr_array(parts, shape=(len(captions), max(len(numbers), 1)))


def _best(likeness: np.ndarray, count: int) -> list[int]:
    # The count-th best of a sample is a floor for that of the row, and far cheaper to find.
    sample = likeness[: max(len(likeness) // 16, count)]
    contenders = np.flatnonzero(likeness >= np.partition(sample, -count)[-count])
    return contenders[np.argsort(-likeness[contenders], kind="stable")[:count]].tolist()
