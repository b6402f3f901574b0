"""Anyone's output, matched to the games."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pragdiv.data.locations import absolute
from pragdiv.data.tables import Table, as_id, read_table
from pragdiv.errors import UserError
from pragdiv.games import Game, Id
from pragdiv.progress import examples, say_once
from pragdiv.storage.results import check_version

log = logging.getLogger(__name__)

TEXT_NAMES = ("text", "caption", "sent", "sentence", "expression", "prediction")
ID_NAMES = ("id", "image_id", "ref_id", "image", "file_name")


def read_predictions(path: Path | str, games: Sequence[Game]) -> list[str]:
    """One text for each game."""
    table = _read(path)
    key, column = id_column(table, games), table.required(*TEXT_NAMES)
    known = spellings(games)
    texts: dict[Id, str] = {}
    outside: dict[Id, None] = {}
    differing: dict[Id, None] = {}
    for row in table.rows:
        if column not in row.cells:
            raise row.error(f"'{column}' is missing. Add it, as \"\" if the text is empty.")
        if (written := row.id(key)) not in known:
            outside[written] = None
            continue
        item, text = known[written], row.as_utterance(row.get(column), column)
        if texts.get(item, text) != text:
            differing[item] = None
        texts[item] = text
    if len(texts) < len(games):
        raise _missing(table.path, games, texts, outside)
    _report(table.path, texts, outside, differing)
    _compare_distractors(table, games)
    return [texts[game.id] for game in games]


def id_column(table: Table, games: Sequence[Game]) -> str:
    """A plain `id` comes after the task's own name: in COCO's files it numbers the captions."""
    boxes = any(game.target.box is not None for game in games)
    if not boxes and "ref_id" in table.columns:
        raise UserError(
            f"{table.path} is keyed by ref_id, so it is about referring expressions, and this data set has "
            "captions. Set dataset= to the one that the file was made for."
        )
    for name in ("ref_id", "id") if boxes else ("image_id", "id", "image", "file_name"):
        if name in table.columns:
            return name
    if "image_id" in table.columns:
        raise UserError(
            f"{table.path} is keyed by image_id, and this data set's items are objects in images. "
            "Key it by ref_id, or set dataset= to the one that the file was made for."
        )
    raise table.lacks("'id'")


def spellings(games: Sequence[Game]) -> dict[Id, Id]:
    """From what a file may call an item to its id. A whole image may go by its file's name."""
    named = [(as_id(Path(game.target.image).name), game.id) for game in games if game.target.box is None]
    uses = Counter(name for name, _ in named)
    return {name: item for name, item in named if uses[name] == 1} | {as_id(g.id): g.id for g in games}


def _read(path: Path | str) -> Table:
    path = absolute(path)

    def unwrap(document: dict[str, Any]) -> Any:
        if "predictions" in document and "format_version" in document:
            check_version(document, "predictions", path)
        if "annotations" in document:
            raise UserError(f"{path} holds a data set's annotations. Give a list of one text for each item.")
        return document.get("predictions")

    table = read_table(path, ("id", *TEXT_NAMES, *ID_NAMES), unwrap)
    for version in {str(row.get("format_version")) for row in table.rows} - {"None"}:
        check_version({"format_version": as_id(version)}, "predictions", path)
    return table


def _missing(path: Path, games: Sequence[Game], texts: dict[Id, str], outside: dict[Id, None]) -> UserError:
    missing = [game for game in games if game.id not in texts]
    message = f"{path} has no text for {len(missing):,} of the {len(games):,} items ("
    message += f"{examples(game.id for game in missing)}). "
    if all(as_id(game.target.image_id) in outside or game.target.image_id in texts for game in missing):
        return UserError(message + "Its ids are those of the images. Key it by each object's ref_id.")
    if outside:
        message += f"{len(outside):,} of its ids are not among them ({examples(outside)}). "
    return UserError(message + "Add the items, or set dataset=, split= and limit= as when it was made.")


def _report(path: Path, texts: dict[Id, str], outside: dict[Id, None], differing: dict[Id, None]) -> None:
    if outside:
        say_once(log, f"Passed over {len(outside):,} items of {path} that are not being evaluated.")
    if differing:
        problem = f"{len(differing):,} items ({examples(differing)}) have differing texts"
        say_once(log, f"In {path}, {problem}. The last of each counts.", logging.WARNING)
    if empty := [item for item, text in texts.items() if not text]:
        problem = f"{len(empty):,} items ({examples(empty)}) have no text"
        say_once(log, f"In {path}, {problem}. They are scored as empty.", logging.WARNING)


def _compare_distractors(table: Table, games: Sequence[Game]) -> None:
    listed = [row for row in table.rows if isinstance(row.get("distractors"), list) and "id" in row.cells]
    stored = {row.id("id"): [as_id(other) for other in row.get("distractors")] for row in listed}
    # A text decoded without distractors fits any context.
    changed = [
        game.id
        for game in games
        if (own := stored.get(as_id(game.id))) and set(own) != {as_id(other.id) for other in game.distractors}
    ]
    if changed:
        say_once(
            log,
            f"{len(changed):,} items of {table.path} ({examples(changed)}) were decoded against other "
            "distractors than the listener now faces. To match them, set distractors=, distractor_source=, "
            "split= and seed= as in that run.",
            logging.WARNING,
        )
