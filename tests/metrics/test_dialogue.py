"""The scores of dialogues, against values that were worked out apart from the code."""

import math
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pragdiv.data.corpus import Corpus
from pragdiv.data.dialogues import Recorded, add_dialogues
from pragdiv.data.distractors import build_games
from pragdiv.evaluation.histories import with_history
from pragdiv.games import UNKNOWN_PARTNER, Referent
from pragdiv.listeners.base import Listener, Verdict
from pragdiv.metrics.base import Submission
from pragdiv.metrics.dialogue import Dialogue, divergences

DOG, CAT = Referent("dog", text="dog"), Referent("cat", text="cat")
# The target, the text, each matcher's choice, and the partner.
TURNS = [
    (DOG, "the big brown dog", ["dog", "dog", "cat"], 1),
    (CAT, "a grey cat", ["dog"], 1),
    (DOG, "big hound", ["dog"], 1),
    (CAT, "a small grey tabby cat", ["cat"], 1),
    (DOG, "the big brown hound there", [], 2),
]


class NeedsHistory(Listener):
    def judge(self, games, texts):
        assert not any(game.references or game.place for game in games)
        return [Verdict(bool(game.history) or "cat" in text) for game, text in zip(games, texts, strict=True)]


def scored(cache, history="given", texts=None, turns=TURNS):
    corpus, trials = Corpus("text", {}, ""), []
    for n, (target, text, choices, partner) in enumerate(turns):
        others = (CAT if target is DOG else DOG,)
        trials.append(
            Recorded(n, "a", (n,), target, others, (text,), tuple(enumerate(choices)), None, partner)
        )
    add_dialogues(corpus, "test", trials)
    games = with_history(build_games(corpus, cache), history)
    said = texts or [text for _, text, _, _ in TURNS]
    return Dialogue().score(
        Submission(games, said, cache, lambda: None, None, NeedsHistory(), not texts, trials=corpus.trials)
    )


@pytest.mark.parametrize("history", ["given", "none"])
def test_peoples_conventions_do_not_depend_on_what_the_agents_are_told(cache, history):
    scores = scored(cache, history)
    assert scores.per_item["reused"] == [None, None, 50, 60, 80]
    assert scores.per_item["after_miss"] == [None, None, False, True, False]
    assert scores.per_item["new_partner"] == [None, None, False, False, True]
    shortening = [
        scores.values[f"shortening_{case}"] for case in ("after_hit", "after_miss", "for_new_partner")
    ]
    assert shortening == pytest.approx([50, -200 / 3, -150])
    assert scores.values["people_accuracy"] == pytest.approx(100 * 4 / 6)
    assert scores.values["divergence"] is None


def test_a_models_texts_are_compared_with_its_history_or_else_with_its_earlier_texts(cache):
    texts = ["brown one", "cat", "brown one", "cat", "one"]
    assert scored(cache, "given", texts).per_item["reused"][2:] == [50, 100, 0]
    unseen = scored(cache, "none", texts)
    assert unseen.per_item["reused"][2:] == [100, 100, 100]
    assert unseen.values["shortening_after_hit"] is None and "people_accuracy" not in unseen.values


def test_accuracy_without_memory_is_the_judges_with_no_history(cache):
    assert scored(cache).per_item["correct_without_memory"] == [False, True, False, True, False]


@given(st.lists(st.tuples(st.lists(st.sampled_from(["ice", "skater", "bird", "wing"])), st.integers(0, 3))))
def test_divergence_is_the_mean_over_all_pairs_of_texts_from_other_dialogues(said):
    def expected(text, dialogue):
        others = [set(other) for other, theirs in said if theirs != dialogue and other]
        if not (text and others):
            return None
        return 100 - 100 * fmean(len(set(text) & o) / math.sqrt(len(set(text)) * len(o)) for o in others)

    found = divergences([["the", *text] if text else [] for text, _ in said], [pair for _, pair in said])
    assert found == pytest.approx([expected(*each) for each in said], abs=1e-6)


def test_a_partner_who_is_unknown_counts_as_no_new_one(cache):
    scores = scored(cache, turns=[(*turn[:3], f"{UNKNOWN_PARTNER}{n}") for n, turn in enumerate(TURNS)])
    assert set(scores.per_item["new_partner"]) == {scores.values["shortening_for_new_partner"]} == {None}
