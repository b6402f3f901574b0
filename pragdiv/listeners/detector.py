"""A word detector (after Fang et al. 2015): how likely a text about a referent is to use each word."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pragdiv.listeners.pooled import PooledListener
from pragdiv.listeners.vse import padded_tokens
from pragdiv.vocabulary import SPECIAL_TOKENS


@dataclass(frozen=True)
class DetectorSizes:
    vocabulary: int
    channels: int
    location: int = 0
    width: int = 512


class DetectorNetwork(nn.Module):
    centre: Tensor
    scale: Tensor
    prior: Tensor  # the share of all texts that use each word
    agreement: Tensor  # the chance that a second person uses a word, if a first has

    def __init__(self, sizes: DetectorSizes, dropout: float = 0.0) -> None:
        super().__init__()
        self.sizes, inputs = sizes, sizes.channels + sizes.location
        self.hidden = nn.Sequential(
            nn.Dropout(dropout), nn.Linear(inputs, sizes.width), nn.GELU(), nn.Dropout(dropout)
        )
        self.to_logits = nn.Linear(sizes.width, sizes.vocabulary)
        for name, size in (("centre", inputs), ("scale", inputs), ("prior", sizes.vocabulary)):
            self.register_buffer(name, torch.zeros(size))
        self.register_buffer("agreement", torch.zeros(sizes.vocabulary))

    @torch.no_grad()
    def begin_at(self, inputs: Tensor, prior: Tensor, agreement: Tensor) -> None:
        """Store the training data's statistics, and start by giving every referent the prior."""
        deviation = inputs.std(dim=0, correction=0)
        self.centre.copy_(inputs.mean(dim=0))
        self.scale.copy_(1 / deviation.clamp(min=0.1 * float(deviation.mean()) + 1e-6))
        self.prior.copy_(prior.clamp(1e-5, 1 - 1e-3))
        self.agreement.copy_(agreement.clamp(min=1e-4))
        self.to_logits.weight.zero_()
        self.to_logits.bias.copy_(self.prior.logit())

    def forward(self, inputs: Tensor) -> Tensor:
        return self.to_logits(self.hidden((inputs - self.centre) * self.scale)).float()

    def encode_images(self, inputs: Tensor) -> Tensor:
        """Return each word's evidence, log p(word | referent) − log p(word)."""
        return _of_words(F.logsigmoid(self(inputs)) - self.prior.log())

    def encode_texts(self, tokens: Tensor) -> Tensor:
        bags = torch.zeros(len(tokens), self.sizes.vocabulary, device=tokens.device)
        return _of_words(bags.scatter_(1, tokens, 1))


class Detector(PooledListener):
    """A listener that sums the evidence of a text's distinct words. Its arrays have a column per word."""

    name = "detector"
    network_class, sizes_class = DetectorNetwork, DetectorSizes
    logit_scale = 0.5  # words are not independent, so their sum overstates

    def text_inputs(self, texts: Sequence[str]) -> tuple[Tensor, ...]:
        return (padded_tokens(texts, self.vocabulary),)

    def embed_texts(self, texts: Sequence[str], keep: bool = True) -> np.ndarray:
        return super().embed_texts(texts, keep=False)  # they are large, and cost nothing

    @cached_property
    def surprisal(self) -> np.ndarray:
        return _of_words(-self.network.prior.log()).cpu().numpy()

    @cached_property
    def concreteness(self) -> np.ndarray:
        """How far people agree on a word beyond chance: much on "dog", and little on "with"."""
        prior = self.network.prior
        return _of_words(((self.network.agreement - prior) / (1 - prior)).clamp(min=0)).cpu().numpy()

    def doubt(self, evidence: np.ndarray) -> np.ndarray:
        """Return how far a concrete word is less likely than it would be if somebody had used it."""
        shortfall = self.network.agreement.log().cpu().numpy() - (evidence - self.surprisal)
        return self.concreteness * np.maximum(shortfall, 0)


def _of_words(values: Tensor) -> Tensor:
    values[..., : len(SPECIAL_TOKENS)] = 0
    return values
