"""Beam search that a listener guides at each word (after Ou, Krojer & Fried 2023)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from pragdiv.decoding.beam import Beam, best_continuations
from pragdiv.decoding.hypotheses import Hypotheses
from pragdiv.decoding.search import MAX_SLOTS, NO_TOKEN, Slots, ToText
from pragdiv.decoding.steering import target_log_beliefs
from pragdiv.games import Game
from pragdiv.listeners.base import RankingListener
from pragdiv.ranges import check_count, check_number


@dataclass(kw_only=True)
class GuidedBeam(Beam):
    """Reorders the rule's best `candidates` by (1 − w) · score + w · log L(target | prefix)."""

    guide: RankingListener
    weight: float = 0.9
    candidates: int = 20
    uses_distractors = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("guide_weight", self.weight, 0, 1)
        check_count("candidates", self.candidates, self.width, MAX_SLOTS)

    def step(self, beam: Slots, hypotheses: Hypotheses, games: Sequence[Game], text: ToText) -> Slots:
        pool = best_continuations(beam, hypotheses, self.candidates)
        totals, is_empty = pool.totals.cpu(), pool.totals.isneginf().cpu()
        texts = [
            [text([token for token in tokens if token != NO_TOKEN]) for tokens in own]
            for own in pool.tokens.tolist()
        ]
        beliefs = torch.from_numpy(np.stack(target_log_beliefs(self.guide, games, texts)))
        merit = ((1 - self.weight) * totals + self.weight * beliefs).masked_fill(is_empty, -torch.inf)
        order = merit.sort(dim=1, descending=True, stable=True).indices
        return pool.take(order[:, : self.width].to(pool.totals.device))
