"""A speaker and a listener that live outside the package. Both know nothing but colours."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pragdiv.games import Referent
from pragdiv.listeners.base import RankingListener
from pragdiv.speakers.base import Speaker
from pragdiv.text import words
from pragdiv.vision.images import referent_image

PALETTE = {"red": (220, 40, 40), "blue": (40, 90, 230), "green": (30, 160, 60), "yellow": (245, 210, 20)}


def colour_shares(referent: Referent) -> np.ndarray:
    pixels = np.asarray(referent_image(referent), dtype=float).reshape(-1, 1, 3)
    return (np.linalg.norm(pixels - list(PALETTE.values()), axis=2) < 70).mean(axis=0) + 1e-3


@dataclass
class ColourThenEnd:
    """A batch of prefixes. Each row has the scores of the four colours and of the end."""

    scores: Tensor

    def logits(self) -> Tensor:
        return self.scores.clone()

    def extend(self, parents: Tensor, tokens: Tensor) -> "ColourThenEnd":
        return ColourThenEnd(torch.tensor([0.0, 0, 0, 0, 20]).repeat(len(parents), 1))


class ColourSpeaker(Speaker):
    tokens = (*PALETTE, "<end>")

    def begin(self, referents: Sequence[Referent]) -> ColourThenEnd:
        shares = np.stack([[*colour_shares(referent), 1e-9] for referent in referents])
        return ColourThenEnd(torch.from_numpy(shares).log())


class ColourListener(RankingListener):
    def embed_referents(self, referents: Sequence[Referent]) -> np.ndarray:
        return np.stack([colour_shares(referent) for referent in referents])

    def embed_texts(self, texts: Sequence[str], keep: bool = True) -> np.ndarray:
        return np.array([[colour in words(text) for colour in PALETTE] for text in texts], dtype=float)
