import json
import math
import threading
import traceback
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pragdiv.decoding.beam import Beam
from pragdiv.decoding.decoder import Decoder
from pragdiv.decoding.rules import Literal
from pragdiv.decoding.sampling import Sampling
from pragdiv.decoding.truncations import Nucleus
from pragdiv.errors import UserError
from pragdiv.games import Game, Referent, Turn
from pragdiv.keys import refuse_keys_in
from pragdiv.runtime.server import Server
from pragdiv.speakers.server import ServerSpeaker, _shortened
from pragdiv.text import words
from tests.servers import completion, pictures_of, prompt_of
from tests.tiny_models import pictures

KEY = "local/secret+0123456789"
GAMES = [Game(Referent(number, text=f"input{number}")) for number in range(6)]
GREEDY = Decoder(Literal(), Beam(1))


@pytest.fixture
def speaker(stand_in, runtime):
    return lambda **options: ServerSpeaker(
        Server(runtime.cache, stand_in.url, "stand-in", **options), runtime
    )


def echo(request):
    return prompt_of(request).split()[1]


def texts(utterances):
    return [utterance.text for utterance in utterances]


def test_each_sample_is_a_request_with_its_own_seed_and_greedy_search_has_no_temperature(stand_in, speaker):
    stand_in.respond = lambda request: f"{echo(request)} {request.get('seed', '')}"
    proposed = Decoder(Literal(), Sampling(Nucleus(0.8), 0.7, samples=3)).propose(speaker(), GAMES)
    assert [{sample.text.split()[0] for sample in row} for row in proposed] == [
        {g.target.text} for g in GAMES
    ]
    assert len({request["seed"] for request in stand_in.requests}) == len(stand_in.requests) == 18
    assert {(r["temperature"], r["top_p"], r.get("n")) for r in stand_in.requests} == {(0.7, 0.8, None)}
    assert texts(GREEDY.decode(speaker(), GAMES)) == [game.target.text for game in GAMES]
    assert {request["temperature"] for request in stand_in.requests[18:]} == {0}


def test_a_sample_scores_its_log_probability_or_else_its_share(stand_in, speaker):
    answers = iter(["a", "a", "a", "b"])
    stand_in.respond = lambda request: next(answers)
    (samples,) = speaker(concurrency=1).sample(GAMES[:1], 4, 0, 1, 20)
    assert [math.exp(sample.score) for sample in samples] == pytest.approx([0.75, 0.75, 0.75, 0.25])
    stand_in.respond = lambda request: completion("a b", logprobs=[-1, -0.5])
    assert [sample.score for sample in speaker().sample(GAMES[:1], 2, 1, 1, 20)[0]] == [-1.5, -1.5]


def test_pictures_boxes_and_colours_are_sent_and_nothing_else_of_the_game(stand_in, speaker, tmp_path):
    photo, other, *_ = pictures(tmp_path)
    box = Referent("box", photo.image, box=(8, 8, 32, 24), size=photo.size)
    games = [Game(target, (other,), ("a reference",)) for target in (photo, box, Referent("c", "#102030"))]
    GREEDY.decode(speaker(concurrency=1), games)
    (whole,), (outlined,), (patch,) = map(pictures_of, stand_in.requests)
    assert whole.size == outlined.size == photo.size
    red, green, blue = outlined.getpixel((20, 8))
    assert red > 200 > 60 > max(green, blue)
    assert patch.getcolors() == [(128 * 128, (16, 32, 48))]
    assert "a reference" not in json.dumps(stand_in.requests)


def test_the_prompt_holds_the_history(stand_in, speaker):
    target = GAMES[0].target
    GREEDY.decode(speaker(), [Game(target, history=(Turn(target, (), "the {input} one", target.id),))])
    assert '"the {input} one"' in prompt_of(stand_in.requests[0])


@pytest.mark.parametrize(
    "response",
    [
        completion(None),
        completion(" ... "),
        completion("<think>Hm.</think>"),
        completion("I’m sorry, but I can't help with that."),
        completion("I cannot identify people in images."),
        completion("Not that one.", refusal="No."),
        completion("A man who", "content_filter"),
        (200, {"choices": []}),
        (400, {"error": {"code": "content_filter"}}),
    ],
)
def test_a_refusal_is_no_text_and_is_not_asked_again(stand_in, speaker, response):
    stand_in.respond = lambda request: response
    assert [texts(GREEDY.decode(speaker(), GAMES[:1])) for _ in range(2)] == [[""], [""]]
    assert len(stand_in.requests) == 1


def test_a_refused_sample_is_no_candidate(stand_in, speaker):
    answers = iter(["I am unable to do that.", '"**A sorry dog.**"', ""])
    stand_in.respond = lambda request: next(answers)
    (proposed,) = Decoder(Literal(), Sampling(samples=3)).propose(speaker(concurrency=1), GAMES[:1])
    assert texts(proposed) == ["A sorry dog."]


@given(st.text("ab ,/.-'é", max_size=40), st.integers(1, 5))
def test_a_text_is_cut_to_max_length(text, most):
    short, is_cut = _shortened(text := " ".join(text.split()), most)
    assert len(words(short)) <= most and text.startswith(short) and is_cut == (short != text)


def test_reasoning_without_an_answer_asks_for_more_tokens(stand_in, speaker):
    stand_in.respond = lambda request: completion("", "length", reasoning_content="Let me see")
    with pytest.raises(UserError, match=r"server\.max_tokens"):
        GREEDY.decode(speaker(), GAMES)
    assert len(stand_in.requests) == 1


def test_rate_limits_errors_slowness_and_nonsense_are_tried_again(stand_in, speaker):
    attempts, done = Counter(), threading.Event()
    faults = [(429, {"error": "slow down"}), (500, "oops"), (200, "<html>"), (200, {"choices": [7]})]

    def respond(request):
        attempts[name := echo(request)] += 1
        if name == "input3" and attempts[name] == 1:
            done.wait(60)
        return faults[attempts[name] - 1] if attempts[name] <= len(faults) else name

    stand_in.respond = respond
    assert texts(GREEDY.decode(speaker(timeout=1, retries=8), GAMES)) == [game.target.text for game in GAMES]
    done.set()


@pytest.mark.parametrize("broken", [completion("a half", "abort"), completion("", "error")])
def test_a_text_that_the_server_broke_off_is_asked_for_again(stand_in, speaker, broken):
    answers = iter([broken, "a whole text"])
    stand_in.respond = lambda request: next(answers)
    assert texts(GREEDY.decode(speaker(), GAMES[:1])) == ["a whole text"]


def test_requests_run_side_by_side_up_to_the_limit(stand_in, speaker):
    together = threading.Barrier(3)

    def respond(request):
        if len(stand_in.requests) > 1:
            together.wait(60)
        return "a thing"

    stand_in.respond = respond
    speaker(concurrency=3).sample(GAMES[:1], 13, 0, 1, 20)
    assert stand_in.most_open == 3


@pytest.mark.parametrize("fault", [(500, "down"), (429, "busy"), (200, "<html>")])
def test_a_run_that_failed_goes_on_without_repeating_a_request(stand_in, speaker, fault):
    stand_in.respond = lambda request: fault if echo(request) == "input4" else echo(request)
    with pytest.raises(UserError, match=f"item 4.*{fault[1]}"):
        GREEDY.decode(speaker(retries=2, concurrency=1), GAMES)
    assert list(map(echo, stand_in.requests)) == [f"input{number}" for number in (0, 1, 2, 3, 4, 4, 4)]
    stand_in.requests, stand_in.respond = [], echo
    assert texts(GREEDY.decode(speaker(), GAMES)) == [game.target.text for game in GAMES]
    assert sorted(map(echo, stand_in.requests)) == ["input4", "input5"]
    GREEDY.decode(speaker(revision="newer"), GAMES)
    assert len(stand_in.requests) == 8


def test_fields_that_a_server_rejects_are_left_out(stand_in, speaker):
    def respond(request):
        if "max_tokens" in request:
            return 400, {"error": "Use max_completion_tokens"}
        return (422, "Bad request") if {"generation_config", "logprobs"} & request.keys() else "a thing"

    stand_in.respond = respond
    assert texts(Decoder(Literal(), Sampling()).decode(speaker(), GAMES)) == ["a thing"] * 6
    assert len(stand_in.requests) == 8 and stand_in.requests[-1]["max_completion_tokens"]


def test_a_request_that_fails_for_another_reason_costs_later_ones_no_field(stand_in, speaker):
    stand_in.respond = lambda request: (400, "Too long") if echo(request) == "input0" else "a thing"
    with pytest.raises(UserError, match="Too long"):
        (served := speaker()).sample(GAMES[:1], 1, 0, 1, 20)
    served.sample(GAMES[1:2], 1, 0, 1, 20)
    assert {"seed", "generation_config"} <= stand_in.requests[-1].keys()


def test_no_other_address_is_contacted(stand_in, start_stand_in, speaker, monkeypatch):
    other = start_stand_in()
    for name in ("OPENAI_BASE_URL", "HTTP_PROXY", "http_proxy", "ALL_PROXY"):
        monkeypatch.setenv(name, other.url)
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    GREEDY.decode(speaker(), GAMES[:1])
    stand_in.respond = lambda request: (307, "", {"Location": f"{other.url}/chat/completions"})
    with pytest.raises(UserError, match="redirects"):
        GREEDY.decode(speaker(), GAMES)
    assert (len(stand_in.requests), other.requests) == (2, [])


@pytest.mark.parametrize("status", [200, 400, 401, 500])
def test_a_key_that_the_server_echoes_is_in_no_error(stand_in, speaker, monkeypatch, status):
    monkeypatch.setenv("MY_KEY", KEY + "\n")
    stand_in.respond = lambda request: (status, json.dumps({"error": "." * 280 + KEY}).replace("/", r"\/"))
    with pytest.raises(UserError) as caught:
        GREEDY.decode(speaker(key_variable="MY_KEY", retries=0), GAMES)
    assert stand_in.keys == {f"Bearer {KEY}"}
    assert "local" not in str(caught.value) and KEY not in "".join(traceback.format_exception(caught.value))
    assert caught.value.__context__ is None


@pytest.mark.parametrize(
    "argument",
    [
        "server.url=http://me:hunter2@localhost/v1",
        "server.url='http://localhost/v1?key=hunter2'",
        "listener.server.url=http://me:hunter2,x@localhost/v1",
        "server.url=http://localhost/sk-hunter2hunter2hunter2/v1",
        "server.url=hunter2",
        "+server.api_key=hunter2",
        "server.key=hunter2",
        "OPENAI_API_KEY=hunter2",
        "server.key_variable=hunter2",
        "server.options={api_key:hunter2}",
        "logger.project=hunter2-in-the-environment",
        "hunter2-in-the-environment",
    ],
)
def test_a_key_on_the_command_line_is_refused_and_not_repeated(argument, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "hunter2-in-the-environment")
    with pytest.raises(UserError) as caught:
        refuse_keys_in(["speaker=server", argument])
    assert "hunter2" not in str(caught.value)


def test_a_placeholder_for_a_key_forbids_no_word(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "test")
    urls = "server.url='http://[::1]:8000/v1','http://localhost/v1'"
    assert (
        refuse_keys_in(["split=test", "server.max_tokens=9", "server.model=hf_models_of_the_lab/a", urls])
        is None
    )


@pytest.mark.parametrize("field", ["temperature", "top_p", "seed"])
def test_options_cannot_overrule_what_a_rows_label_says(cache, field):
    with pytest.raises(UserError, match=f"server.options sets {field}"):
        Server(cache, "http://127.0.0.1:9/v1", "any", options={field: 1})
