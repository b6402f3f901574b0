"""`by=`: scores within the groups of any property of the items."""

import csv
import json
from statistics import fmean

import pytest

from pragdiv.api import Lab, UserError
from pragdiv.storage.results import read_cell
from pragdiv.text import words
from tests.running import run

pytestmark = pytest.mark.slow

TYPED = ("Indoor", "<b>out & about", " INDOOR ", "")
GROUPS = ("indoor", "<b>out & about", "indoor", "(none)")


def with_places(home, place=lambda number, _: TYPED[number % 4]):
    lines = [json.loads(line) for line in (home / "mine.jsonl").read_text().splitlines()]
    with (home / "places.csv").open("w", newline="") as file:
        writer = csv.writer(file, delimiter=";")
        writer.writerow(["id", "image", "split", "text", "The Place"])
        for line in lines:
            for row, text in enumerate(line["captions"]):
                writer.writerow([line["id"], line["image"], line["split"], text, place(line["id"], row)])
    return {
        "dataset": "custom",
        "dataset.file": home / "places.csv",
        "checkpoint": home / "outputs/train/shapes",
    }


def test_a_reports_tables_are_split_by_a_column_of_the_users(home, own_data):
    arguments = [f"{key}={value}" for key, value in with_places(home).items()]
    arguments += ["listener=vse", "listener_checkpoint=outputs/train/shapes", "logger=csv", "decoder=es"]
    result = run(home, "sweep", *arguments, "by=The Place", "metrics=[overlap,diversity,informativity]")
    folder = result.path_after("Report:").parent
    cells = (read_cell(path.parent) for path in folder.rglob("metrics.json"))
    es, beam = (
        cell
        for cell in sorted(cells, key=lambda c: c.metrics["decoder"] != "es")
        if cell.metrics["decoder"] in ("es", "beam")
    )
    with (folder / "paper/groups.csv").open() as file:
        found = {
            (line["group"], line["score"]): line for line in csv.DictReader(file) if line["label"][:2] == "ES"
        }
    for group in set(GROUPS):
        places = [at for at, item in enumerate(es.items) if GROUPS[item["id"] % 4] == group]
        ours, theirs = (fmean(100 * cell.items[at]["correct"] for at in places) for cell in (es, beam))
        record = {key: float(found[group, "accuracy"][key]) for key in ("mean", "difference", "items")}
        assert record == pytest.approx({"mean": ours, "difference": ours - theirs, "items": len(places)})
        assert float(found[group, "cider"]["mean"]) == pytest.approx(
            fmean(es.items[at]["cider"] for at in places)
        )
        used = {word for at in places for word in words(es.predictions[at]["text"])}
        assert float(found[group, "types"]["mean"]) == len(used)
    page = (folder / "report.html").read_text()
    assert "Accuracy by the_place" in page and "&lt;b&gt;out &amp; about" in page and "<b>out" not in page
    latex = next(folder.glob("paper/*-by-the-place-texts.tex")).read_text()
    assert r"out \& about" in latex and "the_place" not in latex


def test_groups_follow_the_file_and_what_fits_no_group_is_refused(home, own_data):
    lab = Lab(output_root=home / "outputs", metrics=["diversity"], **with_places(home))
    games = lab.games(limit=4)

    def groups(key="the_place"):
        return list(lab.items(games, ["a"] * 4, by=key)[f"by_{key}"])

    assert groups() == [GROUPS[game.id % 4] for game in games] and groups("split") == ["test"] * 4
    with_places(home, lambda _, row: ("2.0", "2", "")[row])
    assert groups() == ["2"] * 4
    with_places(home, lambda _, row: row)
    with pytest.raises(UserError, match="line 3: item 0 has the the_place 1 here, and 0 in line 2"):
        groups()
    with pytest.raises(UserError, match=r"no column plaec to group by. It has: .*the_place"):
        groups("plaec")


def test_objects_are_split_by_their_category(home):
    lab = Lab(output_root=home / "outputs", dataset="shapes_reg", metrics=["diversity"])
    games = lab.games()
    items = lab.items(games, ["a"] * len(games), by="category")
    assert list(items.by_category) == [str(game.target.category) for game in games]
    with pytest.raises(UserError, match="Choose: split, category"):
        lab.items(games, ["a"] * len(games), by="condition")
