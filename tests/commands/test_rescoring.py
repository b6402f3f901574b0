"""Texts that pragdiv wrote are scored again in the games that they were written for, or are refused."""

import json
from dataclasses import replace

import pandas as pd
import pytest

from pragdiv.api import Lab, UserError
from pragdiv.config.hydra_internals import Catalogue
from pragdiv.config.job import Config
from pragdiv.evaluation.recording import record_cell
from pragdiv.evaluation.session import Session
from pragdiv.storage.results import write_predictions
from tests.dialogues import COLOURS, played_rows, write_rows

CATALOGUE = Catalogue()


def say_the_pair(game):
    return f"{game.dialogue} means {game.target.id}"


def find_the_id(referent, text):
    return float(str(referent.id) in text)


@pytest.fixture
def options(tmp_path):
    """Six dialogues about inputs that are numbers, so that no picture is needed."""
    rows = [
        {"id": row["id"], "pair": row["pair"], "mr": COLOURS.index(row["image"][:-4]), "text": row["text"]}
        | {"split": "test", "half": at % 12 // 6}
        for at, row in enumerate(played_rows(6))
    ]
    data = {"dataset": "custom", "dataset.file": write_rows(tmp_path / "games.csv", rows)}
    return data | {"columns.dialogue": "pair", "columns.input": "mr", "output_root": tmp_path / "outputs"}


@pytest.fixture
def lab(options):
    return Lab(speaker=say_the_pair, metrics=["dialogue"], logger="csv", **options)


@pytest.fixture
def evaluate(options, tmp_path):
    """Return the session and the cell of evaluate.py with these keys."""

    def scored(base=options, **keys):
        overrides = [f"{key}={value}" for key, value in (base | {"metrics": "[dialogue]"} | keys).items()]
        session = Session(Config.of(CATALOGUE.compose("evaluate", overrides), CATALOGUE))
        return session, record_cell(session, tmp_path / "again")

    return scored


def predictions_of(lab, **keys):
    return lab.sweep(decoder="greedy", **keys).folder / "0/predictions.jsonl"


def test_shuffled_texts_are_scored_only_after_the_turns_that_their_speaker_knew(lab, evaluate):
    keys = {"history": "shuffled", "seed": 3, "limit": 24}
    file, known = predictions_of(lab, **keys), lab.games(**keys)
    for subset in ({"limit": 24}, {"partial": True}):
        assert evaluate(predictions=file, seed=3, **subset)[0].games == known
    for other in ({}, {"seed": 4}, {"history": "shuffled"}):
        with pytest.raises(UserError, match=r"other earlier turns.*seed="):
            evaluate(predictions=file, limit=24, **other)
    assert evaluate(predictions=file, limit=24, history="none")[1].metrics["history"] == "none"


def test_a_notebooks_texts_are_held_to_their_histories_too(lab):
    games = lab.games()
    shuffled = lab.decode(games, "greedy", history="shuffled", seed=3)
    played = lab.decode(games, "greedy", history="own", partner=find_the_id)
    alike = lab.games(history="shuffled", seed=3)
    assert lab.score(games, shuffled, seed=3) == lab.score(alike, shuffled)
    for some, texts in ((games, shuffled), (games[1:], played[1:])):
        with pytest.raises(UserError, match="other earlier turns"):
            lab.score(some, texts)
    with pytest.raises(UserError, match="under history=own and history=shuffled"):
        lab.score(games, [*played[:12], *shuffled[12:]])
    given = lab.decode(games, "greedy")
    forgetful = [replace(game, history=game.history[-1:]) for game in games]
    with pytest.raises(UserError, match="add history=given"):
        lab.score(forgetful, given)
    assert lab.score(forgetful, given, history="given") == lab.score(games, given)


def test_self_play_survives_a_spreadsheet_and_an_edit_but_not_the_loss_of_turns(lab, evaluate, tmp_path):
    played = predictions_of(lab, history="own", partner=find_the_id)
    table = pd.read_json(played, lines=True, dtype=False)
    table["text"] = table["text"].str.upper()
    table.to_csv(file := tmp_path / "edited.csv", index=False)
    metrics = evaluate(predictions=file)[1].metrics
    first = json.loads(played.with_name("metrics.json").read_text())
    assert metrics["history"] == "own" and metrics["partner_accuracy"] == first["partner_accuracy"] > 50
    for fewer in ({"where": "half:1"}, {"where": "'id!=p0-0'", "partial": True}):
        with pytest.raises(UserError, match="other earlier turns"):
            evaluate(predictions=file, **fewer)


def test_other_distractors_than_the_speakers_must_be_asked_for(evaluate, options, tmp_path, caplog):
    write_rows(options["dataset.file"], [{"id": n, "mr": f"n[{n}]", "text": f"it is {n}"} for n in range(9)])
    plain = {key: value for key, value in options.items() if key != "columns.dialogue"} | {"split": "all"}
    drawn = {"distractor_source": "random", "seed": 3}
    cell = evaluate(plain, decoder="human", **drawn)[1]
    write_predictions(tmp_path, cell.predictions)
    plain |= {"predictions": tmp_path / "predictions.jsonl"}
    assert evaluate(plain, **drawn)[1].predictions[0]["distractors"] == cell.predictions[0]["distractors"]
    evaluate(plain, metrics="[diversity]")  # which looks at no distractor
    assert "other distractors" not in caplog.text
    for forgotten in ({"metrics": "[informativity]"}, {"distractor_source": "random"}):
        with pytest.raises(UserError, match="other distractors"):
            evaluate(plain, **forgotten)
    for chosen in (drawn | {"seed": 4}, {"distractors": 3}):
        evaluate(plain, **chosen)
    assert "other distractors" in caplog.text
