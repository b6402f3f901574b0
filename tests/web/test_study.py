"""A study's server and its analysis. Every participant here is simulated."""

import json
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
import requests

from pragdiv.commands.tools import main
from pragdiv.errors import UserError
from pragdiv.reporting.analysis.people import trial_scores
from pragdiv.reporting.analysis.sections import build_sections
from pragdiv.reporting.summary import read_entries
from pragdiv.stats.trials import Trial, trial_accuracy, trial_difference
from pragdiv.web.server import proxy_address
from pragdiv.web.study import app
from pragdiv.web.study.answers import Answers
from pragdiv.web.study.design import read_design
from tests.running import PATIENCE, read_lines, refusal, run
from tests.web.studies import SCRIPT, choice_by_looking, make_study, serving

ANSWER = {"milliseconds": 1234, "input": "mouse"}


def client_of(folder, **options):
    return app.study_app(folder, **options).test_client()


def take_part(client, name, careless=False, steps=None):
    """Every screen that the participant got."""
    screens = [client.post("/api/join", json={"participant": name, "consent": True, "study": "s-1"}).json]
    while (screen := screens[-1])["screen"] != "done" and len(screens) - 1 != steps:
        choice = choice_by_looking(screen["text"], screen["options"], lambda path: client.get(path).data)
        answer = {
            "participant": name,
            "step": screen["step"],
            "choice": int(not choice) if careless else choice,
        }
        screens.append(client.post("/api/answer", json=answer | ANSWER).json)
    return screens


def test_a_browser_learns_neither_target_nor_decoder_nor_any_answer(study):
    client = client_of(study, completion_code="KUDOS")
    *trials, done = take_part(client, "simulated-1")
    assert {key for trial in trials for key in trial} == {
        "screen",
        "step",
        "steps",
        "practice",
        "begins",
        "text",
        "options",
    }
    assert {key for trial in trials for option in trial["options"] for key in option} == {"image", "box"}
    assert done["return"] == "https://app.prolific.com/submissions/complete?cc=KUDOS"
    page = client.get("/").text
    assert SCRIPT not in page and "Simulated consent" in page
    assert not any(
        word in (page + json.dumps(trials)).lower() for word in ("kudos", "beam", "λ", "target", "catch")
    )
    for path in (
        "answers.sqlite",
        "study.json",
        "images/..%2Fstudy.json",
        "assets/..%2Fserver.py",
        "cells/0/items.jsonl",
    ):
        assert client.get(f"/{path}").status_code == 404


def test_bad_requests_change_nothing(study):
    client = client_of(study)
    take_part(client, "simulated-1", steps=1)
    good = {"participant": "simulated-1", "step": 1, "choice": 0} | ANSWER
    for change in (
        {"step": 2},
        {"choice": 9},
        {"choice": True},
        {"milliseconds": -1},
        {"input": []},
        {"participant": "x"},
    ):
        assert client.post("/api/answer", json=good | change).status_code == 400
    for name in ("{{%PROLIFIC_PID%}}", "a" * 101, "", 5, "a\nb"):
        assert "link" in client.post("/api/join", json={"participant": name, "consent": True}).json["error"]
    assert "agree" in client.post("/api/join", json={"participant": "simulated-2"}).json["error"]
    assert client.post("/api/answer", json=good | {"padding": "a" * 5000}).status_code == 413
    assert client.post("/api/answer", json=good | {"step": 0, "milliseconds": 1}).json["step"] == 1
    [only] = Answers(study / "answers.sqlite", read_design(study)).everyone()
    assert [answer.milliseconds for answer in only.answers] == [1234]


def test_rates_are_limited_for_each_participant_and_address(study, monkeypatch):
    now = [0]
    for name, most in {"PER_PARTICIPANT": 3, "PER_ADDRESS": 8, "JOINS_PER_ADDRESS": 2}.items():
        monkeypatch.setattr(app, name, most)
    client = client_of(study, clock=lambda: now[0])

    def statuses(path, names):
        return [client.post(path, json={"participant": name, "consent": True}).status_code for name in names]

    assert statuses("/api/state", "aaaab") == [200, 200, 200, 429, 200]
    assert statuses("/api/join", "cde") == [200, 200, 429]
    assert statuses("/api/state", "f") == [429]
    now[0] = 61
    assert statuses("/api/state", "af") == [200, 200]


def state_of(client, name, study="s-1"):
    return client.post("/api/state", json={"participant": name, "study": study}).json


def test_a_restart_keeps_the_completion_code(study):
    take_part(client_of(study, completion_code="FIRST"), "simulated-1", steps=3)
    assert take_part(client_of(study), "simulated-1")[-1]["code"] == "FIRST"
    assert take_part(client_of(study, completion_code="TRIED", preview=True), "a")[-1]["code"] == "TRIED"
    assert take_part(client_of(study), "simulated-2")[-1]["code"] == "FIRST"


def test_a_forgotten_code_is_noticed_and_can_be_given_later(study, caplog):
    assert take_part(client_of(study), "simulated-1")[-1]["code"] is None
    assert "--completion-code" in caplog.text
    assert state_of(client_of(study, completion_code="LATE"), "simulated-1")["code"] == "LATE"


def test_a_pilots_participant_never_gets_the_next_studys_code(study):
    pilot = client_of(study, completion_code="PILOT")
    take_part(pilot, "finished")
    take_part(pilot, "halfway", steps=4)
    client = client_of(study, completion_code="MAIN")
    for name in ("finished", "halfway"):
        request = {"participant": name, "study": "s-2", "consent": True, "step": 4, "choice": 0} | ANSWER
        for path in ("state", "join", "answer"):
            assert client.post(f"/api/{path}", json=request).json == {"screen": "taken"}
    assert [state_of(client, "finished", link)["code"] for link in ("s-1", None)] == ["PILOT"] * 2
    assert state_of(client, "halfway")["step"] == 4


def test_only_a_preview_can_be_begun_again(study):
    for preview, screen in ((True, "consent"), (False, "done")):
        take_part(client := client_of(study, preview=preview), "simulated-1")
        client.post("/api/restart", json={"participant": "simulated-1"})
        assert state_of(client, "simulated-1")["screen"] == screen


def test_status_tells_those_at_work_from_those_who_left(study, read_csv, capsys):
    Answers(study / "answers.sqlite", read_design(study), clock=lambda: time.time() - 2400).join("slow", "")
    take_part(client_of(study), "working", steps=3)
    main(["study", "status", str(study)])
    said = capsys.readouterr().out
    assert "1 for not finishing. Still at work, and not yet counted: 1." in said
    assert "p0002 has answered 3 of 9" in said
    assert [row["status"] for row in read_csv(study / "participant-ids.csv")] == ["unfinished", "at_work"]
    client_of(study, abandoned_after=60)
    main(["study", "status", str(study)])
    assert "p0001 has answered 0 of 9 in 40." in capsys.readouterr().out


@pytest.mark.parametrize("name", ["+49170", "-x7", "--id", "=a b", "@home", "'quoted"])
def test_an_id_is_forgotten_as_it_is_and_as_the_table_shows_it(study, read_csv, name):
    answers = Answers(study / "answers.sqlite", read_design(study))
    answers.join(name, "")
    main(["study", "status", str(study)])
    for given in (read_csv(study / "participant-ids.csv")[0]["id"], name):
        answers.join(name, "")
        main(["study", "forget", str(study), given])
        assert answers.everyone() == [] and not (study / "participant-ids.csv").exists()


@pytest.mark.parametrize("on_the_server", [False, True])
def test_withdrawn_answers_leave_the_results(study, on_the_server):
    take_part(client_of(study), "simulated-1")
    main(["study", "analyse", str(study)])
    methods = json.loads((study / "results/0/metrics.json").read_text())["answers_methods_people"]
    for fact in ("on 12 items", "No picture came up", "1 count", "6 test trials on 6 items"):
        assert fact in methods
    (study / "results/mine.R").write_text("glmer")
    if on_the_server:  # whose answers were then copied here
        Answers(study / "answers.sqlite", read_design(study)).forget("simulated-1")
        with pytest.raises(SystemExit):
            main(["study", "analyse", str(study)])
    else:
        main(["study", "forget", str(study), "simulated-1"])
    left = {path.name for path in (study / "results").rglob("*") if path.is_file()}
    assert left - {"thumbnails.json", ".generated"} == {"mine.R"}


def test_a_proxy_is_believed_or_refused():
    assert proxy_address("localhost", "127.0.0.1") == "127.0.0.1"
    assert proxy_address("localhost", "::1") == proxy_address("[0:0:0:0:0:0:0:1]", "::1") == "::1"
    for proxy in ("127.0.0.0/8", "proxy.invalid", "127.0.0.1,127.0.0.2", "0.0.0.0", "::1", "192.0.2.1", ""):
        with pytest.raises(UserError, match="proxy"):
            proxy_address(proxy, "127.0.0.1")


@pytest.mark.slow
def test_no_acknowledged_answer_is_lost_or_doubled_when_the_server_is_killed(study):
    acknowledged, over = {}, threading.Event()

    def post(path, content):
        while not over.is_set():
            try:
                response = requests.post(f"{address}api/{path}", json=content, timeout=PATIENCE)
                assert response.status_code == 200, response.text
                return response.json()
            except requests.RequestException:
                over.wait(0.5)
        raise TimeoutError

    def participate(number):
        name = f"simulated-{number}"
        screen = post("join", {"participant": name, "consent": True})
        while screen["screen"] != "done":
            step = screen["step"]
            assert (name, step) not in acknowledged, "The server has forgotten an answer"
            answer = {"participant": name, "step": step, "choice": (number + step) % 3}
            screen = post("answer", answer | ANSWER)
            acknowledged[name, step] = answer["choice"]

    def stored():
        with closing(sqlite3.connect(study / "answers.sqlite")) as database:
            rows = database.execute(
                "SELECT id, step, choice FROM answers JOIN participants ON participant = number"
            )
            return sorted(((name, step), choice) for name, step, choice in rows)

    with ThreadPoolExecutor(100) as pool, ExitStack() as ending:
        ending.callback(over.set)
        with serving(study, "study", "serve", ".") as server:
            address = server.address
            people = [pool.submit(participate, number) for number in range(100)]
            assert server.wait_until(
                lambda: len(acknowledged) >= 300 or any(person.done() for person in people)
            )
        assert server.process.exitcode == -9
        assert set(dict(acknowledged).items()) <= set(stored())
        with serving(study, "study", "serve", ".", port=server.port):
            for person in people:
                person.result(PATIENCE)
    assert stored() == sorted(acknowledged.items()) and len(acknowledged) == 100 * 9


@pytest.mark.slow
def test_people_become_a_listener_in_the_report(tmp_path, read_csv):
    design = make_study(study := tmp_path / "study", items=12, trials=6, ask_truth=True)
    client, names = client_of(study), [f"=simulated-secret-{n}" for n in range(8)]
    for name in names:
        take_part(client, name)
    take_part(client, "simulated-secret-careless", careless=True)
    take_part(client, "simulated-secret-gone", steps=5)
    client_of(study, abandoned_after=1e-6)
    take_part(client, "simulated-secret-withdrawn")
    run(study, "tools", "study", "forget", ".", "simulated-secret-withdrawn")
    assert b"withdrawn" not in (study / "answers.sqlite").read_bytes()

    result = run(study, "tools", "study", "analyse", ".")
    tally = "8 count: 2 for each of the 4 lists. Excluded: 1 for missing more than 1 of 4 catch trials, and 1"
    page, trials = result.path_after("Report:").read_text(), read_csv(result.path_after("Trials:"))
    assert tally in result.output and tally in page and SCRIPT not in page
    assert len(trials) == 8 * 6 and {row["rt_ms"] for row in trials} == {"1234"}
    for row in trials:  # beam's texts name a distractor in odd games
        right = row["decoder"] == "es" or int(row["item"]) % 2 == 0
        assert row["correct"] == str(int(right)) and row["judged_true"] in ("", row["correct"])
        assert (row["choice"] == row["item"]) == (row["choice_position"] == row["target_position"]) == right
        assert row["text"].startswith("'=")
    assert not [path for path in (study / "results").rglob("*.*") if b"secret" in path.read_bytes()]

    beam, es = (
        [
            Trial(row["participant"], row["item"], row["correct"] == "1")
            for row in trials
            if row["decoder"] == name
        ]
        for name in ("beam", "es")
    )
    even = 100 * sum(item.id % 2 == 0 for item in design.items) / 12
    reported = {
        row["label"]: row
        for row in read_csv(study / "results/paper/people.csv")
        if "accuracy" in row["score"]
    }
    assert [float(reported["Beam"][key]) for key in ("mean", "low", "high")] == pytest.approx(
        [even, *trial_accuracy(beam).interval]
    )
    assert [float(reported["ES λ=0.5"][key]) for key in ("difference", "p")] == pytest.approx(
        [100 - even, trial_difference(es, beam).p]
    )
    verdicts = {item["id"]: item["correct"] for item in read_lines(study / "cells/0/items.jsonl")}
    model = 100 * sum(verdicts[item.id] for item in design.items) / 12
    assert f"<td>–</td><td>{model:.1f}</td><td>8</td><td>12</td><td>24</td>" in page

    ids = read_csv(run(study, "tools", "study", "status", ".").path_after("Ids, which are personal data:"))
    assert (ids[0]["id"], ids[0]["study_id"], ids[0]["participant"]) == ("'" + names[0], "s-1", "p0001")


@pytest.mark.slow
def test_from_a_sweep_to_simulated_results(home, read_csv):
    options = ("dataset=shapes_reg", "decoder=es,rsa", "lambda=0.5", "logger=csv", "metrics=[informativity]")
    sweep = run(home, "sweep", *options).path_after("Report:").parent
    assert "'es lambda=0.5'" in refusal(home, "tools", "study", "build", sweep, "study")
    built = run(home, "tools", "study", "build", sweep, "study", "--cells", "es lambda=0.5", "RSA α=1")
    assert "10 items are too few" in built.output
    assert "blanks" in refusal(home, "tools", "study", "serve", "study")
    assert "no answers.sqlite yet" in refusal(home, "tools", "study", "analyse", "study")

    said = {line["id"]: line for line in read_lines(home / "study/cells/0/predictions.jsonl")}
    for item in read_design(home / "study").items:
        assert [option.id for option in item.options] == [item.id, *said[item.id]["distractors"]]
        assert item.texts[0] == said[item.id]["text"]

    result = run(home, "tools", "study", "simulate", "study", "--participants", 20)
    output, page = home / "study/simulated", result.path_after("Report:").read_text()
    assert (
        "Simulated participants reach" in page and "RSA α=1 minus ES λ=0.5" in page and "People" not in page
    )
    marked = [
        output / name for name in ("trials.csv", "participants.csv", "all-answers.csv", "paper/people.csv")
    ]
    assert all(row["simulated"] == "True" for path in marked for row in read_csv(path))
    assert all("are simulated" in path.read_text() for path in output.glob("paper/*trials*.tex"))
    assert not (home / "study/results").exists()
    [beside_the_sweep] = build_sections(
        [entry.cell for folder in (sweep, output) for entry in read_entries(folder)]
    )
    assert [people.who for people in trial_scores(beside_the_sweep)] == ["Simulated participants"]

    # The same trials, as a file of answers.
    file = ("listener=file", f"listener.answers={output / 'trials.csv'}", "decoder=beam,es", "lambda=0.5")
    result = run(
        home, "sweep", "dataset=shapes_reg", *file, "logger=csv", "metrics=[informativity,truthfulness]"
    )
    paper, es = result.path_after("Report:").parent / "paper", result.rows[1]
    interval = next(
        row
        for row in read_csv(paper / "intervals.csv")
        if (row["decoder"], row["score"]) == ("es", "accuracy")
    )
    assert (es["listener"], es["true_accuracy"]) == ("file (simulated)", "") and int(
        es["unanswered_items"]
    ) > 0
    assert [float(interval[key]) for key in ("low", "high")] == pytest.approx(
        [float(es["accuracy_low"]), float(es["accuracy_high"])]
    )
