import string
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pragdiv.metrics.referenced import nltk_tokenise
from pragdiv.text import (
    answer,
    blind_code_text,
    normalise,
    plain_text,
    readable,
    training_words,
    unclear_answers,
    unsegmented,
    words,
)


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        (unicodedata.normalize("NFD", "Ölgemälde 고양이"), "ölgemälde 고양이"),
        ("İnce KÖPRÜ", "ince köprü"),
        ("i\u0307nce", "ince"),
        ("ΜΙΚΡΌΣ Ёж", "μικρός ёж"),
        ("「帽子」，红色。", "帽子 红色"),
        ("¿«gato»? „Hut“ ‹x›", "gato hut x"),
        ("قطة، سوداء؟ बिल्ली है।", "قطة سوداء बिल्ली है"),
        ("\u200fzero\u200b soft\xadly\u2060 ☂\ufe0f\x07", "zero softly"),
        ("ＲＥＤ ﬁsh １２", "red fish 12"),
        ("<s> [CLS] a hat</s><pad><|im_end|>", "a hat"),
        ("startseq a hat endseq", "a hat"),
    ],
)
def test_words_and_tokens_are_normalised_alike(written, plain):
    assert normalise(written) == nltk_tokenise([written])[0] == plain


def test_typography_counts_as_what_was_typed():
    set_in_type, typed = "the man’s “t‑shirt”… itʼs red—or not", "the man's \"t-shirt\"... it's red--or not"
    assert words(set_in_type) == words(typed)
    assert nltk_tokenise([set_in_type]) == nltk_tokenise([typed])


@given(st.text(string.ascii_letters + " \n.,;:!?'\"()-/&"))
def test_training_words_are_the_papers(text):
    assert training_words(text) == "".join(c for c in text.lower() if c not in string.punctuation).split()


@given(st.text("aäİıßΣ猫。’—\u200b\u0308\xa0 ."))
def test_the_way_in_makes_no_difference(text):
    assert words(text) == words(plain_text(text)) == words(unicodedata.normalize("NFD", text))


@pytest.mark.parametrize(
    "mark",
    ["—", "–", "―", "--", "…", "...", "..", ",", ";", ":", "!", "?", "|", "•", "→", "🐕", "،"],
)
def test_a_mark_without_spaces_parts_words(mark):
    text = plain_text(f"A kite{mark}a bird")
    assert normalise(text) == nltk_tokenise([text])[0] == "a kite a bird"


@pytest.mark.parametrize("mark", ["/", "."])
def test_a_slash_or_full_stop_parts_words_but_not_the_tokens_of_published_scores(mark):
    text = f"a kite{mark}a bird"
    assert (normalise(text), nltk_tokenise([text])) == ("a kite a bird", [text])


def test_marks_inside_a_word_or_a_number_do_not_part_it():
    text = "A t-shirt, 1,000 men's 3:30 a.m. 1/2 3.5 20–25 dog(s) col·legi"
    assert normalise(text) == "a tshirt 1000 mens 330 am 12 35 2025 dogs collegi"


WRAPPED = [
    "<think>\nA cat? No.\n</think>\n\n{}",
    "The user wants a cat.</think>{}",
    "<THINKING>cat</THINKING><answer>{}</answer>",
    "[THINK]cat[/THINK]{}",
    "◁think▷cat◁/think▷{}",
    "analysisA cat, perhaps.assistantfinal{}",
    "<|channel|>analysis<|message|>cat<|end|><|start|>assistant<|channel|>final<|message|>{}<|return|>",
    "USER: <image>\nDescribe it. ASSISTANT: {}</s>",
    "A chat with a helpful assistant. USER: Describe it. ASSISTANT: {} USER: And then?",
    "User:\n\nDescribe it.\nAssistant: {}<end_of_utterance>",
    "Assistant: {}",
    "system\nYou are a helpful assistant.\nuser\nDescribe it.\nassistant\n{}",
    "user\n\nDescribe it.assistant\n\n{}",
    "user\nDescribe it\nmodel\n{}",
    "<|im_start|>user\nDescribe it.<|im_end|>\n<|im_start|>assistant\n<think>cat</think>{}<|im_end|>",
    "<|start_header_id|>assistant<|end_header_id|>\n\n{}<|eot_id|>",
    "<start_of_turn>user\nDescribe it.<end_of_turn>\n<start_of_turn>model\n{}<end_of_turn>",
    "[INST] Describe it. [/INST] {}",
    "### Instruction: Describe it. ### Response: {}",
    "Question: what is it? Answer: {}",
    "{}<｜end▁of▁sentence｜>",
    "<|begin_of_box|>{}<|end_of_box|>",
    "**Caption:** {}",
    "## {}",
    "> {}",
    "- {}",
    "* {}",
    "1. {}",
    "| {} |",
    "```text\n{}\n```",
    "__{}__",
    "`{}`",
    "~~{}~~",
    "<p><b>{}</b></p><br/>",
    "[{}](dog.jpg)",
]


@pytest.mark.parametrize("wrapping", WRAPPED)
def test_only_the_answer_is_read(wrapping):
    raw = wrapping.format("A **red** dog, _asleep_.")
    assert readable(raw) == readable(plain_text(raw)) == "A red dog, asleep."
    assert unclear_answers([raw, wrapping.format("A cat.")]) is None


@pytest.mark.parametrize(
    "text",
    [
        "user interface of a voice assistant app",
        "A shop assistant: smiling at a user.",
        "assistant referee with a flag",
        "Rating: 1. Seats: 40. It is cheap.",
        "A model T Ford, and a man who seems to think.",
        "A <unk> by gate #4, 2 - 3 yards from a snake_case sign at -5 degrees.",
    ],
)
def test_ordinary_texts_stay_whole(text):
    assert readable(text) == text


def test_emoji_and_symbols_are_no_words():
    assert words("✨A dog👨‍👩‍👧 👍🏽 🇩🇪 \U0001fae9 ✓ ★ \ufffd \ud83d") == ["a", "dog"]


@given(st.lists(st.sampled_from(["user", "assistant", "model", "A", "b.", ",", "startseq", "ENDSEQ", ""])))
def test_a_text_that_skips_the_patterns_would_match_none(pieces):
    assert answer(" ".join(pieces)) == answer("\t" + " ".join(pieces))


def test_blind_codes_are_made_from_the_released_form():
    raw = "\ufeff**A** “kite”–bird—dog…\n<think>’"
    assert blind_code_text(raw) == blind_code_text(plain_text(raw)) == '**A** "kite"-bird--dog... <think>\''


@pytest.mark.parametrize(
    "opening", ["Describe this image. ", "What is shown?\n", "Here is a caption: ", "请描述这张图片。"]
)
def test_a_shared_prompt_without_roles_is_named(opening):
    texts = [f"{opening}A dog.", f"{opening}A cat.", "A cow."]
    assert f"start with '{opening.strip()}'" in unclear_answers(texts)
    assert unclear_answers(texts, [f"{opening}A pet."]) is None


@pytest.mark.parametrize("opening", ["a photo of ", "The Mill is a pub. ", ""])
def test_a_shared_start_is_no_prompt(opening):
    assert unclear_answers([f"{opening}A dog. It runs.", f"{opening}A cat. It sits."]) is None


def test_reasoning_that_never_ends_is_no_answer():
    assert words("<think>Is it a dog or") == []
    assert "1 texts end inside their reasoning" in unclear_answers(["A cat.", "<think>Is it a dog or"])


@pytest.mark.parametrize(
    ("texts", "references", "expected"),
    [
        (["两只山羊站在墙上。"], ["山羊在墙上"], True),
        (["红色", "左边"], [], True),
        (["黒い犬が走っている"], [], True),
        (["แมวสีดำนอนอยู่บนโซฟา ในห้องนั่งเล่น"], [], True),
        (["两只山羊站在墙上"], ["两只 山羊 站 在 墙 上"], True),
        (["两只 山羊 站 在 墙 上"], ["两只山羊站在墙上"], True),
        (["山羊"], ["两只 山羊 站 在 墙 上 。"], False),
        (["แมว สี ดำ นอน อยู่ บน โซฟา"], [], False),
        (["검은 고양이가 잔다"], [], False),
        (["A red sign above a door says 北京欢迎你", "a dog"], ["a sign"], False),
        ([], [], False),
    ],
)
def test_unsegmented_texts_are_told_from_segmented_ones(texts, references, expected):
    assert unsegmented(texts, references) == expected
