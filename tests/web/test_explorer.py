"""The explorer's server, with a small trained speaker."""

import io
import json
import shlex
import threading
from types import SimpleNamespace

import pytest
import requests
from PIL import Image

from pragdiv.web.explore.app import explorer_app
from pragdiv.web.explore.games import MOST_BYTES
from tests.running import read_lines, refusal, run
from tests.web.studies import serving

SLIDERS = {"alpha": 4.5, "lambda": 0.25, "plausibility": 0.01}
DRAWING = b'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 4 3"><circle r="2" fill="blue"/></svg>'


def picture(colour, size=(64, 48), mode="RGB"):
    content = io.BytesIO()
    Image.new(mode, size, colour).save(content, "PNG")
    return content.getvalue()


def call(server, method, path, **options):
    return requests.request(method, f"{server.address}api/{path}", **options)


def describe(server, referents, **changes):
    response = call(server, "POST", "describe", json={"referents": referents} | SLIDERS | changes)
    return [json.loads(line) for line in response.iter_lines()]


def columns(events):
    assert events[-1] == {"done": True}
    return [event["said"] for event in events if "column" in event]


def assert_repeated(home, said):
    program, *arguments = shlex.split(said["command"])
    result = run(home, program.removeprefix("pragdiv-"), *arguments, "logger=csv", "cache_root=fresh")
    folder = result.path_after("Results:")
    [prediction], [item] = result.predictions, read_lines(folder / "items.jsonl")
    assert prediction["text"] == said["text"] and said["heard"]
    for verdict in said["heard"]:
        correct, choice = (item.get(f"{k}_{verdict['listener']}", item.get(k)) for k in ("correct", "choice"))
        place = [prediction["id"], *prediction["distractors"]].index(choice)
        assert (correct, place) == (verdict["correct"], verdict["choice"])
    [game] = json.loads((folder / "details.json").read_text())["gallery"]
    assert [step[2] for step in said["trace"]] == pytest.approx(
        [step["belief"] for step in game["trace"]], abs=0.006
    )
    assert said["flags"] == {key: result.metrics[key] for key in said["flags"]}
    assert all(warning in result.output for warning in said["warnings"])
    return result.metrics


@pytest.mark.slow
def test_it_shows_what_evaluate_gives_and_the_command_that_repeats_it(home):
    keys = ("decoder=es", "lambda=0.25", "plausibility=0.01", "beam_width=3", "split=val")
    expected = run(
        home, "evaluate", *keys, "logger=csv", "metrics=[informativity]", "cache_root=other"
    ).predictions
    with serving(home, "explore", *keys) as server:
        assert server.address.startswith("http://127.0.0.1:")
        for number in range(4):
            example = call(server, "GET", f"games/{number}").json()
            events = describe(server, example["referents"], strip="lambda", text=expected[number]["text"])
            literal, rsa, es = columns(events)
            assert (example["id"], es["text"]) == (str(expected[number]["id"]), expected[number]["text"])
            assert next(event["heard"] for event in events if "heard" in event) == es["heard"]
        strip = {event["value"]: event["said"]["text"] for event in events if "point" in event}
        assert len(strip) == 11 and strip[1] == literal["text"]
        assert strip[0.1] == columns(describe(server, example["referents"], **{"lambda": 0.1}))[2]["text"]
        metrics = assert_repeated(home, rsa)
        assert [metrics[key] for key in ("decoder", "alpha", "plausibility", "beam_width")] == [
            "rsa",
            4.5,
            0.01,
            3,
        ]

        uploads = [call(server, "PUT", "pictures", data=each).json() for each in (picture("red"), DRAWING)]
        assert_repeated(home, columns(describe(server, [*uploads, example["referents"][1]]))[2])

        for content, cause in [
            (b"%PDF-1.4", "not a whole picture"),
            (DRAWING[:-9], "not a whole picture"),
            (picture("red")[:-40], "not a whole picture"),
            (picture(0, (9000, 9000), "1"), "60 megapixels"),
            (bytes(MOST_BYTES + 1), "larger than 25 MB"),
        ]:
            assert cause in call(server, "PUT", "pictures", data=content).json()["error"]
        assert len(list((home / "outputs/explore/pictures").iterdir())) == 2
        for referents, changes, cause in [
            (uploads[:1], {}, "takes 2 to 100"),
            (uploads * 2, {}, "twice"),
            ([uploads[0], {"picture": "../train/shapes/adaptive.ckpt"}], {}, "no longer here"),
            ([uploads[0] | {"box": [0, 0, side, 9]} for side in (9, 65)], {}, "inside its 64×48"),
            ([uploads[0] | {"box": [0, 0, side, 9]} for side in (9, 64)], {}, "is for captions"),
            (uploads, {"lambda": 2}, "out of range"),
            (uploads, {"text": "a" * 501}, "500 characters"),
        ]:
            assert cause in describe(server, referents, **changes)[-1]["error"]
        assert call(server, "GET", "games/0", headers={"Host": "elsewhere.invalid"}).status_code == 400
        assert "another --port" in refusal(home, "tools", "explore", "--port", server.port)


@pytest.mark.slow
def test_drawn_boxes_and_a_decoder_of_the_command_line(home):
    keys = ("dataset=shapes_reg", "decoder=rerank", "samples=4", "lambda=0.3", "listener=vse")
    with serving(home, "explore", *keys) as server:
        referents = call(server, "GET", "games/1").json()["referents"]
        drawn = {"picture": referents[0]["picture"], "box": [3, 5, 30, 20]}
        assert_repeated(home, columns(describe(server, [drawn, *referents]))[1])
        literal, _, _, reranked = columns(describe(server, referents))
        assert assert_repeated(home, reranked)["samples"] == 4
        for said, inflated in ((literal, set()), (reranked, {"vse"})):
            assert {each["listener"] for each in said["heard"] if each["inflated"]} == {"vse"} & inflated
            assert ("inflates" in " ".join(said["warnings"])) == bool(inflated)
        for text, unknown, guessed in (
            ("zzz", ["zzz"], True),
            ("the zzz", ["zzz"], False),
            ("the", [], False),
        ):
            events = describe(server, referents, text=text)
            verdict = next(event["heard"] for event in events if "heard" in event)[-1]
            assert (verdict["unknown"], verdict["guessed"]) == (unknown, guessed)


@pytest.mark.slow
def test_a_guide_judges_its_texts_only_if_it_is_named(home):
    with serving(home, "explore", "decoder=rerank", "samples=4") as server:
        *others, reranked = columns(describe(server, call(server, "GET", "games/0").json()["referents"]))
        assert "takes part in writing the texts" in requests.get(server.address).text
    assert all([verdict["listener"] for verdict in said["heard"]] == ["l0"] for said in (*others, reranked))
    assert assert_repeated(home, reranked)["listener_steered"] is False


@pytest.mark.slow
@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ("alhpa=1", "Did you mean alpha"),
        ("predictions=a.json", "no effect"),
        ("k=3", "does not use k"),
        ("lambda=3", "range"),
    ],
)
def test_bad_keys_are_refused_before_it_serves(home, key, cause):
    assert cause in refusal(home, "tools", "explore", key, "--port", 0)


def test_a_newer_request_stops_a_slow_one_that_shows_its_progress():
    never, finished = threading.Event(), []

    def respond(request, send):
        while request.get("slow"):
            send({"progress": "token"})
            never.wait(0.01)
        finished.append(request["turn"])

    client = explorer_app(SimpleNamespace(games=None, respond=respond)).test_client()

    def ask(turn, **more):
        response = client.post("/api/describe", json={"page": "one", "turn": turn} | more)
        return (json.loads(line) for line in response.response)

    slow = ask(1, slow=True)
    assert {"progress": "token"} in slow
    assert list(ask(3))[-1] == {"done": True}
    assert {"done": True} not in list(slow) + list(ask(2)) and finished == [3]
