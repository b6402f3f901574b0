"""Several texts for a game: from samplers, from the beam and from diverse beam search."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pragdiv.decoding.beam import Beam
from pragdiv.decoding.decoder import Decoder
from pragdiv.decoding.diverse import DiverseBeam
from pragdiv.decoding.human import Human
from pragdiv.decoding.rules import Literal
from pragdiv.decoding.sampling import Sampling
from pragdiv.errors import UserError
from pragdiv.games import Game
from pragdiv.vocabulary import END
from tests.decoding import oracle
from tests.decoding.test_beam import RULES, assert_same
from tests.decoding.world import World, games, referent

WORDS, LONGEST = (4, 5, 6), 3
EVERY_TEXT = 3 + 9 + 27


def steps(tokens, longest=LONGEST):
    return (*tokens, END)[:longest]


def best_first(totals, key=lambda tokens, total: total):
    return sorted(totals.items(), key=lambda pair: -key(*pair))


def by_rounds(groups):
    """Each group's best, from the highest down, then each group's second, and so on."""
    rounds = (filter(None, row) for row in itertools.zip_longest(*groups))
    return [pair for row in rounds for pair in sorted(row, key=lambda pair: -pair[1])]


@settings(max_examples=15)
@given(st.sampled_from(list(RULES.values())), st.integers(0, 999), st.integers(1, 5), st.sampled_from([0, 1]))
def test_one_group_is_beam_search(rules, seed, width, length_penalty):
    world, played, shared = World(seed=seed), games(4), (width, 6, False, length_penalty)
    plain, grouped = (
        Decoder(rules[0], s) for s in (Beam(*shared), DiverseBeam(*shared, groups=1, penalty=3))
    )
    for count in (1, width):
        expected = plain.with_outputs(count).propose(world.speaker, played)
        assert grouped.with_outputs(count).propose(world.speaker, played) == expected


@pytest.mark.parametrize(
    ("seed", "groups", "size", "penalty"), [(0, 3, 1, 0.5), (1, 2, 2, 2), (2, 3, 3, 0.8)]
)
def test_each_step_takes_the_best_of_all_sets_of_continuations(seed, groups, size, penalty):
    """The paper's objective, maximised for each step and group by trying every set."""
    world, played = World(words=3, seed=seed, end_bias=0), games(3)
    search = DiverseBeam(groups * size, 4, groups=groups, penalty=penalty)
    for game, found in zip(played, Decoder(Literal(), search).propose(world.speaker, played), strict=True):
        scores, beams = world.scorer(oracle.literal, game), [[((), 0.0)]] * groups
        for step in range(4):
            for number, beam in enumerate(beams):
                taken = [said[step] for other in beams[:number] for said, _ in other if len(said) > step]
                pool = [pair for pair in beam if END in pair[0]] + [
                    ((*said, token), total + score - penalty * taken.count(token))
                    for said, total in beam
                    if END not in said
                    for token, score in scores(said).items()
                ]
                beams[number] = max(itertools.combinations(pool, size), key=lambda c: sum(t for _, t in c))
        ended = [best_first({oracle.without_end(said): total for said, total in beam}) for beam in beams]
        assert_same(found, by_rounds(ended))


def test_groups_that_hold_every_text_rank_them_by_the_whole_objective():
    world, (game,) = World(words=3), games(1)
    totals = oracle.every_utterance(world.scorer(oracle.literal, game), WORDS, LONGEST)
    prefixes = {steps(text)[: step + 1] for text in totals for step in range(LONGEST)}

    def overlap(text):
        return sum(len(p) == step + 1 and p[-1] == t for step, t in enumerate(steps(text)) for p in prefixes)

    second = {text: total - 0.3 * overlap(text) for text, total in totals.items()}
    search = DiverseBeam(2 * EVERY_TEXT, LONGEST, groups=2, penalty=0.3)
    (found,) = Decoder(Literal(), search).propose(world.speaker, [game])
    assert_same(found, by_rounds([best_first(totals), best_first(second)]))


@pytest.mark.parametrize("length_penalty", [0, 0.7, 2, -1])
def test_a_wide_beam_gives_the_texts_with_the_best_penalised_scores(length_penalty):
    world, played = World(words=3, seed=1), games(3)
    decoder = Decoder(Literal(), Beam(EVERY_TEXT, LONGEST, length_penalty=length_penalty))
    several = decoder.with_outputs(4).decode(world.speaker, played)
    for game, one, said in zip(played, decoder.decode(world.speaker, played), several, strict=True):
        totals = oracle.every_utterance(world.scorer(oracle.literal, game), WORDS, LONGEST)
        ranked = best_first(totals, lambda text, total: total / len(steps(text)) ** length_penalty)
        assert said.texts == tuple(world.speaker.text(text) for text, _ in ranked[:4])
        assert one.texts == said.texts[:1]


def test_more_samples_leave_the_first_as_they_are():
    world, played, decoder = World(), games(5), Decoder(Literal(), Sampling(seed=3))
    decoders = decoder, decoder.with_outputs(3), decoder.with_outputs(8)
    for one, three, eight in zip(*(each.decode(world.speaker, played) for each in decoders), strict=True):
        assert (one.texts, three.texts) == (eight.texts[:1], eight.texts[:3])
        assert len(eight.texts) == 8 and len(set(eight.texts)) > 1


def test_copies_of_a_game_get_samples_of_their_own():
    world, (game,), decoder = World(end_bias=-1), games(1), Decoder(Literal(), Sampling())
    said = decoder.decode(world.speaker, [game] * 5)
    assert len({each.text for each in said}) == 5 and {each.id for each in said} == {game.id}
    assert said[:1] == decoder.decode(world.speaker, [game])


def test_people_give_each_reference_once():
    game = Game(referent(1), references=("a", "b", "c"))
    (one,), (all_three,) = Human().decode(None, [game]), Human().with_outputs(5).decode(None, [game])
    assert sorted(all_three.texts) == ["a", "b", "c"] and all_three.text == one.text


def test_settings_that_cannot_be_met_are_refused():
    with pytest.raises(UserError, match="beam_width=6"):
        Beam(5).with_outputs(6)
    with pytest.raises(UserError, match="beam_groups=2 does not divide"):
        DiverseBeam(5, groups=2)
    with pytest.raises(UserError, match="beam_groups=0"):
        DiverseBeam(5, groups=0)
