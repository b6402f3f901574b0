"""study.json: what is asked, of whom and in which order, and who is excluded. It is fixed once built."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeVar

from more_itertools import all_unique, chunked

from pragdiv.errors import UserError
from pragdiv.games import Id, seed_of
from pragdiv.storage.files import fingerprint, write_json
from pragdiv.storage.migrations import VERSIONS, check_version

T = TypeVar("T")
Kind = Literal["practice", "catch", "test", "truth", "filler"]

FILE = "study.json"
FILLER_EVERY = 4  # one in so many truth questions shows a distractor, so that none tells the target


@dataclass(frozen=True)
class Option:
    id: Id
    image: str  # a file of the study's images/
    box: list[float] | None = None  # x, y, width and height, as fractions of the image


@dataclass(frozen=True)
class Card:
    """An option that is a text."""

    id: Id
    text: str
    slots: list[list[str]] | None  # each name and value, unless the text is a plain sentence


@dataclass(frozen=True)
class Item:
    id: Id
    image_id: Id
    options: list[Option | Card]  # the target first
    texts: list[str]  # one for each cell, or the only one of a practice or catch trial

    @property
    def images(self) -> set[str]:
        return {option.image for option in self.options if isinstance(option, Option)}

    @property
    def shown(self) -> set[str]:
        return self.images | {option.text for option in self.options if isinstance(option, Card)}


@dataclass(frozen=True)
class Condition:
    """One of the sweep's cells."""

    cell: str
    label: str
    decoder: str


@dataclass(frozen=True)
class Step:
    """One screen of one participant."""

    kind: Kind
    item: Item
    condition: int  # the index of its text among the item's
    options: list[Option | Card]  # as they are shown. A truth question has one

    @property
    def text(self) -> str:
        return self.item.texts[self.condition]

    @property
    def is_choice(self) -> bool:
        return self.kind not in ("truth", "filler")

    @property
    def choices(self) -> int:
        return len(self.options) if self.is_choice else 2

    def is_right(self, choice: int) -> bool:
        """Return whether the target was chosen or, for a truth question, whether the answer was yes."""
        return self.options[choice] == self.item.options[0] if self.is_choice else choice == 0


@dataclass(frozen=True)
class Design:
    """A Latin square for each block of `trials` items: its lists give each item once under each condition."""

    conditions: list[Condition]
    items: list[Item]
    practice: list[Item]
    catch: list[Item]
    trials: int  # test trials for each participant
    catch_misses: int  # the most that a participant may miss, and still count
    ask_truth: bool

    @property
    def lists(self) -> int:
        return len(self.items) // self.trials * len(self.conditions)

    @property
    def noun(self) -> str:
        """What participants are told that they choose among."""
        return "card" if isinstance(self.items[0].options[0], Card) else "picture"

    @property
    def repeats_pictures(self) -> bool:
        """Whether some participant sees a picture or card in two of their practice and test trials."""
        return not all(
            all_unique(shown for item in (*self.practice, *block) for shown in item.shown)
            for block in chunked(self.items, self.trials)
        )

    @cached_property
    def digest(self) -> str:
        return fingerprint(asdict(self))

    def steps(self, list_number: int, seed: int) -> list[Step]:
        """Return a participant's screens. Stored answers refer to this order, so it must not change."""

        def choice(kind: Kind, item: Item, condition: int = 0) -> Step:
            return Step(kind, item, condition, shuffled(item.options, seed, kind, item.id))

        block, shift = divmod(list_number, len(self.conditions))
        items = self.items[block * self.trials : (block + 1) * self.trials]
        tests = [choice("test", item, (n + shift) % len(self.conditions)) for n, item in enumerate(items)]
        choices = shuffled(tests, seed, "order")
        # Catch trials are spread evenly, since attention fades.
        for n, item in enumerate(shuffled(self.catch, seed, "catch")):
            stretch = len(tests) / len(self.catch)
            place = int(stretch * n) + seed_of(seed, "place", n) % max(int(stretch), 1)
            choices.insert(place + n, choice("catch", item))
        practice = [choice("practice", item) for item in self.practice]
        # After all choices, which a picture shown alone would otherwise give away.
        return [*practice, *choices, *(_truth_questions(tests, seed) if self.ask_truth else [])]

    def misses(self, steps: Sequence[Step], choices: Sequence[int]) -> int:
        answered = zip(steps, choices, strict=False)
        return sum(step.kind == "catch" and not step.is_right(choice) for step, choice in answered)


def shuffled(things: Sequence[T], *seed: object) -> list[T]:
    """Return the things in an order that, unlike `random.shuffle`'s, is the same in every Python."""
    return [things[n] for n in sorted(range(len(things)), key=lambda n: seed_of(*seed, n))]


def write_design(folder: Path, design: Design) -> None:
    write_json(folder / FILE, {"format_version": VERSIONS["study"], "sha256": design.digest} | asdict(design))


def read_design(folder: Path) -> Design:
    path = folder / FILE
    if not path.is_file():
        raise UserError(f"{folder} holds no {FILE}. Give the folder that `pragdiv study build` made.")
    try:
        stored = json.loads(path.read_bytes())
        check_version(stored, "study", path)
        items: dict[str, Any] = {key: list(map(_item, stored[key])) for key in ("items", "practice", "catch")}
        settings = {key: stored[key] for key in ("trials", "catch_misses", "ask_truth")}
        design = Design([Condition(**condition) for condition in stored["conditions"]], **items, **settings)
        unchanged = design.digest == stored["sha256"]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is damaged ({error!r}). Restore it from a copy.") from error
    if not unchanged:
        raise UserError(f"{path} was edited, and a design is fixed. Restore it, or build another study.")
    return design


def _item(stored: dict[str, Any]) -> Item:
    options = [Card(**option) if "text" in option else Option(**option) for option in stored["options"]]
    return Item(stored["id"], stored["image_id"], options, stored["texts"])


def _truth_questions(tests: Sequence[Step], seed: int) -> list[Step]:
    questions = []
    for n, test in enumerate(shuffled(tests, seed, "fillers")):
        target, *distractors = test.item.options
        if n % FILLER_EVERY == FILLER_EVERY - 1:
            questions.append(Step("filler", test.item, test.condition, shuffled(distractors, seed, n)[:1]))
        else:
            questions.append(Step("truth", test.item, test.condition, [target]))
    return shuffled(questions, seed, "truth")
