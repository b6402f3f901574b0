"""A speaker of the papers' size with seeded random weights, whose utterances take about 11 steps."""

import random
from collections.abc import Sequence

import torch
from torch import Tensor

from pragdiv.games import Game, Referent
from pragdiv.runtime import Runtime
from pragdiv.speakers.adaptive import AdaptiveSpeaker
from pragdiv.speakers.adaptive_network import AdaptiveNetwork, Sizes
from pragdiv.vocabulary import END, SPECIAL_TOKENS, Vocabulary

SIZES = Sizes(vocabulary=8843, cells=49, channels=2048)
DISTINCT_GRIDS = 251
TICK, STEPS = 0.02, 11


class RandomGrids:
    """Stands in for the feature cache, so no CNN is timed."""

    def __init__(self) -> None:
        generator = torch.Generator().manual_seed(0)
        scenes = torch.randn(DISTINCT_GRIDS, 1, SIZES.channels, generator=generator)
        details = torch.randn(SIZES.cells, SIZES.channels, generator=generator)
        self._grids = (0.1 * scenes + 0.3 * details).relu_().half()

    def prepare(self, referents: Sequence[Referent]) -> None:
        pass

    def read(self, referents: Sequence[Referent]) -> Tensor:
        return self._grids[[int(referent.id) % DISTINCT_GRIDS for referent in referents]]


@torch.no_grad()
def random_network() -> AdaptiveNetwork:
    torch.manual_seed(0)
    network = AdaptiveNetwork(SIZES).eval()
    network.to_logits.weight.normal_(std=0.6)  # peaked distributions, as after training
    # The LSTM's unit 0 is a clock: its gates stay open and its cell gains TICK at each step.
    lstm, clock = network.lstm, slice(0, None, SIZES.hidden)
    for part in (lstm.weight_ih, lstm.weight_hh, lstm.bias_hh):
        part[clock] = 0
    lstm.bias_ih[clock] = torch.tensor([20, 20, TICK, 20])
    for layer in (network.to_values, network.sentinel_input, network.sentinel_hidden):
        layer.weight[0] = 0
    network.to_values.bias[0] = 0
    # The end token's logit gains 5 a step, and overtakes the best word's at about step STEPS.
    network.to_logits.weight[END, 0] = 5 / TICK
    network.to_logits.bias[END] = 15 - 5 * STEPS
    return network


def speaker_of(network: AdaptiveNetwork, grids: RandomGrids, runtime: Runtime) -> AdaptiveSpeaker:
    words = [f"w{number}" for number in range(SIZES.vocabulary - len(SPECIAL_TOKENS))]
    return AdaptiveSpeaker(network, Vocabulary(words), grids, runtime)


def image(number: int) -> Referent:
    return Referent(number, f"{number}.jpg", number)


def random_games(items: int, distractors: int, images: int) -> list[Game]:
    """The first `items` of `images` are the targets. Any other can be a distractor."""
    rng = random.Random(0)
    others = (rng.sample(range(1, images), distractors) for _ in range(items))
    return [
        Game(image(target), tuple(image((target + offset) % images) for offset in offsets))
        for target, offsets in enumerate(others)
    ]
