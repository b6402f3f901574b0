"""Referring expressions in the format of the RefCOCO API: RefCOCO, RefCOCO+ and RefCOCOg."""

import math
from pathlib import Path
from typing import Any

from pragdiv.data.corpus import Corpus, Item, checked_ids, checked_texts, expecting, inner_path
from pragdiv.data.locations import DataFile, absolute
from pragdiv.data.pickles import read_pickle
from pragdiv.data.published import REFCOCO_API_IMAGES, PublishedDataModule
from pragdiv.data.truth import read_instances
from pragdiv.errors import UserError
from pragdiv.games import Id, Referent
from pragdiv.storage.cache import Cache
from pragdiv.storage.files import fingerprint

PUBLISHED_SPLITS = {"refcoco": ("unc", "google"), "refcoco+": ("unc",), "refcocog": ("umd", "google")}


class RefCocoDataModule(PublishedDataModule):
    """`images` is the folder that holds the files which `instances` names."""

    def __init__(
        self,
        name: str,
        cache: Cache,
        split_by: str = "unc",
        refs: Path | str | None = None,
        instances: Path | str | None = None,
        images: Path | str | None = None,
        min_count: int = 3,
        **settings: Any,
    ) -> None:
        super().__init__(name, cache, min_count=min_count, **settings)
        self.split_by = split_by
        self.refs = self.annotation_file("refs", refs, f"refs({split_by}).p")
        self.instances = self.annotation_file("instances", instances, "instances.json")
        self._images = images

    @property
    def images(self) -> Path:
        if self._images:
            return absolute(self._images)
        places = [self.root / parent / "train2014" for parent in ("coco", REFCOCO_API_IMAGES, "images")]
        return next((place for place in places if DataFile("images", place).present), places[0])

    def image_folders(self) -> dict[str, Path]:
        return {"train2014": self.images}

    def fetch_annotations(self) -> None:
        published = PUBLISHED_SPLITS.get(self.name, (self.split_by,))
        if self.split_by not in published and not self.refs.exists():
            raise UserError(
                f"{self.name} has no dataset.split_by={self.split_by}. Choose from: {', '.join(published)}."
            )
        super().fetch_annotations()

    def read(self) -> Corpus:
        self.fetch_annotations()
        digest = fingerprint("refcoco", 1, self.cache.digest(self.refs), self.cache.digest(self.instances))
        objects = self.cache.get("annotations", digest, lambda: _parse(self.refs, self.instances))
        corpus, folder = Corpus("reg", {}, digest), self.images
        for split, expressions, name, aliases, image_id, file, size, box, category in objects:
            place = f"{folder}/{file}", image_id, tuple(box), tuple(size)
            referent = Referent(name, *place, category, tuple(aliases))
            if split is None:
                corpus.unreferred.setdefault(image_id, []).append(referent)
            else:
                corpus.splits.setdefault(split, []).append(Item(referent, tuple(expressions)))
        return corpus


def _parse(refs: Path, instances: Path) -> list[list[Any]]:
    """Return a row for each object. One that nobody referred to has no split."""
    with expecting(refs, "a RefCOCO refs file"):
        entries = read_pickle(refs)
        expressions = [(str(ref["split"]), _texts(ref), ref["ref_id"], ref["ann_id"]) for ref in entries]
        checked_ids(ref["ref_id"] for ref in entries)
        used = {ref["image_id"] for ref in entries}
    with expecting(instances, "a COCO instances file"):
        content = read_instances(instances)
        images = {image["id"]: _frame(image) for image in content["images"] if image["id"] in used}
        objects = {entry["id"]: entry for entry in content["annotations"] if entry["image_id"] in images}
        for ref in entries:
            if objects.get(ref["ann_id"], {}).get("image_id") != ref["image_id"]:
                raise UserError(
                    f"{instances} lacks annotation {ref['ann_id']} of image {ref['image_id']}, which {refs} "
                    "refers to. Use the instances.json that was published with that file."
                )
        rows = [[*fields, [ann_id], *_placed(objects[ann_id], images)] for *fields, ann_id in expressions]
        mentioned = {ann_id for *_, ann_id in expressions}
        others = [e for ann_id, e in objects.items() if ann_id not in mentioned and not e.get("iscrowd")]
        return rows + [[None, [], f"ann{entry['id']}", [], *_placed(entry, images)] for entry in others]


def _texts(ref: dict[str, Any]) -> list[str]:
    return checked_texts([sentence["sent"] for sentence in ref["sentences"]], ref["ref_id"])


def _frame(image: dict[str, Any]) -> list[Any]:
    width, height = int(image["width"]), int(image["height"])
    if min(width, height) <= 0:
        raise ValueError(f"image {image['id']} has the size {width}×{height}")
    return [image["id"], inner_path(image["file_name"]), [width, height]]


def _placed(entry: dict[str, Any], images: dict[Id, list[Any]]) -> list[Any]:
    box = [float(value) for value in entry["bbox"]]
    if len(box) != 4 or not all(map(math.isfinite, box)) or min(box[2:]) < 0:
        raise ValueError(f"annotation {entry['id']} has the box {entry['bbox']}")
    return [*images[entry["image_id"]], box, entry.get("category_id")]
