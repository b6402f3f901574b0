"""A notebook stays open while settings, files and classes change, one at a time."""

import json
import random
import shutil
import sys
from types import ModuleType

import pytest
import torch

from pragdiv.api import Lab
from pragdiv.data import scenes

pytestmark = pytest.mark.slow

SOURCE = """
from dataclasses import dataclass
from pathlib import Path
from pragdiv.decoding.rules import EmitterSuppressor
from pragdiv.metrics.overlap import Overlap

def weight():
    return {rule}

class Rule(EmitterSuppressor):
    def score(self, log_probs, evidence):
        return log_probs[:, 0] - weight() * log_probs[:, 1]

class Scaled(Overlap):
    def __init__(self, factor, file):
        super().__init__()
        self.factor, self.file = factor, file

    def measure(self, texts, references):
        cider = super().measure(texts, references)[0]["cider"]
        return dict(scaled=cider * {metric} * self.factor * float(Path(self.file).read_text())), dict()
"""
FILES = {
    "decoder/mine.yaml": """
_target_: pragdiv.decoding.decoder.Decoder
rule: {_target_: notebook_code.Rule}
search: {_target_: pragdiv.decoding.beam.Beam, width: 2, max_length: "${max_length}"}""",
    "metrics/mine.yaml": "mine: {_target_: notebook_code.Scaled, factor: 1, file: factor.txt}",
}


class Notebook:
    def __init__(self, home, monkeypatch):
        self.home, self.module = home, ModuleType("notebook_code")
        monkeypatch.setitem(sys.modules, "notebook_code", self.module)
        self.values = {"rule": 0.0, "metric": 1, "factor": 1, "max_length": 20, "distractors": 2}
        for name, text in FILES.items():
            (home / "conf" / name).parent.mkdir(parents=True)
            (home / "conf" / name).write_text(text)
        (home / "factor.txt").write_text("1")
        self.set()

    def set(self, **values):
        self.values |= values
        exec(SOURCE.format(**self.values), vars(self.module))

    def lab(self, cache):
        run = "outputs/train/shapes"
        options = {"checkpoint": run, "listener": "vse", "listener_checkpoint": run, "dataset": "custom"}
        return Lab(config_dir="conf", cache_root=cache, **options, **{"dataset.file": "mine.jsonl"})

    def results(self, lab):
        games = lab.games(distractors=self.values["distractors"])
        said = lab.decode(games, "mine", max_length=self.values["max_length"])
        options = {"metrics": ["overlap", "diversity", "informativity", "mine"]}
        options["metrics.mine.factor"] = self.values["factor"]
        return lab.score(games, said, **options), lab.items(games, said, **options).to_dict("list")

    def redraw_pictures(self):
        rng = random.Random(1)
        for number in range(36, 56, 2):
            scenes.draw(scenes.single_scene(rng)).save(self.home / f"{number}.png")

    def edit_captions(self):
        lines = [json.loads(line) for line in (self.home / "mine.jsonl").read_text().splitlines()]
        edited = [line | {"captions": [f"{text} a" for text in line["captions"][:2]]} for line in lines]
        (self.home / "mine.jsonl").write_text("\n".join(map(json.dumps, edited)))

    def change_weights(self, model, name):
        content = torch.load(path := self.home / f"outputs/train/shapes/{model}.ckpt")
        content["weights"][name].copy_(content["weights"][name].roll(1, 1))
        torch.save(content, path)


CHANGES = {
    "a decoder's setting": lambda notebook: notebook.set(max_length=2),
    "a setting of the games": lambda notebook: notebook.set(distractors=4),
    "a metric's setting": lambda notebook: notebook.set(factor=3),
    "a function that a rule calls": lambda notebook: notebook.set(rule=0.9),
    "a subclass of a built-in metric": lambda notebook: notebook.set(metric=100),
    "a file that a metric names": lambda notebook: (notebook.home / "factor.txt").write_text("7"),
    "pictures": Notebook.redraw_pictures,
    "captions": Notebook.edit_captions,
    "the speaker's weights": lambda notebook: notebook.change_weights("adaptive", "to_values.weight"),
    "the listener's weights": lambda notebook: notebook.change_weights("vse", "to_joint.weight"),
}


def roughly(results):
    """A text's embedding depends in its last bits on the batch that it was computed in."""
    scores, items = results
    return scores, items | {key: pytest.approx(items[key], abs=1e-4) for key in ("p_target", "log_prob")}


@pytest.fixture
def notebook(home, own_data, monkeypatch):
    monkeypatch.chdir(home)
    return Notebook(home, monkeypatch)


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_a_warm_cache_always_gives_what_an_empty_one_gives(notebook, seed):
    open_all_day = notebook.lab("warm")
    before = notebook.results(open_all_day)
    for number, name in enumerate(random.Random(seed).sample(sorted(CHANGES), len(CHANGES))):
        CHANGES[name](notebook)
        warm = notebook.results(open_all_day if (number + seed) % 2 else notebook.lab("warm"))
        assert warm == roughly(notebook.results(notebook.lab(f"empty{number}"))), name
        assert warm != roughly(before), name
        before = warm


def test_deleting_the_cache_under_an_open_lab_loses_only_time(notebook):
    before = notebook.results(lab := notebook.lab("warm"))
    shutil.rmtree(notebook.home / "warm")
    assert notebook.results(lab) == roughly(before)


def test_edited_answers_are_read_again(home):
    lab = Lab(output_root=home / "outputs", metrics=["informativity"], listener="file")
    games, answers = lab.games(limit=4), home / "answers.csv"
    for right in (1, 3):
        chosen = [game.referents[number >= right].id for number, game in enumerate(games)]
        rows = [f"{game.id},a shape,{choice}" for game, choice in zip(games, chosen, strict=True)]
        answers.write_text("\n".join(["id,text,choice", *rows]))
        assert lab.score(games, ["a shape"] * 4, **{"listener.answers": answers})["accuracy"] == 25 * right
