"""Finding items by what a file calls them: an id, or a picture's path, name or stem."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from pragdiv.data.locations import is_picture
from pragdiv.games import Id, Referent

# Three zeros stay text, since 1.000 is a thousand in many countries.
WHOLE_NUMBER = re.compile(r"(-?[0-9]{1,30})([.,]00?)?")
COCO_STEM = re.compile(r"COCO_[a-z]+[0-9]{4}_([0-9]{12})")
DEEPEST_PATH = 4  # the parts of a path that are compared, from its end

Spelling = Callable[[Any], Id]


def as_id(value: object) -> Id:
    """Return one id for 42, "42", "042" and "42.0", since spreadsheets turn each into the others."""
    text = unicodedata.normalize("NFC", str(value).strip())
    number = WHOLE_NUMBER.fullmatch(text)
    return int(number[1]) if number else text


def match_names(names: Iterable[Id], referents: Sequence[Referent], first: str = "id") -> dict[Id, Id]:
    """Map each name that fits exactly one referent to that referent's id.

    A number could be an id or a stem, so all numbers are read in the one way that fits most of them.
    Ties go to `first`, which is "id" or "picture".
    """
    names = list(dict.fromkeys(names))
    by_id = _unique(names, ((as_id(referent.id), referent.id) for referent in referents))
    if first == "id" and len(by_id) == len(names):
        return by_id
    pictures = [referent for referent in referents if referent.box is None]
    spellings: list[Spelling] = [partial(_tail, parts=n) for n in range(DEEPEST_PATH, 0, -1)]
    ways = [
        ("id", by_id),
        ("alias", match_aliases(names, referents)),
        *(
            ("picture", _unique(names, ((spelt(r.image), r.id) for r in pictures), spelt))
            for spelt in (*spellings, _stem, _coco_number)
        ),
    ]
    _, matched = max(ways, key=lambda way: (len(way[1]), way[0] == first))
    for _, way in ways:
        matched = {name: item for name, item in way.items() if isinstance(name, str)} | matched
    return matched


def match_aliases(names: Iterable[Id], referents: Sequence[Referent]) -> dict[Id, Id]:
    return _unique(dict.fromkeys(names), ((as_id(alias), r.id) for r in referents for alias in r.aliases))


def _unique(
    names: Iterable[Id], known: Iterable[tuple[Id, Id]], spelt: Spelling = lambda name: name
) -> dict[Id, Id]:
    items, uses = defaultdict(set), defaultdict(list)
    for spelling, item in known:
        items[spelling].add(item)
    for name in names:
        uses[spelt(name)].append(name)
    return {use[0]: next(iter(items[key])) for key, use in uses.items() if len(use) == len(items[key]) == 1}


def _tail(path: object, parts: int) -> Id:
    return as_id("/".join(str(path).replace("\\", "/").split("/")[-parts:]))


def _stem(path: object) -> Id:
    name = str(_tail(path, 1))
    return as_id(name.rpartition(".")[0] if is_picture(name) else name)


def _coco_number(path: object) -> Id:
    """Return the id in a COCO file's name, which has a prefix in 2014 and none in 2017."""
    found = COCO_STEM.fullmatch(str(stem := _stem(path)))
    return int(found[1]) if found else stem
