"""Which of the games being scored a model was trained on."""

import logging
from collections.abc import Sequence

from pragdiv.games import Game
from pragdiv.progress import say_once
from pragdiv.storage.cache import Cache
from pragdiv.storage.files import fingerprint
from pragdiv.storage.migrations import UNKNOWN_IMAGES
from pragdiv.vision.images import images_seen

log = logging.getLogger(__name__)

DIALOGUE, OPENING_TURNS = "dialogue ", 3  # how a dialogue's mark begins, and the turns that it is a hash of


def games_seen(role: str, marks: frozenset[str], games: Sequence[Game], cache: Cache) -> list[bool | None]:
    """Return whether a model with these `training_images` was trained on each game, or None if unknown.

    The splits of repeated games share their pictures. So if the model learnt from dialogues, those count.
    """
    pictures = images_seen(marks, [game.target for game in games], cache)
    if not (all(game.place for game in games) and any(mark.startswith(DIALOGUE) for mark in marks)):
        return pictures
    otherwise = None if UNKNOWN_IMAGES in marks else False
    seen = [dialogue_mark(game) in marks or otherwise for game in games]
    known = {game.target.image_id for game, was in zip(games, pictures, strict=True) if was}
    if known and not any(seen):
        count = f"{len(known):,} of the {len({game.target.image_id for game in games}):,} targets"
        meaning = "so the scores hold for new pairs, and not for new targets"
        say_once(log, f"The {role} knows {count} from other dialogues, {meaning}.", logging.WARNING)
    return seen


def dialogue_mark(game: Game) -> str:
    """Return the mark by which a game's dialogue is known again: its first targets with people's texts.

    Two pairs may well begin alike, so until the opening is complete the dialogue's name counts too.
    """
    earlier = (game.place.given if game.place else game.history)[:OPENING_TURNS]
    said = [(turn.target.id, turn.text) for turn in earlier]
    said += [(game.target.id, text) for text in game.references[:1]]
    name = game.dialogue if len(said) < OPENING_TURNS else None
    return DIALOGUE + fingerprint(name, said[:OPENING_TURNS])[:16]
