"""VSE++ (Faghri et al. 2018): a GRU and a linear map of the pooled image into one space."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_sequence

from pragdiv.games import Referent
from pragdiv.listeners.base import RankingListener
from pragdiv.storage.arrays import RowStore, rows_of
from pragdiv.storage.files import fingerprint
from pragdiv.vision.checkpoint import Checkpoint
from pragdiv.vision.features import Features, PooledFeatures
from pragdiv.vision.images import locations, pixel_keys
from pragdiv.vision.runtime import Runtime
from pragdiv.vocabulary import END, PAD, Vocabulary

MAX_WORDS = 200
BATCH_SIZE = 256
# Seven features would drown among thousands, so together they get this share of the image's length.
LOCATION_SHARE = 0.5


def padded_tokens(texts: Sequence[str], vocabulary: Vocabulary) -> Tensor:
    """[texts, steps]. Each ends with the end token, so that none is empty."""
    rows = [torch.tensor([*vocabulary.encode(text)[:MAX_WORDS], END]) for text in texts]
    return pad_sequence(rows, batch_first=True, padding_value=PAD)


def run_gru(gru: nn.GRU, embedded: Tensor, tokens: Tensor) -> tuple[PackedSequence, Tensor]:
    lengths = (tokens != PAD).sum(dim=1).cpu()
    with torch.autocast("cuda", enabled=False):  # under bfloat16 autocast, cuDNN would run it in float16
        return gru(pack_padded_sequence(embedded, lengths, batch_first=True, enforce_sorted=False))


@dataclass(frozen=True)
class VseSizes:
    vocabulary: int
    channels: int
    location: int = 0
    embedding: int = 300
    joint: int = 1024


class VseNetwork(nn.Module):
    centre: Tensor
    scale: Tensor

    def __init__(self, sizes: VseSizes, dropout: float = 0.0) -> None:
        super().__init__()
        self.sizes = sizes
        self.dropout = nn.Dropout(dropout)
        self.embedding = nn.Embedding(sizes.vocabulary, sizes.embedding)
        self.gru = nn.GRU(sizes.embedding, sizes.joint, batch_first=True)
        self.to_joint = nn.Linear(sizes.channels + sizes.location, sizes.joint)
        self.register_buffer("centre", torch.zeros(sizes.channels + sizes.location))
        self.register_buffer("scale", torch.ones(sizes.channels + sizes.location))

    def standardise(self, inputs: Tensor) -> None:
        """Pooled features all point the same way. Centred, they cannot collapse onto one point."""
        deviation = inputs.std(dim=0, correction=0)
        self.centre.copy_(inputs.mean(dim=0))
        self.scale.copy_(1 / (deviation + 0.1 * deviation[: self.sizes.channels].mean() + 1e-6))
        if self.sizes.location:
            boost = LOCATION_SHARE * (self.sizes.channels / self.sizes.location) ** 0.5
            self.scale[self.sizes.channels :] = boost / (deviation[self.sizes.channels :] + 0.02)

    def encode_images(self, inputs: Tensor) -> Tensor:
        pixels, places = ((inputs - self.centre) * self.scale).split(
            [self.sizes.channels, self.sizes.location], 1
        )
        return F.normalize(self.to_joint(torch.cat([self.dropout(pixels), places], dim=1)).float(), dim=1)

    def encode_texts(self, tokens: Tensor) -> Tensor:
        embedded = self.dropout(self.embedding(tokens))
        return F.normalize(run_gru(self.gru, embedded, tokens)[1][0].float(), dim=1)


def vse_inputs(features: PooledFeatures, referents: Sequence[Referent], located: bool) -> Tensor:
    return torch.cat([features.read(referents), torch.tensor(locations(referents, located))], dim=1)


class VseListener(RankingListener):
    name = "vse"
    logit_scale = 10.0

    def __init__(
        self, network: VseNetwork, vocabulary: Vocabulary, features: PooledFeatures, runtime: Runtime
    ) -> None:
        self.network, self.vocabulary = network.to(runtime.device), vocabulary
        self.features, self.runtime = features, runtime
        self.task = "reg" if network.sizes.location else "captioning"
        self._images: dict[str, np.ndarray] = {}
        self._texts: RowStore | None = None
        self._batch = runtime.batch_size or BATCH_SIZE

    @classmethod
    def load(cls, checkpoint: Path, runtime: Runtime) -> "VseListener":
        stored = Checkpoint.load(checkpoint, cls.name)
        network = stored.network(VseNetwork, VseSizes)
        features = PooledFeatures(Features(stored.backbone, runtime))
        listener = cls(network, Vocabulary(stored.vocabulary), features, runtime)
        listener.digest = runtime.cache.digest(checkpoint)
        listener.training_images = frozenset(stored.training_images)
        listener._texts = RowStore(runtime.cache, "listener-texts", [cls, listener.digest, runtime.key])
        return listener

    def embed_referents(self, referents: Sequence[Referent]) -> np.ndarray:
        # Kept by content, so equal images tie exactly, though a product rounds differently in each batch.
        places, pixels = locations(referents, self.task == "reg"), pixel_keys(referents, self.runtime.cache)
        keyed = [(f"{key} {place}", r) for key, place, r in zip(pixels, places, referents, strict=True)]
        if new := [referent for key, referent in keyed if key not in self._images]:
            self.features.prepare(new)
        return rows_of(self._images, keyed, self._encode_images, self._batch)

    def embed_texts(self, texts: Sequence[str], keep: bool = True) -> np.ndarray:
        keyed, store = [(fingerprint(text)[:32], text) for text in texts], keep and self._texts
        return rows_of(store or {}, keyed, self._encode_texts, self._batch, "Texts for vse")

    def _encode_images(self, referents: list[Referent]) -> np.ndarray:
        return self._run(self.network.encode_images, vse_inputs(self.features, referents, self.task == "reg"))

    def _encode_texts(self, texts: list[str]) -> np.ndarray:
        return self._run(self.network.encode_texts, padded_tokens(texts, self.vocabulary))

    def _run(self, encode: Callable[[Tensor], Tensor], inputs: Tensor) -> np.ndarray:
        with torch.no_grad(), self.runtime.autocast():
            return encode(inputs.to(self.runtime.device)).cpu().numpy()
