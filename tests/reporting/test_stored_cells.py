"""Cells of release 0.1.0 get an identity, and damaged cells of any release are refused."""

import json
import re

import pytest

from benchmarks.synthetic_sweep import write_sweep
from pragdiv.errors import UserError
from pragdiv.reporting.analysis.sections import build_sections
from pragdiv.reporting.report import build_report
from pragdiv.reporting.summary import read_entries, write_results
from pragdiv.storage.results import read_cell

FILES = ("predictions.jsonl", "items.jsonl", "details.json", "metrics.json")
METRICS = {
    "overlap": {"_target_": "pragdiv.metrics.overlap.Overlap", "tokeniser": "nltk"},
    "diversity": {"_target_": "pragdiv.metrics.diversity.Diversity"},
    "informativity": {"_target_": "pragdiv.metrics.informativity.Informativity"},
}


def rewrite(path, change):
    records = (
        [json.loads(line) for line in path.read_text().splitlines()] if path.suffix == ".jsonl" else None
    )
    records = change(records or [json.loads(path.read_text())])
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def as_released(folder, lam=None, **config):
    """Takes away all that release 0.1.0 did not write, and gives the config that it did."""
    later = ("cell", "label", "identity", "averages", "sha256", "listener_model")
    for name in FILES:
        rewrite(
            folder / name,
            lambda records: [{k: v for k, v in record.items() if k not in later} for record in records],
        )
    value = json.loads((folder / "metrics.json").read_text())["lambda"]
    node = {"rule": {"lam": lam or value}, "search": {"_target_": "pragdiv.decoding.beam.Beam", "seed": 3}}
    config = {"lambda": value, "decoder": node, "metrics": METRICS, "listener": {"model": "a/b"}} | config
    rewrite(folder / "details.json", lambda records: [records[0] | {"config": config}])
    return folder


@pytest.fixture
def folder(make_cell, tmp_path):
    return write_sweep(tmp_path, [make_cell("es", lambda_=value) for value in (0.5, 0.5, 0.3)])


@pytest.fixture(params=["today", "released"])
def stored(request, folder):
    for number in "012" if request.param == "released" else ():
        as_released(folder / number)
    return folder


def arranged(folder):
    sections = build_sections([entry.cell for entry in read_entries(folder)][:2])
    return {section.title: [row.label for row in section.rows] for section in sections}


def test_a_released_cell_gets_a_key_a_label_and_its_listeners_model(folder):
    [first, second] = (read_entries(as_released(folder / n))[0].cell for n in "01")
    assert re.fullmatch("[0-9a-f]{12}", first.metrics["cell"]) and first.identity == second.identity
    assert (first.metrics["label"], first.metrics["listener_model"]) == ("ES λ=0.5", "a/b")
    assert first.identity.search == {"beam_width": 5, "max_length": 20, "allow_unknown": False}
    assert "search.seed" not in first.identity.decoder


def test_released_cells_differ_by_what_only_their_config_says(folder):
    as_released(folder / "0"), as_released(folder / "1", lam=0.9)
    assert list(arranged(folder).values()) == [["ES λ=0.5 rule.lam=0.5", "ES λ=0.5 rule.lam=0.9"]]
    as_released(folder / "0", metrics=METRICS | {"colours": {"_target_": "my.Colours", "of": ["red"]}})
    as_released(folder / "1", metrics=METRICS | {"colours": {"_target_": "my.Colours", "of": ["blue"]}})
    assert [title.rpartition(", ")[2] for title in arranged(folder)] == [
        "colours.of ['red']",
        "colours.of ['blue']",
    ]


def test_a_released_cell_gets_the_value_that_was_set_inside_its_decoder(folder, read_csv):
    cell = as_released(folder / "0", lam=0.9)
    rewrite(cell / "metrics.json", lambda records: [records[0] | {"decoder.rule.lam": 0.9}])
    rewrite(
        cell / "details.json", lambda records: [records[0] | {"parameters": ["lambda", "decoder.rule.lam"]}]
    )
    row = read_csv(write_results(folder))[0]
    assert (row["lambda"], row["label"]) == ("0.9", "ES λ=0.9")


def cut(path, lines):
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:lines]))


def without(key):
    return lambda records: [{k: v for k, v in record.items() if k != key} for record in records]


def last(**values):
    return lambda records: [*records[:-1], records[-1] | values]


DAMAGE = {
    "both cut alike": lambda cell: [cut(cell / name, 10) for name in FILES[:2]],
    "wrong id": lambda cell: rewrite(cell / "items.jsonl", last(id=999)),
    "repeated id": lambda cell: [rewrite(cell / name, last(id=0)) for name in FILES[:2]],
    "another order": lambda cell: rewrite(cell / "items.jsonl", lambda records: records[::-1]),
    "a line that is no object": lambda cell: rewrite(
        cell / "items.jsonl", lambda records: [*records[:-1], 7]
    ),
    "no text": lambda cell: rewrite(cell / "predictions.jsonl", last(text=None)),
    "NaN item": lambda cell: rewrite(cell / "items.jsonl", last(cider=float("nan"))),
    "NaN score": lambda cell: rewrite(cell / "metrics.json", last(ttr1=float("nan"))),
    "another score": lambda cell: rewrite(cell / "metrics.json", last(accuracy=99.0)),
    "a score that is text": lambda cell: rewrite(cell / "metrics.json", last(cider="high")),
    "a broken gallery": lambda cell: rewrite(cell / "details.json", last(gallery=[{"id": 0}])),
    "a broken plan": lambda cell: rewrite(cell.parent / "sweep.json", last(cells=[{"folder": "0"}])),
}
for file in FILES:
    DAMAGE |= {
        f"{file} cut": lambda cell, name=file: (cell / name).write_text((cell / name).read_text()[:-40]),
        f"{file} empty": lambda cell, name=file: cut(cell / name, 0),
        f"{file} of another cell": lambda cell, name=file: (cell.parent / "2" / name).replace(cell / name),
    }
for file, key in zip(
    FILES * 2, ("distractors", "correct", "scores", "cider", "id", "image_id", "config", "items"), strict=True
):
    DAMAGE[f"{file} without {key}"] = lambda cell, name=file, key=key: rewrite(cell / name, without(key))


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_named_and_replaces_nothing(stored, damage):
    assert read_cell(stored / "0").items
    sound = [stored / name for name in ("results.csv", "report.html")]
    for file in sound:
        file.write_text("sound")
    DAMAGE[damage](stored / "0")
    for write in (write_results, lambda folder: build_report([folder], folder)):
        with pytest.raises(
            UserError, match=re.escape(str(stored / ("sweep.json" if "plan" in damage else "0")))
        ):
            write(stored)
    assert [file.read_text() for file in sound] == ["sound"] * 2 and not (stored / "paper").exists()


def test_texts_of_another_run_are_refused_and_other_line_ends_are_not(folder):
    path = folder / "0/predictions.jsonl"
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert len(read_cell(folder / "0").predictions) == 60
    rewrite(path, last(text="other"))
    with pytest.raises(UserError, match="another run"):
        read_cell(folder / "0")
