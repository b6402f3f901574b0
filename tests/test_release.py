"""The two promises, on what each release's code stored and on its docs' examples. See stored/store.py."""

import csv
import json
import re
import tarfile
from pathlib import Path

import pytest

from pragdiv.config.hydra_internals import Catalogue, as_override
from pragdiv.config.job import Config
from pragdiv.reporting.report import build_report
from pragdiv.storage.cells import flattened
from pragdiv.storage.results import read_cell
from pragdiv.trained import Checkpoint
from tests.running import read_lines, run, without_figures
from tests.stored.store import PROGRAM, SWEEP, TRAIN

RELEASES = sorted((Path(__file__).parent / "stored").glob("*.tar.xz"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name.partition(".")[0])
def stored(request, tmp_path, monkeypatch):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def cells(folder):
    found = sorted(path.parent.relative_to(folder) for path in folder.rglob("metrics.json"))
    assert len(found) == 6
    return found


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_both_releases_are_stored():
    assert [path.name[:7] for path in RELEASES] == ["25b971e", "2b00244"]


def test_every_released_key_is_there_with_its_default(stored):
    trained = Checkpoint.load(stored / "outputs/train/run/adaptive.ckpt").training["config"]
    data = [f"dataset.{split}={trained['dataset'][split]}" for split in ("train", "val", "test")]
    swept = ["dataset=shapes", *data, "decoder=rsa", "listener=vse", "logger=csv"]
    # What a run adds to its config, or sets for itself.
    unlike = re.compile(
        r"_target_|colours|rivalry|checkpoint|speaker_recipe|adaptive.(opt|sch)|guides|epochs"
    )
    for command, then, overrides in [
        ("sweep", read_cell(stored / "then/0").config, swept),
        ("train", trained, [as_override(argument) for argument in TRAIN.split()]),
    ]:
        now = flattened(Config.of(Catalogue().compose(command, overrides)).resolved)
        then = {key: value for key, value in flattened(then).items() if not unlike.search(key)}
        assert len(then) > 30 and {key: now.get(key, "absent") for key in then} == then


def test_the_docs_python_program_gives_the_same_texts_and_scores(stored):
    names, found = {}, json.loads((stored / "found.json").read_text())
    exec(PROGRAM, names)
    assert names["found"]["texts"] == found["texts"]
    assert {key: names["found"]["scores"][key] for key in found["scores"]} == pytest.approx(found["scores"])


def test_a_stored_sweep_opens_whole_and_gives_the_same_report(stored):
    for cell in cells(stored / "then"):
        folder = stored / "then" / cell
        opened = read_cell(folder)
        assert json.loads((folder / "metrics.json").read_text()).items() <= opened.metrics.items()
        assert opened.predictions == read_lines(folder / "predictions.jsonl")
        assert opened.items == read_lines(folder / "items.jsonl") and opened.warnings == []
    build_report([stored / "then"], stored / "again")
    then, again = (
        {
            (row["decoder"], row["score"]): float(row["mean"])
            for row in table(stored / name / "paper/intervals.csv")
        }
        for name in ("then", "again")
    )
    assert {key: again[key] for key in then} == pytest.approx(then, abs=1e-6)


@pytest.mark.slow
def test_the_docs_sweep_with_their_example_classes_gives_the_same_files(stored):
    env = {"PYTHONPATH": str(stored / "example")}
    run(stored, "sweep", "hydra.sweep.dir=now", *SWEEP.split(), env=env, before=without_figures)
    for cell in cells(stored / "then"):
        then, now = read_cell(stored / "then" / cell), read_cell(stored / "now" / cell)
        assert then.metrics.keys() <= now.metrics.keys()
        same = (
            *then.scores,
            *then.parameters,
            "label",
            "checkpoint_sha256",
            "listener_sha256",
            "data_sha256",
        )
        expected = {key: then.metrics[key] for key in same if key in then.metrics}
        assert {key: now.metrics[key] for key in expected} == pytest.approx(expected, abs=1e-6)
        for old, new in zip(then.predictions + then.items, now.predictions + now.items, strict=True):
            expected = {key: value for key, value in old.items() if key not in ("cell", "format_version")}
            rounded = {k: pytest.approx(v, abs=1e-3) for k, v in expected.items() if isinstance(v, float)}
            assert {key: new[key] for key in expected} == expected | rounded
    for path in [stored / "then/results.csv", *(stored / "then/paper").glob("*.csv")]:
        if rows := table(path):
            assert rows[0].keys() <= table(stored / "now" / path.relative_to(stored / "then"))[0].keys()
