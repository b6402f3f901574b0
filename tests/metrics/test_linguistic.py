import shutil

import pytest

from pragdiv.errors import UserError
from pragdiv.metrics.linguistic import Linguistic
from pragdiv.metrics.resources import find_wordnet
from pragdiv.metrics.tagger import Tagger
from pragdiv.metrics.wordnet import WordNet

TEXTS = ["A red dog.", "Dogs, mice run", "a red dog \ud83d", "the wug", ""]
SHARES = {"adj": 100 * 2 / 11, "noun": 100 * 5 / 11, "verb": 100 * 1 / 11}


@pytest.fixture
def with_tagger(no_resources, toy_tagger):
    return shutil.copytree(toy_tagger, no_resources / toy_tagger.name)


@pytest.fixture
def with_both(with_tagger, no_resources, write_wordnet):
    return write_wordnet(no_resources / "wordnet")


def test_scores_worked_out_by_hand(with_both, submit):
    scores = Linguistic().score(submit(TEXTS))
    assert scores.values == pytest.approx(SHARES | {"wordnet_depth": (3 + 3 + 2 + 3) / 4})
    assert scores.settings == {"tagger": "en_core_web_sm-0.0.1"}


@pytest.mark.parametrize("texts", [[], ["", "?"]])
def test_texts_without_words_have_no_scores(with_both, submit, texts):
    assert set(Linguistic().score(submit(texts)).values.values()) == {None}


def test_each_distinct_sentence_is_tagged_once(with_both, submit, cache, calls_of):
    with calls_of(Tagger.tag) as calls:
        for texts in (TEXTS, [*TEXTS, "red mice"]):
            Linguistic().score(submit(texts, cache=cache))
    tagged = [text for call in calls for text in call["texts"]]
    assert tagged == ["a red dog", "dogs mice run", "the wug", "", "red mice"]


def test_without_a_tagger_the_scores_are_none_and_one_line_says_why(no_resources, submit, caplog):
    for _ in range(2):
        metric = Linguistic()
        metric.check()
        assert metric.score(submit(TEXTS)).values == dict.fromkeys([*SHARES, "wordnet_depth"])
    assert ["pragdiv setup" in message for message in caplog.messages] == [True]
    assert not no_resources.exists()


def test_depth_appears_once_wordnet_does(with_tagger, no_resources, write_wordnet, submit, cache, caplog):
    values = Linguistic().score(submit(TEXTS, cache=cache)).values
    assert values == pytest.approx(SHARES | {"wordnet_depth": None})
    assert ["pragdiv setup" in message for message in caplog.messages] == [True]
    write_wordnet(no_resources / "wordnet")
    assert Linguistic().score(submit(TEXTS, cache=cache)).values["wordnet_depth"] == 2.75


def test_a_changed_tagger_gives_no_stale_scores(with_tagger, submit, cache):
    import spacy

    folder = next(with_tagger.glob("en_*"))
    assert Linguistic(str(folder)).score(submit(["wug"], cache=cache)).values["verb"] == 0
    pipeline = spacy.load(folder)
    pipeline.get_pipe("attribute_ruler").add([[{"ORTH": "wug"}]], {"POS": "VERB"})
    pipeline.to_disk(folder)
    assert Linguistic(str(folder)).score(submit(["wug"], cache=cache)).values["verb"] == 100


@pytest.mark.parametrize("name", ["en_core_web_xl", "no/such.folder", "json"])
def test_a_chosen_tagger_that_is_missing_is_refused_before_decoding(no_resources, name):
    with pytest.raises(UserError, match=f"'{name}' is neither an installed pipeline"):
        Linguistic(name).check()


def test_a_pipeline_without_parts_of_speech_gives_no_zeros(no_resources, tmp_path, submit):
    import spacy

    spacy.blank("en").to_disk(tmp_path / "blank")
    with pytest.raises(UserError, match="gives no parts of speech"):
        Linguistic(str(tmp_path / "blank")).score(submit(TEXTS))


def test_depth_follows_the_first_synsets_shortest_path(tmp_path, write_wordnet):
    wordnet = WordNet(write_wordnet(tmp_path / "wordnet"))
    assert [wordnet.depth(noun) for noun in ("dog", "dogs", "mice", "wug", "")] == [3, 3, 2, None, None]


@pytest.mark.external
def test_depth_in_the_real_wordnet(language_resources):
    depth = find_wordnet().depth
    assert [depth(noun) for noun in ("entity", "dog", "collie", "collies")] == [1, 9, 12, 12]
    assert (depth("women"), depth("geese")) == (depth("woman"), depth("goose"))


def test_an_english_tagger_gives_no_scores_for_another_script(with_both, submit):
    assert set(Linguistic().score(submit(["两只 山羊", "红色 的 dog 在 跑"])).values.values()) == {None}
