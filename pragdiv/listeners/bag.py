"""A listener that reads a text as a bag of words, pairs of words and runs of letters."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from pragdiv.listeners.pooled import MAX_WORDS, PooledListener
from pragdiv.listeners.vse import StandardisingNetwork
from pragdiv.text import words

BUCKETS = 2**15
RUN = 4  # letters, by which "skater" resembles "skating"


def bags(texts: Sequence[str]) -> tuple[Tensor, Tensor]:
    """Return the buckets of all the texts' pieces in one row, and how many each text has."""
    found = list(map(_bag, texts))
    return torch.from_numpy(np.concatenate(found)), torch.tensor(list(map(len, found)))


@lru_cache(maxsize=2**16)
def _bag(text: str) -> np.ndarray:
    said = [f"<{word}>" for word in words(text, by_character=True)[:MAX_WORDS]]
    runs = (word[start : start + RUN] for word in said for start in range(len(word) - RUN + 1))
    pieces = {*said, *runs, *map("".join, pairwise(said))}
    return np.array(
        sorted(zlib.crc32(piece.encode(errors="replace")) % BUCKETS for piece in pieces), np.int64
    )


@dataclass(frozen=True)
class BagSizes:
    vocabulary: int
    channels: int
    location: int = 0
    joint: int = 64


class BagNetwork(StandardisingNetwork):
    def __init__(self, sizes: BagSizes, dropout: float = 0.0) -> None:
        super().__init__()
        self.sizes, self.dropout = sizes, nn.Dropout(dropout)
        self.embedding = nn.EmbeddingBag(BUCKETS, sizes.joint, mode="sum")
        nn.init.zeros_(self.embedding.weight)  # so that a piece that training never saw adds nothing
        self.from_image = nn.Linear(sizes.channels + sizes.location, sizes.joint)
        self.add_standardisation()

    def encode_images(self, inputs: Tensor) -> Tensor:
        return nn.functional.normalize(self.from_image((inputs - self.centre) * self.scale).float(), dim=-1)

    def encode_texts(self, pieces: Tensor, counts: Tensor) -> Tensor:
        weights = self.dropout(counts.float().rsqrt().repeat_interleave(counts))
        return self.embedding(pieces, counts.cumsum(0) - counts, weights) * self.sizes.joint**0.5


class BagListener(PooledListener):
    name = "bag"
    network_class, sizes_class = BagNetwork, BagSizes

    def text_inputs(self, texts: Sequence[str]) -> tuple[Tensor, ...]:
        return bags(texts)
