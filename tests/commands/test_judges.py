"""The headline accuracy comes from a listener that took no part, and a flag that is unknown is null."""

import json
import shutil

import pytest

from pragdiv.api import Lab
from tests.running import read_lines, run, without_figures

QUICK = ("logger=csv", "metrics=[informativity]")


@pytest.fixture
def lab(home):
    return Lab(output_root=home / "outputs", metrics=["informativity"])


@pytest.mark.parametrize(
    ("decoder", "listener", "stand_in"),
    [("rerank", None, "l0"), ("guided", "vse", "l0"), ("rsa", "bayes", "vse"), ("beam", "pragmatic", "vse")],
)
def test_a_listener_that_took_part_gives_way(lab, decoder, listener, stand_in):
    games, named = lab.games(limit=12), {"listener": listener} if listener else {}
    said = lab.decode(games, decoder)
    scores, inflated = lab.score(games, said, **named), lab.score(games, said, self_judging=True, **named)
    assert scores["accuracy"] == lab.score(games, said, listener=stand_in)["accuracy"]
    assert (scores["listener_steered"], inflated["listener_steered"]) == (False, True)
    assert lab.score(games, [utterance.text for utterance in said], **named)["accuracy"] == scores["accuracy"]
    if listener:
        assert scores[f"accuracy_{listener}"] == inflated["accuracy"]
        assert scores[f"listener_steered_{listener}"] is True


def test_peoples_texts_may_be_judged_by_any_listener_and_unknown_writers_give_null_flags(lab):
    games = lab.games(limit=12)
    texts = [game.references[0] for game in games]
    people, anyone = lab.score(games, texts, human=True, listener="bayes"), lab.score(games, texts)
    assert people["listener_steered"] is False and "accuracy_vse" not in people
    assert (anyone["listener_steered"], anyone["speaker_saw_split"]) == (None, None)


def test_without_another_listener_accuracy_is_null_and_the_command_trains_one(home):
    for file in home.glob("outputs/train/*/l0.*"):
        file.unlink()
    result = run(home, "evaluate", "decoder=rerank", "limit=12", *QUICK)
    assert result.metrics["accuracy"] is None
    assert (
        "`python train.py dataset=shapes model=l0" in result.output and "self_judging=true" in result.output
    )
    warnings = json.loads((result.path_after("Results:") / "details.json").read_text())["warnings"]
    assert any("accuracy is null" in warning for warning in warnings)


def test_a_stored_file_keeps_its_flags(home):
    arguments = ("split=train", "limit=12", *QUICK)
    first = run(home, "evaluate", "decoder=guided", "max_length=2", *arguments)
    shutil.copy(first.path_after("Results:") / "predictions.jsonl", home)
    again = run(home, "evaluate", "predictions=predictions.jsonl", *arguments).metrics
    keys = ("listener", "accuracy", "listener_steered", "speaker_saw_split", "truncated")
    assert [again[key] for key in keys] == [first.metrics[key] for key in keys]
    assert (again["listener"], again["speaker_saw_split"]) == ("l0", True) and again["truncated"] > 0


@pytest.mark.slow
def test_all_cells_of_a_sweep_share_the_judge_that_took_part_in_none(home):
    result = run(home, "sweep", "decoder=es,rerank", "limit=12", *QUICK, before=without_figures)
    cells = result.path_after("Results:").parent.rglob("metrics.json")
    assert [json.loads(path.read_text())["listener"] for path in cells] == ["l0"] * 5


def test_text_metrics_of_a_file_search_for_no_distractors(home, own_data):
    ids = [line["id"] for line in read_lines(home / "mine.jsonl") if line["split"] == "test"]
    (home / "said.json").write_text(json.dumps(dict.fromkeys(map(str, ids), "a red circle")))
    shutil.rmtree(home / "outputs/cache/distractors", ignore_errors=True)
    arguments = (*own_data, "predictions=said.json", "logger=csv", "metrics=[overlap]")
    plain = run(home, "evaluate", *arguments).metrics
    assert plain["distractors"] == 0 and not (home / "outputs/cache/distractors").exists()
    assert run(home, "evaluate", *arguments, "distractors=2").metrics["cider"] == plain["cider"]
