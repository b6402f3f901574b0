from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st
from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu
from pycocoevalcap.cider.cider import Cider

from pragdiv.games import Game, Referent
from pragdiv.metrics.base import Submission
from pragdiv.metrics.diversity import Diversity
from pragdiv.metrics.overlap import Overlap
from pragdiv.metrics.variety import self_bleu
from pragdiv.storage.cache import Cache

REFERENCES = [("a dog on a lawn", "a brown dog"), ("two cats asleep", "cats on a sofa"), ("a red bus",)]
SETS = [["a dog", "A dog.", "a brown dog runs"], ["cats on a lawn", "two cats asleep"], ["a bus"]]


def scored(metric, tmp_path, **options):
    games = [Game(Referent(number), references=group) for number, group in enumerate(REFERENCES)]
    texts = [texts[0] for texts in SETS]
    return metric.score(Submission(games, texts, Cache(tmp_path), lambda: None, **{"sets": SETS} | options))


@given(st.lists(st.lists(st.sampled_from("abc"), max_size=9), min_size=2, max_size=6))
def test_self_bleu_is_nltks(texts):
    options = {"smoothing_function": SmoothingFunction().method1, "auto_reweigh": True}
    each = [sentence_bleu(texts[:at] + texts[at + 1 :], text, **options) for at, text in enumerate(texts)]
    assert self_bleu(texts) == pytest.approx(fmean(each))


def test_equal_texts_have_a_self_bleu_of_1_however_short():
    assert self_bleu([["red"]] * 5) == 1 and self_bleu([["red"], ["blue"]]) == 0


def test_the_shares_are_counted_for_each_item_that_has_several_texts(tmp_path):
    scores = scored(Diversity(), tmp_path)
    assert scores.per_item["div1"] == [4 / 8, 6 / 7, None]
    assert scores.per_item["div2"] == [4 / 8, 5 / 7, None]
    assert scores.values["distinct_texts"] == pytest.approx((200 / 3 + 100) / 2)
    assert scores.values["length"] == pytest.approx(8 / 3)  # of the first texts
    assert "self_bleu" not in scored(Diversity(), tmp_path, sets=()).values


def test_mean_and_best_cider_are_pycocoevalcaps(tmp_path):
    def cider(item, text):
        said = {number: [text.lower().strip(".")] for number in range(3)}
        return Cider().compute_score(dict(enumerate(map(list, REFERENCES))), said)[1][item]

    each, values = (
        [[cider(n, text) for text in texts] for n, texts in enumerate(SETS)],
        scored(Overlap(), tmp_path).values,
    )
    for name, chosen in (("cider", lambda scores: scores[0]), ("mean_cider", fmean), ("best_cider", max)):
        assert values[name] == pytest.approx(fmean(map(chosen, each)))
    assert scored(Overlap(), tmp_path, human=True).values["best_cider"] is None
