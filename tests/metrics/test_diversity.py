from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pragdiv.data.corpus import TrainingText
from pragdiv.metrics.diversity import Diversity, ttr, words_gained_and_lost

TRAINING = TrainingText(["a", "dog", "cat", "red", "rare"], ["a", "dog", "cat", "red"], frozenset(["a dog"]))
TEXTS = ["A dog.", "a red, red dog", "rare zebra", "?"]


def test_scores_worked_out_by_hand(submit):
    assert Diversity().score(submit(TEXTS, training=TRAINING)).values == {
        "ttr1": None,
        "ttr2": None,
        "types": 5,
        "novel": 75,
        "coverage": 75,
        "type_rank": pytest.approx((0 + 1 + 3) / 3),
        "token_rank": pytest.approx((0 + 1 + 0 + 3 + 3 + 1) / 6),
        "length": 2,
        "empty": 25,
    }


def test_a_speakers_vocabulary_replaces_the_training_splits(submit):
    vocabulary = ["dog", "rare", "zebra", "cat", "mouse"]
    values = Diversity().score(submit(TEXTS, training=TRAINING, vocabulary=vocabulary)).values
    assert (values["coverage"], values["type_rank"], values["token_rank"]) == (60, 2.5, 2)


@pytest.mark.parametrize("options", [{}, {"training": None}, {"training": None, "vocabulary": ["dog"]}])
def test_scores_that_need_the_training_text_are_none_without_it(submit, options):
    values = Diversity().score(submit(["a dog"] * 600, **options)).values
    undefined = {name for name, value in values.items() if value is None}
    assert undefined == {"novel", "coverage", "type_rank", "token_rank"}


def test_bigrams_cross_the_ends_of_utterances(submit):
    values = Diversity().score(submit(["a dog"] * 600)).values
    assert (values["ttr1"], values["ttr2"]) == (0.002, 0.002)


@given(st.integers(1002, 4500), st.integers(1, 3), st.integers(1, 400))
def test_ttr_is_the_mean_over_full_windows(length, n, types):
    tokens = np.random.default_rng(length).integers(types, size=length)
    ngrams = np.lib.stride_tricks.sliding_window_view(tokens, n)
    windows = ngrams[: len(ngrams) // 1000 * 1000].reshape(-1, 1000, n)
    expected = np.mean([len(np.unique(window, axis=0)) for window in windows]) / 1000
    assert ttr(tokens.tolist(), n) == pytest.approx(expected)


def test_ttr_needs_one_full_window():
    assert [ttr(range(999), 1), ttr(range(1000), 1)] == [None, 1]
    assert [ttr(range(1000), 2), ttr(range(1001), 2)] == [None, 1]


def test_words_gained_and_lost():
    gained, lost = words_gained_and_lost(["A red dog.", "a red collie"], ["a dog", "an animal, an animal"])
    assert (gained, lost) == (Counter(red=2, collie=1), Counter(an=2, animal=2))
