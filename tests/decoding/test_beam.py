import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pragdiv.decoding.beam import Beam
from pragdiv.decoding.decoder import Decoder
from pragdiv.decoding.rules import EmitterSuppressor, Literal, RationalSpeechActs, Rule
from pragdiv.decoding.truncations import top_k
from pragdiv.speakers.base import Lexicon
from pragdiv.text import spaced_words
from pragdiv.vocabulary import END, PAD, START, UNKNOWN
from tests.decoding import oracle
from tests.decoding.world import World, games

RULES = {
    "literal": (Literal(), oracle.literal),
    "es": (EmitterSuppressor(0.3), oracle.es(0.3)),
    "es at 0": (EmitterSuppressor(0), oracle.es(0)),
    "rsa": (RationalSpeechActs(5), oracle.rsa(5)),
    "carry_belief": (RationalSpeechActs(2, carry_belief=True), oracle.rsa(2, carry_belief=True)),
}
each_rule = pytest.mark.parametrize(("rule", "formula"), RULES.values(), ids=RULES)


def assert_same(candidates, expected):
    assert [candidate.tokens for candidate in candidates] == [tokens for tokens, _ in expected]
    assert [c.score for c in candidates] == pytest.approx([total for _, total in expected], abs=1e-3)


@given(
    st.sampled_from(list(RULES.values())),
    st.integers(0, 1000),
    st.integers(1, 6),
    st.integers(1, 8),
    st.sampled_from([0, 0.3]),
    st.booleans(),
)
def test_any_setting_equals_the_plain_beam(rules, seed, width, max_length, plausibility, allow_unknown):
    world, played = World(seed=seed), games(4)
    options = {"plausibility": plausibility, "allow_unknown": allow_unknown}
    found = Decoder(rules[0], Beam(width, max_length), **options).propose(world.speaker, played)
    for game, candidates in zip(played, found, strict=True):
        expected = oracle.beam(world.scorer(rules[1], game, **options), width, max_length)
        assert_same(candidates[:1], expected[:1])


@each_rule
@pytest.mark.parametrize("finish_all", [False, True])
def test_ended_hypotheses_keep_their_score_and_place(rule, formula, finish_all):
    world, played, compared = World(), games(24), 4 if finish_all else 1
    found = Decoder(rule, Beam(4, 7, finish_all)).propose(world.speaker, played)
    for game, candidates in zip(played, found, strict=True):
        expected = oracle.beam(world.scorer(formula, game), 4, 7, finish_all)
        assert_same(candidates[:compared], expected[:compared])
    assert len({len(candidates[0].tokens) for candidates in found}) > 1


@each_rule
def test_a_full_width_beam_equals_exhaustive_search(rule, formula):
    world, played = World(words=3, end_bias=-1), games(8)
    finished = Decoder(rule, Beam(120, 4, finish_all=True)).propose(world.speaker, played)
    stopped = world.tokens(Decoder(rule, Beam(120, 4)), played)
    for game, candidates, tokens in zip(played, finished, stopped, strict=True):
        scores = world.scorer(formula, game)
        totals = oracle.every_utterance(scores, range(4, 7), 4)
        assert {one.tokens: one.score for one in candidates} == pytest.approx(totals, abs=1e-3)
        assert candidates[0].tokens == max(totals, key=totals.get)
        # ES's scores can be positive, so stopping at the first ended leader may miss a later, better one.
        can_rise = isinstance(rule, EmitterSuppressor)
        assert tokens == (oracle.beam(scores, 120, 4)[0][0] if can_rise else candidates[0].tokens)


@each_rule
def test_a_large_vocabulary_equals_the_plain_beam(rule, formula):
    world, played = World(words=1400, end_bias=5), games(3, [2])
    expected = [oracle.beam(world.scorer(formula, game), 3, 4)[0][0] for game in played]
    assert world.tokens(Decoder(rule, Beam(3, 4)), played) == expected


def test_a_users_rule_may_reward_length():
    class Wordy(Rule):
        def score(self, log_probs, evidence):
            return log_probs[:, 0] + 1.5

    world, played = World(), games(24)
    scorers = [world.scorer(lambda *given: oracle.literal(*given) + 1.5, game) for game in played]
    expected = [oracle.beam(scores, 5, 8)[0][0] for scores in scorers]
    assert world.tokens(Decoder(Wordy(), Beam(5, 8)), played) == expected


@each_rule
@pytest.mark.parametrize("cost", [0.5, 2])
def test_each_word_costs_and_the_end_does_not(rule, formula, cost):
    def charged(*given):
        scores = formula(*given) - cost
        scores[END] += cost
        return scores

    world, played = World(end_bias=0), games(12)
    found = Decoder(rule, Beam(4, 7), word_cost=cost).propose(world.speaker, played)
    for game, candidates in zip(played, found, strict=True):
        assert_same(candidates[:1], oracle.beam(world.scorer(charged, game), 4, 7)[:1])


def test_a_users_rule_may_see_the_step_and_the_end_token():
    class EndsAfterThree(Rule):
        def score(self, log_probs, evidence, step):
            assert step.words.tolist() == [step.number] * len(log_probs)
            scores = log_probs[:, 0].clone()
            scores[:, step.ends] += 100 if step.number == 3 else -100
            return scores

    assert {len(tokens) for tokens in World().tokens(Decoder(EndsAfterThree(), Beam()), games(8))} == {3}


def test_there_is_an_utterance_when_nothing_ends_within_the_limit():
    world = World(end_bias=-100)
    said = Decoder(RationalSpeechActs(1), Beam(5, 6)).decode(world.speaker, games(4))
    assert [len(utterance.text.split()) for utterance in said] == [6] * 4


@pytest.mark.parametrize("words", [1, 2])
def test_a_beam_may_be_wider_than_the_vocabulary(words):
    world, played = World(words=words), games(4)
    expected = [oracle.beam(world.scorer(oracle.es(0.5), game), 50, 20)[0][0] for game in played]
    assert world.tokens(Decoder(EmitterSuppressor(0.5), Beam(50)), played) == expected


@pytest.mark.parametrize("rule", [rule for rule, _ in RULES.values()], ids=RULES)
def test_special_tokens_and_an_empty_utterance_are_banned_however_likely(rule):
    world = World()
    world.network.to_logits.bias[[PAD, START, UNKNOWN, END]] = 25
    for tokens in world.tokens(Decoder(rule, Beam()), games(8)):
        assert min(tokens) > UNKNOWN


def test_an_allowed_unknown_token_is_deleted_from_the_text():
    world = World()
    world.network.to_logits.bias[UNKNOWN] = 25
    (said,) = Decoder(Literal(), Beam(2, 3), allow_unknown=True).decode(world.speaker, games(1))
    assert (said.tokens, said.text) == ((UNKNOWN,) * 3, "")


@pytest.mark.parametrize("word", [4, 700, 1403])
def test_a_speaker_that_gives_nan_is_an_error(word):
    world = World(words=1400)
    world.network.to_logits.bias[word] = torch.nan
    with pytest.raises(FloatingPointError):
        world.tokens(Decoder(Literal(), Beam()), games(2))


def test_no_games_give_no_utterances():
    assert Decoder(Literal(), Beam()).decode(World().speaker, []) == []


@given(st.integers(1, 4000), st.integers(1, 12), st.sampled_from([0, 0.5, 0.999]), st.integers(0, 3))
def test_top_k_equals_torchs(size, k, banned, decimals):
    torch.manual_seed(size)
    scores = (
        torch.randn(3, size).round(decimals=decimals).masked_fill(torch.rand(3, size) < banned, -torch.inf)
    )
    scores[0, -1] = 9
    best, tokens = top_k(scores, k)
    assert torch.equal(best, scores.topk(min(k, size)).values)
    assert torch.equal(scores.gather(1, tokens), best)
    assert all(len(set(row)) == len(row) for row in tokens.tolist())


def test_a_subword_speaker_pays_for_words_and_not_for_tokens():
    pieces = ("", " a", " dog", "gy", ",")
    world, played = World(words=len(pieces) - 1, end_bias=0), games(6)
    begun = torch.tensor([[0] * 4 + [1, 1, 1, 0], [0] * 4 + [1, 1, 0, 0]])
    inside = torch.tensor([[0] * 4 + [1, 1, 1, 0], [0] * 4 + [1, 1, 1, 1]]).bool()
    world.speaker.lexicon = Lexicon((END,), (PAD, START), UNKNOWN, begun, inside)
    decoder = Decoder(Literal(), Beam(30, 20, finish_all=True), word_cost=0.7)
    counted = set()
    for game, candidates in zip(played, decoder.propose(world.speaker, played), strict=True):
        for found in (each for each in candidates if not each.truncated):
            count = len(spaced_words("".join(pieces[token - UNKNOWN] for token in found.tokens)))
            literal = math.log(world.oracle.likelihood(game.target, (*found.tokens, END)))
            assert found.score == pytest.approx(literal - 0.7 * count, abs=1e-3)
            counted.add(count == len(found.tokens))
    assert counted == {True, False}
