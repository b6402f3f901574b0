"""Beam search, by default without length normalisation. Greedy search is width 1."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from pragdiv.decoding.hypotheses import Hypotheses
from pragdiv.decoding.search import MAX_SLOTS, Candidate, Slots, ToText
from pragdiv.decoding.truncations import top_k
from pragdiv.errors import UserError, check_count, check_number
from pragdiv.games import Game
from pragdiv.speakers.base import MAX_LENGTH

MAX_LENGTH_PENALTY = 10


@dataclass
class Beam:
    """An ended hypothesis keeps its score and its place. A game stops when its best one has ended."""

    width: int = 5
    max_length: int = 20
    finish_all: bool = False  # go on until the whole beam has ended, for reranking
    length_penalty: float = 0.0  # hypotheses rank by score / tokens^length_penalty, counting the end token
    uses_distractors = False

    def __post_init__(self) -> None:
        check_count("beam_width", self.width, 1, MAX_SLOTS)
        check_count("max_length", self.max_length, 1, MAX_LENGTH)
        check_number("length_penalty", self.length_penalty, -MAX_LENGTH_PENALTY, MAX_LENGTH_PENALTY)

    @property
    def slots(self) -> int:
        return self.width

    def with_outputs(self, count: int) -> Self:
        if count > self.width:
            raise UserError(
                f"outputs={count} needs as many hypotheses, and this search keeps {self.width}. "
                f"Use a beam with beam_width={count}, or sample, as with decoder=nucleus."
            )
        return replace(self, finish_all=True)

    def run(self, hypotheses: Hypotheses, games: Sequence[Game], text: ToText) -> list[list[Candidate]]:
        beam = Slots.begin(len(games), 1, hypotheses.constraints.device)
        for steps_left in reversed(range(hypotheses.constraints.max_steps)):
            beam = self.step(beam, hypotheses, games, text)
            if not (self.finish_all or self.length_penalty):  # with a penalty, a longer text may yet win
                beam.totals[:, 1:].masked_fill_(beam.ended[:, :1], -torch.inf)
                beam.ended = beam.ended | beam.ended[:, :1]
            if not steps_left or (extended := beam.advance(hypotheses)) is None:
                break
            hypotheses = extended
        return self.ordered(beam).candidates()

    def step(self, beam: Slots, hypotheses: Hypotheses, games: Sequence[Game], text: ToText) -> Slots:
        return self.best_continuations(beam, hypotheses, self.width)

    def ordered(self, beam: Slots) -> Slots:
        """Return the finished beam with its choice first, where `step` has left it already."""
        return beam

    def best_continuations(self, beam: Slots, hypotheses: Hypotheses, count: int) -> Slots:
        """Return each game's best `count` among its ended hypotheses and its open ones' continuations."""
        scores, tokens = top_k(hypotheses.scores(), count)
        parents, tokens, totals = self.choose(beam, scores[beam.rows], tokens[beam.rows], count)
        return beam.take(parents).append(tokens, totals, hypotheses)

    def choose(
        self, beam: Slots, scores: Tensor, tokens: Tensor, count: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the parents, tokens and totals of the best `count`, given offers of [games, slots, k]."""
        k = scores.shape[2]
        stays = torch.full((k,), -torch.inf, device=scores.device)
        stays[0] = 0
        totals = beam.totals[:, :, None] + torch.where(beam.ended[:, :, None], stays, scores)
        merits = self.merits(totals, (beam.lengths + ~beam.ended)[:, :, None])
        picks = merits.flatten(1).sort(dim=1, descending=True, stable=True).indices[:, :count]
        return picks // k, tokens.flatten(1).gather(1, picks), totals.flatten(1).gather(1, picks)

    def merits(self, totals: Tensor, lengths: Tensor) -> Tensor:
        return totals / lengths.float() ** self.length_penalty
