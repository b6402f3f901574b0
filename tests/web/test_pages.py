"""Both pages in Chromium, at a desktop's and a phone's width. The study's participants are simulated."""

import json
from urllib.parse import quote, urljoin

import pytest
from playwright.sync_api import expect

from pragdiv.web.study.answers import INCLUDED, Answers
from pragdiv.web.study.design import read_design
from tests.reporting.test_browser import browser, pytestmark  # noqa: F401
from tests.web.studies import SCRIPT, choice_by_looking, make_study, serving
from tests.web.test_explorer import picture

DESKTOP, PHONE = 1280, 360
PATIENCE = 60_000
expect.set_options(timeout=PATIENCE)


@pytest.fixture
def visit(browser):  # noqa: F811
    """Fails the test on a script error, a breach of the page's policy, or a request to another host."""
    pages, faults = [], []

    def open_page(server, width, rest="", height=740, beside=None):
        size = {"width": width, "height": height}
        context = beside.context if beside else browser.new_context(viewport=size, has_touch=width == PHONE)
        page = context.new_page()
        page.set_default_timeout(PATIENCE)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: "Content Security" in said.text and faults.append(said.text))
        page.on(
            "request", lambda sent: sent.url.startswith((server.address, "data:")) or faults.append(sent.url)
        )
        page.goto(server.address + rest)
        pages.append(page)
        return page

    yield open_page
    for page in pages:
        assert page.evaluate("window.attacked") is None
    for page in pages:
        page.context.close()
    assert faults == []


def assert_fits(page):
    assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]


def right_choice(page, step):
    """By the pictures as the page has laid them out."""
    description = page.locator(f"#stimulus[data-step='{step}'] .description").inner_text()
    options = page.evaluate(
        """() => [...document.querySelectorAll("#stimulus .frame")].flatMap((frame) => {
            const [image, areas] = [frame.querySelector("img"), [...frame.querySelectorAll(".area")]];
            const whole = image.getBoundingClientRect();
            const boxes = areas.sort((a, b) => a.dataset.choice - b.dataset.choice).map((area) => {
                const { x, y, width, height } = area.getBoundingClientRect();
                const [across, down] = [whole.width, whole.height];
                return [(x - whole.x) / across, (y - whole.y) / down, width / across, height / down];
            });
            return (boxes.length ? boxes : [null]).map((box) => ({ image: image.src, box }));
        })"""
    )
    assert_fits(page)
    return choice_by_looking(description, options, lambda source: page.request.get(source).body())


@pytest.mark.parametrize(("width", "boxes"), [(DESKTOP, False), (PHONE, True)])
def test_a_participant_goes_from_consent_to_the_completion_code(visit, tmp_path, width, boxes):
    wishes = {"items": 4, "trials": 2, "practice": 1, "catch": 1, "catch_misses": 0, "ask_truth": True}
    make_study(study := tmp_path / "study", boxes, **wishes)
    name, pointer = f"simulated{SCRIPT}", "touch" if width == PHONE else "mouse"
    with serving(study, "study", "serve", ".", "--completion-code", "C0DE") as server:
        page = visit(server, width)
        expect(page.get_by_role("alert")).to_contain_text("lacks your id")
        page.goto(f"{server.address}?PROLIFIC_PID={quote(name)}&STUDY_ID=st&SESSION_ID=se")
        expect(page.locator("#consent")).to_contain_text(SCRIPT)
        page.get_by_role("button", name="I agree").click()
        page.get_by_role("button", name="Start").click()
        for step in range(6):
            if heading := {1: "The practice is over", 4: "The second part"}.get(step):
                expect(page.get_by_role("heading", name=heading)).to_be_visible()
                page.get_by_role("button", name="Continue").click()
            choice = right_choice(page, step)
            if step == 3:
                page.reload()
            if step == 2:
                page.go_back()
                page.go_forward()
            assert right_choice(page, step) == choice
            option = page.locator(f"[data-choice='{choice}']").first
            if step % 2:
                page.keyboard.press(str(choice + 1))
            elif width == PHONE:
                option.tap()
            else:
                option.click()
        expect(page.get_by_role("link", name="Return to Prolific")).to_have_attribute(
            "href", "https://app.prolific.com/submissions/complete?cc=C0DE"
        )
        page.reload()
        expect(page.locator("#done")).to_contain_text("C0DE")
    [person] = Answers(study / "answers.sqlite", read_design(study)).everyone()
    assert (person.id, person.study_id, person.session_id, person.status) == (name, "st", "se", INCLUDED)
    assert [answer.input for answer in person.answers] == [pointer, "keyboard"] * 3
    assert [answer.resumed for answer in person.answers] == [False, False, True, True, False, False]
    for step, answer in zip(person.steps, person.answers, strict=True):
        misleading = step.kind in ("test", "truth") and step.condition == 0 and step.item.id % 2
        assert step.is_right(answer.choice) != misleading and answer.milliseconds > 0


def begin(page):
    page.get_by_role("button", name="I agree").click()
    page.get_by_role("button", name="Start").click()


def trial(page, step):
    page.locator(f"#stimulus[data-step='{step}'] .description").wait_for()


def assert_choices_in_view(page):
    for width, height in ((375, 553), (844, 340), (1366, 641)):
        page.set_viewport_size({"width": width, "height": height})
        for choice in page.locator("[data-choice], .frame, .description").all():
            expect(choice).to_be_in_viewport(ratio=0.99)
        assert_fits(page)


def test_ten_options_by_keyboard_and_a_slow_double_click(visit, tmp_path):
    design = make_study(study := tmp_path / "study", options=10, items=6, practice=0, catch=0, ask_truth=True)
    with serving(study, "study", "serve", ".") as server:
        begin(page := visit(server, DESKTOP))
        trial(page, 0)
        assert_choices_in_view(page)
        for step, keys in enumerate([["1", "0"], ["0", "1", "Enter"], ["1", "2", "1", "Escape", "7"]]):
            trial(page, step)
            for key in keys:
                page.keyboard.press(key)
                page.wait_for_timeout(400)
        for step, gap in ((3, 450), (4, 850)):
            trial(page, step)
            area = page.get_by_role("button", name="Picture 3").bounding_box()
            for _ in range(2):
                page.mouse.click(area["x"] + 20, area["y"] + 20)
                page.wait_for_timeout(gap)
        trial(page, 5)
        page.route("**/api/answer", lambda route: None)  # the server hangs
        page.keyboard.press("5")
        expect(page.get_by_text("Saving…")).to_be_visible()
        page.unroute_all(behavior="ignoreErrors")
        page.get_by_role("button", name="Continue").click()
        trial(page, 6)
        assert_choices_in_view(page)
    [person] = Answers(study / "answers.sqlite", design).everyone()
    assert [answer.choice + 1 for answer in person.answers] == [10, 1, 7, 3, 3, 5]


@pytest.mark.parametrize("preview", [False, True])
def test_a_second_person_in_the_same_browser(visit, tmp_path, preview):
    make_study(study := tmp_path / "study", items=2, practice=0, catch=0)
    with serving(study, "study", "serve", ".", *["--preview"] * preview) as server:
        begin(first := visit(server, DESKTOP))
        trial(first, 0)
        page = visit(server, DESKTOP, beside=first)
        page.locator("#who").get_by_role("button", name="Begin as another person").click()
        begin(page)
        for step in range(2):
            trial(page, step)
            page.keyboard.press("1")
        expect(page.locator("#done")).to_contain_text("no answer was kept" if preview else "are saved")
        page.get_by_role("button", name="Try it again" if preview else "Begin as another person").click()
        begin(page)
        trial(page, 0)
    people = Answers(study / "answers.sqlite", read_design(study)).everyone()
    assert [len(person.answers) for person in people] == ([] if preview else [0, 2, 0])


def test_an_answer_waits_for_a_server_that_restarts(visit, study):
    with serving(study, "study", "serve", ".") as server:
        page = visit(server, DESKTOP)
        page.get_by_role("button", name="I do not agree").click()
        page.reload()
        page.get_by_role("button", name="I agree").click()
        page.get_by_role("button", name="Start").click()
        right_choice(page, 0)
    page.keyboard.press("2")
    expect(page.get_by_role("alert")).to_contain_text("tries again")
    with serving(study, "study", "serve", ".", port=server.port):
        page.get_by_role("button", name="Continue").click()
        right_choice(page, 1)
        page.reload()
        page.get_by_role("button", name="Continue").click()
        right_choice(page, 1)
    [person] = Answers(study / "answers.sqlite", read_design(study)).everyone()
    assert person.id.startswith("anonymous-") and [answer.choice for answer in person.answers] == [1]


def settled(page):
    """The texts, once they answer the page's settings."""
    expect(page.locator("body")).to_have_attribute("aria-busy", "false")
    assert_fits(page)
    return [text.strip() for text in page.locator("#columns .text").all_inner_texts()]


def served(page, referents, **sliders):
    settings = {"alpha": 1, "lambda": 0.5, "plausibility": 0, "referents": referents} | sliders
    lines = page.request.post(urljoin(page.url, "api/describe"), data=settings).text().splitlines()
    return [event["said"]["text"] for event in map(json.loads, lines) if "column" in event]


def upload(page, **files):
    named = [{"name": name, "mimeType": "image/png", "buffer": content} for name, content in files.items()]
    page.set_input_files("#files", named)


def test_exploring_pictures(visit, home):
    with serving(home, "explore") as server:
        for width in (DESKTOP, PHONE):
            page = visit(server, width)
            first, second = (page.request.get(f"{server.address}api/games/{n}").json() for n in (0, 1))
            assert settled(page) == served(page, first["referents"])
            page.locator("#lambda").fill("0.1")
            moved = settled(page)
            assert moved == served(page, first["referents"], **{"lambda": 0.1})
            assert "decoder=es lambda=0.1 " in page.locator("#command").inner_text()
            assert page.locator("#trace th[scope=col]").all_inner_texts() == moved[2].split()
            assert page.locator("#strip .text").first.inner_text().strip() == moved[0]
            page.locator("#text").fill(SCRIPT)
            expect(page.locator("#heard")).to_contain_text("vse")

            page.get_by_role("button", name="Next game").click()
            page.get_by_text(f"Item {second['id']} ").wait_for()
            page.get_by_role("button", name="Make C the target").click()
            a, b, c = second["referents"]
            assert settled(page) == served(page, [c, a, b], **{"lambda": 0.1})
            page.reload()
            assert settled(page) == served(page, [c, a, b], **{"lambda": 0.1})
            page.go_back()
            page.go_back()
            page.get_by_text(f"Item {first['id']} ").wait_for()
            assert settled(page) == moved and page.locator("#text").input_value() == SCRIPT

            upload(page, **{SCRIPT: b"words", "red": picture("red"), "blue": picture("blue")})
            expect(page.locator("#refused")).to_contain_text(f"{SCRIPT}: This is not a whole picture")
            expect(page.locator(".pick")).to_have_count(2)
            assert len(settled(page)) == 3
        (home / "large.png").write_bytes(bytes(25_000_001))
        page.set_input_files("#files", home / "large.png")
        expect(page.locator("#refused")).to_contain_text("large.png: This file is larger than 25 MB")
    page.locator("#alpha").fill("3")
    expect(page.locator("#problem")).to_contain_text("not answering")


def test_a_tab_and_a_bookmark_outlive_a_restart(visit, home):
    with serving(home, "explore") as server:
        page = visit(server, DESKTOP, "#number=3")
        texts, item, bookmark = settled(page), page.locator("#hint").inner_text(), page.url
    page.get_by_role("button", name="Make B the target").click()
    expect(page.locator("#problem")).to_contain_text("not answering")
    with serving(home, "explore", "beam_width=2", port=server.port):
        page.get_by_text("B · target").wait_for()
        assert len(settled(page)) == 3 and "beam_width=2" in page.locator("#command").inner_text()
        page.goto(bookmark)
        page.get_by_text(item).wait_for()
        assert len(settled(page)) == len(texts)
    with serving(home, "explore", "split=val", port=server.port):
        page.locator("#lambda").fill("0.2")
        for tab in (page, visit(server, DESKTOP, bookmark.removeprefix(server.address))):
            expect(tab.locator("#missing")).to_contain_text("another split")
            assert settled(tab) == [] and tab.locator(".pick").count() == 0
        page.get_by_role("button", name="Next game").click()
        expect(page.locator("#columns .text")).to_have_count(3)


def test_messages_focus_and_missing_uploads(visit, home):
    with serving(home, "explore") as server:
        page = visit(server, 1366, height=641)
        settled(page)
        page.locator("#text").fill("zzz")
        expect(page.locator("#heard")).to_contain_text("knows none of these words")
        settled(page)
        step = page.locator("#strip li > button").last
        name = step.inner_text()
        step.press("Enter")
        settled(page)
        assert page.evaluate("document.activeElement.textContent") == name

        for leave in ("Dismiss", "Next game"):
            upload(page, notes=b"words")
            expect(page.locator("#refused")).to_be_in_viewport(ratio=1)
            page.get_by_role("button", name=leave).click()
            expect(page.locator("#refused")).to_be_hidden()

        held = []
        page.route("**/api/pictures", lambda route: held.append(route), times=1)
        upload(page, **{colour: picture(colour) for colour in ("red", "blue", "green", "black", "white")})
        expect(page.locator("#uploading")).to_contain_text("red (1 of 5)")
        while not held:
            page.wait_for_timeout(20)
        held[0].continue_()
        expect(page.locator(".pick")).to_have_count(5)
        page.get_by_role("button", name="Remove A").dblclick(delay=150)
        page.get_by_role("button", name="Remove D").press("Enter")
        expect(page.get_by_role("button", name="Remove C")).to_be_focused()
        assert len(settled(page)) == 3 and page.locator(".pick").count() == 3

        next(
            p for p in home.glob("outputs/explore/pictures/*") if p.read_bytes() == picture("green")
        ).unlink()
        page.reload()
        expect(page.locator("#missing")).to_contain_text("picture B")
        upload(page, grey=picture("grey"))
        expect(page.locator(".pick image")).to_have_count(3)
        upload(page, green=picture("green"))
        expect(page.locator("#columns .text")).to_have_count(3)

        page.set_viewport_size({"width": PHONE, "height": 740})
        for name in ("Previous game", "Next game", "Remove A"):
            area = page.get_by_role("button", name=name).bounding_box()
            assert min(area["width"], area["height"]) >= 32


def test_drawing_boxes(visit, home):
    with serving(home, "explore", "dataset=shapes_reg") as server:
        for width in (DESKTOP, PHONE):
            page = visit(server, width)
            assert len(settled(page)) == 3
            upload(page, scene=picture("red", (200, 100)))
            expect(page.locator(".pick")).to_have_count(0)
            for count, (left, right) in enumerate([(0.1, 0.4), (0.9, 0.5)], 1):
                area = page.locator(".canvas").bounding_box()
                page.mouse.move(area["x"] + left * area["width"], area["y"] + 0.2 * area["height"])
                page.mouse.down()
                page.mouse.move(area["x"] + right * area["width"], area["y"] + 0.8 * area["height"])
                page.mouse.up()
                expect(page.locator(".pick")).to_have_count(count)
            page.mouse.click(area["x"] + 0.7 * area["width"], area["y"] + 0.5 * area["height"])
            page.get_by_text("B · target").wait_for()
            page.reload()
            assert len(settled(page)) == 3
            file = page.locator("#command").inner_text().split("dataset.file=")[1].split()[0]
            boxes = [json.loads(line)["box"] for line in (home / file).read_text().splitlines()]
            assert boxes == [[100, 20, 80, 60], [20, 20, 60, 60]]
            page.go_back()
            page.get_by_text("A · target").wait_for()
