import csv
import json
from collections import Counter
from dataclasses import replace

import pytest
from PIL import Image

from pragdiv.errors import UserError
from pragdiv.games import Game, Referent
from pragdiv.listeners.base import Verdict
from pragdiv.listeners.export import blind_code, export_items, letter, options
from pragdiv.listeners.outside import FileListener

COLOURS = ["red", "green", "blue"]


@pytest.fixture
def pictures(tmp_path):
    referents = [Referent(n, str(tmp_path / f"{name}.jpg"), n) for n, name in enumerate(COLOURS)]
    for referent, colour in zip(referents, COLOURS, strict=True):
        Image.new("RGB", (20, 20), colour).save(referent.image, comment="secret")
    return [Game(target, tuple(r for r in referents if r != target)) for target in referents]


@pytest.fixture
def objects(tmp_path):
    """A downsized copy of a 200×100 scene, with a green and a blue object."""
    scene = Image.new("RGB", (100, 50))
    scene.paste("lime", (10, 10, 30, 30))
    scene.paste("blue", (60, 10, 80, 30))
    scene.save(path := tmp_path / "scene.png")
    first, second = (Referent(n, str(path), 9, (x, 20, 40, 40), (200, 100)) for n, x in [(1, 20), (2, 120)])
    return [Game(first, (second,)), Game(second, (first,))]


@pytest.fixture
def listener(tmp_path):
    def from_text(content):
        (tmp_path / "answers.txt").write_text(content, encoding="utf-8")
        return FileListener(tmp_path / "answers.txt", one_cell=True)

    return from_text


def items_in(folder):
    return [json.loads(line) for line in (folder / "items.jsonl").read_text().splitlines()]


def choose_by_colour(folder):
    """A listener that sees the blind folder and nothing else."""
    for item in items_in(folder):
        channel = COLOURS.index(item["text"])
        seen = {
            k: Image.open(folder / o["image"]).getpixel((5, 5))[channel] for k, o in item["options"].items()
        }
        yield f"{item['item'].upper()};{max(seen, key=seen.get).lower()}"


def test_one_answers_file_serves_the_cells_that_were_exported_together(pictures, listener, tmp_path):
    swapped = ["green", "red", "blue"]
    export_items(pictures, COLOURS, tmp_path / "study", 1, settings={"decoder": "rsa"})
    folder = export_items(pictures, swapped, tmp_path / "study", 2, settings={"decoder": "beam"})
    judge = listener("\n".join(["Item;Choice", *choose_by_colour(folder)])).judge
    assert len(items_in(folder)) == 5
    assert judge(pictures, COLOURS) == [Verdict(True, n) for n in range(3)]
    assert judge(pictures, swapped) == [Verdict(False, 1), Verdict(False, 0), Verdict(True, 2)]
    assert judge(pictures[:1], ["..."]) == [Verdict(False)]
    key = json.loads((tmp_path / "study/key.json").read_text())["items"]
    assert all(entry["referents"][entry["target"]] == entry["id"] for entry in key)
    assert sorted(len(entry["settings"]) for entry in key) == [1, 1, 1, 1, 2]
    for games, texts in [
        (pictures, ["blue"] * 3),
        ([Game(pictures[0].target, (pictures[1].target,))], ["red"]),
    ]:
        with pytest.raises(UserError, match="no answer for"):
            judge(games, texts)


def test_nothing_in_the_blind_folder_gives_the_target_away(pictures, tmp_path):
    texts = [f"=text {n}" for n in range(300)]
    folder = export_items(pictures[:1] * 300, texts, tmp_path / "study", 0, settings={"decoder": "secret"})
    key = json.loads((tmp_path / "study/key.json").read_text())["items"]
    assert all(70 < count < 130 for count in Counter(entry["target"] for entry in key).values())
    assert [item["text"] for item in items_in(folder)] != texts
    for path in folder.rglob("*.*"):
        assert b"secret" not in path.read_bytes() and path.stem not in COLOURS
    with (folder / "items.csv").open(encoding="utf-8-sig") as sheet:
        assert all(row["text"].startswith("'=") and not row["choice"] for row in csv.DictReader(sheet))


def test_letters_ignore_the_order_of_distractors(pictures):
    game, reverse = pictures[0], Game(pictures[0].target, pictures[0].distractors[::-1])
    code = blind_code(game, "red", boxes=False)
    assert code == blind_code(reverse, "red", boxes=False) and options(game, code) == options(reverse, code)
    assert [letter(n) for n in (0, 25, 26, 701, 702)] == ["A", "Z", "AA", "ZZ", "AAA"]


def test_boxes_drawn_on_the_exported_image_are_scored(objects, listener, tmp_path):
    folder = export_items(objects, ["green", "blue"], tmp_path / "study", task="box")
    rows = ["item,x1,y1,x2,y2"]
    for item in items_in(folder):
        assert item.keys() == {"item", "text", "image"}
        green = Image.open(folder / item["image"]).getchannel("G").point(lambda value: value > 128)
        rows.append(",".join(map(str, [item["item"], *green.getbbox()])))
    verdicts = listener("\n".join(rows)).judge(objects, ["green", "blue"])
    assert [verdict.correct for verdict in verdicts] == [True, False]


def test_each_option_of_an_object_outlines_its_own_box(objects, tmp_path):
    folder = export_items(objects, ["green", "blue"], tmp_path / "study")
    for option in items_in(folder)[0]["options"].values():
        red = Image.open(folder / option["image"]).getchannel("R").point(lambda value: value > 100)
        assert red.getbbox()[:2] == pytest.approx(option["box"][:2], abs=3)


@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        ("id,choice\n1,1\n1,2\n1,1.0", Verdict(True, 1)),
        ("id,choice\n1,1\n1,2", Verdict(False)),
        ("id,choice\n1,\n2,2", Verdict(False)),
        ("id,text,choice\n1,Green.,2\n1,other,1\n1,other,1", Verdict(False, 2)),
        ("ref_id,box\n1,20 20 40 40\n1,0 0 9 9\n1,21 20 40 40", Verdict(True, box=(20, 20, 40, 40))),
        ("ref_id,box\n1,20 20 40 40\n1,20 20 40 20", Verdict(False, box=(20, 20, 40, 20))),
    ],
)
def test_answers_by_plain_id_vote(objects, listener, answers, expected):
    assert listener(answers).judge(objects[:1], ["green"]) == [expected]


@pytest.mark.parametrize("saved", ["the man's", "The man’s", "\x1b[32mthe man's\x1b[0m\x00"])
@pytest.mark.parametrize("spoken", ["the man's", "the man’s"])
def test_an_answer_finds_its_text_after_an_editor_or_a_terminal(objects, listener, saved, spoken):
    assert listener(f"id,text,choice\n1,{saved},1").judge(objects[:1], [spoken]) == [Verdict(True, 1)]
    assert blind_code(objects[0], spoken, boxes=False) == blind_code(objects[0], "the man's", boxes=False)


def test_answers_without_texts_or_codes_need_the_texts_that_were_shown(pictures, tmp_path):
    (path := tmp_path / "answers.csv").write_text("id,choice\n0,0")
    with pytest.raises(UserError, match=r"which text.*predictions="):
        FileListener(path)
    assert FileListener(path, one_cell=True).judge(pictures[:1], ["red"]) == [Verdict(True, 0)]


def test_answers_are_matched_to_the_game_and_not_to_its_target(pictures, listener):
    games = [replace(pictures[0], id=name) for name in ("first", "again")]
    verdicts = listener("id,text,choice\nagain,red,1\nfirst,red,0").judge(games, ["red", "red"])
    assert verdicts == [Verdict(True, 0), Verdict(False, 1)]


@pytest.mark.parametrize(
    ("answers", "cause"),
    [
        ("id,choice\n1,1", r"no answer for 1 of the 2 items \(2\)"),
        ("id,choice\n1,1\n2,B", "line 3: the choice 'B'"),
        ("id,choice\n1,\n2,", "Every answer"),
        ("id,text\n1,a", "'choice' or 'box'"),
        ("image_id,choice\n9,1", "keyed by image_id"),
        ("id,box\n1,0.1 0.2 0.2 0.4\n2,", "box_unit=fraction"),
    ],
)
def test_bad_answers_are_named(objects, listener, answers, cause):
    with pytest.raises(UserError, match=cause):
        listener(answers).judge(objects, ["green", "blue"])


@pytest.mark.parametrize(
    "answers",
    [
        "filename,choice\nred.jpg,red.jpg\nelsewhere/green.jpg,blue",
        "question_id,response,comment\n0,0,too easy\n1,blue.jpg,a hard one",
        '{"red": "red", "green": 2}',
    ],
)
def test_items_and_choices_go_by_their_pictures_names_too(pictures, listener, answers):
    assert listener(answers).judge(pictures[:2], COLOURS[:2]) == [Verdict(True, 0), Verdict(False, 2)]


def test_corners_in_one_cell_are_not_taken_for_sizes(objects, listener, tmp_path, caplog):
    with pytest.raises(UserError, match=r"columns.corners=box"):
        listener("id,box\n1,20 20 60 60\n2,120 20 160 60").judge(objects, COLOURS[1:])

    def correct(**columns):
        verdicts = FileListener(tmp_path / "answers.txt", columns=columns, one_cell=True).judge(
            objects, COLOURS[1:]
        )
        return [verdict.correct for verdict in verdicts]

    assert correct(corners="box") == [True, True] and "reach outside" not in caplog.text
    assert correct(box="box") == [False, False] and "(2) reach outside" in caplog.text


def test_an_export_loses_nothing(pictures, objects, tmp_path):
    sheet = export_items(pictures, COLOURS, tmp_path / "study") / "items.csv"
    with pytest.raises(UserError, match="needs objects"):
        export_items(pictures, COLOURS, tmp_path / "other", task="box")
    with pytest.raises(UserError, match="export_task=choice"):
        export_items(objects, COLOURS[1:], tmp_path / "study", task="box")
    sheet.write_bytes(filled := sheet.read_bytes().replace(b",\r\n", b",A\r\n"))
    with pytest.raises(UserError, match="may hold answers"):
        export_items(pictures, COLOURS, tmp_path / "study")
    assert sheet.read_bytes() == filled and len(FileListener(sheet).judge(pictures, COLOURS)) == 3
