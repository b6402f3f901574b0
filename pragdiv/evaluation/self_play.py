"""Self-play: a speaker and a partner play each dialogue through, and what they did becomes its history."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from more_itertools import map_reduce

from pragdiv.evaluation.histories import after, turn_of
from pragdiv.games import Game, Id, Turn, Utterance
from pragdiv.listeners.base import Listener
from pragdiv.listeners.taking_part import digests_of
from pragdiv.progress import progress
from pragdiv.text import plain_text


def self_play(
    games: Sequence[Game], speak: Callable[[Sequence[Game]], list[Utterance]], partner: Listener
) -> list[Utterance]:
    """Return an utterance for each game. The same turn of all dialogues is played at once."""
    by_turn = map_reduce(games, lambda game: game.place.turn if game.place else 1)
    turns: dict[Id, Turn] = {}
    utterances: dict[Id, Utterance] = {}
    for number in progress("Playing", items=sorted(by_turn), unit="turn", leave=False):
        batch = [after(game, turns).blind() for game in by_turn[number]]
        said = speak(batch)
        verdicts = partner.judge(batch, [plain_text(utterance.text) for utterance in said])
        for game, utterance, verdict in zip(batch, said, verdicts, strict=True):
            assert utterance.origin is not None, "A speaker's text has an origin"
            choice = game.target.id if verdict.correct else verdict.choice
            if choice is None and game.distractors:  # a tie is a miss, as it is in accuracy
                choice = game.distractors[0].id
            guides = tuple(dict.fromkeys([*utterance.origin.guides, *digests_of(partner)]))
            origin = replace(utterance.origin, guides=guides, partner_choice=choice)
            utterances[game.id] = replace(utterance, origin=origin)
            turns[game.id] = turn_of(game, utterances[game.id])
    return [utterances[game.id] for game in games]
