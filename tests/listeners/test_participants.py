"""Files of answers that have a participant column. Every answer here is simulated."""

import json
import random

import pytest

from pragdiv.errors import UserError
from pragdiv.games import Game, Referent
from pragdiv.listeners.outside import FileListener
from pragdiv.metrics.base import Submission
from pragdiv.metrics.informativity import Informativity


@pytest.fixture
def score(tmp_path):
    def of(lines, texts, **options):
        referents = [Referent(n, f"{n}.jpg", n, (0, 0, 10, 10), (99, 99)) for n in range(len(texts) + 1)]
        games = [Game(target, (referents[-1],)) for target in referents[:-1]]
        (path := tmp_path / "answers.csv").write_text("\n".join(lines), encoding="utf-8")
        return Informativity().score(
            Submission(games, texts, None, None, listener=FileListener(path, **options))
        )

    return of


@pytest.mark.parametrize(("raters", "by_vote"), [(2, 49), (4, 65.17)])
def test_accuracy_is_the_mean_over_trials_where_a_vote_is_not(score, raters, by_vote):
    rng, items = random.Random(0), 1000
    right = {(who, n): rng.random() < 0.7 for who in range(raters) for n in range(items)}
    lines = [f"{who},{n},a,{n if hit else items}" for (who, n), hit in right.items()]
    found = score(["Participant,id,text,choice", *lines], ["a"] * items)
    assert found.values["accuracy"] == pytest.approx(100 * sum(right.values()) / len(right))
    assert found.settings["accuracy_low"] < 70 < found.settings["accuracy_high"]
    assert "correct" not in found.per_item and not found.averages
    assert score(["note,id,text,choice", *lines], ["a"] * items).values["accuracy"] == pytest.approx(
        by_vote, abs=4
    )


def test_missing_answers_are_counted_and_ids_are_hidden(score, caplog):
    lines = [
        "prolific_pid,id,text,choice",
        "Secret1,0,a,0",
        "secret2,0,a,",
        "secret1.,1,a,3",
        "secret2,1,a,1",
    ]
    lines.append("secret3,1,a,NA")
    found = score(lines, ["a"] * 3)
    assert found.values["accuracy"] == pytest.approx(200 / 3)
    counts = ("participants", "trials", "blank_answers", "unanswered_items", "accuracy_items")
    assert [found.settings[key] for key in counts] == [2, 3, 2, 1, 2]
    assert "2 blank answers, and 1 of 3 items" in caplog.text
    stored = json.loads(json.dumps(found.per_item["accuracy_trials"]))
    assert stored == [[["p0001", True]], [["p0001", False], ["p0002", True]], []]


def test_an_empty_text_is_as_wrong_as_the_others_are_right(score):
    lines = [f"{who},{n},a,{n}" for who in "abcd" for n in range(3)]
    assert score(["rater,id,text,choice", *lines], ["a", "a", "a", ""]).values["accuracy"] == 75


def test_boxes_a_named_column_and_simulated_answers(score):
    lines = ["who,id,text,box,simulated", "a,0,a,0 0 10 10,True", "b,0,a,0 0 10 2,True", "c,0,a,,True"]
    found = score(lines, ["a"], columns={"participant": "who"})
    assert (found.values["accuracy"], found.settings["blank_answers"]) == (50, 1)
    assert found.settings["simulated_answers"] is True


@pytest.mark.parametrize(
    ("lines", "cause"),
    [(["a,0,another text,0"], "no answer for 1 of the 1"), (["a,0,a,0", ",0,a,1"], "line 3: 'participant'")],
)
def test_answers_that_are_to_nothing_or_by_nobody_are_refused(score, lines, cause):
    with pytest.raises(UserError, match=cause):
        score(["participant,id,text,choice", *lines], ["a"])
