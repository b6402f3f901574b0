"""A researcher edits a copy of pragdiv's source between two commands that share a cache."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.running import read_lines

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
PAPERS_VOCABULARY = 10_092
# It counts the pictures that pass through the backbone.
EVALUATE = """
import atexit, torch
from pragdiv.commands.evaluate import main
counts = []
def count(layer, inputs):
    if isinstance(layer, torch.nn.Conv2d) and layer.in_channels == 3:
        counts.append(len(inputs[0]))
torch.nn.modules.module.register_module_forward_pre_hook(count)
atexit.register(lambda: print("Encoded:", sum(counts)))
main()
"""


class Checkout:
    def __init__(self, home):
        self.home, self.runs = home, 0
        for name in ("pragdiv", "conf"):
            shutil.copytree(ROOT / name, home / name, ignore=shutil.ignore_patterns("__pycache__"))

    def edit(self, file, old, new):
        source = (path := self.home / "pragdiv" / file).read_text()
        assert old in source
        path.write_text(source.replace(old, new))

    def evaluate(self, *arguments):
        """Return the texts, the accuracy, and the number of pictures encoded."""
        self.runs += 1
        folder = self.home / str(self.runs)
        command = [
            sys.executable,
            "-c",
            EVALUATE,
            "metrics=[informativity]",
            "logger=csv",
            f"hydra.run.dir={folder}",
        ]
        env = os.environ | {"PYTHONPATH": str(self.home)}
        done = subprocess.run([*command, *arguments], cwd=self.home, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        texts = [line["text"] for line in read_lines(folder / "predictions.jsonl")]
        accuracy = json.loads((folder / "metrics.json").read_text())["accuracy"]
        return texts, accuracy, int(done.stdout.rpartition("Encoded:")[2])

    def shards(self):
        return {(path, path.stat().st_ino) for path in self.home.glob("outputs/cache/features/*/*.npy")}


def widen_vocabulary(path):
    content = torch.load(path)
    weights, added = content["weights"], PAPERS_VOCABULARY - content["sizes"]["vocabulary"]
    for name, value in {"embedding.weight": 0.0, "to_logits.weight": 0.0, "to_logits.bias": -20.0}.items():
        weights[name] = torch.cat([weights[name], torch.full((added, *weights[name].shape[1:]), value)])
    content["vocabulary"] += [f"word{number}" for number in range(added)]
    content["sizes"]["vocabulary"] = PAPERS_VOCABULARY
    del content["state_dict"]
    torch.save(content, path)


def test_an_edit_to_the_rsa_formula_changes_the_texts_at_the_papers_vocabulary_size(home):
    widen_vocabulary(home / "outputs/train/shapes/adaptive.ckpt")
    checkout = Checkout(home)
    before, *_ = checkout.evaluate("decoder=rsa", "alpha=5")
    checkout.edit("decoding/rules.py", "alpha=self.alpha", "alpha=0")
    after, *_ = checkout.evaluate("decoder=rsa", "alpha=5")
    assert before != after == checkout.evaluate("decoder=beam")[0]


def test_rewording_a_docstring_encodes_no_picture_and_a_real_edit_encodes_all(home):
    checkout = Checkout(home)
    *before, encoded = checkout.evaluate()
    shards = checkout.shards()
    assert encoded >= 40
    checkout.edit("vision/features.py", '"""A ', '"""Reworded. A ')
    *after, encoded = checkout.evaluate()
    # Nothing is stored again. The speaker and the listener each compute one stored row to check it, once.
    assert (after, checkout.shards()) == (before, shards) and encoded <= 2
    assert checkout.evaluate()[2] == 0
    checkout.edit("vision/features.py", "self.backbone.pixels(", "-self.backbone.pixels(")
    *warm, encoded = checkout.evaluate()
    assert encoded >= 40 and before != warm == list(checkout.evaluate("cache_root=empty")[:2])
