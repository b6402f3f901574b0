import json

import pytest

from pragdiv.data.user_files.predictions import Predictions
from pragdiv.errors import UserError
from pragdiv.storage.results import write_predictions
from tests.data.test_predictions import GAMES

SETS = {7: ("a dog", "a dog", "a pup"), 42: ("a cat", "two cats")}
ROWS = json.dumps([{"image_id": item, "caption": text} for item in SETS for text in SETS[item]])
COLUMNS = "id,caption_1,caption_2,caption_3\n7,a dog,a dog,a pup\n42,a cat,two cats,\n"


def read(path, outputs=None, **columns):
    file = Predictions(path, {game.id: game.target for game in GAMES}, columns, outputs=outputs)
    return {said.id: said.texts for said in file.utterances(GAMES)}


@pytest.mark.parametrize(
    ("name", "content", "outputs"),
    [
        ("map.json", json.dumps(SETS), None),
        ("lists.jsonl", "\n".join(json.dumps({"id": item, "captions": SETS[item]}) for item in SETS), None),
        ("printed.csv", "id,texts\n" + "".join(f'{item},"{list(SETS[item])}"\n' for item in SETS), None),
        ("rows.json", ROWS, 3),
        ("columns.csv", COLUMNS, 3),
    ],
    ids=range(5),
)
def test_every_form_gives_the_same_sets(write, name, content, outputs):
    assert read(write(name, content), outputs) == SETS


def test_outputs_takes_the_first_of_a_list_and_columns_can_be_named(write):
    assert read(write("a.json", json.dumps(SETS)), 1) == {7: ("a dog",), 42: ("a cat",)}
    assert read(write("a.csv", COLUMNS), text=["caption_3", "caption_1"]) == {
        7: ("a pup", "a dog"),
        42: ("a cat",),
    }


@pytest.mark.parametrize(
    ("name", "content", "outputs"),
    [
        ("rows.json", ROWS, None),
        ("rows.json", ROWS, 2),
        ("columns.csv", COLUMNS, None),
        ("tokens.json", json.dumps({7: ["a", "brown", "dog"], 42: ["a", "cat"]}), None),
    ],
    ids=range(4),
)
def test_what_could_be_several_systems_or_tokens_needs_outputs(write, name, content, outputs):
    with pytest.raises(UserError, match="add outputs=3"):
        read(write(name, content), outputs)


def test_our_own_file_keeps_odd_texts_and_must_agree_with_itself(tmp_path):
    odd = {7: ("red", "", "NA"), 42: ("", "['x']")}
    write_predictions(tmp_path, [{"id": item, "text": odd[item][0], "texts": odd[item]} for item in odd])
    assert read(tmp_path / "predictions.jsonl") == odd
    write_predictions(tmp_path, [{"id": item, "text": "edited", "texts": odd[item]} for item in odd])
    with pytest.raises(UserError, match="not the first of 'texts'"):
        read(tmp_path / "predictions.jsonl")


def test_numbered_columns_are_read_in_the_order_of_their_numbers(write):
    content = "id,caption_10,caption_2,caption\n7,a pup,a dog,a dog\n42,,two cats,a cat\n"
    assert read(write("a.csv", content), 3) == SETS


@pytest.mark.parametrize(
    "cell", ["[‘a cat’, ‘two cats’]", "['a cat',\xa0'two cats']", "('a cat', 'two cats')"]
)
def test_a_retyped_list_or_a_tuple_is_not_one_long_text(write, cell):
    assert read(write("a.csv", f'id,texts\n7,"{list(SETS[7])}"\n42,"{cell}"\n')) == SETS


def test_a_list_keeps_its_inner_quotes_and_a_cut_one_is_refused(write):
    content = "id,texts\n7,\"['a dog’s toy', 'a pup']\"\n42,\"['a cat', 'two{}\"\n"
    assert read(write("a.csv", content.format("']")))[7] == ("a dog's toy", "a pup")
    with pytest.raises(UserError, match=r"line 3: .* is cut"):
        read(write("b.csv", content.format("...")))
