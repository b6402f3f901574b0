"""From the rows of a custom data set to one entry for each image or object."""

import io
import json
import posixpath
import re
from contextlib import redirect_stdout
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any

from pragdiv.data.corpus import checked_ids, expecting
from pragdiv.data.tables import BOX_NAMES, Row, Table, as_id, box_columns, read_table, refuse_fractions
from pragdiv.games import Box, Id

IMAGE_NAMES = ("image", "file", "file_name", "filename", "image_name", "image_file", "image_path", "path")
TEXT_NAMES = ("text", "caption", "expression", "sentence", "sent", "reference", "description", "comment")
HEADER_NAMES = ("image", *TEXT_NAMES, *IMAGE_NAMES, *BOX_NAMES, "id", "split", "captions", "caption_1")
SPLIT_NAMES = {"training": "train", "testing": "test", "testa": "testA", "testb": "testB"}
SPLIT_NAMES |= dict.fromkeys(("valid", "validation", "dev"), "val")
Record = dict[str, Any]


@dataclass
class Entry:
    row: Row  # its first
    id: Id
    image: str
    texts: list[str]
    box: Box | None
    size: tuple[int, int] | None
    split: str | None
    category: Id | None
    distractors: list[Id] | None

    def absorb(self, later: "Entry") -> None:
        self.texts += later.texts
        for name in (field.name for field in fields(self) if field.name not in ("row", "texts")):
            own, other = getattr(self, name), getattr(later, name)
            if own is None:
                setattr(self, name, other)
            elif other is not None and other != own:
                raise later.row.error(
                    f"item {self.id} has the {name} {other} here, and {own} in {self.row.place}. "
                    "Make them agree, or give separate items separate ids."
                )


class _Columns:
    def __init__(self, table: Table) -> None:
        self.image = table.required(*IMAGE_NAMES)
        self.texts = _text_columns(table)
        self.box = box_columns(table)
        if self.box and not any(self.box.read(row) for row in table.rows):
            self.box = None
        names = [n for n in (("ref_id", "id") if self.box else ("image_id", "id")) if n in table.columns]
        self.id = next((n for n in names if any(row.get(n) is not None for row in table.rows)), None)
        self.split = table.column("split", "splits", "subset", "partition", "set")
        self.category = table.column("category") or table.column("category_id")
        self.distractors = table.column("distractors", "distractor", "distractor_ids")
        self.size = ("image_width", "image_height")
        if self.box and "width" not in self.box.names and not set(self.size) & set(table.columns):
            self.size = ("width", "height")


def read_entries(path: Path) -> list[Entry]:
    table = read_table(path, HEADER_NAMES, partial(nested_records, path))
    columns = _Columns(table)
    entries: dict[Id, Entry] = {}
    for row in table.rows:
        entry = _entry(row, columns)
        if (first := entries.setdefault(entry.id, entry)) is not entry:
            first.absorb(entry)
    refuse_fractions(table, [entry.box for entry in entries.values() if entry.box])
    return list(entries.values())


def _text_columns(table: Table) -> list[str]:
    """All of one name, such as caption_1 to caption_5. A comment is the text only if nothing else is."""
    by_name = {n: [c for c in table.columns if re.fullmatch(rf"{n}s?_?[0-9]*", c)] for n in TEXT_NAMES}
    firsts = [found[0] for name, found in by_name.items() if found and name != "comment"]
    first = table.required(*(firsts or by_name["comment"][:1] or ["text"]))
    return next(found for found in by_name.values() if first in found)


def _entry(row: Row, columns: _Columns) -> Entry:
    if not (written := row.text(columns.image)):
        raise row.error(f"'{columns.image}' is empty. Give the image's file name, or delete the row.")
    image = posixpath.normpath(written.replace("\\", "/"))
    box = columns.box.read(row) if columns.box else None
    if columns.box and (box is None or min(box[2:]) == 0):
        raise row.error("the box is empty, although the file has boxes. Give one, or delete the row.")
    own_id = f"{image}#{'_'.join(f'{value:.10g}' for value in box)}" if box else image
    split = row.label(columns.split)
    category = row.label(columns.category) if box else ""
    return Entry(
        row=row,
        id=row.id(columns.id) if columns.id else as_id(own_id),
        image=image,
        texts=[text for column in columns.texts for text in _texts(row, column) if text],
        box=box,
        size=_size(row, columns.size) if box else None,
        split=SPLIT_NAMES.get(split, split) or None,
        category=as_id(category) if category else None,
        distractors=_distractors(row, columns.distractors),
    )


def _texts(row: Row, column: str) -> list[str]:
    value = row.get(column)
    if isinstance(value, str) and re.fullmatch(r"""\[\s*["'].*["']\s*\]""", value, re.DOTALL):
        try:
            value = json.loads(value)
        except ValueError as error:
            raise row.error(f"'{column}' holds a list that is not JSON. Give each text a row.") from error
    return [row.as_utterance(text, column) for text in (value if isinstance(value, list) else [value])]


def _size(row: Row, names: tuple[str, str]) -> tuple[int, int] | None:
    if all(row.get(name) is None for name in names):
        return None
    width, height = (round(row.as_number(row.get(name), name)) for name in names)
    if min(width, height) <= 0:
        raise row.error(f"the image's size is {width}×{height}. Give it in pixels.")
    return width, height


def _distractors(row: Row, column: str | None) -> list[Id] | None:
    value = row.get(column)
    parts = value if isinstance(value, list) else re.split(r"[,;|\n]", row.text(column).strip("[]"))
    names = (row.as_text(part, column).strip("\"'") for part in parts)
    return [as_id(name) for name in names if name] or None


def nested_records(path: Path, document: Record) -> list[Record] | None:
    if "images" not in document:
        return None
    if "annotations" in document:
        with expecting(path, "in COCO's caption format"):
            return _coco(document)
    with expecting(path, "in COCO's caption format or Karpathy's"):
        return [_karpathy(image) for image in document["images"]]


def _coco(document: Record) -> list[Record]:
    from pycocotools.coco import COCO

    checked_ids(as_id(image["id"]) for image in document["images"])
    coco = COCO()
    coco.dataset = {"images": document["images"], "annotations": document["annotations"]}
    with redirect_stdout(io.StringIO()):
        coco.createIndex()
    if unknown := coco.imgToAnns.keys() - coco.imgs.keys():
        raise ValueError(f"an annotation has the image_id {unknown.pop()!r}, which 'images' does not list")
    return [
        _coco_record(image, annotation)
        for image_id, image in coco.imgs.items()
        for annotation in coco.imgToAnns[image_id]
        if not annotation.get("iscrowd")
    ]


def _coco_record(image: Record, annotation: Record) -> Record:
    record = {"id": image["id"], "image": image["file_name"], "text": annotation.get("caption")}
    record |= {key: annotation.get(key, image.get(key)) for key in ("split", "distractors")}
    if "bbox" in annotation:
        record |= {
            "id": annotation["id"],
            "box": annotation["bbox"],
            "category": annotation.get("category_id"),
        }
        record |= {"image_width": image.get("width"), "image_height": image.get("height")}
    return record


def _karpathy(image: Record) -> Record:
    return {
        "id": image.get("cocoid", image.get("imgid")),
        "image": str(Path(image.get("filepath", ""), image["filename"])),
        "text": [sentence["raw"] for sentence in image["sentences"]],
        "split": image.get("split"),
    }
