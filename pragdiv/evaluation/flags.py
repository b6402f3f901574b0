"""Reasons to doubt a cell's numbers. Each is said once, recorded, and marked in every table."""

import logging
from collections.abc import Sequence
from itertools import zip_longest
from statistics import fmean
from typing import Any

from pragdiv.config.building import is_built_in
from pragdiv.data.corpus import fixed_subset
from pragdiv.evaluation.session import Session
from pragdiv.games import Game, Utterance
from pragdiv.listeners.base import Listener, RankingListener, is_near_chance
from pragdiv.progress import say_once
from pragdiv.storage.cells import Record
from pragdiv.vision.images import images_seen

log = logging.getLogger(__name__)

# A listener is tried on this many of people's texts. Most are far above chance, which the first few show.
FEWEST_TEXTS, FIRST_TEXTS, MOST_TEXTS = 100, 200, 2000


def flags(session: Session, games: Sequence[Game], utterances: Sequence[Utterance]) -> Record:
    """Return the flags. The plain keys are about the first listener, and each of several has named ones."""
    judges = session.listeners.items()
    each = {name: _listener_flags(session, judge, games, utterances) for name, judge in judges}
    first = next(iter(each.values()), None) or _listener_flags(session, None, games, utterances)
    named = {f"{key}_{name}": value for name in each for key, value in each[name].items() if len(each) > 1}
    speaker = session.speaker if session.wrote(utterances) else None
    return first | {"speaker_saw_split": _saw_split(session, "speaker", speaker, games)} | named


def _listener_flags(
    session: Session, listener: Listener | None, games: Sequence[Game], utterances: Sequence[Utterance]
) -> Record:
    models = {listener.digest, *listener.part_digests} if listener else set()
    origins = {utterance.origin for utterance in utterances if utterance.origin}
    if guided := any(models.intersection(origin.guides) for origin in origins):
        warning = "The listener that steers decoding also scores it, which inflates accuracy."
        say_once(log, f"{warning} Choose another with listener= or guide=.", logging.WARNING)
    if spoken := any(origin.speaker in models for origin in origins):
        warning = "The listener reasons about the speaker that wrote these texts, which inflates accuracy."
        say_once(log, f"{warning} Give it another run's with listener.speaker=.", logging.WARNING)
    return {
        "listener_steered": guided or spoken,
        "listener_saw_split": _saw_split(session, "listener", listener, games),
        "listener_near_chance": _near_chance(listener, games, session.is_human) if listener else None,
    }


def _saw_split(session: Session, role: str, model: Any, games: Sequence[Game]) -> bool | None:
    """Return whether the model was trained on some of the targets, or None if that is unknown."""
    seen = images_seen(model.training_images, [game.target for game in games], session.cache) if model else []
    if count := len({game.target.image_id for game, was in zip(games, seen, strict=False) if was}):
        images = len({game.target.image_id for game in games})
        warning = f"The {role} was trained on {count:,} of the {images:,} images being evaluated"
        say_once(log, f"{warning}, so the scores are too good.", logging.WARNING)
        return True
    return None if not seen or None in seen else False


def _near_chance(listener: Listener, games: Sequence[Game], human: bool) -> bool | None:
    """Return None with too few texts. A user's listener may cost money, so only the human row tries it."""
    cheap = isinstance(listener, RankingListener) or is_built_in(type(listener))
    if not listener.needs_pixels or not (cheap or human):
        return None
    contested = [game for game in games if game.distractors and game.references]
    chosen = [contested[at] for at in fixed_subset([game.id for game in contested], MOST_TEXTS)]
    rounds = zip_longest(*([(game, text) for text in game.references] for game in chosen))
    asked = [pair for pairs in rounds for pair in pairs if pair][:MOST_TEXTS]
    if len(asked) < FEWEST_TEXTS:
        return None
    for tried in (asked[:FIRST_TEXTS], asked):
        verdicts = listener.judge([game for game, _ in tried], [text for _, text in tried])
        accuracy = fmean(100 * verdict.correct for verdict in verdicts)
        chance = fmean(100 / len(game.referents) for game, _ in tried)
        if not is_near_chance(accuracy, chance, len(tried)):
            return False
    figures = f"{accuracy:.1f}% of {len(asked):,} of people's texts, where chance is {chance:.1f}%"
    say_once(log, f"{listener.name} gets {figures}, so its verdicts say little.", logging.WARNING)
    return True
