from dataclasses import replace
from math import log

import numpy as np
import pytest
import torch
from scipy.special import log_softmax, logsumexp

from pragdiv.decoding.beam import Beam
from pragdiv.decoding.control import NEUTRAL, ContextFreeSuppressor
from pragdiv.decoding.decoder import Decoder
from pragdiv.decoding.rules import EmitterSuppressor, Literal, RationalSpeechActs
from pragdiv.decoding.sampling import Sampling
from pragdiv.decoding.truncations import Nucleus
from pragdiv.games import Game
from tests.decoding import oracle
from tests.decoding.world import World, games, grid, referent

P = [[0.5, 0.3, 0.2], [0.1, 0.6, 0.3], [0.4, 0.1, 0.5]]  # the target, then two distractors
SEARCHES = [Beam(), Beam(1), Sampling(), Sampling(Nucleus(0.8), 0.7)]


def score(rule, belief=(1, 1, 1)):
    return rule.score(torch.tensor([P]).log(), torch.tensor([belief]).log())[0]


def test_es_is_the_papers_sum_divided_by_the_number_of_distractors():
    papers = [
        log(0.5**2 / (0.1 * 0.4) ** 0.7),
        log(0.3**2 / (0.6 * 0.1) ** 0.7),
        log(0.2**2 / (0.3 * 0.5) ** 0.7),
    ]
    assert (2 * score(EmitterSuppressor(0.3))).tolist() == pytest.approx(papers, abs=1e-6)


def test_rsa_by_hand():
    # Each column of P sums to 1, so L0 is the target's row and S1 is its cube, renormalised.
    expected = [0.125 / 0.16, 0.027 / 0.16, 0.008 / 0.16]
    assert score(RationalSpeechActs(2), (0.5, 0.25, 0.25)).exp().tolist() == pytest.approx(expected)


def test_rsa_with_a_carried_belief_by_hand():
    utility = np.array([0.5 * 0.25 / 0.375, 0.3 * 0.15 / 0.325, 0.2 * 0.1 / 0.3])
    found = score(RationalSpeechActs(1, carry_belief=True), (0.5, 0.25, 0.25))
    assert found.exp().tolist() == pytest.approx(utility / utility.sum())


def test_rsa_softmax_follows_the_papers_code():
    world, played = World(), games(6, [1, 2, 4])
    decoder = Decoder(RationalSpeechActs(5, softmax_of_probabilities=True), Beam(1, 6))
    for game, (found,) in zip(played, decoder.propose(world.speaker, played), strict=True):
        tokens, total = oracle.beam(world.scorer(oracle.rsa(5, softmax_of_probabilities=True), game), 1, 6)[0]
        assert (found.tokens, found.score) == (tokens, pytest.approx(total, abs=1e-4))


@pytest.mark.parametrize("alpha", [0, 0.5, 1000])
@pytest.mark.parametrize("carry_belief", [False, True])
@pytest.mark.parametrize("spread", [1, 100])
def test_rsa_survives_probabilities_too_small_for_float32(alpha, carry_belief, spread):
    torch.manual_seed(0)
    log_probs, evidence = (spread * torch.randn(6, 4, 30)).log_softmax(dim=2), -3 * spread * torch.rand(6, 4)
    joint = log_probs.double().numpy() + carry_belief * evidence.double().numpy()[:, :, None]
    listener = joint[:, 0] - logsumexp(joint, axis=1)
    expected = log_softmax(log_probs[:, 0].numpy() + alpha * listener, axis=1)
    found = RationalSpeechActs(alpha, carry_belief).score(log_probs, evidence)
    exact = carry_belief | (listener > -88)
    np.testing.assert_allclose(found[exact], expected[exact], rtol=1e-4, atol=1e-4 * (1 + alpha))
    assert found.isfinite().all() and (found[~exact] < -60).all()


@pytest.mark.parametrize(
    "rule", [EmitterSuppressor(), RationalSpeechActs(1, True), RationalSpeechActs(1, False, True)], ids=str
)
@pytest.mark.parametrize("referents", [2, 3])
def test_a_rule_leaves_its_input_unchanged(rule, referents):
    given = torch.tensor([P[:referents]]).log(), -torch.ones(1, referents)
    copies = [part.clone() for part in given]
    rule.score(*given)
    assert all(map(torch.equal, given, copies))


@pytest.mark.parametrize("search", SEARCHES, ids=str)
def test_neutral_settings_and_no_distractors_give_the_literal_text(search):
    world, played = World(), games(24)
    literal = world.tokens(Decoder(Literal(), search), played)
    for rule in (EmitterSuppressor(1), RationalSpeechActs(0), RationalSpeechActs(0, carry_belief=True)):
        assert world.tokens(Decoder(rule, search), played) == literal
    alone = [Game(game.target) for game in played]
    for rule in (EmitterSuppressor(0.3), RationalSpeechActs(5), RationalSpeechActs(5, False, True)):
        assert world.tokens(Decoder(rule, search), alone) == literal
        assert world.tokens(Decoder(rule, search), played) != literal


@pytest.mark.parametrize("rule", [EmitterSuppressor(0.3), RationalSpeechActs(5, carry_belief=True)], ids=str)
def test_the_order_of_distractors_changes_no_bit(rule):
    speaker, played, decoder = World().speaker, games(8, [4]), Decoder(rule, Beam())
    reordered = [replace(game, distractors=game.distractors[::-1]) for game in played]
    assert decoder.propose(speaker, reordered) == decoder.propose(speaker, played)


@pytest.mark.parametrize("rule", [Literal(), EmitterSuppressor(0.3), RationalSpeechActs(5, True)], ids=str)
@pytest.mark.parametrize("search", SEARCHES, ids=str)
def test_batching_and_order_change_no_text(rule, search):
    world, played, decoder = World(), games(12), Decoder(rule, search)
    together = decoder.decode(world.speaker, played)
    assert [said.id for said in together] == [game.id for game in played]
    assert [decoder.decode(world.speaker, [game])[0] for game in played] == together
    assert decoder.decode(world.speaker, played[::-1])[::-1] == together
    world.speaker.rows_per_batch = 12  # less than the largest game needs
    assert decoder.decode(world.speaker, played) == together


@pytest.mark.parametrize("search", SEARCHES, ids=str)
def test_a_plausibility_of_1_leaves_only_the_literal_speakers_first_choice(search):
    world, played = World(), games(12)
    world.network.to_logits.bias[0] = 25  # the mask is measured against the best token that is allowed
    greedy = world.tokens(Decoder(Literal(), Beam(1)), played)
    assert world.tokens(Decoder(EmitterSuppressor(0), search, plausibility=1), played) == greedy


def test_the_control_suppresses_a_blank_picture_whatever_the_distractors():
    world, played, decoder = World(), games(8), Decoder(ContextFreeSuppressor(0.4), Beam(3, 6))
    scorers = [world.scorer(oracle.es(0.4), Game(game.target, (NEUTRAL,))) for game in played]
    assert world.tokens(decoder, played) == [oracle.beam(scores, 3, 6)[0][0] for scores in scorers]
    assert not decoder.uses_distractors


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_the_control_prefers_the_training_average(precision):
    world, played, average = World(precision=precision), games(8), referent(99)
    values, summaries = world.speaker.weights.project(grid(average)[None], torch.empty(1, 0))
    world.network.average_values.copy_(values[0])
    world.network.average_summary.copy_(summaries[0])
    against_average = [Game(game.target, (average,)) for game in played]
    expected = world.tokens(Decoder(EmitterSuppressor(0.4), Beam()), against_average)
    assert world.tokens(Decoder(ContextFreeSuppressor(0.4), Beam()), played) == expected
