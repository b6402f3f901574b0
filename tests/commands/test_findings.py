"""What training on the built-in data should achieve."""

import shutil
from pathlib import Path
from statistics import mean

import pytest

from pragdiv.api import Lab
from pragdiv.data import scenes
from pragdiv.data.shapes import Drawings
from pragdiv.storage.cache import Cache
from tests.running import run

pytestmark = pytest.mark.slow


def test_the_demo_shows_the_papers_finding(demo, tmp_path):
    shutil.copytree(demo / "outputs", tmp_path / "outputs")
    result = run(tmp_path, "sweep", "dataset=shapes", "distractors=2", "logger=csv")
    assert result.output.splitlines()[-1].endswith("report.html")

    def scores(key, *decoders):
        return [float(row[key]) for row in result.rows if row["decoder"] in decoders]

    [accuracy], [diversity] = scores("accuracy", "beam"), scores("ttr2", "beam")
    sampling_gain = mean(scores("accuracy", "topk", "nucleus")) - accuracy
    for decoder in ("es", "rsa"):
        assert max(scores("accuracy", decoder)) >= accuracy + 10
        assert mean(scores("ttr2", decoder)) > 1.2 * diversity
        assert max(scores("accuracy", decoder)) - accuracy > 3 * sampling_gain
    assert min(scores("ttr2", "topk", "nucleus")) > diversity


def accuracy_on_full_descriptions(home, listener):
    lab = Lab(dataset="shapes_reg", output_root=home / "outputs", listener=listener)
    games, drawings = lab.games(), Drawings(Cache(home), scenes.crowded_scene, seed=0)
    figures = [
        next(
            figure
            for figure in drawings.scene(int(Path(game.target.image).stem)).figures
            if figure.box == game.target.box
        )
        for game in games
    ]
    texts = [
        f"the {figure.side} {figure.size} {figure.pattern} {figure.colour} {figure.shape}"
        for figure in figures
    ]
    return lab.score(games, texts, metrics=["informativity"])["accuracy"]


def test_mcn_finds_fully_specified_targets(tmp_path):
    run(tmp_path, "train", "dataset=shapes_reg", "model=mcn", "logger=csv")
    assert accuracy_on_full_descriptions(tmp_path, "mcn") >= 85


def test_vse_does_not_collapse_on_hardest_negatives_from_the_first_step(tmp_path):
    run(tmp_path, "train", "dataset=shapes_reg", "model=vse", "models.vse.warmup=0", "logger=csv")
    assert accuracy_on_full_descriptions(tmp_path, "vse") >= 70  # chance is 26
