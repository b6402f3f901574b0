"""The commands and Lab with a stand-in server."""

import csv
import itertools
import json
import os
import signal
import threading
from statistics import fmean

import numpy as np
import pytest

from pragdiv.api import Game, Lab, Referent
from pragdiv.config.hydra_internals import Catalogue
from pragdiv.errors import UserError
from pragdiv.evaluation.memory import Memory
from pragdiv.evaluation.sweeping import run_sweep
from pragdiv.listeners.base import ScoringListener
from pragdiv.reporting.figures import plots
from tests.running import Running, read_lines, refusal, run, without_figures
from tests.servers import prompt_of

KEY = "secret-of-the-stand-in"
NAMES = ["Aromi", "Bibimbap", "Clowns", "Cocum", "Cotto", "Fitzbillies", "Giraffe", "Zizzi"]
METRICS = "metrics=[overlap,diversity]"


@pytest.fixture
def restaurants(tmp_path, stand_in):
    rows = [{"input": f"name[{name}], area[riverside]", "text": f"{name} is by the river"} for name in NAMES]
    (tmp_path / "mine.jsonl").write_text("\n".join(json.dumps(row | {"split": "test"}) for row in rows))
    data = "dataset=custom", f"dataset.file={tmp_path / 'mine.jsonl'}", "columns.input=input"
    return *data, "speaker=server", *stand_in.arguments


def name_in(request):
    return next(name for name in NAMES if name in prompt_of(request))


def describe(request):
    return f"{name_in(request)} is by the water"


def holds(folder, secret):
    return [path for path in folder.rglob("*") if path.is_file() and secret.encode() in path.read_bytes()]


@pytest.fixture
def lab(tmp_path, restaurants):
    return Lab(output_root=tmp_path, **dict(argument.split("=") for argument in restaurants))


def test_refused_items_are_counted_and_the_rest_score_as_they_do_alone(lab, stand_in):
    stand_in.respond = lambda request: "" if name_in(request) in NAMES[:2] else describe(request)
    games, metrics = lab.games(), ["overlap", "diversity"]
    said = lab.decode(games, "greedy")
    kept = [(game, utterance.text) for game, utterance in zip(games, said, strict=True) if utterance.text]
    scores, alone = (
        lab.score(games, said, metrics=metrics),
        lab.score(*zip(*kept, strict=True), metrics=metrics),
    )
    assert (scores["refused"], scores["empty"], scores["length"]) == (25, 0, 5)
    assert (scores["cider"], scores["bleu4"]) == (alone["cider"], alone["bleu4"])
    items = lab.items(games, said, metrics=metrics)
    assert list(items["cider"].isna()) == list(items["length"].isna()) == list(items["refused"])
    stand_in.respond = lambda request: ""
    scores = lab.score(games, lab.decode(games, "nucleus"), metrics=metrics)
    assert (scores["refused"], scores["cider"], scores["length"]) == (100, None, None)


@pytest.mark.parametrize("decoder", ["beam", "rsa", "es_sample", "topk", "guided", "faithful", "reconstruct"])
def test_a_decoder_that_needs_token_scores_is_refused_with_those_that_work(lab, stand_in, decoder):
    with pytest.raises(UserError, match="greedy, nucleus, rerank or convention"):
        lab.decode(lab.games(), decoder)
    assert not stand_in.requests


def test_a_server_has_no_default_address(tmp_path, stand_in, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", stand_in.url)
    with pytest.raises(UserError, match=r"server\.url is missing"):
        _ = Lab(output_root=tmp_path, speaker="server", **{"server.model": "stand-in"}).speaker


@pytest.mark.slow
def test_a_killed_run_goes_on_and_stores_no_key(tmp_path, stand_in, restaurants):
    killed, options = threading.Event(), {"env": {"OPENAI_API_KEY": KEY, "OPENAI_LOG": "debug"}}

    def respond(request):
        if len(stand_in.requests) == 4:
            killed.wait(60)
        return "I can't help with that." if name_in(request) == "Zizzi" else f"{describe(request)} {KEY}"

    stand_in.respond, arguments = respond, (*restaurants, METRICS, "server.concurrency=1")
    first = Running(tmp_path, "evaluate", *arguments, **options)
    assert first.wait_until(lambda: len(stand_in.requests) == 4), first.result().output
    os.kill(first.process.pid, signal.SIGKILL)
    killed.set()
    assert "at most 8 requests" in first.result().output
    result = run(tmp_path, "evaluate", *arguments, **options)
    assert "Sending 5 requests" in result.output and len(stand_in.requests) == 9
    assert (result.metrics["decoder"], result.metrics["refused_items"]) == ("greedy", 1)
    assert stand_in.keys == {f"Bearer {KEY}"} and not holds(tmp_path, KEY)
    file = result.path_after("Results:") / "predictions.jsonl"
    again = run(tmp_path, "evaluate", *restaurants[:3], METRICS, f"predictions={file}", "logger=csv").metrics
    assert (again["refused"], again["cider"]) == (12.5, result.metrics["cider"])


@pytest.mark.slow
def test_a_key_in_the_settings_reaches_no_file(tmp_path, restaurants):
    (conf := tmp_path / "conf/experiment").mkdir(parents=True)
    (conf / "mine.yaml").write_text("# @package _global_\nserver: {revision: Bearer hunter2}")
    for wrong in (["server.url=http://me:hunter2@localhost/v1"], ["experiment=mine", "--config-dir=conf"]):
        assert "environment variable" in refusal(tmp_path, "evaluate", *restaurants, *wrong)
    assert holds(tmp_path, "hunter2") == [conf / "mine.yaml"]
    assert "Nothing uses the server" in refusal(
        tmp_path, "evaluate", *restaurants[:3], *restaurants[4:], "decoder=human", METRICS
    )


@pytest.mark.slow
def test_the_default_sweep_is_tested_against_greedy_on_the_items_that_both_answered(
    tmp_path, stand_in, restaurants
):
    def respond(request):
        if name_in(request) == ("Aromi" if request["temperature"] else "Zizzi"):
            return ""
        if name_in(request) == "Aromi":
            return "Words that only greedy search has"
        is_right = request["temperature"] and name_in(request) > "Cocum"
        return f"{name_in(request)} is by the river" if is_right else describe(request)

    stand_in.respond = respond
    result = run(tmp_path, "sweep", *restaurants, METRICS, "logger=csv", before=without_figures)
    assert [row["decoder"] for row in result.rows] == ["greedy", "nucleus", "nucleus", "human"]
    assert f"at most {len(stand_in.requests)} requests" in result.output
    folder = result.path_after("Results:").parent
    greedy, sampled = ([item["rouge_l"] for item in read_lines(folder / n / "items.jsonl")] for n in "01")
    gaps = [ours - theirs for ours, theirs in zip(sampled, greedy, strict=True) if None not in (ours, theirs)]
    with (folder / "paper/tests.csv").open(encoding="utf-8-sig") as file:
        tested = {
            row["score"]: row for row in csv.DictReader(file) if row["label"] == result.rows[1]["label"]
        }
    assert len(gaps) == 6 and float(tested["rouge_l"]["difference"]) == pytest.approx(fmean(gaps))
    # On the six shared items, sampling adds only the word "river".
    assert (tested["types"]["against"], float(tested["types"]["difference"])) == ("Greedy", 1)
    assert float(tested["refused"]["difference"]) == 0


@pytest.mark.slow
def test_choosing_needs_no_beam_search_and_rewards_no_refusal(tmp_path, stand_in, restaurants, monkeypatch):
    def respond(request):
        is_easy = name_in(request) == "Aromi"
        if request["temperature"] == 1 and not is_easy:
            return "I can't help with that."
        return f"{name_in(request)} is by the river" if is_easy else describe(request)

    stand_in.respond, file = respond, tmp_path / "mine.jsonl"
    file.write_text(file.read_text().replace('"test"', '"val"', 4))
    monkeypatch.chdir(tmp_path)
    for name in ("main_figures", "further_figures"):
        monkeypatch.setattr(plots, name, lambda findings: [])
    arguments = [*restaurants, METRICS, "logger=csv", "choose=rouge_l"]
    with pytest.raises(UserError, match="choose_within=0"):
        run_sweep(arguments, Catalogue(), Memory())
    assert not stand_in.requests
    weighed = run_sweep([*arguments, "choose_within=0"], Catalogue(), Memory()).choice
    assert list(weighed.value) == pytest.approx([0.85, 0.25]) and list(weighed.chosen) == [True, False]


def test_in_self_play_the_server_is_told_its_own_texts_but_not_its_refusals(tmp_path, stand_in):
    def respond(request):
        if "Option A" in (prompt := prompt_of(request)):
            return "A" if "Option A: pub" in prompt else "B"
        return ["the pub", "I can't do that.", "pub"][next(turns)]

    turns, stand_in.respond = itertools.count(), respond
    pub, cafe = Referent("pub", text="pub"), Referent("cafe", text="cafe")
    games = [Game(pub, (cafe,), id=turn, dialogue="pair") for turn in range(3)]
    lab = Lab(output_root=tmp_path, speaker="server", history="own", partner="chat", **stand_in.options)
    said = lab.decode(games, "nucleus")
    assert [(one.text, one.refused) for one in said] == [("the pub", False), ("", True), ("pub", False)]
    last = [prompt for prompt in map(prompt_of, stand_in.requests) if "Option A" not in prompt][-1]
    assert last.count("About this one") == 1 and '"the pub" (understood)' in last
    scores = lab.score(games, said, listener="chat", self_judging=True, metrics=["informativity", "dialogue"])
    assert (scores["accuracy"], scores["partner_accuracy"], scores["reused"]) == (100, 100, 100)


@pytest.mark.parametrize(("variable", "sent"), [(None, "none"), ("JUDGES_KEY", "that-of-the-judge")])
def test_a_judge_at_another_address_never_gets_the_speakers_key(
    lab, start_stand_in, monkeypatch, variable, sent
):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("JUDGES_KEY", "that-of-the-judge")
    judge, games = start_stand_in(), lab.games(limit=2)
    judge.respond = lambda request: "A"
    served = {"listener.server.url": judge.url, "listener.server.key_variable": variable}
    lab.score(games, ["a pub"] * 2, listener="chat", self_judging=True, metrics=["informativity"], **served)
    assert judge.keys == {f"Bearer {sent}"}


def test_a_server_forms_conventions_in_self_play(tmp_path, stand_in):
    def overlap(game, text):
        return [5.0 * len({*text.split()} & {*referent.text.split()}) for referent in game.referents]

    class Overlap(ScoringListener):
        def logits(self, games, texts, keep=False):
            return [
                np.array([overlap(game, text) for text in said])
                for game, said in zip(games, texts, strict=True)
            ]

    long = "a cheap noisy old pub beside the river"
    stand_in.respond = lambda request: long
    pub, cafe = Referent("pub", text=long), Referent("cafe", text="quiet cafe")
    games = [Game(pub, (cafe,), id=turn, dialogue="pair") for turn in range(5)]
    lab = Lab(output_root=tmp_path, speaker="server", history="own", **stand_in.options)
    first, *_, last = lab.decode(games, "convention", guide=Overlap(), samples=2, word_cost=0.05)
    assert first.text == long and last.text in long and 0 < len(last.text) < len(long)
    assert len(stand_in.requests) == 10
