"""Blind items for an outside listener or a human study.

Their codes and option letters follow from the item alone, so scoring needs no key.
"""

import csv
import io
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from PIL import ImageDraw

from pragdiv.content import Region
from pragdiv.data.locations import absolute, missing_images
from pragdiv.errors import UserError
from pragdiv.games import Game, Referent, seed_of
from pragdiv.pictures import open_image
from pragdiv.progress import progress
from pragdiv.storage import files
from pragdiv.storage.cells import Record
from pragdiv.storage.files import fingerprint, holding, write_json, write_text
from pragdiv.text import blind_code_text, words

KEY_VERSION = 1
LOCK = ".export.lock"
# The prefix keeps a spreadsheet from reading a code as a number.
CODE = re.compile(r"item-[0-9a-f]{16}", re.IGNORECASE)


def check_export(games: Sequence[Game], folder: Path | str, task: str = "choice") -> None:
    """Refuse, before any decoding, an export that could not be written."""
    if task not in ("choice", "box"):
        raise UserError(f"export_task must be choice or box, not {task!r}.")
    if task == "box" and any(game.target.box is None for game in games):
        raise UserError("export_task=box needs objects in images, and this data has captions. Use choice.")
    if not any(game.distractors for game in games):
        raise UserError("No item has a distractor, so a listener has nothing to judge. Set distractors=.")
    folder = absolute(folder)
    if folder.is_file():
        raise UserError(f"{folder} is a file. Set export= to a folder.")
    if folder.exists():
        with holding(folder / LOCK, f"that is exporting to {folder}"):
            _earlier_items(folder, task)


def export_items(
    games: Sequence[Game],
    texts: Sequence[str],
    folder: Path | str,
    seed: int = 0,
    task: str = "choice",
    settings: Mapping[str, Any] | None = None,
) -> Path:
    """Add these items to any that `folder` has, and give the part of it that listeners may see.

    `settings`, such as the decoder's name, go into the key only.
    """
    check_export(games, folder, task)
    folder = absolute(folder)
    # The others are scored without asking anyone.
    asked = [
        (game, text) for game, text in zip(games, texts, strict=True) if game.distractors and words(text)
    ]
    if absent := missing_images([r for game, _ in asked for r in game.referents]):
        raise UserError(f"Cannot export {absent[0]}: there is no such file. Restore it.")
    pictures = _Pictures()
    added = [_key_entry(game, text, task, pictures) for game, text in asked]
    pictures.write(folder / "blind")
    with holding(folder / LOCK, f"that is exporting to {folder}"):
        entries = {entry["blind"]["item"]: entry for entry in _earlier_items(folder, task)}
        for entry in added:
            sources = entries.setdefault(entry["blind"]["item"], entry)["settings"]
            if settings and dict(settings) not in sources:
                sources.append(dict(settings))
        shuffled = [entries[code] for code in sorted(entries, key=lambda code: seed_of(seed, code))]
        write_json(folder / "key.json", {"format_version": KEY_VERSION, "task": task, "items": shuffled})
        blind = [entry["blind"] for entry in shuffled]
        write_text(folder / "blind" / "items.jsonl", "".join(json.dumps(item) + "\n" for item in blind))
        write_text(folder / "blind" / "items.csv", _sheet(blind, task))
    return folder / "blind"


class _Pictures:
    """Copies that are named by their content, and hold pixels only: metadata often describes the scene."""

    def __init__(self) -> None:
        self._wanted: dict[str, Referent] = {}
        self._digest = cache(files.file_digest)

    def name(self, referent: Referent, outlined: bool = False) -> str:
        shown = referent if outlined else replace(referent, box=None)
        source = self._digest(shown.image) if shown.content.files else shown.image
        name = f"images/{fingerprint(source, shown.box, shown.size)[:20]}.jpg"
        self._wanted[name] = shown
        return name

    def write(self, folder: Path) -> None:
        # In order of name, so that the files' times do not tell targets from distractors.
        names = sorted(name for name in self._wanted if not (folder / name).exists())
        size = sum(Path(file).stat().st_size for name in names for file in self._wanted[name].content.files)
        files.require_free_space(folder, size, "the exported images")
        for name in progress("Exporting images", items=names):
            referent = self._wanted[name]
            image = open_image(referent.image, referent.size)
            image = image.resize(referent.size or image.size)  # so that boxes are in the annotations' pixels
            image.info.clear()
            if isinstance(region := referent.content, Region):
                left, top, right, bottom = region.corners(image)
                width = max(round(max(image.size) / 200), 2)
                around = (left - width, top - width, right + width - 1, bottom + width - 1)
                inside = [min(max(v, 0), side - 1) for v, side in zip(around, image.size * 2, strict=True)]
                ImageDraw.Draw(image).rectangle(inside, outline="red", width=width)
            with files.atomic_file(folder / name) as file:
                image.save(file, "JPEG", quality=95)


def _key_entry(game: Game, text: str, task: str, pictures: _Pictures) -> Record:
    code = blind_code(game, text, boxes=task == "box")
    blind: Record = {"item": code, "text": " ".join(text.split())}
    entry: Record = {"id": game.id, "settings": [], "blind": blind}
    if task == "box":
        blind["image"] = pictures.name(game.target)
        return entry | {"target": game.target.box}
    shown = options(game, code)
    blind["options"] = {label: _option(referent, pictures) for label, referent in shown.items()}
    target = next(label for label, referent in shown.items() if referent == game.target)
    return entry | {"target": target, "referents": {label: referent.id for label, referent in shown.items()}}


def _option(referent: Referent, pictures: _Pictures) -> Record:
    if referent.text is not None:
        return {"input": referent.text}
    scene = {} if referent.box is None else {"scene": pictures.name(referent), "box": referent.box}
    return {"image": pictures.name(referent, outlined=True)} | scene


def _earlier_items(folder: Path, task: str) -> list[Record]:
    path, sheet = folder / "key.json", folder / "blind" / "items.csv"
    if not path.exists() and sheet.exists():
        raise UserError(f"{folder} is in use, and has no key.json. Choose another export=.")
    if not path.exists():
        return []
    try:
        key = json.loads(path.read_bytes())
        version, earlier_task, items = key["format_version"], key["task"], key["items"]
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is not the key of an earlier export. Choose another export=.") from error
    if version != KEY_VERSION:
        raise UserError(f"{path} has key format {version}. Upgrade pragdiv, or choose another export=.")
    if earlier_task != task:
        raise UserError(f"{folder} holds items of export_task={earlier_task}. Choose another export=.")
    if sheet.exists() and sheet.read_bytes() != _sheet([entry["blind"] for entry in items], task).encode():
        raise UserError(f"{sheet} was edited, and may hold answers. Move it, or choose another export=.")
    return items


def _sheet(items: list[Record], task: str) -> str:
    most = max((len(item.get("options", ())) for item in items), default=0)
    kind = "input" if most and "input" in items[0]["options"]["A"] else "image"
    choices = [*(f"{kind}_{letter(position)}" for position in range(most)), "choice"]
    columns = ["item", "text", *(["image", "x", "y", "width", "height"] if task == "box" else choices)]
    sheet = io.StringIO()
    writer = csv.DictWriter(sheet, columns, extrasaction="ignore")
    writer.writeheader()
    for item in items:
        shown = {f"{kind}_{label}": option[kind] for label, option in item.get("options", {}).items()}
        # An apostrophe keeps a spreadsheet from running a text as a formula.
        texts = (shown | {"text": item["text"]}).items()
        writer.writerow(item | {name: "'" * text.startswith(tuple("=+-@")) + text for name, text in texts})
    return "\ufeff" + sheet.getvalue()  # without the mark, Excel misreads letters beyond ASCII


def blind_code(game: Game, text: str, boxes: bool) -> str:
    """Return the code of a game and its text. Whoever draws a box sees no distractors, so none count."""
    others = [] if boxes else sorted(map(_identity, game.distractors))
    return "item-" + fingerprint(_identity(game.target), others, blind_code_text(text))[:16]


def options(game: Game, code: str) -> dict[str, Referent]:
    shuffled = sorted(game.referents, key=lambda referent: seed_of(code, referent.id))
    return {letter(position): referent for position, referent in enumerate(shuffled)}


def letter(position: int) -> str:
    """Return A to Z, then AA, like a spreadsheet's columns."""
    before, last = divmod(position, len(ascii_uppercase))
    return (letter(before - 1) if before else "") + ascii_uppercase[last]


def _identity(referent: Referent) -> str:
    box = referent.box and [float(value) for value in referent.box]
    return fingerprint(referent.id, referent.text or Path(referent.image).name, box)
