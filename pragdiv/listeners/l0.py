"""The literal listener L0. It scores each referent without seeing the others."""

import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_packed_sequence, pad_sequence

from pragdiv.listeners.pooled import MAX_WORDS, PooledListener
from pragdiv.listeners.vse import StandardisingNetwork, run_gru
from pragdiv.text import folded
from pragdiv.vocabulary import END, PAD, Vocabulary

# Marks count, since they end a message or a clause: "not blue, green".
TOKEN = re.compile(r"\w+|\S")
BUCKETS = 2**14
NGRAM_SIZES = (3, 4, 5)
MAX_LETTERS = 12


def spelt_tokens(texts: Sequence[str], vocabulary: Vocabulary) -> tuple[Tensor, Tensor]:
    """Return [texts, steps] of indices into a table of [distinct tokens, pieces], and that table.

    A token's pieces are its id and its letter n-grams, by which "bluish" and "bleu" resemble "blue".
    """
    rows = {"<pad>": PAD, "<end>": 1}
    split = ([*TOKEN.findall(folded(text).replace("'", ""))[:MAX_WORDS], "<end>"] for text in texts)
    tokens = [torch.tensor([rows.setdefault(token, len(rows)) for token in text]) for text in split]
    pieces = [[PAD], [END]] + [
        [*vocabulary.encode(token), *(len(vocabulary) + bucket for bucket in _buckets(token))]
        for token in list(rows)[2:]
    ]
    table = pad_sequence([torch.tensor(row) for row in pieces], batch_first=True, padding_value=PAD)
    return pad_sequence(tokens, batch_first=True, padding_value=PAD), table


@lru_cache(maxsize=2**16)
def _buckets(token: str) -> tuple[int, ...]:
    marked = f"<{token[:MAX_LETTERS]}>"
    ngrams = (marked[start : start + n] for n in NGRAM_SIZES for start in range(len(marked) - n + 1))
    return tuple(zlib.crc32(ngram.encode(errors="replace")) % BUCKETS for ngram in ngrams)


@dataclass(frozen=True)
class L0Sizes:
    vocabulary: int
    channels: int
    location: int = 0
    embedding: int = 64
    hidden: int = 96
    width: int = 128
    joint: int = 64
    standardised: bool = False  # a colour's features need none


class L0Network(StandardisingNetwork):
    def __init__(self, sizes: L0Sizes, dropout: float = 0.0) -> None:
        super().__init__()
        self.sizes, self.dropout = sizes, nn.Dropout(dropout)
        self.embedding = nn.Embedding(sizes.vocabulary + BUCKETS, sizes.embedding, padding_idx=PAD)
        with torch.no_grad():
            self.embedding.weight *= 0.02  # so that a piece that training never saw adds next to nothing
        self.gru = nn.GRU(sizes.embedding, sizes.hidden, batch_first=True, bidirectional=True)
        self.from_text = nn.Linear(2 * sizes.hidden, sizes.joint)
        self.from_image = nn.Sequential(
            *(nn.Linear(sizes.channels + sizes.location, sizes.width), nn.GELU()),
            *(nn.Linear(sizes.width, sizes.width), nn.GELU()),
            nn.Linear(sizes.width, sizes.joint),
        )
        if sizes.standardised:
            self.add_standardisation()

    def encode_images(self, inputs: Tensor) -> Tensor:
        return self.from_image((inputs - self.centre) * self.scale if self.sizes.standardised else inputs)

    def encode_texts(self, tokens: Tensor, pieces: Tensor) -> Tensor:
        embedded = nn.functional.embedding(tokens, self.embedding(pieces).sum(dim=1))
        states, _ = run_gru(self.gru, self.dropout(embedded), tokens)
        pooled = pad_packed_sequence(states, batch_first=True, padding_value=-torch.inf)[0].amax(dim=1)
        return self.from_text(self.dropout(pooled))


class L0Listener(PooledListener):
    name = "l0"
    network_class, sizes_class = L0Network, L0Sizes

    def text_inputs(self, texts: Sequence[str]) -> tuple[Tensor, ...]:
        return spelt_tokens(texts, self.vocabulary)
