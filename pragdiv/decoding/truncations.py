"""Which tokens a sample may come from. Each maps [H, V] probabilities to a mask of those to keep."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from pragdiv.errors import check_count, check_number

BLOCK = 64


class Truncation(Protocol):
    def __call__(self, probabilities: Tensor) -> Tensor: ...


@dataclass
class TopK:
    k: int = 10

    def __post_init__(self) -> None:
        check_count("k", self.k, 1, 10**6)

    def __call__(self, probabilities: Tensor) -> Tensor:
        best = top_k(probabilities, self.k)[1]
        return torch.zeros_like(probabilities, dtype=torch.bool).scatter_(1, best, True)


@dataclass
class Nucleus:
    """The smallest set whose mass reaches p (Holtzman et al. 2020)."""

    p: float = 0.9

    def __post_init__(self) -> None:
        check_number("p", self.p, 0, 1, above=True)

    def __call__(self, probabilities: Tensor) -> Tensor:
        return _first_to_reach(self.p, probabilities, preference=probabilities)


@dataclass
class MinP:
    """Tokens with at least this share of the best one's probability (Nguyen et al. 2024)."""

    share: float = 0.1

    def __post_init__(self) -> None:
        check_number("min_p", self.share, 0, 1)

    def __call__(self, probabilities: Tensor) -> Tensor:
        return probabilities >= self.share * probabilities.amax(dim=1, keepdim=True)


@dataclass
class Typical:
    """Tokens whose surprisal is nearest the entropy, until their mass reaches p (Meister et al. 2023)."""

    p: float = 0.9

    def __post_init__(self) -> None:
        check_number("p", self.p, 0, 1, above=True)

    def __call__(self, probabilities: Tensor) -> Tensor:
        entropy = torch.special.entr(probabilities).sum(dim=1, keepdim=True)
        return _first_to_reach(self.p, probabilities, preference=-(probabilities.log() + entropy).abs())


def top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """As `scores.topk(k)`, but several times faster on a CPU: the best k lie in the best k blocks."""
    rows, size = scores.shape
    blocks = size // BLOCK
    if scores.device.type != "cpu" or blocks < 4 * k:
        return scores.topk(min(k, size), dim=1)
    peaks = scores[:, : blocks * BLOCK].unflatten(1, (blocks, BLOCK)).amax(dim=2)
    best_blocks = peaks.topk(k, dim=1).indices
    columns = (best_blocks[:, :, None] * BLOCK + torch.arange(BLOCK)).flatten(1)
    columns = torch.cat([columns, torch.arange(blocks * BLOCK, size).expand(rows, -1)], dim=1)
    best, places = scores.gather(1, columns).topk(k, dim=1)
    return best, columns.gather(1, places)


def _first_to_reach(mass: float, probabilities: Tensor, preference: Tensor, head: int = 128) -> Tensor:
    """Sorting a vocabulary costs more than the speaker's step, so only the rows that need it go deeper."""
    if mass == 1:
        return probabilities > 0
    order = preference.topk(min(head, preference.shape[1]), dim=1).indices
    ordered = probabilities.gather(1, order)
    reached = ordered.cumsum(dim=1)
    keep = torch.zeros_like(probabilities, dtype=torch.bool).scatter_(1, order, reached - ordered < mass)
    short = reached[:, -1] < mass
    if head < preference.shape[1] and short.any():
        keep[short] = _first_to_reach(mass, probabilities[short], preference[short], head * 8)
    return keep
