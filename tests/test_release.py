"""What commit 25b971e offers must keep working. Add each later release here; never edit an old one."""

import csv
import inspect
import io
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path
from pkgutil import resolve_name

import pytest
from omegaconf import OmegaConf

from pragdiv.api import Lab
from pragdiv.config.building import classes, is_node
from pragdiv.config.hydra_internals import Catalogue, without_hydra
from pragdiv.config.job import Config
from pragdiv.storage.cells import flattened
from pragdiv.storage.results import read_cell
from tests.running import read_lines, run

RELEASE = "25b971e"
ROOT = Path(__file__).parents[1]
SIGNATURES = {
    "api:Lab.games": "self options",
    "api:Lab.decode": "self games decoder parameters",
    "api:Lab.score": "self games texts human options",
    "api:Game": "target distractors references",
    "api:Referent": "id image image_id box size category",
    "api:Utterance": "id text tokens",
    "decoding.rules:Rule.score": "self log_probs evidence",
    "decoding.search:Search.run": "self hypotheses games text",
    "decoding.search:Candidate": "tokens score",
    "decoding.decoder:Describer.decode": "self speaker games",
    "metrics.base:Metric.score": "self submission",
    "metrics.base:Scores": "values per_item settings",
    "metrics.base:Submission": "games texts cache training_text vocabulary listener human",
    "listeners.base:Listener.judge": "self games texts",
    "listeners.base:RankingListener.embed_referents": "self referents",
    "listeners.base:RankingListener.embed_texts": "self texts keep",
    "listeners.base:Verdict": "correct choice box",
    "speakers.base:Speaker.begin": "self referents",
    "speakers.base:Prefixes.extend": "self parents tokens",
    "speakers.base:Lexicon": "ends banned unknown words_begun inside_word",
    "data.module:GameDataModule.__init__": "self name cache min_count count_restval",
    "data.corpus:Corpus": "task splits digest unreferred",
    "data.corpus:Item": "referent references distractors",
    "vision.runtime:Runtime": "cache device precision",
    "text:words": "text",
}
PROGRAM = """
from pragdiv.api import Lab
lab = Lab(dataset="shapes", metrics=["overlap", "diversity", "informativity"])
games = lab.games(split="val", distractors=4)
said = lab.decode(games, "es", lambda_=0.5)
found = {"texts": [own.text for own in said], "scores": lab.score(games, said)}
"""
SWEEP = ("decoder=rsa,nucleus,rival", "+rivalry=0.8", "metrics=[overlap,diversity,informativity,colours]")


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_released_callable_takes_its_arguments_in_their_order(name):
    released, now = SIGNATURES[name].split(), inspect.signature(resolve_name(f"pragdiv.{name}")).parameters
    assert list(now)[: len(released)] == released
    assert all(own.default is not own.empty for own in list(now.values())[len(released) :])


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """The release's own files, from this repository's history."""
    done = subprocess.run(["git", "-C", ROOT, "archive", RELEASE], capture_output=True)
    if done.returncode:
        pytest.skip("this is no clone with the release's history")
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extractall(folder, filter="data")
    return folder


def nodes(node):
    children = node.values() if isinstance(node, dict) else ()
    return [node] * is_node(node) + [own for child in children for own in nodes(child)]


def test_every_released_target_takes_its_arguments_and_its_file_is_still_there(release):
    files = [path for path in (release / "conf").rglob("*.yaml") if path.parent.name != "sweeper"]
    assert [path for path in files if not (ROOT / path.relative_to(release)).exists()] == []
    found = [node for path in files for node in nodes(OmegaConf.to_container(OmegaConf.load(path)))]
    assert len(found) > 70
    for node in found:
        arguments = dict.fromkeys(node.keys() - {"_target_", "trained"})
        inspect.signature(classes(node)[0]).bind_partial(**arguments)


@pytest.mark.parametrize("command", ["train", "evaluate", "sweep"])
def test_every_released_key_is_there_with_its_default(release, command):
    then = without_hydra(Catalogue([f"file://{release / 'conf'}"]).compose(command))
    then, now = flattened(OmegaConf.to_container(then, resolve=True)), Config.of(Catalogue().compose(command))
    now = flattened(now.resolved)
    assert {key: value for key, value in then.items() if not key.endswith("_target_")}.items() <= now.items()


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
def test_what_the_release_stored_opens_and_its_programs_give_the_same_numbers(release, tmp_path, monkeypatch):
    example = release / "docs/example"
    sweep = (*SWEEP, "logger=csv", "--config-dir", str(example / "conf"))
    small = ("dataset.train=240", "dataset.val=30", "dataset.test=40", "trainer.max_epochs=3", "logger=csv")
    report = "\nimport json; json.dump(found, open('found.json', 'w'))"
    for command in (
        [release / "train.py", *small],
        [release / "sweep.py", "hydra.sweep.dir=then", *sweep],
        ["-c", PROGRAM + report],
    ):
        env = os.environ | {"PYTHONPATH": os.pathsep.join([str(release), str(example)])}
        done = subprocess.run(
            [sys.executable, *command], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr

    run(tmp_path, "sweep", "hydra.sweep.dir=now", *sweep, env={"PYTHONPATH": str(example)})
    cells = [path.parent.relative_to(tmp_path / "then") for path in (tmp_path / "then").rglob("metrics.json")]
    assert len(cells) == 6
    for cell in cells:
        then, now = tmp_path / "then" / cell, tmp_path / "now" / cell
        stored = json.loads((then / "metrics.json").read_text())
        assert stored.items() <= read_cell(then).metrics.items()
        del stored["code_version"]
        assert {key: read_cell(now).metrics[key] for key in stored} == pytest.approx(stored, abs=1e-6)
        for name in ("predictions.jsonl", "items.jsonl"):
            for old, new in zip(read_lines(then / name), read_lines(now / name), strict=True):
                assert {key: new[key] for key in old} == old

    run(tmp_path, "tools", "report", "then", "--output", "again")
    for path in [tmp_path / "then/results.csv", *(tmp_path / "then/paper").iterdir()]:
        counterpart = tmp_path / "now" / path.relative_to(tmp_path / "then")
        assert counterpart.exists()
        if path.suffix == ".csv" and table(path):
            assert table(path)[0].keys() <= table(counterpart)[0].keys()
    then, again = (
        {
            (row["decoder"], row["score"]): float(row["mean"])
            for row in table(tmp_path / own / "paper/intervals.csv")
        }
        for own in ("then", "again")
    )
    assert {key: again[key] for key in then} == pytest.approx(then, abs=1e-6)

    monkeypatch.chdir(tmp_path)
    names, found = {"Lab": Lab}, json.loads((tmp_path / "found.json").read_text())
    exec(PROGRAM, names)
    assert names["found"]["texts"] == found["texts"]
    assert {key: names["found"]["scores"][key] for key in found["scores"]} == pytest.approx(found["scores"])
