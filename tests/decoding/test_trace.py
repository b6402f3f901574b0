import numpy as np
import pytest

from pragdiv.decoding.trace import trace
from pragdiv.vocabulary import UNKNOWN
from tests.decoding import oracle
from tests.decoding.world import World, games

SAID = [(4, UNKNOWN, 9), (), (7,), (5, 5, 12, 8, 6), (15, 4), (), (9, 10, 11), (UNKNOWN, 6)]


@pytest.mark.parametrize("rows_per_batch", [1, 100])
@pytest.mark.parametrize("allow_unknown", [False, True])
def test_a_trace_holds_what_the_literal_speaker_and_listener_thought(rows_per_batch, allow_unknown):
    world, played = World(), games(8)
    world.speaker.rows_per_batch = rows_per_batch
    traces = trace(world.speaker, played, SAID, allow_unknown)
    for game, tokens, steps in zip(played, SAID, traces, strict=True):
        assert [step["token"] for step in steps] == [world.speaker.token_text(token) for token in tokens]
        for place, step in enumerate(steps):
            prefix, attention = tokens[:place], world.oracle.state(game.target, tokens[:place])[1]
            heard = [world.oracle.likelihood(referent, tokens[: place + 1]) for referent in game.referents]
            allowed = world.scorer(oracle.literal, game, allow_unknown=allow_unknown)(prefix)
            assert step == {
                "token": step["token"],
                "probability": pytest.approx(world.oracle.p(game.target, prefix)[tokens[place]], abs=2e-5),
                "belief": pytest.approx(heard[0] / sum(heard), abs=2e-5),
                "preferred": world.speaker.token_text(max(allowed, key=allowed.get)),
                "sentinel": pytest.approx(attention[-1], abs=2e-5),
                "attention": pytest.approx(list(255 * attention[:-1] / np.max(attention[:-1])), abs=0.51),
            }
