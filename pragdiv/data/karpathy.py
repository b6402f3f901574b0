"""Captions in the format of Karpathy & Fei-Fei (2015): COCO, Flickr8k and Flickr30k."""

import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pragdiv.data.corpus import Corpus, Item, checked_ids, checked_texts, expecting, inner_path
from pragdiv.data.locations import absolute
from pragdiv.data.published import REFCOCO_API_IMAGES, Archive, PublishedDataModule
from pragdiv.data.truth import ObjectTruth, Truth
from pragdiv.errors import UserError
from pragdiv.games import Referent
from pragdiv.progress import say_once
from pragdiv.storage.cache import Cache
from pragdiv.storage.files import fingerprint

log = logging.getLogger(__name__)

COCO_FOLDERS = ("train2014", "val2014")


class KarpathyDataModule(PublishedDataModule):
    """`images` is the folder that the annotations' `filepath` and `filename` start from."""

    def __init__(
        self,
        name: str,
        cache: Cache,
        annotations: Path | str | None = None,
        images: Path | str | None = None,
        objects: Path | str | None = None,
        objects_archive: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(name, cache, **settings)
        self.annotations = self.annotation_file("annotations", annotations, f"dataset_{name}.json")
        self._images, self._objects = images, objects
        self.objects_archive = Archive(**objects_archive) if objects_archive else None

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

    def truth(self, fetch: bool = False) -> Truth | None:
        if self.name != "coco":
            return None
        folder = absolute(self._objects) if self._objects else self.root / self.name / "annotations"
        paths = {name: folder / f"instances_{name}.json" for name in COCO_FOLDERS}
        if not any(map(Path.is_file, paths.values())):
            if self._objects:
                raise UserError(f"{folder} holds no instances_val2014.json. Correct dataset.objects=.")
            if not (fetch and self.objects_archive):
                lacking = f"Truthfulness needs {paths['val2014']}"
                say_once(log, f"{lacking}. To fetch it, name truthfulness in metrics=.")
                return None
            with self._listing([f"{path}, from {self.objects_archive}" for path in paths.values()]):
                self._take_from(self.objects_archive, folder, list(paths.values()))
        return ObjectTruth({name: path for name, path in paths.items() if path.is_file()}, self.cache)

    def read(self) -> Corpus:
        self.fetch_annotations()
        digest, folder = fingerprint("karpathy", 1, self.cache.digest(self.annotations)), self.images
        corpus = Corpus("captioning", {}, digest)
        rows = self.cache.get("annotations", digest, lambda: _parse(self.annotations))
        for split, image_id, file, texts in rows:
            item = Item(Referent(image_id, f"{folder}/{file}"), tuple(texts))
            corpus.splits.setdefault(split, []).append(item)
        return corpus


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
