"""A frozen backbone's output, computed once per referent and kept on disk."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pragdiv.errors import UserError
from pragdiv.games import Referent
from pragdiv.pictures import PICTURES_VERSION
from pragdiv.runtime import Runtime
from pragdiv.storage.files import require_free_space
from pragdiv.vision.backbone import Backbone, BackboneNetwork, pooled
from pragdiv.vision.images import content_keys, locations, naming_all_unreadable, referent_image

READING_THREADS = 8


class Features:
    """Each referent's grid of [cells, channels], stored in float16."""

    def __init__(self, backbone: Backbone, runtime: Runtime, image_size: int | None = None) -> None:
        self.backbone = backbone
        self.runtime = runtime
        self.image_size = image_size or backbone.image_size
        key = [PICTURES_VERSION, type(self).__name__, backbone.digest, self.image_size]
        self._store = runtime.store("features", key, survives_edits=True)
        self.folder = self._store.folder
        self._keys: dict[Referent, str] = {}

    @property
    def row_bytes(self) -> int:
        return 2 * math.prod(self.backbone.shape)

    def prepare(self, referents: Sequence[Referent]) -> list[str]:
        """Compute the rows that are missing, and return the key of each referent's pixels as they are now."""
        keys = content_keys(referents, self.runtime.cache)
        self._keys.update(zip(referents, keys, strict=True))
        batch_size = self.runtime.batch_size or (8 if self.runtime.device.type == "cpu" else 64)
        with naming_all_unreadable(referents):
            self._store.fill(keys, referents, self._compute, batch_size, "Image features", self._check_space)
        self.__dict__.pop("_network", None)
        return keys

    def read(self, referents: Sequence[Referent]) -> Tensor:
        """Return the float16 rows of prepared referents, on the CPU."""
        return torch.from_numpy(self._store.read([self._keys[referent] for referent in referents]))

    def _encode(self, network: BackboneNetwork, pixels: Tensor) -> Tensor:
        return network(pixels)

    @cached_property
    def _network(self) -> BackboneNetwork:
        network: Any = self.backbone.network()
        return network.to(self.runtime.device, memory_format=torch.channels_last)

    def _check_space(self, missing: list[Referent]) -> None:
        require_free_space(self.folder, self.row_bytes * len(missing), "the feature cache")

    def _pixels(self, referent: Referent) -> Tensor:
        return self.backbone.pixels(referent_image(referent), self.image_size)

    def _compute(self, referents: list[Referent]) -> np.ndarray:
        with ThreadPoolExecutor(min(READING_THREADS, torch.get_num_threads())) as readers:
            pixels = torch.stack(list(readers.map(self._pixels, referents)))
        with torch.no_grad(), self.runtime.autocast():
            rows = self._encode(self._network, pixels.to(self.runtime.device)).half()
        if not rows.isfinite().all():
            raise UserError(f"backbone={self.backbone.name} gives values beyond float16. Choose another.")
        return rows.contiguous().cpu().numpy()


class PooledFeatures:
    """Each grid's mean, stored apart so that a listener's epoch reads a 49th of the bytes."""

    def __init__(self, grids: Features) -> None:
        self.grids = grids
        self._store = grids.runtime.store("pooled", grids.folder.name, survives_edits=True)
        self._keys: dict[Referent, str] = {}

    def prepare(self, referents: Sequence[Referent]) -> None:
        keys = content_keys(referents, self.grids.runtime.cache)
        self._keys.update(zip(referents, keys, strict=True))
        self._store.fill(keys, referents, self._pool, 64, "Pooling", before=self.grids.prepare)

    def _pool(self, referents: list[Referent]) -> np.ndarray:
        return self.grids.read(referents).float().mean(1).numpy()

    def read(self, referents: Sequence[Referent]) -> Tensor:
        return torch.from_numpy(self._store.read([self._keys[referent] for referent in referents]))


def pooled_inputs(features: PooledFeatures, referents: Sequence[Referent], located: bool) -> Tensor:
    return torch.cat([features.read(referents), torch.tensor(locations(referents, located))], dim=1)


class Embeddings(Features):
    """Each grid's mean alone, for finding pictures that look alike."""

    @property
    def row_bytes(self) -> int:
        return 2 * self.backbone.shape[1]

    def __call__(self, referents: Sequence[Referent]) -> np.ndarray:
        self.prepare(referents)
        return self.read(referents).numpy()

    def _encode(self, network: BackboneNetwork, pixels: Tensor) -> Tensor:
        return network(pixels).mean(dim=1)


class Pyramids(Features):
    """The last three stages of whole images, each row flat. The finest is pooled to the middle's size."""

    @cached_property
    def shapes(self) -> list[tuple[int, ...]]:
        with torch.no_grad():
            scales = _scales(self.backbone.network(), self.backbone.blank_pixels(self.image_size))
        return [tuple(scale.shape[1:]) for scale in scales]

    @property
    def row_bytes(self) -> int:
        return 2 * sum(map(math.prod, self.shapes))

    def unpack(self, rows: Tensor) -> list[Tensor]:
        """Return the three stages, each as [images, channels, height, width]."""
        parts = rows.split([math.prod(shape) for shape in self.shapes], dim=1)
        return [part.unflatten(1, shape) for part, shape in zip(parts, self.shapes, strict=True)]

    def _encode(self, network: BackboneNetwork, pixels: Tensor) -> Tensor:
        return torch.cat([scale.flatten(1) for scale in _scales(network, pixels)], dim=1)


def _scales(network: BackboneNetwork, pixels: Tensor) -> list[Tensor]:
    fine, middle, coarse = network.last_stages(pixels)
    return [pooled(fine, (middle.shape[2], middle.shape[3])), middle, coarse]
