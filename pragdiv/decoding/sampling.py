"""Sampling: temperature first, then a truncation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pragdiv.decoding.hypotheses import Hypotheses
from pragdiv.decoding.search import MAX_SLOTS, Candidate, Slots, ToText
from pragdiv.decoding.truncations import Truncation
from pragdiv.errors import check_count, check_number
from pragdiv.games import Game, seed_of
from pragdiv.speakers.base import MAX_LENGTH

BLOCK = 64  # tokens
SCORES_AT_ONCE = 2**20  # on a CPU, so that the passes over them stay in its cache


@dataclass
class Sampling:
    """A game's samples depend on the seed and its id alone, not on the batch, the order or the device."""

    truncation: Truncation | None = None
    temperature: float = 1.0
    seed: int = 0
    max_length: int = 20
    samples: int = 1
    nested: bool = False  # more samples then leave the first ones as they are
    uses_distractors = False

    def __post_init__(self) -> None:
        check_number("temperature", self.temperature, 0.001, 1000)
        check_count("max_length", self.max_length, 1, MAX_LENGTH)
        check_count("samples", self.samples, 1, MAX_SLOTS)

    @property
    def slots(self) -> int:
        return self.samples

    def with_outputs(self, count: int) -> Self:
        return replace(self, samples=count, nested=True)

    def run(self, hypotheses: Hypotheses, games: Sequence[Game], text: ToText) -> list[list[Candidate]]:
        steps, device = hypotheses.constraints.max_steps, hypotheses.constraints.device
        draws = torch.from_numpy(np.stack([self._draws(game, steps) for game in games])).to(device)
        slots = Slots.begin(len(games), self.samples, device)
        for step in range(steps):
            # At the first step a game's slots share one row, and later each has its own.
            is_open = ~slots.ended
            open_draws = draws[:, step][is_open].view(len(hypotheses.lengths), -1)
            scores, tokens = self._pick(hypotheses.scores(), open_draws)
            totals = slots.totals + torch.zeros_like(slots.totals).masked_scatter(is_open, scores)
            drawn = torch.zeros_like(slots.rows).masked_scatter(is_open, tokens)
            slots = slots.append(drawn, totals, hypotheses)
            if step + 1 == steps or (extended := slots.advance(hypotheses)) is None:
                break
            hypotheses = extended
        return slots.candidates()

    def _draws(self, game: Game, steps: int) -> np.ndarray:
        generator = np.random.default_rng(seed_of("sample", self.seed, game.id))
        if self.nested:
            return generator.random((self.samples, steps), dtype=np.float32).T
        return generator.random((steps, self.samples), dtype=np.float32)

    def _pick(self, scores: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
        """Return the score and the token of each of a row's draws."""
        rows = max(1, SCORES_AT_ONCE // scores.shape[1]) if scores.is_cpu else len(scores)
        parts = zip(scores.split(rows), draws.split(rows), strict=True)
        picked = torch.cat([_quantiles(self._masses(part), 1 - shares) for part, shares in parts])
        return scores.gather(1, picked), picked

    def _masses(self, scores: Tensor) -> Tensor:
        tempered = scores / self.temperature
        probabilities = torch.softmax(tempered, dim=1, out=tempered)
        if self.truncation is not None:
            kept = self.truncation(probabilities)
            probabilities *= kept.view(torch.uint8).float()  # a bool converts slowly
        return probabilities


def _quantiles(masses: Tensor, shares: Tensor) -> Tensor:
    """Return where each row's running sum reaches these shares. To save time, it goes by blocks first."""
    blocks = F.pad(masses, (0, -masses.shape[1] % BLOCK)).unflatten(1, (-1, BLOCK))
    reached = level_cumsum(blocks.sum(dim=2))
    points = shares * reached[:, -1:]  # above 0, so never on a token of probability 0
    block = torch.searchsorted(reached, points).clamp_(max=blocks.shape[1] - 1)
    within = level_cumsum(blocks.take_along_dim(block[:, :, None], dim=1))
    rest = torch.minimum(points - F.pad(reached, (1, 0)).gather(1, block), within[:, :, -1])
    return (block * BLOCK + (within < rest[:, :, None]).sum(dim=2)).clamp_(max=masses.shape[1] - 1)


def level_cumsum(masses: Tensor) -> Tensor:
    """Return a running sum that never rises at a mass of 0, as a GPU's parallel one can by rounding."""
    return masses.cumsum(dim=-1).masked_fill_(masses == 0, 0).cummax(dim=-1).values
