"""Reasons to doubt a cell's numbers. Each is said once, recorded, and marked in every table."""

import logging
from collections.abc import Sequence
from itertools import zip_longest
from statistics import fmean

from pragdiv.data.corpus import fixed_subset
from pragdiv.evaluation.seen import games_seen
from pragdiv.evaluation.session import Session, took_part, writers_of
from pragdiv.games import Game, Utterance
from pragdiv.listeners.base import Listener, is_near_chance
from pragdiv.listeners.memory import is_costly
from pragdiv.progress import say_once
from pragdiv.storage.cells import Record

log = logging.getLogger(__name__)

# A listener is tried on this many of people's texts. Most are far above chance, which the first few show.
FEWEST_TEXTS, FIRST_TEXTS, MOST_TEXTS = 100, 200, 2000


def flags(session: Session, games: Sequence[Game], utterances: Sequence[Utterance]) -> Record:
    """Return the flags. The plain keys are about the first listener, and each of several has named ones."""
    judges = session.listeners.items()
    each = {name: _listener_flags(session, judge, games, utterances) for name, judge in judges}
    first = next(iter(each.values()), None) or _listener_flags(session, None, games, utterances)
    named = {f"{key}_{name}": value for name in each for key, value in each[name].items() if len(each) > 1}
    seen = [said.origin.saw_item if said.origin else None for said in utterances]
    return first | {"speaker_saw_split": _saw_split("speaker", seen, games)} | named


def _listener_flags(
    session: Session, listener: Listener | None, games: Sequence[Game], utterances: Sequence[Utterance]
) -> Record:
    if listener is None:
        return dict.fromkeys(("listener_steered", "listener_saw_split", "listener_near_chance"))
    if steered := took_part(listener, writers_of(utterances)):
        cause = f"The listener {listener.name} takes part in writing the texts"
        say_once(log, f"{cause}, which inflates its accuracy. That figure is marked.", logging.WARNING)
    seen = games_seen("listener", listener.training_images, games, session.cache)
    is_known = session.is_human or all(utterance.origin for utterance in utterances)
    return {
        "listener_steered": steered or (False if is_known else None),
        "listener_saw_split": _saw_split("listener", seen, games),
        "listener_near_chance": _near_chance(listener, games, utterances if session.is_human else ()),
    }


def _saw_split(role: str, seen: Sequence[bool | None], games: Sequence[Game]) -> bool | None:
    """Return whether a model was trained on some of the games, or None if that is unknown."""
    has_turns = all(game.place for game in games)
    units = [game.dialogue if has_turns else game.target.image_id for game in games]
    if count := len({unit for unit, was in zip(units, seen, strict=True) if was}):
        share = f"{count:,} of the {len(set(units)):,}"
        part = f"the turns or the targets of {share} dialogues" if has_turns else f"{share} images"
        warning = f"The {role} was trained on {part} being evaluated"
        say_once(log, f"{warning}, so the scores are too good.", logging.WARNING)
        return True
    return None if None in seen else False


def _near_chance(listener: Listener, games: Sequence[Game], human: Sequence[Utterance]) -> bool | None:
    """Return None with too few texts. A costly listener is tried only in the row that has `human` texts."""
    if not listener.needs_pixels or (is_costly(listener) and not human):
        return None
    contested = [game for game in games if game.distractors and game.references]
    chosen = [contested[at] for at in fixed_subset([game.id for game in contested], MOST_TEXTS)]
    rounds = zip_longest(*([(game, text) for text in game.references] for game in chosen))
    asked = [pair for pairs in rounds for pair in pairs if pair][:MOST_TEXTS]
    if listener.is_costly:  # it has judged these already
        asked = [(game, said.text) for game, said in zip(games, human, strict=True) if game.distractors]
    if len(asked) < FEWEST_TEXTS:
        return None
    for tried in [asked] if listener.is_costly else [asked[:FIRST_TEXTS], asked]:
        verdicts = listener.judge([game for game, _ in tried], [text for _, text in tried])
        accuracy = fmean(100 * verdict.correct for verdict in verdicts)
        chance = fmean(100 / len(game.referents) for game, _ in tried)
        if not is_near_chance(accuracy, chance, len(tried)):
            return False
    figures = f"{accuracy:.1f}% of {len(asked):,} of people's texts, where chance is {chance:.1f}%"
    say_once(log, f"{listener.name} gets {figures}, so its verdicts say little.", logging.WARNING)
    return True
