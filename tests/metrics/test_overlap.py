import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from pragdiv.errors import UserError
from pragdiv.metrics import overlap
from pragdiv.metrics.overlap import Overlap, cider

TEXTS = ["a red square", "a big dog on the grass", "two cats"]
REFERENCES = [["A red square.", "the square"], ["A dog on the grass", "Big dog!"], ["Two cats, asleep"]]


def sentences(shortest):
    words = st.sampled_from(["a", "red", "dog", "on", "the", "left"])
    return st.lists(words, min_size=shortest, max_size=14).map(" ".join)


@given(st.lists(st.tuples(sentences(0), st.lists(sentences(1), min_size=1, max_size=4)), min_size=2))
@example([("", ["a dog", ""]), ("", ["red"])])
@example([("a dog " * 40 + "left", ["dog a " * 50 + "left"]), ("unseen words", ["red"])])
def test_scores_equal_pycocoevalcaps(submit, items):
    texts, references = zip(*items, strict=True)
    truth, results = dict(enumerate(references)), {n: [text] for n, text in enumerate(texts)}
    expected_cider, each = Cider().compute_score(truth, results)
    bleu = Bleu().compute_score(truth, results, verbose=0)[0]
    expected = {f"bleu{n + 1}": value for n, value in enumerate(bleu)}
    expected |= {"rouge_l": Rouge().compute_score(truth, results)[0], "cider": expected_cider}

    scores = Overlap().score(submit(texts, references))

    assert scores.values == pytest.approx(expected, abs=1e-9)
    assert scores.per_item["cider"] == pytest.approx(each, abs=1e-9)
    assert cider(texts, references) == pytest.approx(expected_cider, abs=1e-9)


def test_case_and_punctuation_do_not_count_and_nothing_is_printed(submit, capfd):
    scores = Overlap().score(submit(TEXTS, REFERENCES))
    shouted = Overlap().score(submit([f'"{text.upper()}."\r\n' for text in TEXTS], REFERENCES))
    assert scores == shouted
    assert scores.settings == {"tokeniser": "nltk"}
    assert capfd.readouterr() == ("", "")


def test_the_human_row_and_a_split_without_references_have_no_scores(submit):
    for submission in (submit(TEXTS, REFERENCES, human=True), submit(TEXTS), submit([])):
        assert Overlap().score(submission).values == dict.fromkeys(Overlap.names)


def test_one_item_has_no_cider(submit):
    values = Overlap().score(submit(TEXTS[:1], REFERENCES[:1])).values
    assert (values["cider"], values["rouge_l"]) == (None, 1)
    assert cider(TEXTS[:1], REFERENCES[:1]) == 0


def test_references_of_punctuation_alone_match_nothing(submit):
    values = Overlap().score(submit(["a dog", "a cat"], [["."], ["?"]])).values
    assert values == pytest.approx(dict.fromkeys(Overlap.names, 0), abs=1e-6)


def test_items_without_references_are_left_out_with_one_warning(submit, caplog):
    expected = Overlap().score(submit(TEXTS, REFERENCES))
    for _ in range(2):
        scores = Overlap().score(submit(["a red dog", *TEXTS], [[], *REFERENCES]))
    assert scores.values == expected.values
    assert scores.per_item["cider"] == [None, *expected.per_item["cider"]]
    assert caplog.text.count("1 of 4 items have no reference") == 1


def test_only_costly_scores_are_cached_and_never_for_other_input(submit, cache, calls_of):
    class Costly(Overlap):
        def dependencies(self):
            return [setting]

    for setting, texts, references, metric, is_computed in [  # noqa: B007
        (1, TEXTS, REFERENCES, Costly(), True),
        (1, TEXTS, REFERENCES, Costly(), False),
        (2, TEXTS, REFERENCES, Costly(), True),
        (1, TEXTS[::-1], REFERENCES, Costly(), True),
        (1, TEXTS, REFERENCES[::-1], Costly(), True),
        *[(1, TEXTS, REFERENCES, Overlap(), True)] * 2,
    ]:
        with calls_of(Overlap.measure) as calls:
            scores = metric.score(submit(texts, references, cache=cache))
        assert (scores, bool(calls)) == (Overlap().score(submit(texts, references)), is_computed)


def test_references_are_cooked_once_per_split(submit, cache, monkeypatch):
    Overlap().score(submit(TEXTS, REFERENCES, cache=cache))
    monkeypatch.setattr(overlap, "BleuScorer", None)
    monkeypatch.setattr(overlap, "Counter", None)
    other = ["the square", "big dog", "two cats asleep"]
    assert Overlap().score(submit(other, REFERENCES, cache=cache)).values["rouge_l"] == pytest.approx(1)


def test_an_unknown_tokeniser_is_refused():
    with pytest.raises(UserError, match=r"no tokeniser 'spacy'.*tokeniser=ptb"):
        Overlap("spacy")
