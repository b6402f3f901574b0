"""Listeners for inputs that are text. Each predicts an input's slots or words, as in Shen et al. 2019."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from pragdiv.games import Game
from pragdiv.listeners.base import ScoringListener
from pragdiv.placeholders import Placeholders
from pragdiv.progress import in_batches
from pragdiv.runtime import Runtime
from pragdiv.speakers.seq2seq import OTHER_NAME
from pragdiv.trained import Checkpoint
from pragdiv.vocabulary import END, PAD, START, Vocabulary

Pair = tuple[tuple[int, ...], tuple[int, ...], int]  # tokens, entries, and how many copied values are unsaid

BATCH_SIZE = 256
BUCKETS = 2**15
MULTIPLIER = 1_000_003


@dataclass(frozen=True)
class ReaderSizes:
    vocabulary: int
    tokens: int
    entries: int
    width: int


class ConvolutionalReader(nn.Module):
    """It looks for each slot in every stretch of seven tokens, so saying a thing twice gains nothing."""

    def __init__(self, sizes: ReaderSizes, dropout: float = 0.0) -> None:
        super().__init__()
        self.sizes, self.dropout, width = sizes, nn.Dropout(dropout), sizes.width
        self.embedding = nn.Embedding(sizes.tokens, width // 2, padding_idx=PAD)
        self.near, self.far = nn.Conv1d(width // 2, width, 3, padding=1), nn.Conv1d(width, width, 3, 1, 2, 2)
        self.output = nn.Linear(width, sizes.entries)

    def forward(self, tokens: Tensor) -> Tensor:
        real = (tokens != PAD)[:, None]
        near = self.near(self.embedding(tokens).mT).relu() * real
        found = (near + self.far(near)).relu() * real
        return self.output(self.dropout(found.amax(dim=2)))


class NgramReader(nn.Module):
    """A linear model of a text's hashed runs of one to three tokens."""

    def __init__(self, sizes: ReaderSizes, dropout: float = 0.0) -> None:
        super().__init__()
        self.sizes, self.dropout = sizes, nn.Dropout(dropout)
        self.embedding = nn.EmbeddingBag(BUCKETS, sizes.width, mode="sum", padding_idx=PAD)
        self.output = nn.Linear(sizes.width, sizes.entries)
        nn.init.zeros_(self.embedding.weight)  # so that a run that training never saw adds nothing

    def forward(self, tokens: Tensor) -> Tensor:
        runs = [tokens]
        for later in (tokens[:, 1:], tokens[:, 2:]):
            runs.append((runs[-1][:, :-1] * MULTIPLIER + later) % (BUCKETS - 1) + 1)
            runs[-1] *= later != PAD
        return self.output(self.dropout(self.embedding(torch.cat(runs, dim=1) % BUCKETS)))


class ReconstructingListener(ScoringListener):
    """A referent's logit is log P(its slots or words, and no others | the text)."""

    task, needs_pixels = "text", False
    network_class: ClassVar[type[Any]]

    def __init__(self, network: Any, placeholders: Placeholders, runtime: Runtime) -> None:
        self.network, self.placeholders, self.runtime = network.to(runtime.device), placeholders, runtime

    @classmethod
    def load(cls, checkpoint: Path, runtime: Runtime) -> Self:
        stored = Checkpoint.load(checkpoint, cls.name)
        network = stored.network(cls.network_class, ReaderSizes)
        listener = cls(network, Placeholders(Vocabulary(stored.vocabulary)), runtime)
        listener.digest = runtime.cache.digest(checkpoint)
        listener.training_images = frozenset(stored.training_images)
        return listener

    def logits(
        self, games: Sequence[Game], texts: Sequence[Sequence[str]], keep: bool = False
    ) -> list[np.ndarray]:
        # A text is read once for each set of copied values. Equal pairs are scored once, so they tie exactly.
        places: dict[Pair, int] = {}
        grids = []
        for game, said in zip(games, texts, strict=True):
            grids.append(np.zeros((len(said), len(game.referents)), dtype=np.int64))
            for column, referent in enumerate(game.referents):
                units, copied = self.placeholders.read(referent)
                entries = tuple(sorted({entry for entry, _ in units}))
                for row, text in enumerate(said):
                    tokens = (START, *self.placeholders.encode(text, copied), END)
                    unsaid = copied.keys() - map(self.placeholders.placeholder_of.get, tokens)
                    grids[-1][row, column] = places.setdefault((tokens, entries, len(unsaid)), len(places))
        pairs, scores = sorted(places, key=lambda pair: len(pair[0])), np.zeros(len(places))
        batches = in_batches(pairs, self._score, self.runtime.batch_size or BATCH_SIZE)
        scores[[places[pair] for pair in pairs]] = [score for batch in batches for score in batch]
        return [scores[grid] for grid in grids]

    @torch.no_grad()
    def _score(self, pairs: list[Pair]) -> list[float]:
        texts, inputs, counts = zip(*pairs, strict=True)
        tokens, entries = (
            pad_sequence(list(map(torch.tensor, rows)), True, PAD).to(self.runtime.device)
            for rows in (texts, inputs)
        )
        with self.runtime.autocast():
            logits = self.network(tokens)
        fits = reconstruction(logits, entries).tolist()
        return [fit + OTHER_NAME * unsaid for fit, unsaid in zip(fits, counts, strict=True)]


class Reconstructor(ReconstructingListener):
    name, network_class = "reconstructor", ConvolutionalReader


class NgramListener(ReconstructingListener):
    name, network_class = "ngram", NgramReader


def reconstruction(logits: Tensor, entries: Tensor) -> Tensor:
    """Return each row's log-probability of exactly these entries, given as [rows, units] with padding."""
    logits = logits.float()
    present = torch.zeros_like(logits).scatter_(1, entries, 1)
    return -F.binary_cross_entropy_with_logits(logits, present, reduction="none")[:, END:].sum(dim=1)
