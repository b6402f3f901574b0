"""The codes and option letters of blind items. They follow from the item alone, so scoring needs no key."""

import re
from pathlib import Path
from string import ascii_uppercase

from pragdiv.games import Game, Referent, seed_of
from pragdiv.storage.files import fingerprint
from pragdiv.text import plain_text

# The prefix keeps a spreadsheet from reading a code as a number.
CODE = re.compile(r"item-[0-9a-f]{16}", re.IGNORECASE)


def blind_code(game: Game, text: str, boxes: bool) -> str:
    """Whoever draws a box is shown no distractors, so that code leaves them out."""
    others = [] if boxes else sorted(map(_identity, game.distractors))
    return "item-" + fingerprint(_identity(game.target), others, plain_text(text))[:16]


def options(game: Game, code: str) -> dict[str, Referent]:
    shuffled = sorted(game.referents, key=lambda referent: seed_of(code, referent.id))
    return {letter(position): referent for position, referent in enumerate(shuffled)}


def letter(position: int) -> str:
    """A to Z, then AA, like a spreadsheet's columns."""
    before, last = divmod(position, len(ascii_uppercase))
    return (letter(before - 1) if before else "") + ascii_uppercase[last]


def _identity(referent: Referent) -> str:
    box = referent.box and [float(value) for value in referent.box]
    return fingerprint(referent.id, Path(referent.image).name, box)
