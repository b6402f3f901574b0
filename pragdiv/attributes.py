"""Attribute lists, such as `name[Blue Spice], eatType[pub]`, and how they differ from plain sentences."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from pragdiv.errors import UserError

SLOT = re.compile(r"\s*([^\W\d][\w.-]*(?: [\w.-]+){0,3}) ?\[([^\[\]]*)\]\s*[,;]?")
# A sentence may hold brackets too: a footnote's number, or an aside after a space.
SIGN_OF_A_LIST = re.compile(r"(?:^|[,;\]])\s*[^\W\d][\w.-]*(?: [\w.-]+){0,3}\[(?!\d+\](?!\s*[,;][\w .-]+\[))")
ENDS_IN_AN_ASIDE = re.compile(r"[^\[]* [^\[]* \[[^\[]*")


class MalformedInput(UserError):
    """An input is empty or a broken attribute list. Readers of files catch this, to name the row."""


class Slot(NamedTuple):
    name: str
    value: str


def parse_slots(text: str) -> tuple[Slot, ...] | None:
    """Return the slots of an attribute list in their order, or None for a plain sentence."""
    if not (text := " ".join(text.split())):
        raise MalformedInput("the input is empty. Fill it in, or delete it.")
    slots, position = [], 0
    while found := SLOT.match(text, position):
        slots.append(Slot(found[1], found[2].strip()))
        position = found.end()
    if (rest := text[position:].strip()) not in ("", ".") or not slots:
        if not SIGN_OF_A_LIST.search(text):
            return None
        raise MalformedInput(
            f"the attribute list breaks at '{rest:.40}'. Write it as name[Blue Spice], eatType[pub]."
        )
    if ENDS_IN_AN_ASIDE.fullmatch(text):
        return None
    if empty := [slot.name for slot in slots if not slot.value]:
        raise MalformedInput(f"the slot {empty[0]}[] has no value. Fill it in, or delete it.")
    return tuple(slots)


def write_slots(slots: Iterable[Slot]) -> str:
    return ", ".join(f"{name}[{value}]" for name, value in slots)
