import math
from collections import Counter

import pytest

from pragdiv.decoding.beam import Beam
from pragdiv.decoding.control import ContextFreeSuppressor
from pragdiv.decoding.decoder import Decoder
from pragdiv.decoding.guided import GuidedBeam
from pragdiv.decoding.human import Human
from pragdiv.decoding.rerank import Reranker
from pragdiv.decoding.rules import EmitterSuppressor, Literal, RationalSpeechActs
from pragdiv.decoding.sampling import Sampling
from pragdiv.decoding.truncations import MinP, Nucleus, TopK, Typical
from pragdiv.errors import UserError
from pragdiv.games import Game
from tests.decoding.world import referent

REFUSED = [
    ("lambda", EmitterSuppressor, [-0.1, 1.1]),
    ("lambda", ContextFreeSuppressor, [-0.1, 1.1]),
    ("alpha", RationalSpeechActs, [-1, 1001, math.inf, True]),
    ("carry_belief", lambda value: RationalSpeechActs(1, value), [1]),
    ("rsa_softmax", lambda value: RationalSpeechActs(1, False, value), [1]),
    ("beam_width", Beam, [0, 2.5, 1001]),
    ("max_length", lambda value: Beam(5, value), [0, 201]),
    ("max_length", lambda value: Sampling(max_length=value), [0, 201]),
    ("temperature", lambda value: Sampling(temperature=value), [0, -1, 1001]),
    ("samples", lambda value: Sampling(samples=value), [0, 1001]),
    ("k", TopK, [0, 1.5]),
    ("p", Nucleus, [0, 1.1]),
    ("p", Typical, [0, 1.1]),
    ("min_p", MinP, [-0.1, 1.1]),
    ("plausibility", lambda value: Decoder(Literal(), Beam(), value), [-0.1, 1.1]),
    ("word_cost", lambda value: Decoder(Literal(), Beam(), word_cost=value), [-0.1, 101]),
    ("allow_unknown", lambda value: Decoder(Literal(), Beam(), 0, value), [1]),
    ("guide_weight", lambda value: Reranker(Decoder(Literal(), Beam()), None, value), [-0.1, 1.1]),
    ("guide_weight", lambda value: GuidedBeam(guide=None, weight=value), [-0.1, 1.1]),
    ("candidates", lambda value: GuidedBeam(5, guide=None, candidates=value), [4, 1001]),
]


@pytest.mark.parametrize(("key", "make", "values"), REFUSED, ids=[key for key, *_ in REFUSED])
def test_a_bad_value_is_refused_by_its_key(key, make, values):
    for value in [*values, math.nan, "0,5", None]:
        with pytest.raises(UserError, match=f"^{key}={value} .* Give "):
            make(value)


def test_carry_belief_and_rsa_softmax_exclude_each_other():
    with pytest.raises(UserError, match="rsa_softmax=false"):
        RationalSpeechActs(1, carry_belief=True, softmax_of_probabilities=True)


def test_the_human_row_draws_a_reference_by_seed_and_id():
    played = [Game(referent(number), (), ("a", "b", "c")) for number in range(300)]
    said = Human(0).decode(None, played)
    assert Human(0).decode(None, played[::-1])[::-1] == said != Human(1).decode(None, played)
    assert Counter(one.text for one in said) == pytest.approx({"a": 100, "b": 100, "c": 100}, abs=25)


def test_the_human_row_names_an_item_without_references():
    with pytest.raises(UserError, match="such as 7"):
        Human().decode(None, [Game(referent(7))])
