"""What a text mentions, and whether it is there: COCO's objects, and the traits of the drawn scenes."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from pragdiv.data import scenes
from pragdiv.data.corpus import expecting
from pragdiv.games import Game, Referent
from pragdiv.storage.cache import Cache
from pragdiv.storage.files import fingerprint
from pragdiv.text import words


def _word_list(name: str) -> list[list[str]]:
    lines = files("pragdiv.data").joinpath("chair", name).read_text(encoding="utf-8").splitlines()
    return [line.split(", ") for line in lines if not line.startswith("#")]


CLASS_OF = {word: line[0] for line in _word_list("synonyms.txt") for word in line}
PAIRS = {line[0]: line[-1] for line in _word_list("pairs.txt")}
LISTED_WORDS = frozenset(word for entry in (*CLASS_OF, *PAIRS) for word in entry.split())
PLURALS = {"men$": "man", "ies$": "y", "ves$": "f", "s$": "", "(?<=s|x|h)es$": "", "sses$": "s"}
PLURALS |= {"^mice$": "mouse", "^geese$": "goose", "children$": "child", "knives$": "knife"}
COCO_FILE = re.compile(r"COCO_([a-z]+2014)_([0-9]{12})\.\w+")

# From each word of the built-in texts to the trait that it names, and that trait's value.
TRAIT_WORDS = {
    **{word: ("shape", shape) for shape, names in scenes.SHAPES.items() for word in names},
    **{word: ("size", size) for size, names in scenes.SIZES.items() for word in names},
    **{word: ("colour", word) for word in scenes.COLOURS},
    **{word: ("pattern", word) for word in scenes.PATTERNS},
    **{word: ("ground", word) for word in scenes.GROUNDS},
    **{word: ("side", word) for word in scenes.SIDES},
}


class Mention(NamedTuple):
    words: str  # as the normalised text has them
    true: bool


class Truth(Protocol):
    @property
    def digest(self) -> str: ...

    def mentions(self, game: Game, text: str) -> list[Mention] | None:
        """Return what the text mentions, or None if the target is not one of this data set's."""


class ObjectTruth:
    """CHAIR (Rohrbach et al. 2018). An image has the classes of its annotations and of its references."""

    def __init__(self, instances: Mapping[str, Path], cache: Cache) -> None:
        self.instances, self.cache = instances, cache  # by COCO's folder
        self.digest = fingerprint([cache.digest(path) for path in instances.values()], CLASS_OF, PAIRS)
        self._annotated: dict[str, dict[str, list[str]]] = {}

    def mentions(self, game: Game, text: str) -> list[Mention] | None:
        if (annotated := self._classes(game.target)) is None:
            return None
        present = {*annotated, *(name for said in game.references for _, name in mentioned_classes(said))}
        return [Mention(said, name in present) for said, name in mentioned_classes(text)]

    def _classes(self, referent: Referent) -> list[str] | None:
        named = COCO_FILE.fullmatch(Path(referent.image).name)
        if named is None or referent.box or (path := self.instances.get(folder := named[1])) is None:
            return None
        if folder not in self._annotated:
            self._annotated[folder] = self.cache.get("objects", path, lambda: _read(path))
        return self._annotated[folder].get(str(int(named[2])))


@dataclass(frozen=True)
class TraitTruth:
    """Checks each word that names a trait against the drawn figure, whose traits are all known."""

    scene_of: Callable[[Referent], scenes.Scene | None]
    digest: str

    def mentions(self, game: Game, text: str) -> list[Mention] | None:
        scene, box = self.scene_of(game.target), game.target.box
        figures = [figure for figure in scene.figures if box in (None, figure.box)] if scene else []
        if scene is None or len(figures) != 1:
            return None
        traits = {*vars(figures[0]).items(), ("side", figures[0].side), ("ground", scene.ground)}
        return [Mention(word, TRAIT_WORDS[word] in traits) for word in words(text) if word in TRAIT_WORDS]


@lru_cache(maxsize=2**16)  # a sweep asks about the same references in every cell
def mentioned_classes(text: str) -> tuple[tuple[str, str], ...]:
    """Return the words and the class of each object that the text mentions."""
    said = words(text)
    singular, found, at = list(map(_singular, said)), [], 0
    while at < len(said):
        pair = PAIRS.get(" ".join(singular[at : at + 2])) if at + 1 < len(said) else None
        found.append((" ".join(said[at : at + 2]), pair) if pair else (said[at], singular[at]))
        at += 2 if pair else 1
    ignored = "seat" if any(name == "toilet" for _, name in found) else None
    return tuple((span, CLASS_OF[name]) for span, name in found if name in CLASS_OF and name != ignored)


def _singular(word: str) -> str:
    """Return the singular if it is one of the listed words, and else the word unchanged."""
    forms = (word, *(re.sub(ending, stem, word) for ending, stem in PLURALS.items()))
    return next((form for form in forms if form in LISTED_WORDS), word)


def read_instances(path: Path) -> dict[str, Any]:
    """Return a COCO instances file without its masks, which would take most of the memory."""
    return json.loads(path.read_bytes(), object_hook=lambda entry: entry | {"segmentation": None})


def _read(path: Path) -> dict[str, list[str]]:
    with expecting(path, "a COCO instances file"):
        content = read_instances(path)
        names = {category["id"]: CLASS_OF[category["name"]] for category in content["categories"]}
        classes: dict[str, set[str]] = {str(image["id"]): set() for image in content["images"]}
        for annotation in content["annotations"]:
            classes[str(annotation["image_id"])].add(names[annotation["category_id"]])
    return {image: sorted(found) for image, found in classes.items()}
