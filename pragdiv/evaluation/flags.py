"""Reasons to doubt a cell's numbers. Each is said once, recorded, and marked in every table."""

import logging
from collections.abc import Sequence
from itertools import zip_longest
from statistics import fmean
from typing import TYPE_CHECKING, Any

from pragdiv.data.corpus import fixed_subset
from pragdiv.games import Game
from pragdiv.listeners.base import Listener, RankingListener, is_near_chance
from pragdiv.progress import say_once
from pragdiv.session import Session
from pragdiv.storage.keys import is_own
from pragdiv.storage.results import Record
from pragdiv.vision.images import image_identities

if TYPE_CHECKING:
    from pragdiv.speakers.base import Speaker

log = logging.getLogger(__name__)

# Of people's, on which a listener is tried. Most are far above chance, which the first few show.
FEWEST_TEXTS, FIRST_TEXTS, MOST_TEXTS = 100, 200, 2000


def flags(session: Session, speaker: "Speaker | None", human: bool) -> Record:
    """The plain keys are about the first listener. Of several, each has its own too."""
    each = {name: _listener_flags(session, own, speaker, human) for name, own in session.listeners.items()}
    first = next(iter(each.values()), None) or _listener_flags(session, None, speaker, human)
    named = {f"{key}_{name}": own[key] for name, own in each.items() for key in own if len(each) > 1}
    return first | {"speaker_saw_split": _saw_split(session, "speaker", speaker)} | named


def _listener_flags(
    session: Session, listener: Listener | None, speaker: "Speaker | None", human: bool
) -> Record:
    parts = getattr(listener, "part_digests", ())
    if guided := bool(session.guide and listener and session.guide.digest in (listener.digest, *parts)):
        warning = "The listener that steers decoding also scores it, which inflates accuracy."
        say_once(log, f"{warning} Choose another with listener= or guide=.", logging.WARNING)
    if spoken := bool(speaker and speaker.digest in parts):
        warning = "The listener reasons about the speaker that wrote these texts, which inflates accuracy."
        say_once(log, f"{warning} Give it another run's with listener.speaker=.", logging.WARNING)
    return {
        "listener_steered": guided or spoken,
        "listener_saw_split": _saw_split(session, "listener", listener),
        "listener_near_chance": _near_chance(listener, session.games, human) if listener else None,
    }


def _saw_split(session: Session, role: str, model: Any) -> bool | None:
    """None if the model's training images are unknown."""
    if model is None or not model.training_images:
        return None
    images = set(image_identities([game.target for game in session.games], session.cache))
    if seen := len(images & model.training_images):
        warning = f"The {role} was trained on {seen:,} of the {len(images):,} images being evaluated"
        say_once(log, f"{warning}, so the scores are too good.", logging.WARNING)
    return seen > 0


def _near_chance(listener: Listener, games: Sequence[Game], human: bool) -> bool | None:
    """None with too few texts. A user's listener may be paid by the text, so only the human row asks it."""
    cheap = isinstance(listener, RankingListener) or is_own(type(listener).__module__)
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
