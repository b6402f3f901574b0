"""Diverse beam search with Hamming diversity (Vijayakumar et al. 2018)."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from pragdiv.decoding.beam import Beam
from pragdiv.decoding.hypotheses import Hypotheses
from pragdiv.decoding.search import Slots, ToText
from pragdiv.decoding.truncations import top_k
from pragdiv.errors import UserError, check_count, check_number
from pragdiv.games import Game


@dataclass(kw_only=True)
class DiverseBeam(Beam):
    """The beam is divided into groups, each a beam search that avoids the tokens of the groups before it.

    A token costs `penalty` for each of their hypotheses that takes it at the same step.
    """

    groups: int | None = None  # None gives each hypothesis a group
    penalty: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        groups = self.width if self.groups is None else self.groups
        check_count("beam_groups", groups, 1, self.width)
        check_number("diversity_penalty", self.penalty, 0, 1000)
        if self.width % groups:
            raise UserError(f"beam_groups={groups} does not divide beam_width={self.width}. Change one.")
        self._groups = groups
        self.finish_all |= groups > 1

    def step(self, beam: Slots, hypotheses: Hypotheses, games: Sequence[Game], text: ToText) -> Slots:
        scores, size = hypotheses.scores(), self.width // self._groups
        taken = scores.new_zeros(len(games), scores.shape[1])
        slots = torch.arange(beam.totals.shape[1], device=scores.device).expand(len(games), -1)
        chosen = []
        # All groups start from the one empty hypothesis.
        for members in slots.chunk(self._groups, dim=1) if hypotheses.steps_taken else [slots] * self._groups:
            group = beam.take(members)
            penalised = scores[group.rows] - self.penalty * taken[:, None]
            gains, tokens = (
                part.unflatten(0, members.shape) for part in top_k(penalised.flatten(0, 1), size)
            )
            parents, tokens, totals = self.choose(group, gains, tokens, size)
            taken.scatter_add_(1, tokens, (totals.isfinite() & ~group.ended.gather(1, parents)).float())
            chosen.append((members.gather(1, parents), tokens, totals))
        parents, tokens, totals = (torch.cat(parts, dim=1) for parts in zip(*chosen, strict=True))
        return beam.take(parents).append(tokens, totals, hypotheses)

    def ordered(self, beam: Slots) -> Slots:
        """Put each group's best first, from the highest score down, then each group's second, and so on."""
        merits = self.merits(beam.totals, beam.lengths).unflatten(1, (self._groups, -1)).mT
        groups, size = merits.sort(dim=2, descending=True, stable=True).indices, merits.shape[1]
        return beam.take((groups * size + torch.arange(size, device=groups.device)[:, None]).flatten(1))
