"""Store a tiny run and sweep of a release, made by its own code: python -m tests.stored.store COMMIT"""

import io
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
TRAIN = """dataset.train=240 dataset.val=10 dataset.test=20 trainer.max_epochs=6 logger=csv
    hydra.run.dir=outputs/train/run models.adaptive.embedding=8 models.adaptive.hidden=16
    models.adaptive.attention=4 models.adaptive.recipe.lr=0.02 models.adaptive.recipe.batch_size=60
    models.vse.embedding=8 models.vse.joint=16"""
SWEEP = """decoder=rsa,nucleus,rival +rivalry=0.8 metrics=[overlap,diversity,informativity,colours] logger=csv
    --config-dir example/conf"""
PROGRAM = """
from pragdiv.api import Lab
lab = Lab(dataset="shapes", metrics=["overlap", "diversity", "informativity"])
games = lab.games(split="val", distractors=4)
said = lab.decode(games, "es", lambda_=0.5)
found = {"texts": [utterance.text for utterance in said], "scores": lab.score(games, said)}
"""
# The tiny backbone's random filters would not compress, so only their signs are kept.
WITH_SMALL_BACKBONE = """
import sys, torch
from pragdiv.vision import backbone_sources as sources
load = sources.Backbone.__init__
def coarse(self, *arguments, **options):
    load(self, *arguments, **options)
    self.weights = {name: filters.sign() * filters.abs().median() for name, filters in self.weights.items()}
sources.Backbone.__init__ = coarse
from pragdiv.commands.train import main
main()
"""
KEPT = ("outputs/train/run/*.model.json", "outputs/train/run/adaptive.ckpt", "outputs/train/run/vse.ckpt")
KEPT += ("then/**/*.json*", "then/**/*.csv", "found.json", "example/**/*.py", "example/**/*.yaml")


def store(commit, folder):
    release = folder / "release"
    archive = subprocess.run(["git", "archive", commit], capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(release, filter="data")
    shutil.copytree(release / "docs/example", folder / "example")
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(release), str(folder / "example")])}
    for command in (
        ["-c", WITH_SMALL_BACKBONE, *TRAIN.split()],
        [release / "sweep.py", "hydra.sweep.dir=then", *SWEEP.split()],
        ["-c", PROGRAM + "import json; json.dump(found, open('found.json', 'w'))"],
    ):
        subprocess.run([sys.executable, *command], cwd=folder, env=env, check=True)
    with tarfile.open(HERE / f"{commit}.tar.xz", "w:xz") as stored:
        for path in (path for pattern in KEPT for path in sorted(folder.glob(pattern))):
            if path.name != "thumbnails.json":
                stored.add(path, path.relative_to(folder))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        store(sys.argv[1], Path(scratch))
