"""Which of the games being scored a model was trained on."""

import logging
from collections.abc import Sequence

from pragdiv.games import Game
from pragdiv.progress import say_once
from pragdiv.storage.cache import Cache
from pragdiv.storage.migrations import UNKNOWN_IMAGES
from pragdiv.vision.images import DIALOGUE, dialogue_mark, images_seen

log = logging.getLogger(__name__)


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
