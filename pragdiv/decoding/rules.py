"""Rules that score the next token from each referent's distribution.

Shapes: H hypotheses, R referents with the target first, V tokens.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from pragdiv.errors import UserError, check_number, check_switch
from pragdiv.games import Game, Referent, id_order

MAX_ALPHA = 1000
LOG2_E = math.log2(math.e)


class Step(NamedTuple):
    """Where the hypotheses stand. A rule's `score` gets it if it has a parameter named `step`."""

    number: int  # the tokens that each hypothesis has so far
    words: Tensor  # [H]: the words that each has begun, which are fewer if tokens are parts of words
    ends: Tensor  # the ids of the tokens that end a text


class Rule:
    """A formula for the next token's score. A subclass writes `score`, with or without a `Step`.

    Examples:
        class StrongestRival(Rule):
            def score(self, log_probs, evidence):
                return log_probs[:, 0] - 0.5 * log_probs.amax(dim=1)

        class Impatient(Rule):
            def score(self, log_probs, evidence, step):
                scores = log_probs[:, 0].clone()
                scores[:, step.ends] += 0.5 * step.number
                return scores
    """

    uses_distractors = True

    def referents(self, game: Game) -> tuple[Referent, ...]:
        if not self.uses_distractors:
            return (game.target,)
        # Sorted, so that not even rounding depends on the order of the distractors.
        return (game.target, *sorted(game.distractors, key=lambda referent: id_order(referent.id)))

    def score(self, log_probs: Tensor, evidence: Tensor) -> Tensor:
        """Return the next token's scores as [hypotheses, tokens].

        Args:
            log_probs: The speaker's log-probability of each next token, as [hypotheses, referents, tokens].
                The first referent is the target.
            evidence: Its log-probability of each unfinished text so far, as [hypotheses, referents].
        """
        raise NotImplementedError


@dataclass
class Literal(Rule):
    uses_distractors = False

    def score(self, log_probs: Tensor, evidence: Tensor) -> Tensor:
        return log_probs[:, 0]


@dataclass
class EmitterSuppressor(Rule):
    """The mean over distractors of log p_t − (1 − λ) log p_d, not renormalised (Vedantam et al. 2017).

    A beam ranks as it would by the papers' sum. But sampling from the sum, or mixing it with a listener,
    would depend on the number of distractors even at λ = 1.
    """

    lam: float = 0.5

    def __post_init__(self) -> None:
        check_number("lambda", self.lam, 0, 1)

    def score(self, log_probs: Tensor, evidence: Tensor) -> Tensor:
        target, *distractors = log_probs.unbind(dim=1)
        if not distractors:
            return target
        weight = (1 - self.lam) / len(distractors)
        scores = target.sub(distractors[0], alpha=weight)
        for distractor in distractors[1:]:
            scores.sub_(distractor, alpha=weight)
        return scores


@dataclass
class RationalSpeechActs(Rule):
    """log S1, where S1 ∝ p_t · L0^α and L0 = b_t p_t / Σ_r b_r p_r (Cohn-Gordon et al. 2018)."""

    alpha: float = 1.0
    carry_belief: bool = False  # b follows the prefix, instead of being uniform at every word
    softmax_of_probabilities: bool = False  # as the papers' code does

    def __post_init__(self) -> None:
        check_number("alpha", self.alpha, 0, MAX_ALPHA)
        check_switch("carry_belief", self.carry_belief)
        check_switch("rsa_softmax", self.softmax_of_probabilities)
        if self.carry_belief and self.softmax_of_probabilities:
            raise UserError("carry_belief is not defined for the papers' code. Add rsa_softmax=false.")

    def score(self, log_probs: Tensor, evidence: Tensor) -> Tensor:
        if log_probs.shape[1] == 1:
            return log_probs[:, 0]
        if self.softmax_of_probabilities:
            log_probs = log_probs.exp().log_softmax(dim=2)
        if self.carry_belief:
            surprisal = -(log_probs + evidence[:, :, None]).log_softmax(dim=1)[:, 0]
        else:
            surprisal = _uniform_surprisal(*log_probs.unbind(dim=1))
        utility = torch.sub(log_probs[:, 0], surprisal, alpha=self.alpha, out=surprisal)
        return torch.log_softmax(utility, dim=1, out=utility)


def _uniform_surprisal(target: Tensor, first: Tensor, *others: Tensor) -> Tensor:
    """−log L0 = log(1 + Σ_d p_d / p_t), in half the time of a log_softmax over the referents.

    It saturates at 88, which takes a token with p_t < e^−88. torch's exp and log1p are several times slower.
    """
    odds = (first - target).mul_(LOG2_E).exp2_()
    for other in others:
        odds += (other - target).mul_(LOG2_E).exp2_()
    return odds.clamp_(max=torch.finfo(odds.dtype).max / 2).add_(1).log_()
