"""Beam search that a listener guides at each word (after Ou, Krojer & Fried 2023)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from pragdiv.decoding.beam import Beam
from pragdiv.decoding.hypotheses import Hypotheses
from pragdiv.decoding.rerank import guide_scores
from pragdiv.decoding.search import MAX_SLOTS, Slots, ToText
from pragdiv.errors import check_count, check_number
from pragdiv.games import Game
from pragdiv.listeners.base import ScoringListener


@dataclass(kw_only=True)
class GuidedBeam(Beam):
    """Reorder the rule's best `candidates` by (1 − w) · score + w · log L(target | prefix)."""

    guide: ScoringListener
    weight: float = 0.9
    candidates: int = 20
    uses_distractors = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("guide_weight", self.weight, 0, 1)
        check_count("candidates", self.candidates, self.width, MAX_SLOTS)

    def step(self, beam: Slots, hypotheses: Hypotheses, games: Sequence[Game], text: ToText) -> Slots:
        pool = self.best_continuations(beam, hypotheses, self.candidates)
        merit = self.merits(pool.totals, pool.lengths).cpu()
        # Listening costs more than speaking, so empty slots go unjudged, as do games with nothing to choose.
        is_filled = merit.isfinite()
        is_judged = is_filled & (is_filled.sum(dim=1, keepdim=True) > 1)
        if rows := is_judged.any(dim=1).nonzero().flatten().tolist():
            tokens = pool.tokens.cpu()
            texts = [
                [text(ids[ids >= 0].tolist(), games[row]) for ids in tokens[row, is_judged[row]]]
                for row in rows
            ]
            beliefs = np.concatenate(guide_scores(self.guide, [games[row] for row in rows], texts))
            merit[is_judged] = merit[is_judged].lerp(torch.from_numpy(beliefs).float(), self.weight)
        order = merit.sort(dim=1, descending=True, stable=True).indices
        return pool.take(order[:, : self.width].to(pool.totals.device))
