"""The shapes that a JSON document comes in, each turned into flat records."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pragdiv.data.corpus import checked_ids, expecting
from pragdiv.data.user_files.ids import as_id
from pragdiv.errors import UserError
from pragdiv.progress import examples, say_once

log = logging.getLogger(__name__)

Record = dict[str, Any]
Reader = Callable[[Path, Record], list[Any]]

WRAPPERS = ("predictions", "answers", "annotations", "results", "data")
CHILDREN = ("regions",)  # Visual Genome lists an image's objects inside it


def records_of(path: Path, document: Any, is_column: Callable[[str], bool]) -> list[Any]:
    """Return the records of a JSON document. `is_column` tells a column's name from an item's id."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    lists = [key for key, value in document.items() if _holds_records(value)]
    for keys, name, read in LAYOUTS:
        if set(keys) <= set(lists) | ({"columns", "data"} & document.keys()):
            with expecting(path, f"in {name}"):
                return read(path, document)
    holders = list(_holders(document, is_column))
    if len(holders) == 1 and not set(WRAPPERS + CHILDREN) & set(lists):
        if holders[0] is not document:
            return records_of(path, holders[0], is_column)
        lists = [key for key in lists if _holds_items(document[key], is_column)]
        return [{"key": key} | entry for key in lists for entry in document[key]]
    for key in WRAPPERS:
        if key in lists or isinstance(document.get(key), dict):
            return records_of(path, document[key], is_column)
    columns = [value for key, value in document.items() if is_column(key)]
    if not all(isinstance(column, list | dict) for column in columns):
        return [document]
    if len(columns) > 1:
        return _by_column(path, document)
    if len(lists) == 1 and (len(document) == 1 or not all(isinstance(v, list) for v in document.values())):
        return document[lists[0]]
    wrapped = [value for value in document.values() if isinstance(value, dict) and len(document) == 1]
    if wrapped and not any(is_column(key) and isinstance(value, str) for key, value in wrapped[0].items()):
        return records_of(path, wrapped[0], is_column)
    return [_keyed(key, value) for key, value in document.items()]


def children(record: Any) -> list[Any]:
    """Return the objects that a record lists, or else the record itself."""
    for key in CHILDREN if isinstance(record, dict) else ():
        if _holds_records(record.get(key)):
            shared = {"image_id" if name == "id" else name: v for name, v in record.items() if name != key}
            return [shared | child for child in record[key]]
    return [record]


def _holds_records(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(entry, dict) for entry in value)


def _holds_items(value: Any, is_column: Callable[[str], bool]) -> bool:
    return bool(value) and _holds_records(value) and sum(map(is_column, value[0])) > 1


def _holders(document: Record, is_column: Callable[[str], bool]) -> Iterator[Record]:
    """Yield each object, at any depth, that holds a list of records with several known keys."""
    if any(_holds_items(value, is_column) for value in document.values()):
        yield document
    for inner in (value for value in document.values() if isinstance(value, dict)):
        yield from _holders(inner, is_column)


def _keyed(key: str, value: Any) -> Record:
    """Turn an entry of a map from ids into a record."""
    return {"key": key} | (value if isinstance(value, dict) else {"value": value})


def _by_column(path: Path, document: Record) -> list[Record]:
    """Read a table that is stored column by column, as pandas and datasets write it."""
    rows: dict[Any, Record] = defaultdict(dict)
    columns = {name: cells for name, cells in document.items() if isinstance(cells, list | dict)}
    if len(set(map(len, columns.values()))) > 1:
        lengths = examples((f"'{name}' has {len(cells):,}" for name, cells in columns.items()), 12)
        raise UserError(f"The lists in {path} differ in length: {lengths}. Give each an entry for each item.")
    for name, cells in columns.items():
        for number, cell in cells.items() if isinstance(cells, dict) else enumerate(cells):
            rows[number][name] = cell
    return list(rows.values())


def _split_table(_: Path, document: Record) -> list[Record]:
    return [dict(zip(document["columns"], row, strict=True)) for row in document["data"]]


def _coco(path: Path, document: Record) -> list[Record]:
    checked_ids(as_id(image["id"]) for image in document["images"])
    annotations: dict[Any, list[Record]] = {as_id(image["id"]): [] for image in document["images"]}
    for annotation in document["annotations"]:
        if (image_id := as_id(annotation["image_id"])) not in annotations:
            raise ValueError(f"an annotation has the image_id {image_id!r}, which 'images' does not list")
        if not annotation.get("iscrowd"):
            annotations[image_id].append(annotation)
    if bare := [image_id for image_id, found in annotations.items() if not found]:
        say_once(log, f"Left out {len(bare):,} images of {path} ({examples(bare)}) that have no annotation.")
    return [
        _coco_record(image, annotation, alone=len(found) == 1)
        for image, found in zip(document["images"], annotations.values(), strict=True)
        for annotation in found
    ]


def _coco_record(image: Record, annotation: Record, alone: bool) -> Record:
    # MDETR lists an image once for each expression, which it calls the image's caption.
    inherited = ("file_name", "split", "distractors", *(["caption"] if alone else []))
    record = {key: image[key] for key in inherited if key in image} | annotation
    record.pop("segmentation", None)
    if "bbox" in annotation:
        record |= {"image_width": image.get("width"), "image_height": image.get("height")}
    return record


def _karpathy(_: Path, document: Record) -> list[Record]:
    if "sentences" not in document["images"][0]:
        return document["images"]
    return [
        {
            "id": image.get("cocoid", image.get("imgid")),
            "image": str(Path(image.get("filepath", ""), image["filename"])),
            "text": [sentence["raw"] for sentence in image["sentences"]],
            "split": image.get("split"),
        }
        for image in document["images"]
    ]


LAYOUTS: tuple[tuple[tuple[str, ...], str, Reader], ...] = (
    (("annotations", "images"), "COCO's format", _coco),
    (("images",), "Karpathy's format", _karpathy),
    (("data", "columns"), "pandas' split format", _split_table),
)
