"""A small random speaker, with its oracle and games to play."""

import random

import torch

from pragdiv.games import Game, Referent, seed_of
from pragdiv.runtime import Runtime
from pragdiv.speakers.adaptive import AdaptiveSpeaker
from pragdiv.speakers.adaptive_network import AdaptiveNetwork, Sizes
from pragdiv.storage.cache import Cache
from pragdiv.vision.images import location
from pragdiv.vocabulary import END, Vocabulary
from tests.decoding import oracle

CELLS, CHANNELS = 4, 6


class Grids:
    def __init__(self):
        self.reads = []

    def prepare(self, referents):
        pass

    def read(self, referents):
        self.reads += referents
        return torch.stack([grid(referent) for referent in referents])


def grid(referent):
    generator = torch.Generator().manual_seed(seed_of(referent.image))
    return torch.randn(CELLS, CHANNELS, generator=generator, device="cpu").half()


def referent(number):
    return Referent(number, f"{number}.jpg", number, (number % 7, number % 5, 10 + number % 11, 9), (40, 30))


def games(count, distractors=(0, 1, 2, 4)):
    """Their sizes cycle through `distractors`."""
    rng, made = random.Random(0), []
    for target in range(count):
        others = rng.sample(
            [n for n in range(count + 10) if n != target], distractors[target % len(distractors)]
        )
        made.append(Game(referent(target), tuple(map(referent, others))))
    return made


class World:
    def __init__(self, words=12, seed=0, located=False, sentinel_reset=False, end_bias=1.5, precision="fp32"):
        torch.manual_seed(seed)
        sizes = Sizes(words + 4, CELLS, CHANNELS, 7 * located, embedding=5, hidden=8, attention=3)
        self.network = AdaptiveNetwork(sizes).eval().requires_grad_(False)
        for parameter in self.network.parameters():
            parameter.normal_(std=0.6)
        self.network.to_logits.weight[END] *= 0.5
        self.network.to_logits.bias[END] = end_bias
        vocabulary = Vocabulary([f"w{number}" for number in range(words)])
        runtime = Runtime(Cache("unused"), torch.device("cpu"), precision)
        self.speaker = AdaptiveSpeaker(self.network, vocabulary, Grids(), runtime, sentinel_reset)
        self.oracle = oracle.Speaker(self.network.state_dict(), grid, located and location, sentinel_reset)

    def scorer(self, rule, game, **options):
        return oracle.scorer(self.oracle, rule, game.referents, **options)

    def tokens(self, decoder, played):
        return [utterance.tokens for utterance in decoder.decode(self.speaker, played)]
