"""A repeated game in the explorer. The person is simulated."""

import pytest
from playwright.sync_api import expect

from tests.dialogues import blob_run  # noqa: F401
from tests.reporting.test_browser import browser, pytestmark  # noqa: F401
from tests.web.studies import SCRIPT, serving
from tests.web.test_explorer import call
from tests.web.test_pages import DESKTOP, PHONE, assert_fits, visit  # noqa: F401


@pytest.fixture(scope="module")
def server(blob_run):  # noqa: F811
    # The blobs' guide is weak, so at the usual cost of a word a single success leaves some texts whole.
    with serving(blob_run, "explore", "listener=l0", "word_cost=0.05") as running:
        yield running


def test_a_person_listens_while_the_speaker_shortens_and_starts_over_for_a_new_partner(visit, server):  # noqa: F811
    page = visit(server, DESKTOP)
    expect(page.locator("#columns article")).to_have_count(3)
    page.get_by_role("link", name="Play a repeated game").click()
    expect(page.get_by_role("status")).to_have_text("Which option is this about?")
    page.locator("#count").fill("2")
    page.keyboard.press("Enter")

    def repetition(number):
        for turn in (1, 2):
            expect(page.locator("#stage")).to_contain_text(f"Repetition {number}, turn {turn} of 2")
            expect(page.get_by_role("status")).to_have_text("Which option is this about?")
            expect(page.locator("#options [aria-pressed=true]")).to_have_count(0)
            target = page.evaluate("JSON.parse(decodeURIComponent(location.hash.slice(1))).target")
            page.locator("#options button").nth(target).click()
            expect(page.get_by_role("status")).to_have_text("✓ Right.")
            page.reload()
            page.get_by_role("button", name="Next").click()
        return float(page.locator("tfoot tr").first.locator("td").last.inner_text())

    first, second = repetition(1), repetition(2)
    page.get_by_role("button", name="New partner").click()
    assert second < min(first, repetition(3))
    expect(page.locator("#stage")).to_contain_text("partner 2 · Convention")
    assert_fits(page)


def test_a_person_describes_and_the_listener_learns_their_names(visit, server):  # noqa: F811
    page = visit(server, PHONE, "play")
    expect(page.locator("#options button")).to_have_count(4)
    page.get_by_role("button", name="I describe").click()
    page.get_by_role("button", name="Send").click()
    expect(page.get_by_role("alert")).to_contain_text("no word")
    names = dict(zip("ABCD", (f"zork {SCRIPT}", "wug", "dax", "blicket"), strict=True))
    for _ in range(12):
        expect(page.get_by_role("status")).to_contain_text("Describe")
        page.get_by_label("Your description").fill(names[page.get_by_role("status").inner_text()[-2]])
        page.keyboard.press("Enter")
        page.get_by_role("button", name="Next").click()
    right = page.locator("tfoot tr").last.locator("td").all_inner_texts()
    assert right[0] != "4 of 4" and right[-1] == "4 of 4"
    assert_fits(page)


@pytest.mark.parametrize(
    "change", [{"target": 9}, {"turns": None}, {"turns": [{"target": 0, "choice": "1"}]}]
)
def test_a_damaged_address_is_explained(server, change):
    game = {"referents": call(server, "GET", "games/0").json()["referents"], "turns": [], "target": 0}
    assert "no whole dialogue" in call(server, "POST", "play", json=game | change).text
