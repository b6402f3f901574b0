from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from pragdiv import runtime
from pragdiv.decoding.beam import Beam
from pragdiv.decoding.decoder import Decoder
from pragdiv.decoding.rules import RationalSpeechActs
from pragdiv.speakers import adaptive
from pragdiv.vision.images import locations
from pragdiv.vocabulary import START
from tests.decoding.world import World, games, grid, referent

REFERENTS = [referent(number) for number in (3, 1, 3, 8)]
TOKENS = torch.tensor([[4, 9, 9, 5, 12], [7, 4, 15, 3, 6], [8, 8, 4, 10, 11], [5, 6, 7, 8, 9]])


@torch.inference_mode()
def stepwise(speaker):
    """[steps, rows, vocabulary]"""
    prefixes = speaker.begin(REFERENTS)
    logits = [prefixes.logits()]
    for column in TOKENS.T:
        prefixes = prefixes.extend(torch.arange(len(column)), column)
        logits.append(prefixes.logits())
    return torch.stack(logits).float()


def teacher_forced(network):
    grids = torch.stack([grid(one) for one in REFERENTS]).float()
    places = torch.tensor(locations(REFERENTS, bool(network.sizes.location)))
    inputs = F.pad(TOKENS, (1, 0), value=START)
    logits = network(*network.encode(grids, places), torch.arange(len(inputs)), inputs, inputs >= 0)
    return logits.unflatten(0, inputs.T.shape)


@pytest.mark.parametrize("located", [False, True])
def test_stepwise_logits_equal_teacher_forced_ones(located):
    world = World(located=located)
    torch.testing.assert_close(stepwise(world.speaker), teacher_forced(world.network), atol=2e-5, rtol=0)


@pytest.mark.parametrize("located", [False, True])
@pytest.mark.parametrize("sentinel_reset", [False, True])
def test_logits_and_attention_follow_the_formulas_as_rows_repeat_and_drop_out(located, sentinel_reset):
    world, rng = World(located=located, sentinel_reset=sentinel_reset), np.random.default_rng(0)
    rows = [(one, ()) for one in REFERENTS]
    with torch.inference_mode():
        prefixes = world.speaker.begin(REFERENTS)
        for count in (9, 9, 3, 6, 1, 2):
            expected = [world.oracle.state(*row) for row in rows]
            np.testing.assert_allclose(prefixes.logits(), [state[0] for state in expected], atol=2e-5)
            np.testing.assert_allclose(prefixes.attention(), [state[1] for state in expected], atol=1e-5)
            parents, tokens = rng.integers(len(rows), size=count), rng.integers(3, 16, size=count)
            rows = [(rows[p][0], (*rows[p][1], t)) for p, t in zip(parents, tokens, strict=True)]
            prefixes = prefixes.extend(torch.tensor(parents), torch.tensor(tokens))


def test_sentinel_reset_changes_all_steps_but_the_first():
    difference = (stepwise(World(sentinel_reset=True).speaker) - stepwise(World().speaker)).abs()
    assert difference[0].max() == 0
    assert difference[1:].amax(dim=(1, 2)).min() > 1e-3


def test_bfloat16_stays_near_float32():
    difference = (stepwise(World(precision="bf16").speaker) - stepwise(World().speaker)).abs()
    assert 0 < difference.mean() < 0.03


def test_decoding_leaves_the_network_unchanged():
    world = World(sentinel_reset=True)
    before = {name: value.clone() for name, value in world.network.state_dict().items()}
    stepwise(world.speaker)
    torch.testing.assert_close(dict(world.network.state_dict()), before, atol=0, rtol=0)


def other_signature(*arguments):
    raise RuntimeError("expected at most 1 argument")


@pytest.mark.parametrize(
    "calls", [{}, {"_reorder_linear_weight": other_signature}], ids=["missing", "changed"]
)
def test_without_pytorchs_private_calls_the_logits_are_the_same(calls, monkeypatch):
    packed = stepwise(World().speaker)
    monkeypatch.setattr(runtime, "_onednn_supports", runtime._onednn_supports.__wrapped__)
    monkeypatch.setattr(torch.ops, "mkldnn", SimpleNamespace(**calls))
    torch.testing.assert_close(stepwise(World().speaker), packed, atol=2e-5, rtol=0)


def test_weights_that_a_notebook_loads_after_decoding_are_used_by_its_next_call():
    world, other = World(), World(seed=1)
    world.speaker.runtime.cache.guarded = True
    stepwise(world.speaker)
    world.speaker.network.load_state_dict(other.network.state_dict())
    world.speaker.runtime.cache.renew()
    assert torch.equal(stepwise(world.speaker), stepwise(other.speaker))


def test_each_referent_is_encoded_once_across_decoders():
    world, played = World(), games(12)
    for alpha in (1, 5):
        world.tokens(Decoder(RationalSpeechActs(alpha), Beam()), played)
    reads = world.speaker.features.reads
    assert len(reads) == len(set(reads)) == len({one for game in played for one in game.referents})


def test_output_is_the_same_when_the_encodings_overflow(monkeypatch):
    decoder, played = Decoder(RationalSpeechActs(3), Beam()), games(20)
    expected = World().tokens(decoder, played)
    monkeypatch.setattr(adaptive, "ENCODING_BYTES", 2500)
    world = World()
    world.speaker.rows_per_batch = 20
    assert world.tokens(decoder, played) == expected
    assert len(world.speaker.features.reads) > len(set(world.speaker.features.reads))
