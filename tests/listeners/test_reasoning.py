"""The listeners that reason about a speaker, against their formulas written out."""

import math
from dataclasses import replace

import numpy as np
import pytest

from pragdiv.decoding.decoder import Decoder
from pragdiv.decoding.rules import Literal
from pragdiv.decoding.sampling import Sampling
from pragdiv.decoding.truncations import TopK
from pragdiv.games import Game, Referent, Turn
from pragdiv.listeners import reasoning
from pragdiv.listeners.base import RankingListener
from pragdiv.listeners.reasoning import Bayes, Pragmatic
from pragdiv.speakers.base import TextSpeaker
from pragdiv.vocabulary import END
from tests.decoding.test_steering import vector
from tests.decoding.world import World

TEXTS = ["w1", "W2, w3!", "w4 unheard w4", "w5 w0 w7 w2", "w9"]


class Literally(RankingListener):
    name, digest, logit_scale = "random", "literal", 0.7

    def embed_referents(self, referents):
        return np.array([vector(referent.image) for referent in referents])

    def embed_texts(self, texts, keep=True):
        return np.array([vector(text) for text in texts])


def patch(number):
    return Referent(number, f"hsl({number},50%,50%)", number)


GAMES = [Game(patch(10 * n), tuple(patch(10 * n + k) for k in range(1, 2 + n % 3))) for n in range(5)]


def normalised(values):
    return np.array(values) / sum(values)


def l1(world, game, text):
    tokens = (*world.speaker.vocabulary.encode(text), END)
    return normalised([world.oracle.likelihood(referent, tokens) for referent in game.referents])


def l0(game, text):
    return normalised([math.exp(0.7 * vector(text) @ vector(r.image)) for r in game.referents])


def beliefs(listener, games=GAMES, texts=TEXTS):
    return [np.exp(verdict.log_probs) for verdict in listener.judge(games, texts)]


def test_bayes_is_the_speakers_probability_normalised_over_the_referents(runtime, monkeypatch):
    monkeypatch.setattr(reasoning, "GAMES_AT_ONCE", 2)
    world = World()
    for game, text, found in zip(GAMES, TEXTS, beliefs(Bayes("bayes", world.speaker, runtime)), strict=True):
        assert found == pytest.approx(l1(world, game, text), abs=1e-5)


@pytest.mark.parametrize(("bayes", "rsa", "alpha"), [(0, 0, 1), (1, 0, 1), (0, 1, 0.5), (0.3, 0.9, 2)])
def test_the_pragmatic_listener_blends_l0_l1_and_l2(runtime, bayes, rsa, alpha):
    world, sampler = World(), Decoder(Literal(), Sampling(samples=3, max_length=4))
    listener = Pragmatic(
        "pragmatic", world.speaker, runtime, Literally(), sampler, 1 - bayes - rsa, bayes, rsa, alpha
    )
    for game, text, found in zip(GAMES, TEXTS, beliefs(listener), strict=True):
        drawn = sampler.propose(world.speaker, [Game(referent) for referent in game.referents])
        options = [text, *(world.speaker.text(one.tokens) for samples in drawn for one in samples)]
        s1 = l0(game, text) ** alpha / sum(l0(game, option) ** alpha for option in options)
        blend = l0(game, text) ** (1 - bayes - rsa) * l1(world, game, text) ** bayes * normalised(s1) ** rsa
        assert found == pytest.approx(normalised(blend), abs=1e-5)


def test_the_place_of_the_target_says_nothing_and_twins_tie(runtime):
    sampler = Decoder(Literal(), Sampling(samples=3, max_length=4))
    listener = Pragmatic("pragmatic", World().speaker, runtime, Literally(), sampler, 0.2, 0.3, 0.5, 1)
    turned = [Game(game.referents[-1], game.referents[-2::-1]) for game in GAMES]
    for first, second in zip(beliefs(listener), beliefs(listener, turned), strict=True):
        assert first == pytest.approx(second[::-1], abs=1e-5)
    twins = [Game(game.target, (replace(game.target, id="twin"),)) for game in GAMES]
    assert not any(verdict.correct or verdict.choice for verdict in listener.judge(twins, TEXTS))


def test_bayes_asks_a_speaker_of_whole_texts_about_each_referent_in_its_game(runtime):
    class Echo(TextSpeaker):
        digest = "echo"

        def log_likelihoods(self, games, texts):
            return [0.0 if game.target.id == game.history[-1].target.id else -5.0 for game in games]

    first, twin = patch(1), replace(patch(1), id="twin")
    games = [Game(first, (twin,), id=r.id, history=(Turn(r, (), "that"),)) for r in (first, twin)]
    verdicts = Bayes("bayes", Echo(), runtime).judge(games, ["the same again"] * 2)
    assert [verdict.choice for verdict in verdicts] == [1, "twin"]


def test_other_speakers_samplers_and_histories_are_not_given_the_stored_answers(runtime):
    def stored_after(seed=0, alpha=1, history=(), plausibility=0.0, **options):
        world = World(seed=seed)
        world.speaker.digest = str(seed)
        sampler = Decoder(Literal(), Sampling(**{"samples": 3, "max_length": 4} | options), plausibility)
        listener = Pragmatic("pragmatic", world.speaker, runtime, Literally(), sampler, 0.2, 0.3, 0.5, alpha)
        beliefs(listener, [replace(game, history=history) for game in GAMES])
        return [len(list(runtime.cache.root.glob(f"{kind}/*"))) for kind in ("likelihoods", "alternatives")]

    assert stored_after() == stored_after() == [1, 1]
    assert stored_after(seed=1) == [2, 2]
    assert stored_after(history=(Turn(patch(1), (patch(2),), "w1"),)) == [3, 3]
    changes = {"samples": 5, "temperature": 2, "truncation": TopK(2), "plausibility": 0.1, "alpha": 2}
    for count, (key, value) in enumerate(changes.items(), 4):
        assert stored_after(**{key: value}) == [3, count], key
