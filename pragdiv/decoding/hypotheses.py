"""A speaker's per-referent prefixes, seen through a rule as per-game hypotheses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from pragdiv.decoding.constraints import Constraints
from pragdiv.decoding.rules import Rule
from pragdiv.games import Game
from pragdiv.speakers.base import Prefixes, Speaker


@dataclass
class Hypotheses:
    """Hypothesis h of games with R referents each is rows h·R to h·R + R − 1 of the prefixes."""

    prefixes: Prefixes
    rule: Rule
    constraints: Constraints
    plausibility: float
    evidence: Tensor  # [H, R]: log p_r(prefix)
    lengths: Tensor  # [H]
    log_probs: Tensor = field(init=False)  # [H, R, V], once `scores` has run

    @classmethod
    def begin(
        cls,
        speaker: Speaker,
        games: Sequence[Game],
        rule: Rule,
        constraints: Constraints,
        plausibility: float,
    ) -> "Hypotheses":
        referents = [referent for game in games for referent in rule.referents(game)]
        evidence = torch.zeros(len(games), len(referents) // len(games), device=speaker.device)
        lengths = torch.zeros(len(games), dtype=torch.long, device=speaker.device)
        return cls(speaker.begin(referents), rule, constraints, plausibility, evidence, lengths)

    def scores(self) -> Tensor:
        """[H, V] in float32, with −∞ for what may not come next."""
        logits = self.prefixes.logits().float()
        self.log_probs = torch.log_softmax(logits, dim=1, out=logits).unflatten(0, self.evidence.shape)
        # Bans come after the rule, or ES would compute −∞ − (−∞).
        scores = self.constraints.ban(self.rule.score(self.log_probs, self.evidence), self.lengths)
        if self.plausibility:
            # Measured against the best allowed token, so that one always remains.
            literal = self.constraints.ban(self.log_probs[:, 0].clone(), self.lengths)
            bar = literal.amax(dim=1, keepdim=True) + math.log(self.plausibility)
            scores.masked_fill_(literal < bar, -torch.inf)
        return scores

    def extend(self, parents: Tensor, tokens: Tensor) -> "Hypotheses":
        referents = self.evidence.shape[1]
        rows = (parents[:, None] * referents + torch.arange(referents, device=parents.device)).flatten()
        evidence = self.evidence[parents] + self.log_probs[parents, :, tokens]
        del self.log_probs
        return replace(
            self,
            prefixes=self.prefixes.extend(rows, tokens[:, None].expand(-1, referents).flatten()),
            evidence=evidence,
            lengths=self.constraints.advance(self.lengths[parents], tokens)[0],
        )

    def ends(self, parents: Tensor, tokens: Tensor) -> Tensor:
        return self.constraints.advance(self.lengths[parents], tokens)[1]
