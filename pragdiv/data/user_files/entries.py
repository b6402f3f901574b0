"""From the rows of a custom data set to one entry for each image, object or input."""

import logging
import posixpath
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from pragdiv.attributes import input_key, parse_slots
from pragdiv.data.user_files.columns import BY_A_MODEL, NAMES, Columns, Named
from pragdiv.data.user_files.ids import as_id
from pragdiv.data.user_files.rows import Row
from pragdiv.data.user_files.texts import note_oddities, texts_in
from pragdiv.games import Box, Id
from pragdiv.pictures import is_colour
from pragdiv.progress import examples, say_once
from pragdiv.storage.files import fingerprint

log = logging.getLogger(__name__)

SPLIT_NAMES = {"training": "train", "testing": "test", "testa": "testA", "testb": "testB"}
SPLIT_NAMES |= dict.fromkeys(("valid", "validation", "dev"), "val")
USUAL_SPLITS = ("train", "restval", "val", "test", "testA", "testB")
SIZES = (("image_width", "image_height"), ("original_width", "original_height"), ("width", "height"))
SEPARATOR = re.compile(r"[;|\n]|,(?![^(]*\))")  # of distractors; a colour has commas in its brackets
MISSING_TEXT = ("NA", "NaN", "nan", "NULL")  # as R, pandas and databases write a turn in which nobody spoke
MUST_AGREE = ("image", "box", "size", "split", "category", "distractors")  # among the rows of one item


@dataclass
class Entry:
    row: Row  # its first
    id: Id
    image: str  # or the `input_key` of an input
    texts: list[str] = field(default_factory=list)
    box: Box | None = None
    size: tuple[int, int] | None = None
    split: str | None = None
    category: Id | None = None
    distractors: list[Id] | None = None
    aliases: list[Id] = field(default_factory=list)
    file: str = ""  # the picture, if `image` is only its stem or its id
    choices: list[tuple[str, Id]] = field(default_factory=list)  # a text, and what a person chose for it
    later: list[Row] = field(default_factory=list)
    input: str | None = None  # the referent, if that is a text
    dialogue: Id = ""  # these two in a file of dialogues, where each row is an entry
    position: int = 0

    @property
    def name(self) -> str:
        """What tells its picture, or its box in that picture, from all others."""
        return f"{self.image}#{'_'.join(f'{value:.10g}' for value in self.box)}" if self.box else self.image

    def labels(self, column: str | None) -> dict[str, Row]:
        return {str(as_id(value)): row for row in (self.row, *self.later) if (value := row.label(column))}

    def label(self, column: str) -> str:
        """Return the item's value in any column. Its rows must agree, though some may leave it empty."""
        if len(rows := self.labels(column)) > 1:
            (first, earlier), (second, later), *_ = rows.items()
            raise later.error(
                f"item {self.id} has the {column} {second} here, and {first} in {earlier.place}, so it fits "
                "no one group. Choose another by= or cluster=, or give these rows separate ids."
            )
        return next(iter(rows), "")

    def absorb(self, later: "Entry") -> None:
        self.texts += later.texts
        self.choices += later.choices
        self.later += [later.row, *later.later]
        self.aliases += [name for name in (later.id, *later.aliases) if name not in (self.id, *self.aliases)]
        for name in MUST_AGREE:
            first, other = getattr(self, name), getattr(later, name)
            if first is None:
                setattr(self, name, other)
            elif other is not None and other != first:
                raise later.row.error(
                    f"item {self.id} has the {name} {other} here, and {first} in {self.row.place}. "
                    "Make them agree, or give separate items separate ids."
                )


class Roles:
    """The column that holds each thing in a data set's file."""

    def __init__(self, columns: Columns) -> None:
        present = set(columns.table.columns)
        self.input = columns.named["input"][0] if "input" in columns.named else None
        self.texts = columns.texts(unless=BY_A_MODEL)
        if not self.texts:
            raise columns.table.lacks("'text'", "text", taken=[self.input])
        self.box = None if self.input else columns.box()
        if self.box and not any(self.box.read(row) for row in columns.rows):
            self.box = None
        self.id = columns.first("id", ("ref_id", "region_id", "id") if self.box else ("image_id", "id"))
        self.has_turns = has_turns(columns.named)
        if self.has_turns:  # a picture's or a box's id recurs, so it names no turn
            self.id = columns.first("id", []) or ("id" if "id" in present else None)
        others = [name for name in NAMES["id"].split() if name in present]
        of_images = [name for name in others if name.startswith(("im", "coco"))]
        unused = [name for name in others if name not in ("id", self.id)]
        self.aliases = [name for name in unused if (name in of_images) != bool(self.box)]
        # Scoring text needs no pictures, so an id may stand in for the file's name.
        stand_in = (of_images if self.box or self.has_turns else [self.id or "", *others]) or [""]
        self.image = None if self.input else columns.image() or next(filter(None, stand_in), None)
        if not (self.image or self.input):
            raise columns.table.lacks("'image'", "image")
        self.split, self.distractors = columns.find("split"), columns.find("distractors")
        keys = {SPLIT_NAMES.get(key := row.label("key"), key) for row in columns.rows}
        self.split = self.split or ("key" if keys <= {*USUAL_SPLITS} else None)  # a list for each split
        self.dialogue = columns.first("dialogue", NAMES["dialogue"].split())
        if self.has_turns and not self.dialogue:
            raise columns.table.lacks("'dialogue'", "dialogue")
        self.turn, self.partner, self.repetition = (
            columns.first(role, NAMES[role].split()) if self.has_turns else None
            for role in ("turn", "partner", "repetition")
        )
        # In data, a subject is more likely what the picture shows.
        self.participant = columns.first("participant", NAMES["participant"].removesuffix("subject").split())
        self.category = columns.first("category", NAMES["category"].split())
        self.choice = columns.first("choice", ["choice"]) if self.distractors or self.has_turns else None
        sizes = [names for names in SIZES if self.box and names[0] not in self.box.names]
        self.size = next((names for names in sizes if set(names) & present), SIZES[0])
        taken = {role: name for role, name in vars(self).items() if isinstance(name, str)}
        columns.announce(text=self.texts, box=self.box.names if self.box else None, **taken)


def has_turns(named: Named) -> bool:
    """Return whether the user's `columns` make dialogues of a file."""
    return any(named.get(role) for role in ("dialogue", "turn", "partner"))


def read_entries(path: Path, named: Named | None = None) -> tuple[list[Entry], Roles]:
    columns = Columns(path, named)
    columns.leave_out_rejected()
    roles = Roles(columns)
    rows = [_entry(row, roles) for row in columns.rows]
    if roles.input:
        _check_inputs(rows)
    note_oddities(path, [text for entry in rows for text in entry.texts])
    if roles.has_turns:
        return rows, roles
    if roles.id is None:
        (_number_inputs if roles.input else _number_trials)(rows)
    entries: dict[Id, Entry] = {}
    for entry in rows:
        if (first := entries.setdefault(entry.id, entry)) is not entry:
            first.absorb(entry)
    found = list(entries.values())
    return (_one_per_referent(path, found, roles) if roles.box or roles.input else found), roles


def _check_inputs(rows: list[Entry]) -> None:
    """Among attribute lists, a sentence with a bracket is a list that is broken."""
    sentences = [entry for entry in rows if parse_slots(str(entry.input)) is None]
    for entry in sentences if 2 * len(sentences) < len(rows) else ():
        if {"[", "]"} & set(str(entry.input)):
            raise entry.row.error("the attribute list is broken. Write it as name[Blue Spice], eatType[pub].")


def _number_inputs(rows: list[Entry]) -> None:
    """Name each input by its row. Its hash keeps stored texts from fitting another input after an edit."""
    for number, entry in enumerate(rows, 1):
        entry.id = f"row{number:0{len(str(len(rows)))}}-{fingerprint(entry.image)[:6]}"


def _number_trials(rows: list[Entry]) -> None:
    """Give a target that is listed with several sets of distractors an id for each set."""
    contexts: dict[Id, dict[frozenset[Id], int]] = defaultdict(dict)
    listed = [(row, frozenset(row.distractors)) for row in rows if row.distractors]
    for row, context in listed:
        contexts[row.id].setdefault(context, len(contexts[row.id]) + 1)
    for row, context in listed:
        if len(numbers := contexts[row.id]) > 1:
            row.id = f"{row.id}#{numbers[context]}"


def _one_per_referent(path: Path, entries: list[Entry], roles: Roles) -> list[Entry]:
    """Merge entries with the same box or input, since some files give each text an id. Trials stay apart."""
    firsts: dict[object, Entry] = {}
    merged = []
    for entry in entries:
        key = entry.id if entry.distractors else (entry.image, entry.box, entry.category, entry.split)
        if (first := firsts.setdefault(key, entry)) is not entry:
            first.absorb(entry)
            merged.append(entry.id)
    if merged and roles.id:
        kind = "box" if roles.box else "input"
        problem = f"{len(merged):,} ids of {path} ({examples(merged)}) have the same {kind} as an earlier one"
        say_once(log, f"{problem}. Each {kind} is one item, with all its texts.", logging.WARNING)
    for entry in firsts.values() if roles.input else ():  # so that one way of matching finds every id
        entry.aliases = [entry.id, *entry.aliases] if roles.id else []
    return list(firsts.values())


def _entry(row: Row, roles: Roles) -> Entry:
    if row.separator:
        row.require(roles.texts)
    if not (written := row.input(roles.input) if roles.input else row.text(roles.image)):
        raise row.error(f"'{roles.image}' is empty. Give the image's file name, or delete the row.")
    image = _colour(written) or posixpath.normpath(written.replace("\\", "/"))
    image = input_key(written) if roles.input else image
    box = roles.box.read(row) if roles.box else None
    if roles.box and (box is None or min(box[2:]) == 0):
        raise row.error("the box is empty, although the file has boxes. Give one, or delete the row.")
    split = row.label(roles.split)
    category = row.label(roles.category) if box else ""
    texts = [text for column in roles.texts for text in texts_in(row, column) if text]
    if roles.has_turns and len(texts) == 1 and texts[0] in MISSING_TEXT:
        texts = []
    # A turn's first text is the one that was heard. Of an item's several, it is unknown which.
    chosen = row.get(roles.choice) if len(texts) == 1 or (texts and roles.has_turns) else None
    return Entry(
        row=row,
        id=row.id(roles.id) if roles.id else as_id(Entry(row, "", image, box=box).name),
        image=image,
        input=written if roles.input else None,
        texts=texts,
        choices=[(texts[0], as_id(_colour(str(chosen)) or chosen))] if chosen is not None else [],
        box=box,
        size=_size(row, roles.size) if box else None,
        split=SPLIT_NAMES.get(split, split) or None,
        category=as_id(category) if category else None,
        distractors=_distractors(row, roles.distractors),
        aliases=[as_id(alias) for alias in map(row.get, roles.aliases) if alias is not None],
    )


def _colour(name: str) -> str:
    """Return the one spelling of a colour, or "" for any other name."""
    return spelt if is_colour(spelt := name.lower().replace(" ", "")) else ""


def _size(row: Row, names: tuple[str, str]) -> tuple[int, int] | None:
    if all(row.get(name) is None for name in names):
        return None
    width, height = (round(row.as_number(row.get(name), name)) for name in names)
    if min(width, height) <= 0:
        raise row.error(f"the image's size is {width}×{height}. Give it in pixels.")
    return width, height


def _distractors(row: Row, column: str | None) -> list[Id] | None:
    value = row.get(column)
    parts = value if isinstance(value, list) else SEPARATOR.split(row.text(column).strip("[]"))
    names = (row.as_text(part, column).strip("\"'") for part in parts)
    return [as_id(_colour(name) or name) for name in names if name] or None
