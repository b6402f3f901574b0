import shutil

import pytest

from benchmarks.synthetic_sweep import write_sweep
from pragdiv.reporting.html.page import TraceRow, write_trace_page
from pragdiv.reporting.report import build_report
from pragdiv.storage.games import write_games
from pragdiv.storage.results import read_cell

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
pytestmark = [pytest.mark.external, pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=CHROMIUM, args=["--disable-background-networking"]
        )
        yield browser
        browser.close()


@pytest.fixture
def visit(browser):
    """Fails the test on any console message, script error or request beyond the file itself."""
    page, faults, opened = browser.new_page(offline=True), [], []
    page.set_default_timeout(60_000)
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", faults.append)
    page.on("request", lambda request: request.url.startswith("data:") or faults.append(request.url))

    def open_page(path, width=1280):
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(path.as_uri())
        opened.append(path.as_uri())
        return page

    yield open_page
    assert page.evaluate("window.attacked") is None
    page.close()
    assert [fault for fault in faults if fault not in opened] == []


def test_the_filter_finds_the_games_that_pragmatics_fixed_and_broke(visit, sweep):
    page, beam, es = visit(sweep / "report.html"), read_cell(sweep / "1"), read_cell(sweep / "4")
    ids = [item["id"] for item in beam.gallery]
    assert page.locator(".game:visible").count() == len(ids)
    page.select_option("select[name=decoder]", label="ES λ=0.7")
    for outcome, turn in (("fixed", (False, True)), ("broken", (True, False))):
        page.select_option("select[name=outcome]", outcome)
        expected = [str(n) for n in ids if (beam.items[n]["correct"], es.items[n]["correct"]) == turn]
        assert expected
        assert page.locator(".game").evaluate_all("games => games.map(game => game.dataset.id)") == expected


def test_a_trace_opens_and_new_words_are_marked(visit, sweep):
    page, es = visit(sweep / "report.html"), read_cell(sweep / "5")
    lines = page.locator(".said li", has_text="ES λ=0.3")
    lines.first.get_by_role("button", name="Trace").click()
    trace, steps = page.locator(".trace"), es.gallery[0]["trace"]
    assert trace.locator("th[scope=col]").all_inner_texts() == [step["token"] for step in steps]
    for title, key in (
        ("Literal probability", "probability"),
        ("belief", "belief"),
        ("Sentinel", "sentinel"),
    ):
        shown = trace.locator("tr", has_text=title).locator("td").all_inner_texts()
        assert list(map(float, shown)) == pytest.approx([step[key] for step in steps], abs=0.006)
    assert trace.locator("tr", has_text="Attention").locator("rect").count() == 49 * len(steps)
    lines.first.get_by_role("button", name="Trace").click()
    assert trace.count() == 0
    greedy = {word for said in read_cell(sweep / "0").predictions for word in said["text"].split()}
    used = [word for item in es.gallery for word in es.predictions[item["id"]]["text"].split()]
    assert lines.locator("mark").all_inner_texts() == [word for word in used if word not in greedy] != []


def state(page):
    menus = [
        page.locator(f".chapter:visible select[name={name}]").input_value() for name in ("decoder", "outcome")
    ]
    games = page.locator(".game:visible")
    return *menus, games.count(), games.first.locator(".decoder").all_inner_texts()


def test_the_menus_and_the_list_agree_after_back_forward_and_reload(visit, sweep, hostile):
    page = visit(sweep / "report.html")
    states = [state(page)]
    for name, value in (("decoder", "ES, all settings"), ("outcome", "fixed")):
        page.select_option(f"select[name={name}]", value)
        states.append(state(page))
    assert states[1][3] == ["Greedy", "Beam", "ES λ=0.7", "ES λ=0.3", "Human"]
    assert len(set(map(str, states))) == 3
    page.reload()
    assert state(page) == states[2]
    page.get_by_role("link", name=hostile["name"]).click()
    for expected in reversed(states):
        page.go_back()
        assert state(page) == expected
    page.go_forward()
    assert state(page) == states[1]


def test_the_place_is_kept_and_focus_never_hides_under_the_bar(visit, sweep):
    page = visit(sweep / "report.html", width=360)
    game = page.locator(".game").nth(7)
    game.evaluate("game => game.scrollIntoView()")
    page.wait_for_url(f"**item={game.get_attribute('data-id')}&*")
    page.reload()
    bar = page.locator(".controls:visible").bounding_box()
    assert game.bounding_box()["y"] == pytest.approx(bar["y"] + bar["height"], abs=2)
    game.get_by_role("button").first.focus()
    for _ in range(16):
        page.keyboard.press("Shift+Tab")
        assert page.locator(":focus").bounding_box()["y"] >= bar["height"] - 1


@pytest.mark.parametrize("by_keyboard", [False, True])
def test_a_link_at_a_phones_width_opens_its_game_line_and_trace(visit, sweep, by_keyboard):
    page = visit(sweep / "report.html", width=390)
    game = page.locator(".game").nth(7)
    button = game.locator(".said li", has_text="ES λ=0.7").get_by_role("button", name="Trace")
    button.press("Enter") if by_keyboard else button.click()
    page.wait_for_timeout(500)  # the scrolling that led here must not rewrite the address
    link = page.url
    page.goto("about:blank")
    page.goto(link)
    assert 0 <= game.bounding_box()["y"] < 200
    assert game.locator(".framed .decoder").all_inner_texts() == ["ES λ=0.7"]
    assert page.locator("li:has(.trace) .decoder").all_inner_texts() == ["ES λ=0.7"]
    page.keyboard.press("Tab")
    assert game.locator(":focus").count() == 1


@pytest.mark.parametrize("place", ["methods", "results"])
def test_the_gallery_gives_the_address_back_when_it_is_left(visit, sweep, place):
    page = visit(sweep / "report.html")
    page.locator(".game").nth(7).evaluate("game => game.scrollIntoView()")
    page.wait_for_url("**item=*")
    heading = page.locator(f"h2[id$='.{place}']:visible")
    heading.evaluate("heading => heading.scrollIntoView()")
    page.wait_for_url(f"**.{place}?*")
    page.reload()
    page.wait_for_function(
        "top => top.getBoundingClientRect().top < innerHeight", arg=heading.element_handle()
    )
    assert heading.bounding_box()["y"] > -5


def test_the_frame_shows_the_setting_that_fixed_or_broke_a_game(visit, sweep):
    page = visit(sweep / "report.html")
    page.select_option("select[name=decoder]", "Pragmatic decoders")
    for outcome, sign in (("fixed", "✓"), ("broken", "✗")):
        page.select_option("select[name=outcome]", outcome)
        assert {verdict[0] for verdict in page.locator(".framed .verdict").all_inner_texts()} == {sign}


def test_only_a_pragmatic_trace_has_a_literal_choice(visit, sweep):
    game = visit(sweep / "report.html").locator(".game").first
    for label, count in (("Beam", 0), ("ES λ=0.7", 1)):
        line = game.locator(f"li[data-label='{label}']")
        line.get_by_role("button", name="Trace").click()
        assert line.locator("tr", has_text="Literal choice").count() == count


def test_every_table_fits_the_width_of_a4(visit, sweep):
    page = visit(sweep / "report.html", width=700)
    page.emulate_media(media="print")
    assert (
        max(
            table.bounding_box()["width"]
            for table in page.locator(".chapter").first.locator(".numbers").all()
        )
        <= 700
    )


def test_the_frame_follows_the_listeners_choice_and_a_map_can_be_enlarged(visit, sweep):
    page, es = visit(sweep / "report.html"), read_cell(sweep / "5")
    for item in es.gallery[:6]:
        game = page.locator(f".game[data-id='{item['id']}']")
        game.locator(".said li", has_text="ES λ=0.3").hover()
        expected = "target" if es.items[item["id"]]["correct"] else "distractor 1"
        assert game.locator(".chosen figcaption").all_inner_texts() == [expected]
    game.get_by_role("button", name="Trace").first.click()
    small = (picture := game.locator(".map").first).bounding_box()["width"]
    picture.click()
    assert picture.bounding_box()["width"] > 3 * small
    assert "not the listener’s" in game.locator(".trace .note").inner_text()


def test_boxes_are_drawn_and_hostile_text_is_shown_as_typed(visit, sweep, hostile):
    page = visit(sweep / "report.html")
    page.get_by_role("link", name=hostile["name"]).click()
    game = page.locator(".chapter:has(.scene) .game").first
    game.get_by_role("button", name="Box").click()
    game.get_by_role("button", name="Trace").last.click()
    assert (game.locator(".scene .box").count(), game.locator(".found .box").count()) == (3, 2)
    assert game.locator(".text").last.inner_text().strip() == hostile["script"]
    assert game.locator(".trace th[scope=col]").first.inner_text() == hostile["script"]


def test_text_referents_are_cards_with_their_faulty_slots_marked(
    visit, text_cell, tmp_path, without_figures, hostile
):
    folder = write_sweep(
        tmp_path, [text_cell(name, n, listens=False) for name, n in (("beam", 20), ("rsa", 0))]
    )
    page = visit(build_report([folder], folder), width=390)
    game = page.locator(".game").first
    beam, rsa = game.locator(".said li").all()
    assert game.locator(".target .slot span").all_inner_texts() == ["Inn0 <b>", "Thai", "riverside"]
    assert game.locator(".distractor .text-card").first.inner_text() == hostile["script"]
    assert beam.locator(".invented").all_inner_texts() == ["Greek"]
    assert beam.locator(".faults span").all_inner_texts() == [
        "wrong: food[Thai], as “Greek”",
        "missing: area[riverside]",
    ]
    for line, faults in ((beam, ["", "wrong", "missing"]), (rsa, ["", "", ""])):
        line.get_by_role("button", name="Trace").click()
        assert [slot.get_attribute("data-fault") for slot in game.locator(".target .slot").all()] == faults
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.select_option("select[name=outcome]", "fixed")
    assert page.locator(".game").count() == 10  # every other item is shown


def test_a_phone_needs_no_sideways_scrolling(visit, sweep):
    page = visit(sweep / "report.html", width=360)
    page.get_by_role("button", name="Trace").first.click()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


def test_the_trace_page_of_ones_own_pictures(visit, make_cell, tmp_path):
    item = make_cell("beam").gallery[0]
    rows = [TraceRow("literal", ["a dog"]), TraceRow("rsa", ["a brown dog"], [item["trace"]])]
    page = visit(write_trace_page(tmp_path / "trace.html", [item], rows))
    assert page.locator(".game mark").all_inner_texts() == ["brown"]
    page.get_by_role("button", name="Trace").click()
    assert page.locator(".trace").is_visible()


def test_a_whole_dialogue_shows_by_target_and_turn_by_turn(visit, dialogue_cell, tmp_path, without_figures):
    cells = [dialogue_cell("convention"), dialogue_cell("human")]
    folder, shown = write_sweep(tmp_path, cells), cells[0].gallery[0]["referents"]
    games = [
        {"id": said["id"], "references": ["a"]}
        | {"referents": [shown[said["id"] % 3], *(shown[0] | {"id": n} for n in said["distractors"])]}
        for said in cells[0].predictions
    ]
    write_games(folder / "0", cells[0], games)
    page = visit(build_report([folder], folder), width=390)
    page.select_option("select[name=dialogue]", index=1)
    first = 12 * int(page.input_value("select[name=dialogue]")[1:])
    texts = page.locator(".dialogues p:not(.beside-people) .text")
    said = [line["text"] for line in cells[0].predictions[first : first + 12]]
    assert texts.all_text_contents() == said[0::3] + said[1::3] + said[2::3]
    page.select_option("select[name=order]", "turn by turn")
    assert texts.all_text_contents() == said
    assert (
        page.locator(".beside-people .text").first.text_content()
        == f"A person: {cells[1].predictions[first]['text']}"
    )
    misses = sum(not item["correct"] for item in cells[0].items[first : first + 12])
    assert page.locator(".dialogues .wrong", has_text="listener").count() == misses
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
