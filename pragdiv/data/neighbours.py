"""The items that are most alike, by their captions, their inputs or their looks."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np
from scipy.sparse import csr_array

from pragdiv.attributes import parse_slots
from pragdiv.progress import progress
from pragdiv.text import training_words, words

# NLTK's English list, less the forms with an apostrophe, which normalised text lacks.
_STOP_WORDS = """
i me my myself we our ours ourselves you your yours yourself yourselves he him his himself she her hers
herself it its itself they them their theirs themselves what which who whom this that these those am is are
was were be been being have has had having do does did doing a an the and but if or because as until while
of at by for with about against between into through during before after above below to from up down in out
on off over under again further then once here there when where why how all any both each few more most
other some such no nor not only own same so than too very s t can will just don should now d ll m o re ve y
ain aren couldn didn doesn hadn hasn haven isn ma mightn mustn needn shan shouldn wasn weren won wouldn
"""
STOP_WORDS = frozenset(_STOP_WORDS.split())
PAIRS_PER_BLOCK, VECTORS_PER_BLOCK = 2_000_000, 256


def most_alike(
    captions: Sequence[Sequence[str]], targets: Sequence[int], count: int, are_inputs: bool = False
) -> list[list[int]]:
    """Return the positions of the `count` items whose texts are most like each target's, best first."""
    has_word = _word_sets(captions, _slots_or_words if are_inputs else training_words)
    by_word = has_word.T.tocsr()
    sizes = np.diff(has_word.indptr)

    def jaccard(block: np.ndarray) -> np.ndarray:
        shared = (has_word[block] @ by_word).toarray()
        # Division rounds correctly, so equal fractions give equal floats and ties are exact.
        return shared / np.maximum(sizes[block, None] + sizes - shared, 1)

    return _nearest(jaccard, targets, max(PAIRS_PER_BLOCK // len(captions), 1), count)


def nearest_vectors(vectors: np.ndarray, count: int) -> list[list[int]]:
    """Return the positions of the `count` other rows of highest cosine with each row, best first."""
    vectors = vectors.astype(np.float32)
    units = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    return _nearest(lambda block: units[block] @ units.T, range(len(units)), VECTORS_PER_BLOCK, count)


def _nearest(
    compare: Callable[[np.ndarray], np.ndarray], targets: Sequence[int], step: int, count: int
) -> list[list[int]]:
    """Compare `step` targets at a time with all the items. Ties go to the earlier item."""
    nearest = []
    for start in progress("Finding distractors", items=range(0, len(targets), step)):
        likeness = compare(block := np.asarray(targets[start : start + step]))
        likeness[np.arange(len(block)), block] = -np.inf
        nearest += [_best(row, count) for row in likeness]
    return nearest


def _slots_or_words(text: str) -> Sequence[Hashable]:
    slots = parse_slots(text)
    return [slot.folded for slot in slots] if slots else words(text, by_character=True)


def _word_sets(captions: Sequence[Sequence[str]], split: Callable[[str], Sequence[Hashable]]) -> csr_array:
    numbers: dict[Hashable, int] = {}
    columns: list[int] = []
    ends = [0]
    for texts in captions:
        said = {word for text in texts for word in split(text)}
        columns += [numbers.setdefault(word, len(numbers)) for word in said - STOP_WORDS]
        ends.append(len(columns))
    parts = tuple(np.asarray(part, dtype=np.int32) for part in (np.ones(len(columns)), columns, ends))
    return csr_array(parts, shape=(len(captions), max(len(numbers), 1)))


def _best(likeness: np.ndarray, count: int) -> list[int]:
    # The count-th best of a sample is a floor for that of the row, and far cheaper to find.
    sample = likeness[: max(len(likeness) // 16, count)]
    contenders = np.flatnonzero(likeness >= np.partition(sample, -count)[-count])
    return contenders[np.argsort(-likeness[contenders], kind="stable")[:count]].tolist()
