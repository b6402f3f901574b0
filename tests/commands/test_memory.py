"""A listener's memory is fitted on dialogues that are not being scored, and results say on which."""

import random

import pytest

from pragdiv.api import Lab
from tests.dialogues import refbank_trial, write_refbank
from tests.running import run

pytestmark = pytest.mark.slow
DATA = ("dataset=tangrams", "dataset.train=many", "dataset.test=few", "data_root=data", "logger=csv")


def write_corpus(root, name, pairs, turns):
    """Each pair invents its own names, and one text in five is noise."""
    rng, trials = random.Random(name), []
    for pair in range(pairs):
        names = {shape: "".join(rng.sample("bcdfghklmnprstvz", 6)) for shape in "ABC"}
        for turn in range(turns):
            target = rng.choice("ABC")
            text = names[target if name == "few" or rng.random() < 0.8 else rng.choice("ABC")]
            trials.append(refbank_trial(pair, turn + 1, target, f"the {text}", rep_num=1 + turn // 12))
    write_refbank(root, name, trials)


def test_the_settings_owe_nothing_to_the_scored_dialogues(tmp_path):
    write_corpus(tmp_path / "data", "many", 10, 200)
    write_corpus(tmp_path / "data", "few", 6, 24)
    run(tmp_path, "train", *DATA, "model=bag", "backbone=tiny", "trainer.max_epochs=1")

    def evaluate(*arguments):
        return run(
            tmp_path, "evaluate", *DATA, "decoder=human", "metrics=[informativity]", *arguments
        ).metrics

    given = evaluate()
    assert (given["listener"], given["memory_source"]) == ("bag", "fitted on 200 trials of the val split")
    assert evaluate("split=val", "limit=1")["memory_source"] == "defaults"

    lab = Lab(
        dataset="tangrams",
        **{"dataset.train": "many", "dataset.test": "few"},
        data_root=tmp_path / "data",
        output_root=tmp_path / "outputs",
        metrics=["informativity"],
    )
    games = lab.games()

    def accuracy(**options):
        return lab.score(games, [game.references[0] for game in games], human=True, **options)["accuracy"]

    assert accuracy() == given["accuracy"] > 85
    assert accuracy(memory_weight=0) == accuracy(history="none") < 60 > accuracy(history="shuffled")

    write_corpus(tmp_path / "data", "few", 3, 12)
    assert evaluate()["memory_weight"] == given["memory_weight"]
