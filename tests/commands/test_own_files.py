"""Users' own pictures and other tools' files, through the commands."""

import csv
import json

import pytest
from PIL import Image

from pragdiv.api import Lab, UserError
from pragdiv.data import scenes
from tests.running import refusal, run

pytestmark = pytest.mark.slow

QUICK = ("logger=csv", "metrics=[informativity,diversity]")
LOOKS = {"snow": "red", "stone": "blue"}


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def drawn(ground, shape):
    figure = scenes.Figure(shape, LOOKS[ground], "small", "plain", (30, 30, 44, 44))
    return scenes.draw(scenes.Scene(ground, (figure,), (0, 0, 0)))


@pytest.fixture
def shop(home):
    """Two pairs of look-alikes, one of them as a phone saves it."""
    (folder := home / "shop").mkdir()
    for name in ("snow circle.png", "snow square.heic", "stone circle.png", "stone square.png"):
        drawn(*name.partition(".")[0].split()).save(folder / name)
    return folder


def test_a_folder_gets_a_row_for_each_picture(home, shop):
    result = run(home, "evaluate", "images=shop", "decoder=rsa", "alpha=5", "distractors=1", *QUICK)
    rows = rows_of(result.path_after("Captions:"))
    assert result.output.startswith("Describing 4 pictures")
    assert [row["image"] for row in rows] == sorted(path.name for path in shop.iterdir())
    assert all(row["distractors"].split()[0] == row["image"].split()[0] for row in rows)
    assert [row["pragmatic"] for row in rows] == [said["text"] for said in result.predictions]
    assert result.metrics["accuracy"] == 25 * sum(row["correct"] == "True" for row in rows)
    lab = Lab(images=shop, output_root=home / "outputs")
    games = lab.games(distractors=1)
    literal = lab.decode(games)
    assert [row["literal"] for row in rows] == [said.text for said in literal]
    verdicts = lab.items(games, literal, metrics=["informativity"])["correct"]
    assert [row["literal_correct"] for row in rows] == list(map(str, verdicts))


def test_a_sweep_takes_a_glob(home, shop):
    result = run(home, "sweep", "images=shop/*.png", "decoder=es", "lambda=0.3,0.7", *QUICK)
    assert [(row["decoder"], row["items"]) for row in result.rows if row["decoder"] == "es"] == [
        ("es", "3")
    ] * 2
    report = result.path_after("Report:")
    assert len(rows_of(report.parent / "1" / "captions.csv")) == 3


def test_a_lab_sees_its_folder_change(home, shop):
    lab = Lab(images=shop, output_root=home / "outputs")
    assert lab.games(distractors=1)[0].distractors[0].id == "snow square.heic"
    drawn("snow", "square").save(shop / "stone square.png")
    (shop / "snow square.heic").unlink()
    assert lab.games(distractors=1)[0].distractors[0].id == "stone square.png"
    for name in ("a.jpg", "z.jpg"):
        (shop / name).write_text(name)
    with pytest.raises(UserError, match=r"(?s)2 images.*a\.jpg.*z\.jpg"):
        lab.games()


def test_objects_have_visual_distractors_too(home):
    lab = Lab(dataset="shapes_reg", output_root=home / "outputs")
    games = lab.games(distractor_source="visual", distractors=3)
    assert all(len(set(game.referents)) == 4 and game.distractors[0].box for game in games)
    assert lab.games(distractor_source="visual", distractors=3, limit=1)[0] in games


def test_one_table_holds_the_references_and_several_systems(tmp_path):
    lines = [f"{n}.jpg,a cup of size {n},a cup of size {n},no idea" for n in range(12)]
    (tmp_path / "a,b.csv").write_text("\n".join(["foto,caption,good,bad", *lines]))
    files = ("dataset=custom", "dataset.file=a,b.csv", "predictions=a,b.csv", "columns.image=foto")
    files += ("logger=csv", "metrics=[overlap]")
    assert "columns.text=good" in refusal(tmp_path, "evaluate", *files)
    result = run(tmp_path, "sweep", *files, "columns.text=good,bad")
    scores = [(row["items"], round(float(row["bleu1"]), 6)) for row in result.rows if row["bleu1"]]
    assert scores == [("12", 1), ("12", 0)]


def test_a_checkpoint_remembers_the_columns_of_its_data(tmp_path):
    splits = ["train"] * 6 + ["val"] * 3 + ["test"] * 3
    for n in range(len(splits)):
        Image.new("RGB", (9, 9), (20 * n, 0, 0)).save(tmp_path / f"{n}.png")
    rows = [{"image": n, "caption": "wrong", "de": f"rot {n % 2}", "split": s} for n, s in enumerate(splits)]
    (tmp_path / "a.json").write_text(json.dumps(rows))
    data = ("dataset=custom", "dataset.file=a.json", "columns.text=de", "backbone=tiny", "model=adaptive")
    run(tmp_path, "train", *data, "trainer.max_epochs=1", "logger=csv")
    assert Lab(output_root=tmp_path / "outputs").games()[0].references == ("rot 1",)
