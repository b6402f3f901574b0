"""VSE++ (Faghri et al. 2018): a GRU and a linear map of the pooled image into one space."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_sequence

from pragdiv.listeners.pooled import MAX_WORDS, PooledListener
from pragdiv.vocabulary import END, PAD, Vocabulary

# Seven features would drown among thousands, so together they get this share of the image's length.
LOCATION_SHARE = 0.5


def padded_tokens(texts: Sequence[str], vocabulary: Vocabulary) -> Tensor:
    """Return token ids as [texts, steps]. Each text ends with the end token, so that none is empty."""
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


class StandardisingNetwork(nn.Module):
    """A network whose `sizes` give its inputs' `channels` and `location`."""

    sizes: Any
    centre: Tensor
    scale: Tensor

    def add_standardisation(self) -> None:
        self.register_buffer("centre", torch.zeros(self.sizes.channels + self.sizes.location))
        self.register_buffer("scale", torch.ones(self.sizes.channels + self.sizes.location))

    def standardise(self, inputs: Tensor) -> None:
        """Centre and scale the inputs. Pooled features all point one way, and would collapse otherwise."""
        deviation = inputs.std(dim=0, correction=0)
        self.centre.copy_(inputs.mean(dim=0))
        self.scale.copy_(1 / (deviation + 0.1 * deviation[: self.sizes.channels].mean() + 1e-6))
        if self.sizes.location:
            boost = LOCATION_SHARE * (self.sizes.channels / self.sizes.location) ** 0.5
            self.scale[self.sizes.channels :] = boost / (deviation[self.sizes.channels :] + 0.02)


class VseNetwork(StandardisingNetwork):
    def __init__(self, sizes: VseSizes, dropout: float = 0.0) -> None:
        super().__init__()
        self.sizes = sizes
        self.dropout = nn.Dropout(dropout)
        self.embedding = nn.Embedding(sizes.vocabulary, sizes.embedding)
        self.gru = nn.GRU(sizes.embedding, sizes.joint, batch_first=True)
        self.to_joint = nn.Linear(sizes.channels + sizes.location, sizes.joint)
        self.add_standardisation()

    def encode_images(self, inputs: Tensor) -> Tensor:
        scaled = (inputs - self.centre) * self.scale
        pixels, places = scaled.split([self.sizes.channels, self.sizes.location], dim=1)
        return F.normalize(self.to_joint(torch.cat([self.dropout(pixels), places], dim=1)).float(), dim=1)

    def encode_texts(self, tokens: Tensor) -> Tensor:
        embedded = self.dropout(self.embedding(tokens))
        return F.normalize(run_gru(self.gru, embedded, tokens)[1][0].float(), dim=1)


class VseListener(PooledListener):
    name = "vse"
    network_class, sizes_class = VseNetwork, VseSizes
    logit_scale = 10.0

    def text_inputs(self, texts: Sequence[str]) -> tuple[Tensor, ...]:
        return (padded_tokens(texts, self.vocabulary),)
