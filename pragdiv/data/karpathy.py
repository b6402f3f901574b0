"""Captions in the format of Karpathy & Fei-Fei (2015): COCO, Flickr8k and Flickr30k."""

import json
from pathlib import Path
from typing import Any

from pragdiv.data.corpus import Corpus, Item, checked_ids, checked_texts, expecting, inner_path
from pragdiv.data.locations import absolute
from pragdiv.data.published import REFCOCO_API_IMAGES, PublishedDataModule
from pragdiv.games import Referent
from pragdiv.storage.cache import Cache
from pragdiv.storage.files import fingerprint

COCO_FOLDERS = ("train2014", "val2014")


class KarpathyDataModule(PublishedDataModule):
    """`images` is the folder that the annotations' `filepath` and `filename` start from."""

    def __init__(
        self,
        name: str,
        cache: Cache,
        annotations: Path | str | None = None,
        images: Path | str | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(name, cache, **settings)
        self.annotations = self.annotation_file("annotations", annotations, f"dataset_{name}.json")
        self._images = images

    @property
    def images(self) -> Path:
        if self._images:
            return absolute(self._images)
        if self.name != "coco":
            return self.root / self.name / "images"
        places = [self.root / "coco", self.root / REFCOCO_API_IMAGES]
        return next((p for p in places if any((p / name).is_dir() for name in COCO_FOLDERS)), places[0])

    def image_folders(self) -> dict[str, Path]:
        return {name: self.images / name for name in self.image_archives} or {"": self.images}

    def parse(self) -> Corpus:
        return read_karpathy(self.annotations, self.images, self.cache)


def read_karpathy(annotations: Path, images: Path, cache: Cache) -> Corpus:
    digest = fingerprint("karpathy", 1, cache.digest(annotations))
    folder = absolute(images)
    splits: dict[str, list[Item]] = {}
    rows = cache.get("annotations", [_parse, digest], lambda: _parse(annotations))
    for split, image_id, file, captions in rows:
        referent = Referent(image_id, f"{folder}/{file}", image_id)
        splits.setdefault(split, []).append(Item(referent, tuple(captions)))
    return Corpus("captioning", splits, digest)


def _parse(annotations: Path) -> list[list[Any]]:
    with expecting(annotations, "a Karpathy split file"):
        # Dropping each sentence's tokens as they are parsed saves most of the memory.
        content = json.loads(annotations.read_bytes(), object_hook=lambda entry: entry.get("raw", entry))
        rows = [_row(image) for image in content["images"]]
        checked_ids(row[1] for row in rows)
    return rows


def _row(image: dict[str, Any]) -> list[Any]:
    image_id = image["cocoid"] if "cocoid" in image else image["imgid"]
    file = f"{image['filepath']}/{image['filename']}" if image.get("filepath") else image["filename"]
    return [str(image["split"]), image_id, inner_path(file), checked_texts(image["sentences"], image_id)]
