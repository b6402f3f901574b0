"""Whole metrics on unsegmented scripts and on the output of chat models."""

import pytest
import sacrebleu

from pragdiv.data.corpus import Corpus, Item, read_training_text
from pragdiv.data.truth import mentioned_classes
from pragdiv.games import Referent
from pragdiv.metrics.constructions import Constructions
from pragdiv.metrics.diversity import Diversity
from pragdiv.metrics.overlap import Overlap
from pragdiv.vocabulary import Vocabulary


@pytest.mark.parametrize(
    ("tokenize", "texts", "references"),
    [
        (
            "zh",
            ["一只黑狗在草地上跑着", "男人拿着iphone在路边"],
            ["一只黑色的狗在草地上跑", "一个男人拿着iphone"],
        ),
        (
            "zh",
            ["一只黑狗在草地上跑着", "白猫在睡觉"],
            ["一只 黑 狗 在 草地 上 跑", "一只 白猫 在 沙发 上 睡觉"],
        ),
        (
            "char",
            ["黒い犬が走っている", "猫がソファで寝る"],
            ["黒い犬が芝生を走っている", "ソファで寝ている猫"],
        ),
        ("char", ["แมวสีดำนอนบนโซฟา", "สุนัขวิ่งในสวน"], ["แมวสีดำนอนอยู่บนโซฟา", "สุนัขสีขาววิ่งอยู่ในสวน"]),
    ],
)
def test_unsegmented_bleu_equals_sacrebleus(submit, tokenize, texts, references):
    expected = sacrebleu.corpus_bleu(texts, [references], tokenize=tokenize, smooth_method="none")
    submission = submit([f"{text}。" for text in texts], [[reference] for reference in references])
    scores = Overlap().score(submission)
    assert 100 * scores.values["bleu4"] == pytest.approx(expected.score, abs=1e-4)
    assert min(scores.values.values()) > 0
    assert scores.settings == {"tokeniser": "nltk", "segmentation": "characters"}
    assert Diversity().score(submission).values["length"] == expected.sys_len / 2


def test_unsegmented_diversity_counts_characters(submit, cache):
    items = [Item(Referent(1, "1.jpg"), ("黑狗在跑", "白猫 睡觉"))]
    training = read_training_text(Corpus("captioning", {"train": items}, "pets"), 1, True, cache)
    scores = Diversity().score(submit(["黑狗在跑。", "白猫睡觉", "黑猫在跑", "狗在睡觉"], training=training))
    expected = {"types": 8, "length": 4, "novel": 50, "coverage": None, "type_rank": None, "token_rank": None}
    assert {name: scores.values[name] for name in expected} == expected
    assert scores.settings == {"segmentation": "characters"}


def test_segmented_texts_keep_their_words(submit):
    submission = submit(["两只 山羊 。", "电车"], [["两只 山羊 站 在 墙 上"], ["一辆 电车"]])
    diversity, overlap = Diversity().score(submission), Overlap().score(submission)
    assert (diversity.values["types"], diversity.settings, overlap.settings) == (3, {}, {"tokeniser": "nltk"})


def test_rules_for_english_give_no_zeros_for_another_script(submit):
    assert set(Constructions().score(submit(["更深的蓝色", "не синий"])).values.values()) == {None}


CLEAN = ["A darker kite and a bird over a beach", "Two sheep on a wall"]
FROM_CHAT = [
    "<think>Not a bus.</think>A **darker** kite—and a bird…over a beach 🪁",
    "USER: Is the best dog here? ASSISTANT: - Two sheep,on a `wall`<|im_end|>",
]


@pytest.mark.parametrize("metric", [Overlap, Diversity, Constructions])
def test_a_chat_models_output_scores_as_its_plain_answer(submit, metric):
    references = [["A kite over a beach."], ["Sheep on a stone wall."]]
    assert metric().score(submit(FROM_CHAT, references)) == metric().score(submit(CLEAN, references))


@pytest.mark.parametrize("read", [mentioned_classes, Vocabulary(["kite", "bird", "sheep", "on"]).encode])
def test_chair_and_trained_listeners_read_the_plain_answer(read):
    assert list(map(read, FROM_CHAT)) == list(map(read, CLEAN))
