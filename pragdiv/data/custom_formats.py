"""COCO's and Karpathy's nested formats, as the rows of a custom data set."""

import io
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from pragdiv.data.parsing import checked_ids, expecting
from pragdiv.data.rows import as_id

Record = dict[str, Any]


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
