"""The game that every task plays: describe a target so that a listener can tell it from the distractors."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

from pragdiv import display
from pragdiv.content import Box, Colour, Content, Picture, Region, Task, Text
from pragdiv.errors import UserError
from pragdiv.pictures import is_colour

__all__ = ["Box", "Game", "Id", "Origin", "Referent", "Task", "Turn", "Utterance", "id_order", "seed_of"]

Id = int | str
UNKNOWN_PARTNER = "unknown partner "  # begins the name of one who may or may not have heard earlier turns
UNSET = cast(Id, None)  # the default of an id that is filled in from another field
GAME_COLUMNS = ("id", "target and distractors", "said earlier", "references")  # as a notebook shows a game


@dataclass(frozen=True, slots=True)
class Referent:
    """Something that can be described: a picture, a box in a picture, a colour or a text.

    Examples:
        Referent(1, "dog.jpg")
        Referent(2, "street.jpg", image_id=7, box=(10, 20, 80, 60), size=(640, 480))
        Referent(3, "hsl(210,50%,50%)")
        Referent(4, text="name[Blue Spice], eatType[pub]")
    """

    id: Id
    image: str = ""  # a file's path, or a colour
    image_id: Id = UNSET  # shared by the boxes of one picture; by default the referent's id
    box: Box | None = None
    size: tuple[int, int] | None = None  # annotated width and height; the file may be a downsized copy
    category: Id | None = None
    aliases: tuple[Id, ...] = field(default=(), compare=False, repr=False)  # other ids that files may use
    text: str | None = None

    def __post_init__(self) -> None:
        if self.image_id is UNSET:
            object.__setattr__(self, "image_id", self.id)

    @property
    def content(self) -> Content:
        """What a speaker or listener is shown. A referent with neither image nor text is a grey patch."""
        if self.text is not None:
            return Text(self.text)
        if not self.image or is_colour(self.image):
            return Colour(self.image or "hsl(0,0%,50.2%)")
        return Picture(self.image, self.size) if self.box is None else Region(self.image, self.size, self.box)

    def _repr_html_(self) -> str:
        return display.table(["id", "referent"], [[self.id, display.referents([self.content])]])


@dataclass(frozen=True, slots=True)
class Turn:
    """An earlier trial of a dialogue: what was said about which target, and what the listener chose."""

    target: Referent
    distractors: tuple[Referent, ...]
    text: str
    choice: Id | None = None
    partner: Id | None = None  # who heard it, in a dialogue whose listener changes


@dataclass(frozen=True, slots=True)
class Place:
    """Where a game stands in its dialogue. It serves the experiment, and no agent is shown it."""

    turn: int  # from 1
    repetition: int  # from 1
    earlier: tuple[Id, ...]  # the games before it that its speaker took part in
    given: tuple[Turn, ...]  # those games as people played them
    partner: Id | None = None
    history: str = "given"  # how the game's history was filled


@dataclass(frozen=True, slots=True)
class Game:
    """One trial. Its id is the target's unless it is given, as it must be when a target recurs.

    Example:
        first = Game(dog, (cat, fox), references=("a brown dog on a lawn",))
        again = Game(dog, (cat, fox), id="dog-2", history=(Turn(dog, (cat, fox), "a brown dog", dog.id),))
    """

    target: Referent
    distractors: tuple[Referent, ...] = ()
    references: tuple[str, ...] = ()
    id: Id = UNSET
    history: tuple[Turn, ...] = ()  # oldest first
    dialogue: Id | None = None
    partner: Id | None = None  # who listens now, in a dialogue whose listener changes
    place: Place | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.target, Referent):
            raise UserError(f"The target {self.target!r:.60} is no Referent. Write Referent(id, image).")
        if self.id is UNSET:
            object.__setattr__(self, "id", self.target.id)

    @property
    def referents(self) -> tuple[Referent, ...]:
        return (self.target, *self.distractors)

    @property
    def shared_history(self) -> tuple[Turn, ...]:
        """The earlier turns that the present partner heard."""
        return tuple(turn for turn in self.history if turn.partner == self.partner)

    @property
    def task(self) -> Task:
        return self.target.content.task

    def blind(self) -> "Game":
        """Return a dialogue's game as agents get it: without its place, or what people said in it."""
        return self if self.dialogue is None else replace(self, references=(), place=None)

    def about(self, referent: Referent) -> "Game":
        """Return the game that a speaker would play if `referent` were the target.

        It has no references, and its distractors are in order of id, so nothing gives the real target away.
        """
        others = sorted((r for r in self.referents if r is not referent), key=lambda r: id_order(r.id))
        return replace(self, target=referent, distractors=tuple(others), references=(), place=None)

    def html_row(self) -> tuple[object, ...]:
        # One value for each of GAME_COLUMNS. The earlier texts are those about this target.
        shown = display.referents([referent.content for referent in self.referents])
        earlier = (turn.text for turn in self.history if turn.target == self.target)
        return self.id, shown, display.lines(earlier), display.lines(self.references)

    def _repr_html_(self) -> str:
        return display.table(GAME_COLUMNS, [self.html_row()])


@dataclass(frozen=True, slots=True)
class Origin:
    """The models that took part in writing a text, by their digests. None of them can judge it fairly."""

    speaker: str
    guides: tuple[str, ...] = ()
    saw_item: bool | None = None  # whether the speaker was trained on the game; None if unknown
    history: str | None = None  # in a dialogue, the value of `history=` that the text was written under
    partner_choice: Id | None = None  # in self-play, what the partner chose on hearing it
    history_sha256: str | None = None  # a hash of the earlier turns that the text was written after


@dataclass(frozen=True, slots=True)
class Utterance:
    """The text for the game with this id. With `outputs=N` it is the first of several `texts`."""

    id: Id
    text: str
    tokens: tuple[int, ...] | None = None  # the speaker's ids, when one of ours decoded the text
    truncated: bool | None = field(default=None, compare=False)  # cut at max_length; None if unknown
    origin: Origin | None = field(default=None, compare=False, repr=False)  # None if unknown
    refused: bool | None = field(default=None, repr=False)  # a server gave no text; None for other speakers
    others: tuple[str, ...] = field(default=(), kw_only=True)

    @classmethod
    def of(cls, game: Game, said: "Utterance | str | Sequence[str]") -> "Utterance":
        """Return an utterance as it is, or make one of a string or of a list of several."""
        if isinstance(said, list | tuple) and said and all(isinstance(text, str) for text in said):
            return cls(game.id, said[0], others=tuple(said[1:]))
        return said if isinstance(said, Utterance) else cls(game.id, cast(str, said))

    @property
    def texts(self) -> tuple[str, ...]:
        return (self.text, *self.others)

    def _repr_html_(self) -> str:
        return display.table(["id", "text"], [[self.id, text] for text in self.texts])


def copies_apart(games: Sequence[Game]) -> list[Game]:
    """Give each further copy of a game an id of its own, since samples follow from the seed and the id."""
    if len({game.id for game in games}) == len(games):
        return list(games)
    seen, renamed = Counter[Game](), []
    for game in games:
        seen[game] += 1
        renamed.append(game if seen[game] == 1 else replace(game, id=f"{game.id} (copy {seen[game]})"))
    return renamed


def distinct_turns(games: Iterable[Game]) -> list[Turn]:
    """Return each turn of the histories once. A dialogue's games share their turns, so this is quick."""
    return list({id(turn): turn for game in games for turn in game.history}.values())


def shown_referents(games: Sequence[Game]) -> list[Referent]:
    """Return each referent of the games and of their histories once."""
    trials: list[Game | Turn] = [*games, *distinct_turns(games)]
    return list(dict.fromkeys(r for trial in trials for r in (trial.target, *trial.distractors)))


def task_of(games: Iterable[Game]) -> Task:
    tasks = {game.task for game in games}
    return "reg" if "reg" in tasks else min(tasks, default="captioning")


def id_order(item_id: Id) -> tuple[bool, Id]:
    """The sort key of ids: numbers by value, then names."""
    return isinstance(item_id, str), item_id


def seed_of(*parts: object) -> int:
    """A 63-bit seed that depends on its parts alone, so that no draw depends on batching or order."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8]) >> 1
