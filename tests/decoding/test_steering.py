import numpy as np
import pytest
from scipy.special import log_softmax

from pragdiv.decoding import rerank
from pragdiv.decoding.beam import Beam
from pragdiv.decoding.decoder import Decoder
from pragdiv.decoding.guided import GuidedBeam
from pragdiv.decoding.rerank import Reranker
from pragdiv.decoding.rules import EmitterSuppressor, Literal
from pragdiv.decoding.sampling import Sampling
from pragdiv.games import seed_of
from pragdiv.listeners.base import RankingListener
from tests.decoding import oracle
from tests.decoding.world import World, games


def vector(thing):
    return np.random.default_rng(seed_of(thing)).normal(size=4)


class RandomListener(RankingListener):
    logit_scale = 0.7

    def __init__(self):
        self.heard = []

    def embed_referents(self, referents):
        return np.array([vector(referent.id) for referent in referents], dtype=np.float32)

    def embed_texts(self, texts, keep=True):
        assert not keep, "Candidates must not fill the disk"
        self.heard += texts
        return np.array([vector(text) for text in texts], dtype=np.float32)


def merit_in(game, speaker, weight, fit=0):
    def merit(tokens, total):
        logits = [0.7 * vector(speaker.text(tokens)) @ vector(referent.id) for referent in game.referents]
        return (1 - weight) * total + weight * (log_softmax(logits)[0] + fit * logits[0])

    return merit


@pytest.mark.parametrize(("weight", "fit"), [(0, 0), (0.5, 0), (0.9, 0), (0.9, 2)])
def test_rerank_takes_the_best_mixture_among_the_finished_beam(weight, fit, monkeypatch):
    monkeypatch.setattr(rerank, "GAMES_AT_ONCE", 5)
    world, played = World(), games(12)
    expected = []
    for game in played:
        merit = merit_in(game, world.speaker, weight, fit)
        offered = oracle.beam(world.scorer(oracle.literal, game), 6, 5, finish_all=True)
        expected.append(max(offered, key=lambda one: merit(*one))[0])
    reranker = Reranker(Decoder(Literal(), Beam(6, 5, finish_all=True)), RandomListener(), weight, fit)
    assert world.tokens(reranker, played) == expected


def test_rerank_chooses_among_samples_whatever_the_batch():
    world, played, proposer = World(), games(8), Decoder(Literal(), Sampling(samples=7, max_length=6))
    reranker = Reranker(proposer, RandomListener(), 0.8)
    for game, tokens in zip(played, world.tokens(reranker, played), strict=True):
        (offered,), merit = proposer.propose(world.speaker, [game]), merit_in(game, world.speaker, 0.8)
        assert len(offered) == 7
        assert tokens == max(offered, key=lambda one: merit(one.tokens, one.score)).tokens


@pytest.mark.parametrize(
    ("rule", "formula"), [(Literal(), oracle.literal), (EmitterSuppressor(0.6), oracle.es(0.6))]
)
@pytest.mark.parametrize(("weight", "candidates", "plausibility"), [(0.5, 8, 0), (0.9, 30, 0), (1, 8, 0.3)])
def test_the_guided_beam_equals_the_plain_one(rule, formula, weight, candidates, plausibility):
    world, played = World(), games(12)
    expected = []
    for game in played:
        scores, merit = (
            world.scorer(formula, game, plausibility=plausibility),
            merit_in(game, world.speaker, weight),
        )
        expected.append(oracle.beam(scores, 3, 6, merit=merit, candidates=candidates)[0][0])
    search = GuidedBeam(3, 6, guide=RandomListener(), weight=weight, candidates=candidates)
    assert world.tokens(Decoder(rule, search, plausibility), played) == expected


def test_a_guide_without_weight_changes_nothing():
    world, played = World(), games(12)
    guided = Decoder(Literal(), GuidedBeam(guide=RandomListener(), weight=0))
    assert world.tokens(guided, played) == world.tokens(Decoder(Literal(), Beam()), played)
    assert guided.uses_distractors


def test_the_guide_hears_no_more_in_a_batch_than_one_game_at_a_time():
    world, played, together, alone = World(), games(12, [2]), RandomListener(), RandomListener()
    world.tokens(Decoder(Literal(), GuidedBeam(guide=together)), played)
    for game in played:
        world.tokens(Decoder(Literal(), GuidedBeam(guide=alone)), [game])
    assert all(together.heard.count(text) <= alone.heard.count(text) for text in set(together.heard))
