"""Both pages with referents that are texts. Every participant here is simulated."""

import csv
import json
from itertools import product
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from benchmarks.synthetic_sweep import synthetic_cell
from pragdiv.attributes import input_key
from pragdiv.commands.tools import main
from pragdiv.games import Game, Referent
from pragdiv.web.study.answers import INCLUDED, Answers
from pragdiv.web.study.app import study_app
from pragdiv.web.study.building import build_study
from pragdiv.web.study.design import read_design
from pragdiv.web.study.lists import Plan, Wishes
from tests.reporting.test_browser import browser  # noqa: F401
from tests.reporting.test_browser import pytestmark as needs_browser
from tests.running import read_lines, refusal, run
from tests.web.studies import GAMES, SCRIPT, SETTINGS, serving
from tests.web.test_explorer import assert_repeated, call, columns, describe
from tests.web.test_pages import assert_choices_in_view, begin, settled, trial, visit  # noqa: F401

LONG = "eatType[coffee shop], food[Japanese], priceRange[more than £30], customer rating[5 out of 5]"
LONGER = f"{LONG}, area[city centre], familyFriendly[yes], near[Crowne Plaza Hotel]"


def in_a_browser(test):
    for mark in needs_browser:
        test = mark(test)
    return test


def make_card_study(folder, pattern, **wishes):
    """Each text names its target's inn. Neighbouring games share an input, in another spelling."""

    def referent(number, spelling=str):
        return Referent(number, text=spelling(pattern.format(f"Inn{number}")))

    cells = [synthetic_cell(setting, GAMES, folder.parent / "noise") for setting in SETTINGS]
    for said in (said for cell in cells for said in cell.predictions):
        said["text"] = f"Inn{said['id']} is a coffee shop in the city centre, near the hotel. {SCRIPT}"
    games = [Game(referent(n), (referent(n + 1, str.upper), referent(n + 100))) for n in range(GAMES)]
    data, plan = SimpleNamespace(fetch_images=lambda referents: None), Plan(games, 2, Wishes(**wishes))
    design = build_study(folder, {cell.metrics["label"]: cell for cell in cells}, plan, data)
    (folder / "consent.txt").write_text("Simulated consent")
    return design


def choice_by_reading(text, cards):
    """The card that shares the most words with the text."""
    said = set(text.lower().rstrip(".").split())
    return max(range(len(cards)), key=lambda n: len(said & set(cards[n].lower().split())))


@pytest.mark.parametrize("pattern", ["name[{}], eatType[pub]", "They say that {} is cheap"])
def test_a_reader_finds_every_card_and_is_told_nothing_else(tmp_path, read_csv, pattern):
    design = make_card_study(study := tmp_path / "study", pattern, items=12, trials=6, catch_misses=0)
    assert read_design(study) == design and not list((study / "images").iterdir())
    for number in range(design.lists):
        shown = [
            each.text for step in design.steps(number, 0) if step.kind == "test" for each in step.options
        ]
        assert len(set(map(input_key, shown))) == len(shown)
    client, link = study_app(study).test_client(), {"participant": "simulated"}
    assert "picture" not in client.get("/").text.lower().replace('"pictures"', "")
    screen = client.post("/api/join", json=link | {"consent": True}).json
    while screen["screen"] != "done":
        assert all(card.keys() == {"text", "slots"} for card in screen["options"])
        assert all(bool(card["slots"]) == ("[" in pattern) for card in screen["options"])
        cards = [card["text"] or " ".join(value for _, value in card["slots"]) for card in screen["options"]]
        answer = {"step": screen["step"], "choice": choice_by_reading(screen["text"], cards)}
        screen = client.post("/api/answer", json=link | answer | {"milliseconds": 9, "input": "pen"}).json
    main(["study", "analyse", str(study)])
    answers = read_csv(study / "results/all-answers.csv")
    assert len(answers) == 2 + 6 + 4 and {row["correct"] for row in answers} == {"1"}
    assert "No card came up" in (study / "results/report.html").read_text()


@in_a_browser
def test_cards_are_in_view_and_stay_text(visit, tmp_path):  # noqa: F811
    pattern = f"name[{{}}], {LONGER}".replace("Japanese", "<img src=x onerror=attacked=1>")
    wishes = {"items": 2, "practice": 0, "catch": 0, "ask_truth": True}
    design = make_card_study(study := tmp_path / "study", pattern, **wishes)
    with serving(study, "study", "serve", ".") as server:
        begin(page := visit(server, 1280))
        for step in range(4):
            if step == 2:
                page.get_by_role("button", name="Continue").click()
            trial(page, step)
            assert_choices_in_view(page)
            cards = page.locator(".cards > *").all_inner_texts()
            assert all("<img" in card.lower() and "[" not in card for card in cards)
            page.keyboard.press(str(choice_by_reading(page.locator(".description").inner_text(), cards) + 1))
        expect(page.locator("#done")).to_be_visible()
    [person] = Answers(study / "answers.sqlite", design).everyone()
    assert person.status == INCLUDED
    assert all(step.is_right(each.choice) for step, each in zip(person.steps, person.answers, strict=True))


@pytest.fixture(scope="module")
def inns(tmp_path_factory):
    """A working folder with a speaker and listeners that are barely trained on attribute lists."""
    folder = tmp_path_factory.mktemp("inns")
    names, kinds = ("Aromi", "Cotto", "Zizzi", "Wildwood", "Strada", "Loch"), ("pub", "restaurant")
    inputs = product(names, kinds, ("French", "Indian", "Italian"), ("riverside", "city centre"))
    with (folder / "inns.csv").open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["mr", "text", "split"])
        for number, (name, kind, food, area) in enumerate(inputs):
            attributes = f"name[{name}], eatType[{kind}], food[{food}], area[{area}]"
            split = {0: "test", 1: "val"}.get(number % 7, "train")
            rows.writerow([attributes, f"{name} is a {kind} with {food} food in the {area}.", split])
    data = ("dataset=custom", "dataset.file=inns.csv", "columns.input=mr", "dataset.min_count=1")
    run(folder, "train", *data, "trainer.max_epochs=2", "logger=csv")
    return folder


@pytest.mark.slow
def test_the_explorer_checks_slots_and_repeats_typed_inputs(inns):
    with serving(
        inns, "explore", "max_length=20", "data_root=.", "cluster=split", "where=split!=val"
    ) as server:
        target, other, _ = call(server, "GET", "games/0").json()["referents"]
        typed = {"text": " name[Ærø  Café], eatType[pub], food[French], area[riverside]"}
        events = describe(server, [typed, target, other], text="Cotto is a pub pub with French food in town.")
        for said in columns(events)[1:]:
            assert assert_repeated(inns, said)["max_length"] == 20
        mine = next(event for event in events if "heard" in event)
        assert "town" in mine["heard"][0]["unknown"] and "french" not in mine["heard"][0]["unknown"]
        assert {(fault["kind"], fault["slot"]) for fault in mine["slots"]} == {
            ("wrong", "name"),
            ("repeated", "eatType"),
            ("missing", "area"),
        }
        for text, cause in [
            (" ", "is empty"),
            ("A nice pub", "The input “A nice pub” is a sentence"),
            ("name[Aromi], eatType[pub", "breaks at 'eatType[pub'"),
            ("a " * 1001, "2,000 characters"),
            (None, "about texts"),
            (", ".join(reversed(target["text"].upper().split(", "))), "twice"),
        ]:
            assert cause in describe(server, [target, {"text": text}])[-1]["error"]


@in_a_browser
def test_writing_and_editing_inputs(visit, inns):  # noqa: F811
    with serving(inns, "explore", "max_length=12") as server:
        page = visit(server, 360)
        assert len(settled(page)) == 3
        page.get_by_label("Your own input").fill("name[Aromi], food[")
        page.keyboard.press("Enter")
        expect(page.locator("#malformed")).to_contain_text("breaks at")
        page.get_by_label("Your own input").fill(typed := f"name[{SCRIPT}], eatType[pub]")
        page.get_by_role("button", name="Add").dblclick()
        expect(page.locator(".pick").last).to_contain_text(SCRIPT)
        page.get_by_role("button", name="Edit A").click()
        page.get_by_label("Input A").fill("name[Moor], eatType[pub], area[riverside]")
        page.get_by_role("button", name="Save").click()
        expect(page.locator(".pick").first).to_contain_text("Moor")
        page.locator("#text").fill("Moor is a restaurant.")
        expect(page.locator("#heard")).to_contain_text("riverside")
        texts = settled(page)
        page.reload()
        assert settled(page) == texts and page.locator(".pick").count() == 4
        file = page.locator("#command").inner_text().split("dataset.file=")[1].split()[0]
        assert [line["input"] for line in read_lines(inns / file)][::3] == [
            "name[Moor], eatType[pub], area[riverside]",
            typed,
        ]


@pytest.mark.slow
def test_a_study_takes_edited_inputs_only_if_they_hide_the_target(inns):
    keys = ("decoder=es", "lambda=0.5", "max_length=12", "metrics=[informativity]", "logger=csv")
    swept = run(inns, "sweep", *keys, "distractor_source=changed", "distractors=1,2", "seed=3")
    cells = ("--cells", "human", "beam max_length=12")
    build = ("tools", "study", "build", swept.path_after("Report:").parent, "study", *cells)
    assert "without reading" in refusal(inns, *build, "--distractors", 2)
    run(inns, *build, "--distractors", 1)
    said = {line["id"]: line for line in read_lines(inns / "study/cells/0/predictions.jsonl")}
    for item in json.loads((inns / "study/study.json").read_text())["items"]:
        target, other = item["options"]
        assert [other["id"]] == said[item["id"]]["distractors"]
        assert sum(a != b for a, b in zip(target["slots"], other["slots"], strict=True)) == 1
