"""The scores of texts about attribute lists."""

import gzip
import json
from dataclasses import replace

import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st

from pragdiv.data.e2e import E2EDataModule
from pragdiv.games import Game, Referent
from pragdiv.listeners.base import Listener, Verdict
from pragdiv.metrics.base import Submission
from pragdiv.metrics.sacre_bleu import SacreBleu
from pragdiv.metrics.slots import SlotChecker, SlotError

PUB = "name[The Otter], eatType[pub], priceRange[cheap], customer rating[high], familyFriendly[no]"
CAFE = "name[Lark], food[French], area[riverside], near[Café Indian Moon]"
REPEATED = [("repeated", "name", "Lark"), ("repeated", "food", "French")]
CHECKER = SlotChecker([PUB, CAFE])


def found(checker, attributes, text):
    return [(fault.kind, fault.slot, fault.said) for fault in checker.faults(attributes, text)]


@pytest.mark.parametrize(
    "text",
    [
        "The Otter is a cheap, highly rated pub. It isn't kid-friendly.",
        "the otter is a non family - friendly pub with a 5 / 5 rating for less than £ 20 .",
        "Prices are low and reviews are excellent at Otter, an adults-only pub and restaurant.",
        "The Otter pub has low prices, high ratings, and does not welcome children. The Otter is cheap.",
        "The Otter is not expensive but this five-star pub is not for families.",
        "<think>A French café?</think>**The Otter**: an inexpensive pub, rated high. No kids.",
    ],
)
def test_true_wordings_have_no_fault(text):
    assert CHECKER.faults(PUB, text) == []


@pytest.mark.parametrize(
    ("text", "faults"),
    [
        ("Lark has French food by the river, near Cafe Indian Moon.", []),
        ("Lark has French food by the river.", [("missing", "near", None)]),
        ("The Otter has French food by the river, near Café Indian Moon.", [("wrong", "name", "The Otter")]),
        ("Lark has Indian food by the river, near Café Indian Moon.", [("wrong", "food", "Indian")]),
        ("Lark: French and Indian food, riverside, Café Indian Moon.", [("added", "food", "Indian")]),
        ("Lark:  cheap French food, riverside, Café Indian Moon.", [("added", "priceRange", "cheap")]),
        ("Lark: French French food, riverside, Café Indian Moon.", [("repeated", "food", "French")]),
        ("Lark is French. Lark is French. By the river. Café Indian Moon.", REPEATED),
        (
            "<think>no</think>Lark: French, riverside, Café Indian Moon, with high prices and ratings.",
            [("added", "priceRange", "high prices"), ("added", "customer rating", "high prices and ratings")],
        ),
    ],
)
def test_each_kind_of_fault_is_found_with_its_place(text, faults):
    assert found(CHECKER, CAFE, text) == faults
    assert all(text[slice(*fault.span)] == fault.said for fault in CHECKER.faults(CAFE, text) if fault.said)


def test_a_grade_belongs_to_its_own_noun_and_a_negation_to_its_own_clause():
    attributes = "priceRange[high], customer rating[average], familyFriendly[yes]"
    for text in (
        "It has a high price range and an average customer rating, and welcomes kids.",
        "It is not cheap but kid friendly, with an average price of more than £30, and 3 stars.",
    ):
        assert CHECKER.faults(attributes, text) == []
    swapped = found(CHECKER, attributes, "Average prices, high ratings, not child friendly.")
    assert [kind for kind, _, _ in swapped] == ["wrong"] * 3


def test_a_users_slots_are_checked_by_their_literal_values():
    match = "home[Red Star], away[Ajax], home goals[2], away goals[2], area[north]"
    checker = SlotChecker([match, "home[Real Union], away[Ajax], home goals[1], area[south]", "队[北京]"])
    assert (
        found(checker, match, "In 1 cheap game by the river in the north, Red Star drew 2-2 with Ajax.") == []
    )
    assert found(checker, match, "Real Union scored 2 in the north against Ajax.") == [
        ("wrong", "home", "Real Union"),
        ("missing", "home goals", None),
    ]
    assert found(checker, "队[北京]", "今天北京赢了") == []
    assert found(SlotChecker(["name[Ada]"]), "name[Ada]", "Ada is English.") == []


def test_a_name_keeps_its_words():
    attributes = "eatType[pub], near[Pier One]"
    assert found(SlotChecker([attributes]), attributes, "A pub near Pier One customers rate.") == []


@given(st.lists(st.sampled_from(["qua", "qué-x", "z 12"]), min_size=1, max_size=4), st.data())
def test_what_a_template_leaves_out_is_missing(values, data):
    values = [f"{letter}{value}" for letter, value in zip("abcd", values, strict=False)]
    attributes = ", ".join(f"slot{number}[{value}]" for number, value in enumerate(values))
    said = data.draw(st.lists(st.sampled_from(values), unique=True))
    faults = SlotChecker([attributes]).faults(attributes, " and ".join(said).upper())
    assert [(fault.kind, fault.value) for fault in faults] == [
        ("missing", v) for v in values if v not in said
    ]


def about(cache, lists, texts, **options):
    other = (Referent("other", text=PUB),)
    games = [Game(Referent(number, text=text), other) for number, text in enumerate(lists)]
    return Submission(games, texts, cache, lambda: None, **options)


class AlwaysRight(Listener):
    def judge(self, games, texts):
        return [Verdict(True, game.target.id) for game in games]


def test_slot_error_weighs_slots_and_leaves_out_what_cannot_be_known(cache):
    inputs = [CAFE, "name[Lark]", "A plain sentence.", "name[Lark], wifi[yes]", "name[Lark"]
    texts = ["Fern has French food.", "Lark.", "Lark.", "Lark has wifi.", "Lark."]
    submission = about(cache, inputs, texts, listener=AlwaysRight(), inputs=lambda: ["name[Fern]", None])
    scores = SlotError().score(submission)
    assert scores.values == {"slot_error": 60, "slots_right": 50, "true_accuracy": 50}
    assert scores.per_item["slot_errors"] == [3, 0, None, None, None]
    assert scores.per_item["slots"] == [4, 1, None, None, None]
    wrong = {"kind": "wrong", "slot": "name", "value": "Lark", "said": "Fern", "span": (0, 4)}
    assert scores.per_item["slot_faults"][0][0] == wrong
    assert SlotError().score(replace(submission, listener=None)).values["true_accuracy"] is None
    for unknown in (about(cache, ["A sentence."], ["Another."]), about(cache, [CAFE], ["河边的法国餐厅"])):
        assert set(SlotError().score(unknown).values.values()) == {None}


def test_sacrebleu_is_the_librarys_and_its_counts_add_up_to_it(submit):
    texts = ["A cheap pub, by the river.", "It is good", "Unscored."]
    references = [["a cheap pub, by the river!", "A pub."], ["It is good for all the family to eat at."], []]
    streams = [[references[0][0], references[1][0]], [references[0][1], None]]
    expected = sacrebleu.corpus_bleu(texts[:2], streams, lowercase=True)
    scores = SacreBleu().score(submit(texts, references))
    assert expected.bp < 1 and scores.values == {"sacrebleu": pytest.approx(expected.score)}
    *counts, unscored = scores.per_item["sacrebleu_counts"]
    summed = list(map(sum, zip(*counts, strict=True)))
    assert unscored is None and summed == [
        expected.sys_len,
        expected.ref_len,
        *expected.counts,
        *expected.totals,
    ]
    assert SacreBleu().score(submit(texts, references, human=True)).values == {"sacrebleu": None}


def test_sacrebleu_reads_chinese_by_character(submit):
    text, reference = "一只黑狗在草地上跑着。", "一只黑色的狗在草地上跑。"
    expected = sacrebleu.corpus_bleu([text], [[reference]], tokenize="zh").score
    assert SacreBleu().score(submit([text], [[reference]])).values == {"sacrebleu": pytest.approx(expected)}


@pytest.mark.external
def test_seven_published_systems_get_their_scores(full_root, reference_data, cache):
    import pandas as pd

    corpus = E2EDataModule("e2e", cache, root=full_root, download=False).corpus
    games = [Game(item.referent, (), item.references) for item in corpus.items("test")]
    with gzip.open(reference_data / "published/e2e_systems.jsonl.gz") as file:
        said = {(row["system"], row["mr"]): row for row in map(json.loads, file)}
    published = pd.read_csv(reference_data / "published/e2e_scores.csv")
    assert len(published) == 7
    for system, bleu, slot_error, _ in published.itertuples(index=False):
        rows = [said[system, game.target.text] for game in games]
        submission = Submission(games, [row["text"] for row in rows], cache, lambda: None)
        submission = replace(submission, inputs=lambda: (each.text for each in corpus.referents().values()))
        scores = SlotError().score(submission)
        true = [not any(row[kind] for kind in ("added", "missing", "wrong", "repeated")) for row in rows]
        agreed = [ours == theirs for ours, theirs in zip(scores.per_item["slots_right"], true, strict=True)]
        assert SacreBleu().score(submission).values["sacrebleu"] == pytest.approx(bleu, abs=0.01), system
        assert scores.values["slot_error"] == pytest.approx(slot_error, abs=0.5), system
        assert sum(agreed) >= 0.97 * len(rows), system
