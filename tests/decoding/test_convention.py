"""A speaker of whole texts and a guide that counts words, in games about three animals."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pragdiv.decoding.convention import Convention, reductions
from pragdiv.decoding.decoder import Decoder
from pragdiv.decoding.rules import Literal
from pragdiv.decoding.sampling import Sampling
from pragdiv.errors import UserError
from pragdiv.games import Game, Referent, Turn
from pragdiv.listeners.base import ScoringListener
from pragdiv.speakers.base import ScoredText, TextSpeaker
from pragdiv.text import words
from tests.decoding.world import World, games

DOG = Referent("dog", text="shaggy brown dog chasing red ball")
CAT = Referent("cat", text="sleek black cat watching tiny bird")
FOX = Referent("fox", text="young grey fox crossing frozen lake")
FIRST = Game(DOG, (CAT, FOX))


class Prefixer(TextSpeaker):
    """Says each beginning of its target's text, and has no `log_likelihoods`, as a server has none."""

    def sample(self, games, count, seed, temperature, max_length):
        said = [game.target.text.split() for game in games]
        return [[ScoredText(" ".join(each[: n + 1]), -n) for n in range(count)] for each in said]


class Overlap(ScoringListener):
    def logits(self, games, texts, keep=False):
        return [
            np.array([[3.0 * len({*words(t)} & {*words(r.text)}) for r in game.referents] for t in said])
            for game, said in zip(games, texts, strict=True)
        ]


def decoder(**settings):
    return Convention(
        Decoder(Literal(), Sampling(samples=6)), Overlap(), **{"word_cost": 0.04, "retention": 0.9} | settings
    )


def lengths(repetitions=6, missed=(), partners=None, **settings):
    history, found = (), []
    for repetition, partner in enumerate(partners or [None] * repetitions):
        [said] = decoder(**settings).decode(Prefixer(), [replace(FIRST, history=history, partner=partner)])
        history += (Turn(DOG, (CAT, FOX), said.text, "cat" if repetition in missed else "dog", partner),)
        found.append(len(words(said.text)))
    return found


def test_texts_shorten_and_never_grow_while_the_partner_understands():
    found = lengths()
    assert found == sorted(found, reverse=True) and found[-1] <= found[0] / 2


@pytest.mark.parametrize("settings", [{"retention": 0}, {"word_cost": 0}, {"missed": range(6)}], ids=str)
def test_nothing_shortens_without_a_memory_a_cost_or_a_success(settings):
    assert len(set(lengths(**settings))) == 1


def test_a_miss_delays_the_shortening():
    assert lengths(missed=[0]) == [lengths()[0], *lengths()[:-1]]


def test_a_text_that_failed_may_be_repeated_but_is_not_reduced():
    game = replace(FIRST, history=(Turn(DOG, (CAT, FOX), "the big pet", "cat"),))
    assert [candidate.text for candidate in decoder().candidates(game, [])] == ["the big pet"]


def test_the_speaker_proposes_from_the_turns_that_did_not_fail():
    class Recording(Prefixer):
        def sample(self, games, *settings):
            self.heard = [turn.text for turn in games[0].history]
            return super().sample(games, *settings)

    history = tuple(Turn(DOG, (CAT,), str(choice), choice) for choice in ("dog", "cat", None))
    decoder().decode(speaker := Recording(), [replace(FIRST, history=history)])
    assert speaker.heard == ["dog", "None"]


def test_a_new_partner_starts_afresh_and_an_earlier_one_does_not():
    steady = lengths()
    assert lengths(partners="aaabbba") == [*steady[:3], *steady[:3], steady[3]]


def test_what_was_said_of_other_referents_shortens_nothing():
    history = (Turn(CAT, (DOG, FOX), CAT.text, "cat"),) * 5
    first, later = decoder().decode(Prefixer(), [FIRST, replace(FIRST, history=history)])
    assert first.text == later.text


def test_the_utility_is_the_formula():
    convention, texts = decoder(alpha=2, word_cost=0.1, doubt=0.5, retention=0.8), ["the dog", "brown ball"]
    game = replace(FIRST, history=(Turn(DOG, (CAT, FOX), "the dog", "dog"),))
    one, two = (math.exp(1.5 * n) / (math.exp(1.5 * n) + 2) for n in (1, 2))
    successes = [0.8 + 0.2 * (0.75 * one + 0.25 / 3), 0.75 * two + 0.25 / 3]
    found = convention.utilities(game, texts, Overlap().logits([game], [texts])[0])
    assert found == pytest.approx([2 * math.log(success) - 0.2 for success in successes])


def test_a_name_that_the_partner_has_heard_for_a_distractor_is_avoided():
    history = (Turn(DOG, (CAT,), "Rex the rascal", "dog"), Turn(CAT, (DOG,), "rascal", "cat"))
    [said] = decoder(word_cost=1).decode(Prefixer(), [replace(FIRST, history=history)])
    assert "rascal" not in said.text


def test_reductions_keep_a_negation_with_what_it_negates():
    expected = ["A man, with no hat", "man", "man, with no hat", "man, no hat", "no hat"]
    assert reductions(expected[0], 20) == expected


@given(st.lists(st.sampled_from(["a", "dog", "not", "red,", "and/or", "?", "Ünï"])), st.integers(1, 5))
def test_a_reduction_keeps_the_order_of_the_words_and_the_limit(pieces, max_length):
    for reduction in reductions(" ".join(pieces), max_length):
        remaining = iter(words(" ".join(pieces)))
        assert all(word in remaining for word in words(reduction)) and len(words(reduction)) <= max_length


def test_a_speaker_of_tokens_gives_the_same_texts_in_any_batch():
    class Blind(ScoringListener):
        def logits(self, games, texts, keep=False):
            return [np.zeros((len(said), len(g.referents))) for g, said in zip(games, texts, strict=True)]

    speaker, convention = (
        World().speaker,
        Convention(Decoder(Literal(), Sampling(samples=4)), Blind(), retention=1),
    )
    played = [replace(g, history=(Turn(g.target, g.distractors, "big old pet"),)) for g in games(8)]
    together = convention.decode(speaker, played)
    assert together == [convention.decode(speaker, [game])[0] for game in played]
    assert any("pet" in said.text for said in together)


def test_an_empty_mention_is_no_candidate():
    game = replace(FIRST, history=(Turn(DOG, (CAT, FOX), "", "dog"), Turn(DOG, (CAT, FOX), "?", "dog")))
    assert decoder(word_cost=100).decode(Prefixer(), [game])[0].text == "shaggy"


@pytest.mark.parametrize("key", ["alpha", "word_cost", "doubt", "retention"])
def test_a_bad_value_is_refused_by_its_key(key):
    with pytest.raises(UserError, match=f"^{key}=-1 "):
        decoder(**{key: -1})
