"""Anyone's output, matched to the games."""

import logging
from collections.abc import Sequence
from pathlib import Path

from pragdiv.data.corpus import Corpus
from pragdiv.data.locations import absolute
from pragdiv.data.user_files.columns import BY_PEOPLE, Columns, Named, note_oddities, texts_in
from pragdiv.data.user_files.ids import as_id
from pragdiv.data.user_files.tables import Row, Table
from pragdiv.errors import UserError
from pragdiv.games import Game, Id
from pragdiv.progress import examples, say_once
from pragdiv.storage.migrations import check_version
from pragdiv.text import normalise, plain_text

log = logging.getLogger(__name__)


def read_predictions(
    path: Path | str, games: Sequence[Game], columns: Named | None = None, corpus: Corpus | None = None
) -> list[str]:
    """Return one text for each game. `corpus` tells whether a name also fits an item of another split."""
    file = _read(path, columns)
    column, wanted = _text_column(file), {game.id for game in games}
    targets = (corpus.targets() if corpus else {}) | {game.id: game.target for game in games}
    texts: dict[Id, str] = {}
    outside: dict[Id, None] = {}
    differing: dict[Id, None] = {}
    for row, (written, item) in zip(file.rows, file.items(targets), strict=True):
        row.require([column])
        if item is None or item not in wanted:
            outside[written] = None
            continue
        if texts.get(item, text := _text(row, column)) != text:
            differing[item] = None
        texts[item] = text
    if len(texts) < len(games):
        raise _missing(file.path, games, texts, outside)
    _refuse_references(file, column, games, texts)
    _report(file.path, texts, outside, differing)
    _compare_distractors(file.table, games)
    return [texts[game.id] for game in games]


def default_split(path: Path | str, corpus: Corpus, columns: Named | None = None) -> str:
    """Return the split to score. Data without splits is scored whole, unless only its test part is given."""
    if not corpus.divided:
        return "test"
    file, held_out = _read(path, columns), {item.id for item in corpus.items("test")}
    named = {item for _, item in file.items(corpus.targets())} - {None}
    if named <= held_out:
        return "test"
    say_once(log, f"{file.path} goes beyond the held-out test part, so split=all is scored.")
    return "all"


def _read(path: Path | str, columns: Named | None = None) -> Columns:
    file = Columns(absolute(path), columns)
    if "images" in file.table.outer and "annotations" in file.table.outer:
        raise UserError(f"{path} holds a data set's annotations. Give a list of one text for each item.")
    rows = (file.table.outer, *(row.cells for row in file.rows))
    for version in {str(row["format_version"]) for row in rows if row.get("format_version")}:
        check_version({"format_version": as_id(version)}, "predictions", file.path)
    return file


def _text_column(file: Columns) -> str:
    if "format_version" in file.table.columns and "text" in file.table.columns and "text" not in file.named:
        return "text"
    if not (found := file.texts(unless=BY_PEOPLE)):
        raise file.table.lacks("'text'", "text")
    if len(found) > 1:
        raise file.undecided("text", *found[:2])
    return found[0]


def _text(row: Row, column: str) -> str:
    if "format_version" in row.cells:  # our own, whose texts are what they seem
        return plain_text(row.text(column))
    if len(texts := texts_in(row, column)) > 1:
        raise row.error(f"'{column}' must be one text, and is a list of {len(texts)}. Keep the one to score.")
    return "".join(texts)


def _refuse_references(file: Columns, column: str, games: Sequence[Game], texts: dict[Id, str]) -> None:
    """Refuse a column that only repeats the references, if another column could be the output."""
    if "text" in file.named or "format_version" in file.table.columns:
        return
    if all(normalise(texts[game.id]) in map(normalise, game.references) for game in games):
        for other in file.unknown():
            if other != column and file.is_prose(other):
                raise file.undecided("text", column, other)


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
    note_oddities(path, list(texts.values()))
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
        if (faced := stored.get(as_id(game.id))) and set(faced) != {as_id(r.id) for r in game.distractors}
    ]
    if changed:
        say_once(
            log,
            f"{len(changed):,} items of {table.path} ({examples(changed)}) were decoded against other "
            "distractors than the listener now faces. To match them, set distractors=, distractor_source=, "
            "split= and seed= as in that run.",
            logging.WARNING,
        )
