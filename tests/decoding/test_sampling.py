from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import chisquare
from transformers import MinPLogitsWarper, TopKLogitsWarper, TopPLogitsWarper, TypicalLogitsWarper

from pragdiv.decoding.beam import Beam
from pragdiv.decoding.decoder import Decoder
from pragdiv.decoding.rules import EmitterSuppressor, Literal, RationalSpeechActs
from pragdiv.decoding.sampling import Sampling
from pragdiv.decoding.truncations import MinP, Nucleus, TopK, Typical
from pragdiv.games import Game, Referent
from pragdiv.vocabulary import END, UNKNOWN
from tests.decoding import oracle
from tests.decoding.world import World, games


@pytest.mark.parametrize(
    ("ours", "theirs", "values"),
    [
        (TopK, TopKLogitsWarper, st.integers(1, 40)),
        (Nucleus, TopPLogitsWarper, st.floats(0.01, 0.99)),
        (MinP, MinPLogitsWarper, st.floats(0.001, 1)),
        (Typical, TypicalLogitsWarper, st.floats(0.01, 0.99)),
    ],
)
@given(data=st.data(), size=st.sampled_from([5, 100, 3000]))
def test_truncations_equal_transformers(ours, theirs, values, data, size):
    torch.manual_seed(size)
    value = data.draw(values)
    logits = torch.randn(5, size, dtype=torch.float64) * torch.tensor([0.1, 1, 2, 4, 8])[:, None]
    logits[:, 1] = -torch.inf
    probabilities = logits.softmax(dim=1)
    kept = ours(value)(probabilities) & (probabilities > 0)
    assert torch.equal(kept, theirs(value)(None, logits).isfinite())


@pytest.mark.parametrize(("p", "count"), [(1e-9, 1), (0.5, 1), (0.51, 2), (0.75, 2), (1, 3)])
def test_the_nucleus_is_the_smallest_set_whose_mass_reaches_p(p, count):
    assert Nucleus(p)(torch.tensor([[0.25, 0, 0.5, 0.25]])).sum() == count


@pytest.mark.parametrize(
    ("rule", "formula"),
    [
        (Literal(), oracle.literal),
        (EmitterSuppressor(0.5), oracle.es(0.5)),
        (RationalSpeechActs(2), oracle.rsa(2)),
    ],
)
@pytest.mark.parametrize(("truncation", "temperature"), [(None, 1), (TopK(3), 2), (Nucleus(0.8), 2)])
def test_samples_follow_the_tempered_then_truncated_distribution(rule, formula, truncation, temperature):
    world, (game,) = World(words=4, end_bias=0), games(1, [3])
    scores = world.scorer(formula, game)

    def chances(prefix):
        tokens = sorted(scores(prefix), key=scores(prefix).get, reverse=True)
        p = softmax([scores(prefix)[token] / temperature for token in tokens])
        p = p[: 3 if isinstance(truncation, TopK) else 1 + sum(p.cumsum() < 0.8) if truncation else None]
        return dict(zip(tokens, p / p.sum(), strict=False))

    expected = {
        oracle.without_end((first, second)): p * q
        for first, p in chances(()).items()
        for second, q in chances((first,)).items()
    }
    (drawn,) = Decoder(rule, Sampling(truncation, temperature, 0, 2, 1000)).propose(world.speaker, [game])
    counts = Counter(candidate.tokens for candidate in drawn)
    assert set(counts) <= set(expected)
    assert chisquare([counts[one] for one in expected], [1000 * p for p in expected.values()]).pvalue > 1e-3
    for _, total, _, tokens in set(drawn):
        second = (*tokens, END)[1]
        assert total == pytest.approx(scores(())[tokens[0]] + scores(tokens[:1])[second], abs=1e-4)


@pytest.mark.parametrize(
    ("truncation", "kept"), [(Nucleus(0.24), 3), (Typical(0.51), 6), (MinP(1), 10)], ids=str
)
def test_of_tokens_that_tie_the_first_are_kept_as_far_as_needed(truncation, kept):
    probabilities = torch.zeros(1, 1101)
    probabilities[0, 10:20] = 0.1
    assert truncation(probabilities)[0].nonzero().flatten().tolist() == list(range(10, 10 + kept))


@pytest.mark.parametrize("size", [3, 64, 65, 8843])
def test_a_draw_falls_where_the_cumulative_distribution_reaches_it(size):
    torch.manual_seed(size)
    scores = (4 * torch.randn(20, size)).masked_fill(torch.rand(20, size) < 0.5, -torch.inf)
    scores[:, 1] = 0
    draws = torch.cat([torch.rand(20, 50), torch.tensor([0, 1 - 2**-24]).expand(20, 2)], dim=1)
    picked_scores, picked = Sampling()._pick(scores, draws)
    assert picked_scores.isfinite().all()
    probabilities = softmax(scores.double().numpy(), axis=1)
    after = np.take_along_axis(probabilities.cumsum(axis=1), picked.numpy(), axis=1)
    before, points = after - np.take_along_axis(probabilities, picked.numpy(), axis=1), 1 - draws.numpy()
    assert (before < points + 1e-5).all() and (points < after + 1e-5).all()


def test_a_sample_depends_on_the_seed_and_the_id():
    world = World(end_bias=-100)
    twins = [Game(Referent(number, "same.jpg", 0)) for number in range(6)]
    first, again, second = (world.tokens(Decoder(Literal(), Sampling(seed=s)), twins) for s in (0, 0, 1))
    assert first == again
    assert len({*first, *second}) == 12
    assert {len(tokens) for tokens in first} == {20}


@pytest.mark.parametrize("search", [Sampling(TopK(1)), Sampling(Nucleus(1e-6)), Sampling(MinP(1))], ids=str)
def test_the_narrowest_truncation_is_greedy(search):
    world, played = World(), games(12)
    assert world.tokens(Decoder(Literal(), search), played) == world.tokens(
        Decoder(Literal(), Beam(1)), played
    )


@pytest.mark.parametrize("truncation", [None, TopK(10**6), Nucleus(1), MinP(0), Typical(0.999)], ids=str)
@pytest.mark.parametrize("temperature", [0.001, 1000])
def test_banned_tokens_are_never_drawn(truncation, temperature):
    world = World(words=2)
    world.network.to_logits.bias[:4] = 25
    (drawn,) = Decoder(Literal(), Sampling(truncation, temperature, samples=200)).propose(
        world.speaker, games(1)
    )
    assert len(drawn) == 200
    assert all(min(candidate.tokens) > UNKNOWN for candidate in drawn)


@pytest.mark.parametrize("truncation", [None, TopK(), Nucleus(), MinP(), Typical()], ids=str)
def test_a_speaker_that_gives_nan_is_an_error(truncation):
    world = World()
    world.network.to_logits.bias[5] = torch.nan
    with pytest.raises(FloatingPointError):
        world.tokens(Decoder(Literal(), Sampling(truncation)), games(2))
