from itertools import product

import pytest

from pragdiv.decoding.decoder import Decoder
from pragdiv.decoding.reconstruct import ConsensusBeam, Reconstruct
from pragdiv.decoding.rules import Literal
from pragdiv.decoding.sampling import Sampling
from tests.decoding.test_steering import RandomListener, vector
from tests.decoding.world import World, games


def surprise(tokens, samples):
    """Of the last token, for texts in which no phrase overlaps itself."""

    def uses(text, phrase):
        return sum(text[start : start + len(phrase)] == phrase for start in range(len(text)))

    text, *others = ((-1, -2, -3, *each) for each in (tokens, *samples))
    phrases = [text[-order:] for order in (1, 2, 3, 4)]
    shares = [sum(uses(other, p) >= uses(text, p) for other in others) / len(others) for p in phrases]
    return sum((1 - share) ** 8 for share in shares) / 4


@pytest.mark.parametrize(("bonus", "consensus", "fit"), [(0, 0, 0), (3, 0, 0), (3, 4, 0), (2, 3, 2)])
def test_a_beam_that_holds_every_text_gives_the_best_by_the_formula(bonus, consensus, fit):
    speaker, played, sampling = World(words=3).speaker, games(6), Sampling(samples=20, max_length=3)
    search = ConsensusBeam(50, 3, bonus=bonus, consensus=consensus)
    found = Reconstruct(search, sampling, RandomListener(), fit).decode(speaker, played)
    texts = [tokens for length in (1, 2) for tokens in product((4, 5, 6), repeat=length)]  # 3 words are cut
    sampled = Decoder(Literal(), sampling).propose(speaker, played)
    for game, samples, utterance in zip(played, sampled, found, strict=True):
        said = [sample.tokens for sample in samples]
        merits = speaker.token_log_likelihoods([game] * len(texts), [(tokens, False) for tokens in texts])
        for at, tokens in enumerate(texts):
            merits[at] += sum(bonus - consensus * surprise(tokens[: n + 1], said) for n in range(len(tokens)))
            merits[at] += fit * 0.7 * vector(speaker.text(tokens)) @ vector(game.id)
        assert utterance.tokens == texts[merits.index(max(merits))]
