"""Lists, sizes, power and the stored files of a study. Every answer here is simulated."""

import json
import sqlite3
from collections import Counter
from contextlib import closing

import numpy as np
import pytest

from pragdiv.errors import UserError
from pragdiv.stats.power import Expectation, advice, participants_needed
from pragdiv.stats.trials import Trial, trial_difference
from pragdiv.web.study.answers import Answer, Answers
from pragdiv.web.study.design import Condition, Design, Item, Option, read_design
from pragdiv.web.study.wording import read_paragraphs
from tests.web.studies import SETTINGS, make_study


def test_lists_are_balanced_and_each_participant_has_a_different_order(tmp_path):
    three = [*SETTINGS, {"decoder": "rsa", "alpha": 1}]
    design = make_study(tmp_path / "study", settings=three, items=18, trials=9, ask_truth=True)
    lists = [design.steps(number, seed=number) for number in range(design.lists)]
    tests = [[step for step in steps if step.kind == "test"] for steps in lists]
    pairs = Counter((step.item.id, step.condition) for trials in tests for step in trials)
    assert len(pairs) == 18 * 3 and set(pairs.values()) == {1}
    for steps, trials in zip(lists, tests, strict=True):
        assert Counter(step.condition for step in trials) == {0: 3, 1: 3, 2: 3}
        assert len({step.item.id for step in steps if step.is_choice}) == 2 + 9 + 4
        assert [step.is_choice for step in steps] == [True] * 15 + [False] * 9
        assert Counter(step.kind for step in steps) == {
            "practice": 2,
            "test": 9,
            "catch": 4,
            "truth": 7,
            "filler": 2,
        }
        assert all((step.options[0].id == step.item.id) == (step.kind == "truth") for step in steps[15:])
    repeats = [[step for step in design.steps(0, seed) if step.kind == "test"] for seed in range(200)]
    assert len({tuple(step.item.id for step in trials) for trials in repeats}) > 195
    places = Counter(
        [option.id for option in s.options].index(s.item.id) for trials in repeats for s in trials
    )
    assert all(530 < places[place] < 670 for place in range(3))


def test_the_advised_number_of_participants_detects_the_difference():
    items, trials, expected = 120, 20, Expectation(difference=10, baseline=60, item_sd=20)
    people, rng = participants_needed(expected, 2, items, trials), np.random.default_rng(0)
    who = np.repeat(np.arange(people), trials)
    item = who // 2 * trials % items + np.tile(np.arange(trials), people)
    better = (who + item) % 2
    found = []
    for _ in range(500):
        gain = 0.1 + rng.choice([-0.2, 0.2], items)[item] + rng.normal(0, 0.05, people)[who]
        right = rng.random(len(who)) < 0.65 + (better - 0.5) * gain
        sides = [
            list(map(Trial, *(column[better == n].tolist() for column in (who, item, right)))) for n in (1, 0)
        ]
        found.append(trial_difference(*sides).p < 0.05)
    print(f"Power with {people} simulated participants: {np.mean(found)}")
    assert 0.76 < np.mean(found) < 0.9
    assert "Raise --items" in advice(Expectation(2, 60, 30), 2, items, trials)


def test_the_order_of_format_1_stays():
    """Stored answers are places in this order."""
    options = [Option(n, f"{n}.jpg") for n in range(3)]
    items = [Item(n, n, options, ["a", "b"]) for n in "wxyz"]
    conditions = [Condition(name, name, name) for name in "ab"]
    design = Design(conditions, items, [], [Item("c", "c", options, ["c"])], 4, 0, True)
    steps = ["".join([s.item.id, s.text, *(str(o.id) for o in s.options)]) for s in design.steps(1, 7)]
    assert steps == ["xa210", "cc021", "wb201", "za120", "yb012", "za2", "yb0", "wb0", "xa0"]
    assert design.digest.startswith("430e4c5bf422")


def test_abandoned_and_failed_lists_are_handed_out_again(study):
    now, design = [0], read_design(study)
    answers = Answers(study / "answers.sqlite", design, abandoned_after=30, clock=lambda: now[0])

    def finish(name, right):
        for number, step in enumerate(answers.find(name).steps):
            choice = next(n for n in range(step.choices) if step.is_right(n) == right)
            answers.record(name, Answer(number, choice, 1, "mouse", False))

    assert [answers.join(name, "").list_number for name in ("good", "careless", "gone", "slow")] == [
        0,
        1,
        2,
        3,
    ]
    finish("good", right=True)
    finish("careless", right=False)
    assert answers.join("second", "").list_number == 1
    finish("second", right=True)
    now[0] = 31 * 60
    answers.record("slow", Answer(0, 0, 1, "mouse", False))
    assert answers.join("third", "").list_number == 2
    assert answers.join("gone", "").list_number == 2 and len(answers.everyone()) == 6


def test_files_that_are_newer_edited_or_of_another_study_are_refused(study, tmp_path):
    design, path = read_design(study), study / "answers.sqlite"
    Answers(path, design)
    with pytest.raises(UserError, match="another study"):
        Answers(path, make_study(tmp_path / "other"))
    with pytest.raises(UserError, match="may hold answers"):
        make_study(study)
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (2,)
        database.execute("PRAGMA user_version = 3")
    with pytest.raises(UserError, match="Upgrade"):
        Answers(path, design)
    path.write_text("This is no database, though it is long enough to be taken for one.")
    with pytest.raises(UserError, match="restore it"):
        Answers(path, design)
    stored = json.loads((study / "study.json").read_text())
    for change, cause in [
        ({"catch_misses": 1}, "was edited"),
        ({"format_version": 3}, "Upgrade"),
        ({"items": 1}, "damaged"),
    ]:
        (study / "study.json").write_text(json.dumps(stored | change))
        with pytest.raises(UserError, match=cause):
            read_design(study)


def test_a_consent_text_is_the_same_however_it_was_saved(tmp_path):
    path = tmp_path / "consent.txt"
    for text in (
        "Grüße\nto you\n\n<b>Yes</b>",
        "\ufeffGru\u0308ße \r\nto\u00a0you\r\n \r\n\r\n<b>Yes</b>\r\n",
    ):
        path.write_bytes(text.encode())
        assert read_paragraphs(path) == ["Grüße\nto you", "<b>Yes</b>"]
    for content, cause in [
        ("ü".encode("cp1252"), "UTF-8"),
        (b" ", "empty"),
        (b"a" * 100_001, "limit"),
        (b"[FILL IN]", "blanks"),
    ]:
        path.write_bytes(content)
        with pytest.raises(UserError, match=cause):
            read_paragraphs(path)
