"""When a step goes through the compiled kernels, and what they are given."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pragdiv.decoding.rules import EmitterSuppressor, Literal, RationalSpeechActs, Rule
from pragdiv.decoding.truncations import MinP, Nucleus, TopK, Truncation, Typical
from pragdiv.speakers.compiling import kernels_suit, run_kernel

MOST_KEPT = 64  # by insertion, which is slow for many
SUPPRESSION, RSA = range(2)
WHOLE, TOP_K, NUCLEUS, MIN_P, TYPICAL = range(5)
# By function, so that a subclass or a patch with its own formula is not taken for ours.
RULES = ((Literal.score, "literal"), (EmitterSuppressor.score, "es"), (RationalSpeechActs.score, "rsa"))
TRUNCATIONS = (
    (TopK.__call__, (TOP_K, "k")),
    (Nucleus.__call__, (NUCLEUS, "p")),
    (MinP.__call__, (MIN_P, "share")),
    (Typical.__call__, (TYPICAL, "p")),
)


class Step(NamedTuple):
    logits: np.ndarray  # [H, R, V], which stay as they are
    normalisers: np.ndarray  # [H, R], which the kernels fill in
    rule: int
    strength: float  # 1 − λ, or α
    plausibility: float
    banned: np.ndarray
    ends: np.ndarray
    lengths: np.ndarray


class Cut(NamedTuple):
    kind: int
    size: float
    temperature: float


def formula_of(rule: Rule, logits: Tensor) -> tuple[int, float] | None:
    """`Step.rule` and `Step.strength`, or None where the plain formulas have to do."""
    own: Any = rule
    name = dict[Any, str](RULES).get(getattr(rule.score, "__func__", None))
    if not name or not kernels_suit(logits.device, logits.shape[-1]):
        return None
    if name == "rsa":
        return None if own.carry_belief or own.softmax_of_probabilities else (RSA, float(own.alpha))
    return SUPPRESSION, 1.0 - own.lam if name == "es" else 0.0


def cut_of(truncation: Truncation | None, temperature: float) -> Cut | None:
    """None for a user's truncation."""
    if truncation is None:
        return Cut(WHOLE, 1.0, float(temperature))
    if (found := dict[Any, tuple[int, str]](TRUNCATIONS).get(type(truncation).__call__)) is None:
        return None
    kind, size = found[0], float(getattr(truncation, found[1]))
    keeps_all = (kind, size) in ((NUCLEUS, 1), (TYPICAL, 1), (MIN_P, 0))
    return Cut(WHOLE if keeps_all else kind, size, float(temperature))


def best(step: Step, count: int) -> tuple[Tensor, Tensor] | None:
    """[H, count] scores and their tokens. None if a logit is not finite."""
    from pragdiv.decoding.kernels import best

    return _run(best, step, count)


def sample(step: Step, cut: Cut, draws: Tensor) -> tuple[Tensor, Tensor] | None:
    from pragdiv.decoding.kernels import sample

    return _run(sample, step, draws.shape[1], cut, draws.contiguous().numpy())


def _run(kernel: Any, step: Step, count: int, *more: Any) -> tuple[Tensor, Tensor] | None:
    found = np.empty((len(step.logits), count), np.float32), np.empty((len(step.logits), count), np.int64)
    is_done = run_kernel(kernel, step, torch.get_num_threads(), *found, *more)
    return (torch.from_numpy(found[0]), torch.from_numpy(found[1])) if is_done else None
