"""Sampling: temperature first, then a truncation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pragdiv.decoding.hypotheses import Hypotheses
from pragdiv.decoding.search import MAX_LENGTH, MAX_SLOTS, Candidate, Slots, ToText
from pragdiv.decoding.truncations import Truncation
from pragdiv.errors import check_count, check_number
from pragdiv.games import Game, seed_of


@dataclass
class Sampling:
    """An item's samples depend on the seed and its id alone, not on the batch, the order or the device."""

    truncation: Truncation | None = None
    temperature: float = 1.0
    seed: int = 0
    max_length: int = 20
    samples: int = 1
    uses_distractors = False

    def __post_init__(self) -> None:
        check_number("temperature", self.temperature, 0.001, 1000)
        check_count("max_length", self.max_length, 1, MAX_LENGTH)
        check_count("samples", self.samples, 1, MAX_SLOTS)

    @property
    def slots(self) -> int:
        return self.samples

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
            slots = slots.append(
                torch.zeros_like(slots.rows).masked_scatter(is_open, tokens), totals, hypotheses
            )
            if step + 1 == steps or (extended := slots.advance(hypotheses)) is None:
                break
            hypotheses = extended
        return slots.candidates()

    def _draws(self, game: Game, steps: int) -> np.ndarray:
        generator = np.random.default_rng(seed_of("sample", self.seed, game.id))
        return generator.random((steps, self.samples), dtype=np.float32)

    def _pick(self, scores: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
        """Inverts each row's cumulative distribution at its draws. Gives the scores and the tokens."""
        tempered = scores / self.temperature
        probabilities = torch.softmax(tempered, dim=1, out=tempered)
        if self.truncation is not None:
            probabilities.masked_fill_(~self.truncation(probabilities), 0)
        mass = probabilities.cumsum_(dim=1) if probabilities.is_cpu else level_cumsum(probabilities)
        # A point in (0, total] never falls on a token of probability 0.
        points = (1 - draws) * mass[:, -1:]
        picked = torch.searchsorted(mass, points).clamp_(max=scores.shape[1] - 1)
        return scores.gather(1, picked), picked


def level_cumsum(probabilities: Tensor) -> Tensor:
    """A GPU sums in parallel, so rounding can make its sum rise at a token of probability 0. This cannot."""
    return probabilities.cumsum(dim=1).masked_fill_(probabilities == 0, 0).cummax(dim=1).values
