"""The built-in data: drawn scenes, written in the publishers' formats and read by the same modules."""

import io
import json
import pickle
import random
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import PIL

from pragdiv.data import scenes
from pragdiv.data.karpathy import KarpathyDataModule
from pragdiv.data.module import GameDataModule
from pragdiv.data.refcoco import RefCocoDataModule
from pragdiv.data.truth import TraitTruth, Truth
from pragdiv.errors import check_count
from pragdiv.games import Referent, seed_of
from pragdiv.progress import progress
from pragdiv.storage.cache import Cache
from pragdiv.storage.files import file_digest, write_bytes

MAX_SCENES = 100_000
CAPTIONS, EXPRESSIONS = 5, 3


class Drawings:
    """A folder of drawn scenes. Scene n depends on the seed and n alone, so it is drawn when needed."""

    def __init__(
        self, cache: Cache, compose: Callable[[random.Random], scenes.Scene], seed: int, **counts: int
    ) -> None:
        for split, count in counts.items():
            check_count(f"dataset.{split}", count, 1, MAX_SCENES)
        self.cache, self.compose, self.seed, self.counts = cache, compose, seed, counts
        code = Path(__file__), Path(scenes.__file__), PIL.__version__
        key = cache.key(code, compose.__name__, seed_of(seed), counts)
        self.folder = (cache.root / "shapes" / key[:16]).absolute()

    def scene(self, image_id: int) -> scenes.Scene:
        return self.compose(random.Random(seed_of("scene", self.seed, image_id)))

    def scene_of(self, referent: Referent) -> scenes.Scene | None:
        path = Path(referent.image)
        return self.scene(int(path.stem)) if path.parent == self.folder / "images" else None

    def __iter__(self) -> Iterator[tuple[int, str, scenes.Scene, random.Random]]:
        splits = [split for split, count in self.counts.items() for _ in range(count)]
        for image_id, split in enumerate(splits):
            yield image_id, split, self.scene(image_id), random.Random(seed_of("text", self.seed, image_id))

    def restore(self, paths: list[Path], content: Callable[[Path], bytes]) -> None:
        """Write each file that is missing, or is no longer as it was written."""
        with self.cache.lock(f"drawn-{self.folder.name}"):
            found = self.cache.digests(str(path) for path in paths if path.is_file())
            written = self.cache.read("drawn", self.folder.name) or {}
            if damaged := [path for path in paths if found.get(str(path), "") != written.get(path.name)]:
                for path in progress("Drawing scenes", items=damaged):
                    write_bytes(path, content(path))
                    written[path.name] = file_digest(path)
                self.cache.write("drawn", self.folder.name, written)


class DrawnDataModule(GameDataModule):
    default_backbone = "tiny"
    spare_listeners = ("l0",)
    has_photographs = False
    drawings: Drawings

    def fetch_images(self, referents: Sequence[Referent]) -> None:
        paths = map(Path, dict.fromkeys(referent.image for referent in referents))
        drawn = [path for path in paths if path.parent == self.drawings.folder / "images"]
        self.drawings.restore(drawn, lambda path: _png(self.drawings.scene(int(path.stem))))

    def truth(self, fetch: bool = False) -> Truth:
        return TraitTruth(self.drawings.scene_of, self.corpus.digest)


class ShapesDataModule(DrawnDataModule, KarpathyDataModule):
    default_listener = "vse"

    def __init__(
        self, name: str, cache: Cache, train: int, val: int, test: int, seed: int = 0, min_count: int = 5
    ) -> None:
        self.drawings = Drawings(cache, scenes.single_scene, seed, train=train, val=val, test=test)
        folder = self.drawings.folder
        super().__init__(name, cache, folder / "dataset_shapes.json", folder / "images", min_count=min_count)

    def fetch_annotations(self) -> None:
        self.drawings.restore([self.annotations], lambda _: _karpathy_file(self.drawings))


class ShapesRegDataModule(DrawnDataModule, RefCocoDataModule):
    """Figures in crowded scenes. Nobody refers to the last figure of each scene."""

    def __init__(
        self, name: str, cache: Cache, train: int, val: int, test: int, seed: int = 0, min_count: int = 3
    ) -> None:
        self.drawings = Drawings(cache, scenes.crowded_scene, seed, train=train, val=val, test=test)
        folder = self.drawings.folder
        files = folder / "refs(unc).p", folder / "instances.json", folder / "images"
        super().__init__(name, cache, "unc", *files, min_count=min_count)

    def fetch_annotations(self) -> None:
        files = [self.refs, self.instances]
        self.drawings.restore(files, lambda path: _refcoco_files(self.drawings)[path.suffix])


def _karpathy_file(drawings: Drawings) -> bytes:
    images = [
        {
            "filename": f"{image_id}.png",
            "cocoid": image_id,
            "split": split,
            "sentences": [{"raw": scenes.caption(scene, rng)} for _ in range(CAPTIONS)],
        }
        for image_id, split, scene, rng in drawings
    ]
    return _json({"dataset": "shapes", "images": images})


def _refcoco_files(drawings: Drawings) -> dict[str, bytes]:
    """Return the content of the refs file and of the instances file, by their suffixes."""
    images, refs = [], []
    objects: list[dict[str, Any]] = []
    shapes = list(scenes.SHAPES)
    for image_id, split, scene, rng in drawings:
        size = {"width": scenes.SIDE, "height": scenes.SIDE}
        images.append({"id": image_id, "file_name": f"{image_id}.png"} | size)
        for figure in scene.figures:
            place = {"image_id": image_id, "category_id": shapes.index(figure.shape)}
            if figure is not scene.figures[-1]:
                said = [{"sent": scenes.expression(figure, rng)} for _ in range(EXPRESSIONS)]
                ids = {"ref_id": len(objects), "ann_id": len(objects)}
                refs.append(place | ids | {"split": split, "sentences": said})
            objects.append(place | {"id": len(objects), "bbox": figure.box, "iscrowd": 0})
    categories = [{"id": index, "name": shape} for index, shape in enumerate(shapes)]
    instances = {"images": images, "annotations": objects, "categories": categories}
    return {".p": pickle.dumps(refs, protocol=2), ".json": _json(instances)}


def _png(scene: scenes.Scene) -> bytes:
    content = io.BytesIO()
    scenes.draw(scene).save(content, "PNG", compress_level=1)
    return content.getvalue()


def _json(document: dict[str, Any]) -> bytes:
    return (json.dumps(document) + "\n").encode()
