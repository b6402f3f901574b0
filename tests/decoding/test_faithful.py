"""The faithful decoder, against its formulas written out word by word."""

import math

import numpy as np
import pytest
import torch
from scipy.special import log_expit, log_softmax

from pragdiv.data.corpus import Item
from pragdiv.decoding.beam import Beam
from pragdiv.decoding.decoder import Decoder
from pragdiv.decoding.faithful import Faithful
from pragdiv.decoding.rules import Literal
from pragdiv.errors import UserError
from pragdiv.games import Game
from pragdiv.listeners.detector import Detector, DetectorNetwork, DetectorSizes
from pragdiv.training.detector import DetectorDataModule
from pragdiv.vocabulary import Vocabulary
from tests.decoding import oracle
from tests.decoding.test_steering import RandomListener, vector
from tests.decoding.world import World, referent
from tests.listeners.test_reasoning import GAMES

KNOWN = [f"w{n}" for n in (9, 1, 4, 7, 0, 3, 2, 20)]  # not the speaker's words, nor in its order
PRIOR, AGREEMENT = np.linspace(0.05, 0.4, 12), np.linspace(0.9, 0.2, 12)


class Pooled:
    def prepare(self, referents):
        pass

    def read(self, referents):
        return torch.tensor(np.array([vector(referent.image) for referent in referents]), dtype=torch.float32)


@pytest.fixture
def detector(runtime):
    torch.manual_seed(0)
    network = DetectorNetwork(DetectorSizes(12, 4, width=6)).eval().requires_grad_(False)
    network.begin_at(torch.randn(9, 4), torch.tensor(PRIOR), torch.tensor(AGREEMENT))
    network.to_logits.weight.normal_(std=2)
    return Detector(network, Vocabulary(KNOWN), Pooled(), runtime)


def beliefs(detector, referent):
    """By word: its log-probability, surprisal, concreteness and doubt."""
    found = {}
    for word, logit, prior, agreement in zip(
        KNOWN,
        detector.network(Pooled().read([referent]))[0, 4:].tolist(),
        PRIOR[4:],
        AGREEMENT[4:],
        strict=True,
    ):
        concreteness = max((agreement - prior) / (1 - prior), 0)
        doubt = concreteness * max(math.log(agreement) - log_expit(logit), 0)
        found[word] = log_expit(logit), -math.log(prior), concreteness, doubt
    return found


class Bent:
    """The oracle's speaker, with the detector's bias."""

    def __init__(self, world, detector, support, veto):
        self.world, self.detector, self.support, self.veto = world, detector, support, veto

    def p(self, referent, prefix):
        logits, tokens = np.log(self.world.oracle.p(referent, prefix)), self.world.speaker.vocabulary.tokens
        for word, (log_p, surprisal, concreteness, doubt) in beliefs(self.detector, referent).items():
            if word in tokens:
                bias, said = (
                    self.support * (log_p + surprisal) - self.veto * doubt,
                    prefix.count(tokens.index(word)),
                )
                logits[tokens.index(word)] += (
                    min(bias, 0) - 2 * self.veto * concreteness * said if said else bias
                )
        return np.exp(log_softmax(logits))


def merit(detector, game, text, fit, veto):
    each, said = [beliefs(detector, r) for r in game.referents], set(text.split()) & set(KNOWN)
    evidence = [0.5 * sum(known[word][0] + known[word][1] for word in said) for known in each]
    expected = {word: math.exp(log_p) * surprisal for word, (log_p, surprisal, _, _) in each[0].items()}
    length = math.hypot(*(each[0][word][1] for word in said)) * math.hypot(*expected.values())
    cosine = sum(each[0][word][1] * expected[word] for word in said) / (length or 1)
    return log_softmax(evidence)[0] + fit * cosine - 0.15 * veto * sum(each[0][word][3] for word in said)


@pytest.mark.parametrize(
    ("support", "veto", "weight", "fit"), [(0.4, 2, 0.95, 1), (1, 0, 0.5, 9), (0, 5, 0, 0)]
)
def test_it_takes_the_best_of_the_bent_speakers_texts(detector, support, veto, weight, fit):
    world = World(end_bias=0.5)
    decoder = Faithful(Decoder(Literal(), Beam(8, 5, finish_all=True)), detector, weight, fit, support, veto)
    for game, tokens in zip(GAMES, world.tokens(decoder, GAMES), strict=True):
        scores = oracle.scorer(Bent(world, detector, support, veto), oracle.literal, game.referents)
        merits = {
            said: (1 - weight) * total + weight * merit(detector, game, world.speaker.text(said), fit, veto)
            for said, total in oracle.beam(scores, 8, 5, finish_all=True)
        }
        assert tokens == max(merits, key=merits.get)


def test_it_reads_no_reference_and_takes_no_other_guide(detector):
    world, proposer = World(), Decoder(Literal(), Beam(4, 5, finish_all=True))
    told = [Game(game.target, game.distractors, ("w1 w2",)) for game in GAMES]
    assert world.tokens(Faithful(proposer, detector), told) == world.tokens(
        Faithful(proposer, detector), GAMES
    )
    with pytest.raises(UserError, match="needs guide=detector"):
        Faithful(proposer, RandomListener())


def test_a_words_prior_and_agreement_are_counted_over_pairs_of_texts():
    data = DetectorDataModule.__new__(DetectorDataModule)
    data.vocabulary = Vocabulary(["dog", "a"])
    references = [("a dog dog", "dog", "dog"), ("a cat", "cat"), ("dog",)]
    data.items = [Item(referent(number), texts) for number, texts in enumerate(references)]
    prior, agreement = data.word_statistics()
    assert prior[4:].tolist() == pytest.approx([2 / 3, (1 / 3 + 1 / 2) / 3])
    assert agreement[4:].tolist() == pytest.approx([1 / (1 + 2), 0])
