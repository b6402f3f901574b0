"""Attribute lists, such as `name[Blue Spice], eatType[pub]`, and how they differ from plain sentences."""

import re
import unicodedata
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

    @property
    def folded(self) -> "Slot":
        """The slot in lower case, for comparing."""
        return Slot(self.name.lower(), self.value.lower())


def parse_slots(text: str) -> tuple[Slot, ...] | None:
    """Return the slots of an attribute list in their order, or None for a plain sentence."""
    if not (text := " ".join(text.split())):
        raise MalformedInput("the input is empty. Fill it in, or delete it.")
    slots, position = [], 0
    while found := SLOT.match(text, position):
        slots.append(Slot(found[1], found[2].strip()))
        position = found.end()
    if (rest := text[position:].strip()) not in ("", ".") or not slots:
        # Whole brackets in the middle of a sentence, as in "set x[i] to zero", break no list.
        is_unfinished = text.count("[") != text.count("]") or text[:position].endswith((",", ";"))
        if not (SIGN_OF_A_LIST.search(text) and (is_unfinished or text.endswith("]"))):
            return None
        raise MalformedInput(
            f"the attribute list breaks at '{rest:.40}'. Write it as name[Blue Spice], eatType[pub]."
        )
    if ENDS_IN_AN_ASIDE.fullmatch(text):
        return None
    if empty := [slot.name for slot in slots if not slot.value]:
        raise MalformedInput(f"the slot {empty[0]}[] has no value. Fill it in, or delete it.")
    return tuple(slots)


def input_key(text: str) -> str:
    """Return what inputs share that differ only in letter case, spacing or the order of their slots."""
    text = " ".join(unicodedata.normalize("NFC", text).lower().split())
    return write_slots(sorted(slots)) if (slots := parse_slots(text)) else text


def write_slots(slots: Iterable[Slot]) -> str:
    return ", ".join(f"{name}[{value}]" for name, value in slots)
