import string
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pragdiv.metrics.referenced import nltk_tokenise
from pragdiv.text import normalise, plain_text, words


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
        ("\u200fzero\u200b soft\xadly\u2060 ☂\ufe0f\x07", "zero softly ☂"),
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


@given(st.text(string.ascii_letters + string.digits + " \n.,;:!?'\"()-/&"))
def test_plain_english_is_lower_cased_and_loses_its_punctuation(text):
    assert words(text) == "".join(c for c in text.lower() if c not in string.punctuation).split()


@given(st.text("aäİıßΣ猫。’—\u200b\u0308\xa0 ."))
def test_the_way_in_makes_no_difference(text):
    assert words(text) == words(plain_text(text)) == words(unicodedata.normalize("NFD", text))
