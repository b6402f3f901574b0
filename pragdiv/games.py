"""The game that both tasks play: describe a target so that a listener can tell it from the distractors."""

import hashlib
from dataclasses import dataclass, field
from typing import Literal

Id = int | str
Box = tuple[float, float, float, float]  # x, y, width, height, in the annotated image's pixels
Task = Literal["captioning", "reg"]


@dataclass(frozen=True, slots=True)
class Referent:
    """A whole image, a box in one, or a patch of colour."""

    id: Id
    image: str  # the file's path, or a colour such as hsl(210,50%,50%)
    image_id: Id
    box: Box | None = None
    size: tuple[int, int] | None = None  # annotated width and height; the file may be a downsized copy
    category: Id | None = None
    aliases: tuple[Id, ...] = field(default=(), compare=False, repr=False)  # other ids that files may use


@dataclass(frozen=True, slots=True)
class Game:
    target: Referent
    distractors: tuple[Referent, ...] = ()
    references: tuple[str, ...] = ()

    @property
    def id(self) -> Id:
        return self.target.id

    @property
    def referents(self) -> tuple[Referent, ...]:
        return (self.target, *self.distractors)


@dataclass(frozen=True, slots=True)
class Utterance:
    id: Id
    text: str
    tokens: tuple[int, ...] | None = None  # the speaker's ids, when one of ours decoded the text
    truncated: bool | None = field(default=None, compare=False)  # cut at max_length; None if unknown


def id_order(item_id: Id) -> tuple[bool, Id]:
    """The sort key of ids: numbers by value, then names."""
    return isinstance(item_id, str), item_id


def seed_of(*parts: object) -> int:
    """A 63-bit seed that depends on its parts alone, so that no draw depends on batching or order."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8]) >> 1
