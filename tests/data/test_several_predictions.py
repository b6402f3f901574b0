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
