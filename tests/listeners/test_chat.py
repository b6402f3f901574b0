import itertools
import math
import random
import re
from dataclasses import replace

import numpy as np
import pytest

from pragdiv.api import Lab
from pragdiv.errors import UserError
from pragdiv.games import Game, Referent, Turn
from pragdiv.listeners.chat import ServedChat, named_place
from pragdiv.listeners.memory import Remembering
from pragdiv.runtime.server import Reply, Server
from tests.servers import pictures_of, prompt_of

COLOURS = {"red": "#ff0000", "green": "#008000", "blue": "#0000ff", "white": "#ffffff"}
PATCHES = [Referent(name, colour) for name, colour in COLOURS.items()]
GAMES = [Game(target, tuple(other for other in PATCHES if other != target)) for target in PATCHES]


@pytest.fixture
def listener(stand_in, runtime):
    return ServedChat("chat", Server(runtime.cache, stand_in.url, "stand-in"), runtime, None, "box")


def look(request):
    """The letter of the patch whose name is in the text, or else the first."""
    shown = ["#" + bytes(picture.getpixel((0, 0))).hex() for picture in pictures_of(request)]
    text = re.search('"(.*)"', prompt_of(request))[1]
    return "ABCD"[shown.index(COLOURS[text])] if text in COLOURS else "A"


def test_each_option_stands_in_each_place_once_whichever_is_the_target(listener, stand_in):
    stand_in.respond = look
    verdicts = listener.judge(GAMES, ["blue"] * 4)
    assert [(verdict.choice, verdict.correct) for verdict in verdicts] == [
        ("blue", name == "blue") for name in COLOURS
    ]
    assert math.exp(verdicts[2].log_probs[0]) == pytest.approx(0.9, abs=1e-5)
    shown = [[picture.getpixel((0, 0)) for picture in pictures_of(request)] for request in stand_in.requests]
    assert len(shown) == 4 and all(len(set(place)) == 4 for place in zip(*shown, strict=True))
    assert listener.diagnostics(GAMES, ["blue"] * 4) == {"position_bias": [0] * 4, "nonsense": [0] * 4}
    assert len(stand_in.requests) == 4


def test_a_model_that_always_takes_the_first_place_is_at_chance_and_its_bias_shows(listener, stand_in):
    stand_in.respond = lambda request: "A"
    assert sum(verdict.correct for verdict in listener.judge(GAMES, list(COLOURS))) == 1
    assert listener.diagnostics(GAMES, list(COLOURS))["position_bias"] == [75] * 4


def test_one_right_answer_outweighs_a_liking_for_the_first_place(listener, stand_in):
    stand_in.respond = lambda request: "D" if look(request) == "D" else "A"
    assert all(verdict.correct for verdict in listener.judge(GAMES, list(COLOURS)))


def test_nonsense_is_counted_and_is_no_vote_and_an_empty_text_is_not_asked_about(listener, stand_in):
    stand_in.respond = lambda request: "C" if look(request) == "C" else "A banana, I think"
    games, texts = GAMES[:3], ["red", "pink", ""]
    assert [verdict.choice for verdict in listener.judge(games, texts)] == ["red", None, None]
    assert listener.diagnostics(games, texts) == {
        "position_bias": [-25, None, None],
        "nonsense": [75, 100, None],
    }
    assert len(stand_in.requests) == 8


def test_scores_do_not_depend_on_the_target_or_the_order_of_the_distractors(listener, stand_in):
    stand_in.respond = lambda request: random.Random(str(request)).choice("ABCDE")
    referents = [*PATCHES[:3], Referent("red again", COLOURS["red"])]
    orders = list(itertools.permutations(referents))
    scored = listener.logits([Game(first, tuple(rest)) for first, *rest in orders], [["it", "that"]] * 24)
    aligned = [
        logits[:, [order.index(r) for r in referents]] for order, logits in zip(orders, scored, strict=True)
    ]
    assert all(np.array_equal(logits, aligned[0]) for logits in aligned)


def test_it_takes_memory_without_further_requests(listener, stand_in):
    stand_in.respond = look
    games = [replace(game, history=(Turn(game.target, game.distractors, "my favourite"),)) for game in GAMES]
    assert all(verdict.correct for verdict in Remembering(listener).judge(games, ["favourite"] * 4))
    assert len(stand_in.requests) == 4


def test_too_many_options_are_refused_before_any_request(listener, stand_in):
    target, *others = (Referent(number, text=str(number)) for number in range(27))
    with pytest.raises(UserError, match="up to 26 options"):
        listener.judge([GAMES[0], Game(target, tuple(others))], ["red", "one"])
    assert not stand_in.requests


@pytest.mark.parametrize(
    ("text", "place"),
    [
        *((text, 1) for text in ("B", " b.", "**B**", "(B)", "Option B", "Answer: B", "2", "Image 2.")),
        ("I think it is B.", 1),
        ("B\n\nOption A has no dog.", 1),
        ("A dog is only in option B", 1),
        ("Option A is a cat and C is a fox, so the answer is B.", 1),
        ("<think>A or C?</think>B", 1),
        ("A is the one", 0),
        *(
            (text, None)
            for text in ("", "E", "0", "5", "A or B", "A dog", "I cannot tell", "A T-shirt", "ABBA")
        ),
    ],
)
def test_the_option_that_an_answer_names(text, place):
    assert named_place(Reply(text), 4) == place


def test_an_answer_that_was_cut_while_it_listed_the_options_names_none():
    assert named_place(Reply("Let us see. Option A shows a", is_cut=True), 4) is None


def test_the_bias_is_a_score_and_a_model_that_judges_its_own_texts_is_marked(tmp_path, stand_in):
    stand_in.respond = lambda request: look(request) if len(pictures_of(request)) > 1 else "red"
    lab = Lab(
        output_root=tmp_path, speaker="server", listener="chat", metrics=["informativity"], **stand_in.options
    )
    said = lab.decode(GAMES, "greedy")
    scores = lab.score(GAMES, said, self_judging=True)
    assert [scores[key] for key in ("accuracy", "position_bias", "nonsense", "listener_steered")] == [
        25,
        0,
        0,
        True,
    ]
    assert lab.score(GAMES, said, **{"listener.server.model": "other"})["listener_steered"] is False
    assert stand_in.requests[-1]["model"] == "other"
    with pytest.raises(UserError, match="cannot score a given text"):
        lab.score(GAMES, said, listener="bayes")


def test_a_served_guide_chooses_among_a_servers_samples(tmp_path, stand_in):
    def respond(request):
        return look(request) if len(pictures_of(request)) > 1 else ["", *COLOURS][next(turns) % 5]

    turns, stand_in.respond = itertools.count(), respond
    lab = Lab(output_root=tmp_path, speaker="server", **stand_in.options | {"server.concurrency": 1})
    said = lab.decode(GAMES, "rerank", guide="chat", samples=5)
    assert [utterance.text for utterance in said] == list(COLOURS)
