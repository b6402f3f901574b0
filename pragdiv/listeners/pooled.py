"""What pragdiv's own ranking listeners share: a trained network over a backbone's pooled features."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from pragdiv.games import Referent
from pragdiv.listeners.base import RankingListener
from pragdiv.runtime import Runtime
from pragdiv.storage.arrays import RowStore, rows_of
from pragdiv.storage.files import fingerprint
from pragdiv.trained import Checkpoint
from pragdiv.vision.features import Features, PooledFeatures, pooled_inputs
from pragdiv.vision.images import content_keys, locations
from pragdiv.vocabulary import Vocabulary

MAX_WORDS = 200
BATCH_SIZE = 256


class PooledListener(RankingListener):
    """A trained ranking listener, whose network has `sizes`, `encode_images` and `encode_texts`."""

    network_class: ClassVar[type[Any]]
    sizes_class: ClassVar[type[Any]]

    def __init__(
        self, network: Any, vocabulary: Vocabulary, features: PooledFeatures, runtime: Runtime
    ) -> None:
        self.network, self.vocabulary = network.to(runtime.device), vocabulary
        self.features, self.runtime = features, runtime
        self.task = "reg" if network.sizes.location else "captioning"
        self._images: dict[str, np.ndarray] = {}
        self._texts: RowStore | None = None
        self._batch = runtime.batch_size or BATCH_SIZE

    @abstractmethod
    def text_inputs(self, texts: Sequence[str]) -> tuple[Tensor, ...]:
        """Return the arguments of the network's `encode_texts`."""

    @classmethod
    def load(cls, checkpoint: Path, runtime: Runtime) -> Self:
        stored = Checkpoint.load(checkpoint, cls.name)
        network = stored.network(cls.network_class, cls.sizes_class)
        features = PooledFeatures(Features(stored.backbone, runtime))
        listener = cls(network, Vocabulary(stored.vocabulary), features, runtime)
        listener.digest = runtime.cache.digest(checkpoint)
        listener.training_images = frozenset(stored.training_images)
        listener._texts = runtime.store("listener-texts", listener.digest)
        return listener

    def embed_referents(self, referents: Sequence[Referent]) -> np.ndarray:
        # Kept by content, so equal images tie exactly, though a product rounds differently in each batch.
        places, pixels = locations(referents, self.task == "reg"), content_keys(referents, self.runtime.cache)
        keyed = [(f"{key} {place}", r) for key, place, r in zip(pixels, places, referents, strict=True)]
        if new := [referent for key, referent in keyed if key not in self._images]:
            self.features.prepare(new)
        return rows_of(self._images, keyed, self._encode_images, self._batch)

    def embed_texts(self, texts: Sequence[str], keep: bool = True) -> np.ndarray:
        keyed, store = [(fingerprint(text)[:32], text) for text in texts], keep and self._texts
        return rows_of(store or {}, keyed, self._encode_texts, self._batch, f"Texts for {self.name}")

    def _encode_images(self, referents: list[Referent]) -> np.ndarray:
        inputs = pooled_inputs(self.features, referents, self.task == "reg")
        return self._run(self.network.encode_images, inputs)

    def _encode_texts(self, texts: list[str]) -> np.ndarray:
        return self._run(self.network.encode_texts, *self.text_inputs(texts))

    def _run(self, encode: Callable[..., Tensor], *inputs: Tensor) -> np.ndarray:
        with torch.no_grad(), self.runtime.autocast():
            return encode(*(tensor.to(self.runtime.device) for tensor in inputs)).float().cpu().numpy()
