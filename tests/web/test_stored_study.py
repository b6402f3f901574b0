"""A study that release 2b00244 built, served and analysed opens whole. Its participants are simulated."""

import tarfile
from pathlib import Path

import pytest

from pragdiv.commands.tools import main
from pragdiv.web.study.app import study_app

STORED = Path(__file__).with_name("stored") / "2b00244"


@pytest.fixture
def stored_study(tmp_path):
    with tarfile.open(STORED / "study.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "study"


def test_status_lists_everyone(stored_study, read_csv, capsys):
    main(["study", "status", str(stored_study)])
    assert "5 participants started, and 3 count" in capsys.readouterr().out
    assert [(row["id"], row["status"]) for row in read_csv(stored_study / "participant-ids.csv")] == [
        ("simulated-a", "included"),
        ("simulated-b", "included"),
        ("simulated-careless", "failed_catch"),
        ("simulated-c", "included"),
        ("simulated-paused", "unfinished"),
    ]


def test_a_participant_who_paused_goes_on_to_the_end(stored_study):
    client = study_app(stored_study, "C0DE").test_client()
    link = {"participant": "simulated-paused", "study": "study-1"}
    screen = client.post("/api/state", json=link).json
    for step in range(3, 9):
        assert screen["step"] == step and client.get(screen["options"][0]["image"]).status_code == 200
        answer = {"step": step, "choice": 0, "milliseconds": 900, "input": "mouse"}
        screen = client.post("/api/answer", json=link | answer).json
    assert screen["code"] == "C0DE"


def test_the_analysis_gives_the_trials_that_the_release_gave(stored_study, read_csv):
    main(["study", "analyse", str(stored_study)])
    results = stored_study / "results"
    assert read_csv(results / "trials.csv") == [
        row | {"format_version": "2"} for row in read_csv(STORED / "trials.csv")
    ]
    means = [float(row["mean"]) for row in read_csv(results / "paper/people.csv")]
    assert means == pytest.approx([100 / 6, 100 / 6, 50, 60])
    assert "People reach" in (results / "report.html").read_text()
