"""The compiled kernels against the plain formulas, which the other tests hold equal to their oracles."""

import pytest
import torch

from pragdiv.decoding import fused
from pragdiv.decoding.beam import Beam
from pragdiv.decoding.control import ContextFreeSuppressor
from pragdiv.decoding.decoder import Decoder
from pragdiv.decoding.hypotheses import Constraints, Hypotheses
from pragdiv.decoding.rules import EmitterSuppressor, Literal, RationalSpeechActs
from pragdiv.decoding.sampling import Sampling
from pragdiv.decoding.truncations import MinP, Nucleus, TopK, Typical
from pragdiv.speakers import compiling
from pragdiv.speakers.base import Lexicon
from tests.decoding.world import World, games

pytestmark = pytest.mark.slow
SIZE = 1101
CONSTRAINTS = Constraints(Lexicon(ends=(2, 900), banned=(0, 1), unknown=3), 20, False, torch.device("cpu"))
RULES = [
    (Literal(), 1),
    *((EmitterSuppressor(lam), referents) for lam in (0, 0.3, 1) for referents in (1, 4)),
    *((RationalSpeechActs(alpha), referents) for alpha in (0, 1, 50) for referents in (1, 2, 10)),
]
TRUNCATIONS = [None, *map(TopK, (1, 10, 5000)), *map(MinP, (0, 0.05, 1))]
TRUNCATIONS += [kind(p) for kind in (Nucleus, Typical) for p in (1e-9, 0.5, 0.95, 1)]


@pytest.fixture(autouse=True)
def small_speakers_are_compiled(monkeypatch):
    monkeypatch.setattr(compiling, "FEWEST_TOKENS", 1000)


class Given:
    def __init__(self, logits):
        self.logits = logits.flatten(0, 1).clone

    def extend(self, parents, tokens):
        return self


def hypotheses(logits, rule, plausibility=0):
    evidence, lengths = torch.zeros(logits.shape[:2]), torch.arange(len(logits)) % 2 * 2
    return Hypotheses(Given(logits), rule, CONSTRAINTS, plausibility, evidence, lengths)


def random_logits(rows, referents):
    """From flat to peaked, and with the special tokens likely."""
    logits = torch.randn(rows, referents, SIZE, generator=torch.Generator().manual_seed(0))
    logits[:, :, [0, 2, 3, 900]] += 3
    return logits * torch.linspace(0.2, 9, rows)[:, None, None] + 30


@pytest.mark.parametrize("plausibility", [0, 0.1, 1])
@pytest.mark.parametrize("rule, referents", RULES, ids=str)
def test_the_best_tokens_and_their_evidence_are_the_plain_ones(rule, referents, plausibility):
    ours, plain = (hypotheses(random_logits(24, referents), rule, plausibility) for _ in range(2))
    (scores, tokens), every = ours.best(7), plain.scores()
    assert not hasattr(ours, "log_probs")
    close = {"atol": 3e-5 * max(1, getattr(rule, "alpha", 1) / 5), "rtol": 1e-5}
    torch.testing.assert_close(scores, every.topk(7).values, **close)
    torch.testing.assert_close(scores, every.gather(1, tokens).where(scores.isfinite(), scores), **close)
    chosen = torch.arange(24), tokens[:, 0]
    torch.testing.assert_close(ours.extend(*chosen).evidence, plain.extend(*chosen).evidence, **close)


@pytest.mark.parametrize("temperature", [0.001, 0.7, 1000])
@pytest.mark.parametrize("truncation", TRUNCATIONS, ids=str)
def test_samples_are_the_plain_ones(truncation, temperature):
    ours, plain = (hypotheses(random_logits(40, 3), EmitterSuppressor(0.8)) for _ in range(2))
    draws = torch.rand(40, 50, generator=torch.Generator().manual_seed(1))
    scores, tokens = ours.fused_sample(fused.cut_of(truncation, temperature), draws)
    expected = Sampling(truncation, temperature)._pick(every := plain.scores(), draws)[1]
    # At such a temperature, float32 no longer tells neighbouring probabilities apart.
    assert (tokens == expected).float().mean() >= (0.85 if temperature == 1000 else 0.995)
    torch.testing.assert_close(scores, every.gather(1, tokens), atol=3e-5, rtol=1e-5)
    assert scores.isfinite().all()


@pytest.mark.parametrize(
    "truncation, kept", [(TopK(3), 3), (Nucleus(0.24), 3), (Typical(0.51), 6), (MinP(1), 10)]
)
def test_tokens_that_tie_are_kept_only_as_far_as_needed(truncation, kept):
    logits = torch.full((1, 1, SIZE), -200.0)
    logits[0, 0, 10:20] = 5
    draws = torch.linspace(0, 1 - 2**-24, 200)[None]
    _, tokens = hypotheses(logits, Literal()).fused_sample(fused.cut_of(truncation, 1), draws)
    assert tokens.unique().tolist() == list(range(10, 10 + kept))


@pytest.mark.parametrize("odd", [-torch.inf, torch.inf, torch.nan, -torch.nan, torch.finfo().min])
def test_extreme_logits_are_left_to_the_plain_formulas(odd):
    logits = random_logits(3, 2)
    logits[2, 1, 50] = odd
    ours, plain, sampled = (hypotheses(logits, EmitterSuppressor()) for _ in range(3))
    torch.testing.assert_close(ours.best(2)[0], plain.scores().topk(2).values, equal_nan=True)
    assert (
        hasattr(ours, "log_probs") and sampled.fused_sample(fused.cut_of(None, 1), torch.rand(3, 1)) is None
    )


def test_a_lexicon_beyond_the_vocabulary_is_an_error():
    own = hypotheses(random_logits(2, 1), Literal())
    own.constraints = Constraints(Lexicon(ends=(2,), banned=(SIZE,)), 20, False, torch.device("cpu"))
    with pytest.raises(IndexError):
        own.best(1)


@pytest.mark.parametrize("options", [{}, {"located": True, "sentinel_reset": True}])
def test_the_compiled_speaker_has_the_plain_ones_logits_and_attention(options, monkeypatch):
    speaker, referents = World(words=SIZE, **options).speaker, [game.target for game in games(3)]
    with torch.inference_mode():
        ours = speaker.begin(referents)
        monkeypatch.setattr(compiling, "FEWEST_TOKENS", 10**9)
        plain = speaker.begin(referents)
        assert type(plain) is not type(ours)
        for parents in map(torch.tensor, ([2, 0, 0, 1], [3, 3, 1], [0])):
            torch.testing.assert_close(ours.logits(), plain.logits())
            torch.testing.assert_close(ours.attention(), plain.attention())
            ours, plain = (own.extend(parents, 7 * parents + 5) for own in (ours, plain))


def test_a_speaker_with_a_nan_is_refused():
    world = World(words=SIZE)
    world.network.lstm.weight_hh[0, 0] = torch.nan
    with pytest.raises(FloatingPointError):
        world.tokens(Decoder(Literal(), Beam(2, 4)), games(3))


def test_only_our_own_formulas_are_fused(monkeypatch):
    class Halved(EmitterSuppressor):
        def score(self, log_probs, evidence):
            return super().score(log_probs, evidence) / 2

    class Rare(TopK):
        def __call__(self, probabilities):
            return ~super().__call__(probabilities)

    logits = random_logits(1, 2)
    assert fused.formula_of(ContextFreeSuppressor(0.25), logits) == (fused.SUPPRESSION, 0.75)
    others = (
        Halved(),
        RationalSpeechActs(carry_belief=True),
        RationalSpeechActs(softmax_of_probabilities=True),
    )
    assert not any(fused.formula_of(rule, logits) for rule in others) and fused.cut_of(Rare(), 1) is None
    monkeypatch.setattr(Literal, "score", Halved.score)
    assert fused.formula_of(Literal(), logits) is None


@pytest.mark.parametrize("rule", [Literal(), EmitterSuppressor(0.6), RationalSpeechActs(3)], ids=str)
@pytest.mark.parametrize("search", [Beam(3, 6), Sampling(Nucleus(0.8), samples=3, max_length=6)], ids=str)
def test_whole_decodings_are_the_plain_ones_on_any_number_of_threads(rule, search, monkeypatch):
    speaker, decoder, played = World(words=SIZE, end_bias=5).speaker, Decoder(rule, search, 0.01), games(12)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    ours = decoder.propose(speaker, played)
    monkeypatch.setattr(compiling, "FEWEST_TOKENS", 10**9)
    for found, expected in zip(ours, decoder.propose(speaker, played), strict=True):
        assert [own.tokens for own in found] == [own.tokens for own in expected]
        assert [own.score for own in found] == pytest.approx([own.score for own in expected], abs=1e-4)
