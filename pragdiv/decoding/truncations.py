"""Which tokens a sample may come from. Each maps [H, V] probabilities to a mask of those to keep."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from pragdiv.errors import check_count, check_number

Truncation = Callable[[Tensor], Tensor]
BINS = 1024  # by a float32's leading bits, which gives eight to each power of 2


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
        log_probs = probabilities.clamp(min=1e-37).log2_()
        entropy = -(probabilities * log_probs).sum(dim=1, keepdim=True)
        typicality = log_probs.add_(entropy).abs_().neg_().exp2_()
        return _first_to_reach(self.p, probabilities, preference=typicality)


def top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Return `scores.topk(k)`, but faster on a CPU: the best k lie in the k groups that peak highest."""
    rows, size = scores.shape
    members = math.isqrt(size // k)
    if not scores.is_cpu or members < 8:
        return scores.topk(min(k, size), dim=1)
    groups, tokens = size // members, torch.arange(size, device=scores.device)
    peaks = scores[:, : members * groups].unflatten(1, (members, groups)).amax(dim=1)
    shortlist = peaks.topk(k, dim=1, sorted=False).indices[:, :, None] + groups * tokens[:members]
    shortlist = torch.cat([shortlist.flatten(1), tokens[members * groups :].expand(rows, -1)], dim=1)
    best, places = scores.gather(1, shortlist).topk(k, dim=1)
    return best, shortlist.gather(1, places)


def _first_to_reach(mass: float, probabilities: Tensor, preference: Tensor) -> Tensor:
    """Keep tokens in order of `preference`, which lies in [0, 1], until their probabilities reach `mass`.

    Sorting a vocabulary costs more than the speaker's step. So a histogram finds the bin in which the mass
    is reached, and only that bin's tokens are sorted.
    """
    if mass == 1:
        return probabilities > 0
    bins = (preference.float().view(torch.int32) >> 20).bitwise_and_(BINS - 1)
    histogram = probabilities.new_zeros(len(bins), BINS).scatter_add_(1, bins.long(), probabilities).flip(1)
    is_short = histogram.cumsum(dim=1) < mass
    last_bin = BINS - 1 - is_short.sum(dim=1, keepdim=True, dtype=torch.int32)
    keep, (rows, tokens) = bins > last_bin, (bins == last_bin).nonzero().T.contiguous()
    places = torch.arange(len(rows), device=rows.device) - torch.searchsorted(rows, rows)
    table = probabilities.new_zeros(2, len(bins), int(rows.bincount(minlength=1).max()))
    table[:, rows, places] = torch.stack([preference[rows, tokens], probabilities[rows, tokens]])
    order = table[0].argsort(dim=1, descending=True, stable=True)
    ordered = table[1].gather(1, order)
    before = histogram.where(is_short, 0).sum(dim=1, keepdim=True) + (ordered.cumsum(dim=1) - ordered)
    return keep.index_put_((rows, tokens), before.scatter(1, order, before)[rows, places] < mass)
