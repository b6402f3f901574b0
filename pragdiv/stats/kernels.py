"""The diversity of many mixtures of two systems' texts, compiled by Numba.

Indices are unsigned, since Numba checks signed ones for wrapping round.
"""

from typing import NamedTuple

import numpy as np
from numpy import uint32, uint64

from pragdiv.kernels import compiled

COPIED = 16  # words at a time, whatever a text's length, which the processor cannot predict
ONE, HALF = uint64(1), uint64(32)


class Texts(NamedTuple):
    """Item i has texts 2i and 2i + 1. A bigram's number is its place in `bigrams`."""

    words: np.ndarray  # each word's number in the low half, and in the high that of the bigram that it begins
    starts: np.ndarray
    bigrams: np.ndarray  # sorted, with the first word in the high half
    joints: np.ndarray  # [texts, 2]: the bigram that leads into a text from either text of the item before


def numbered(tokens: np.ndarray, lengths: np.ndarray) -> Texts:
    words, starts = np.append(tokens, [0] * COPIED).astype(uint64), np.append(0, lengths.cumsum())
    last_before = np.roll(words[starts[1:] - 1].reshape(-1, 2), 1, axis=0).repeat(2, axis=0)
    joints = last_before << HALF | words[starts[:-1], None]
    bigrams, numbers = np.unique(np.append(words << HALF | np.roll(words, -1), joints), return_inverse=True)
    within, between = np.split(numbers.astype(uint64), [len(words)])
    return Texts(within << HALF | words, starts.astype(uint64), bigrams, between.reshape(-1, 2))


@compiled
def mixed_diversity(texts: Texts, takes_second: np.ndarray, window: int) -> np.ndarray:
    """From [draws, items] to [draws, 3]: TTR1, TTR2 and types."""
    scores, mixed = np.full((len(takes_second), 3), np.nan), np.empty_like(texts.words)
    # The last window that each word and each bigram was seen in.
    words = np.zeros(texts.words.astype(uint32).max() + 1, np.int32)
    bigrams, stamp = np.zeros(len(texts.bigrams) + takes_second.shape[1], np.int32), 0
    for draw in range(len(takes_second)):
        size, before, new_words, new_bigrams = _mix(texts, takes_second[draw], mixed), stamp, 0, 0
        for start in range(0, size, window):
            own, stamp, in_words, in_bigrams = mixed[start : min(start + window, size)], stamp + 1, 0, 0
            for at in range(len(own)):
                word, bigram = uint32(own[at]), own[at] >> HALF
                in_words += words[word] != stamp
                in_bigrams += bigrams[bigram] != stamp
                words[word] = bigrams[bigram] = stamp
            new_words += in_words if start + window <= size else 0
            new_bigrams += in_bigrams if start + window < size else 0  # the last word begins no bigram
        if size >= window:
            scores[draw, 0] = new_words / (size // window * window)
        if size > window:
            scores[draw, 1] = new_bigrams / ((size - 1) // window * window)
        scores[draw, 2] = (words > before).sum()
    return scores


@compiled
def _mix(texts: Texts, takes_second: np.ndarray, mixed: np.ndarray) -> np.int64:
    """Fills `mixed`, and gives its length."""
    words, starts, known, joints = texts
    size, last_item, last_word = uint64(0), -2, uint64(0)
    unforeseen = {uint64(0): uint64(0) for _ in range(0)}  # empty, and so typed for Numba
    for item in range(len(takes_second)):
        text = uint64(2 * item + takes_second[item])
        start, length = starts[text], starts[text + ONE] - starts[text]
        if not length:
            continue
        if last_item == item - 1:
            mixed[size - ONE] = joints[text, uint64(takes_second[last_item])] << HALF | last_word
        elif size:  # after an empty text
            bigram = last_word << HALF | uint32(words[start])
            number = uint64(np.searchsorted(known, bigram))
            if number == len(known) or known[number] != bigram:
                number = unforeseen.setdefault(bigram, uint64(len(known) + len(unforeseen)))
            mixed[size - ONE] = number << HALF | last_word
        done = uint64(0)
        while done < length:
            for at in range(COPIED):
                mixed[size + done + uint64(at)] = words[start + done + uint64(at)]
            done += uint64(COPIED)
        size, last_item, last_word = size + length, item, uint64(uint32(words[start + length - ONE]))
    return np.int64(size)
