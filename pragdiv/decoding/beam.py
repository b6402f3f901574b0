"""Beam search without length normalisation. Greedy search is width 1."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from pragdiv.decoding.hypotheses import Hypotheses
from pragdiv.decoding.search import MAX_LENGTH, MAX_SLOTS, Candidate, Slots, ToText
from pragdiv.decoding.truncations import top_k
from pragdiv.errors import check_count
from pragdiv.games import Game


@dataclass
class Beam:
    """An ended hypothesis keeps its score and its place. A game stops when its best one has ended."""

    width: int = 5
    max_length: int = 20
    finish_all: bool = False  # go on until the whole beam has ended, for reranking
    uses_distractors = False

    def __post_init__(self) -> None:
        check_count("beam_width", self.width, 1, MAX_SLOTS)
        check_count("max_length", self.max_length, 1, MAX_LENGTH)

    @property
    def slots(self) -> int:
        return self.width

    def run(self, hypotheses: Hypotheses, games: Sequence[Game], text: ToText) -> list[list[Candidate]]:
        beam = Slots.begin(len(games), 1, hypotheses.constraints.device)
        for steps_left in reversed(range(hypotheses.constraints.max_steps)):
            beam = self.step(beam, hypotheses, games, text)
            if not self.finish_all:
                beam.totals[:, 1:].masked_fill_(beam.ended[:, :1], -torch.inf)
                beam.ended = beam.ended | beam.ended[:, :1]
            if not steps_left or (extended := beam.advance(hypotheses)) is None:
                break
            hypotheses = extended
        return beam.candidates()

    def step(self, beam: Slots, hypotheses: Hypotheses, games: Sequence[Game], text: ToText) -> Slots:
        return best_continuations(beam, hypotheses, self.width)


def best_continuations(beam: Slots, hypotheses: Hypotheses, count: int) -> Slots:
    """Return each game's best `count` among its ended hypotheses and the continuations of its open ones."""
    scores, tokens = top_k(hypotheses.scores(), count)
    k = scores.shape[1]
    stays = torch.full((k,), -torch.inf, device=scores.device)
    stays[0] = 0
    totals = beam.totals[:, :, None] + torch.where(beam.ended[:, :, None], stays, scores[beam.rows])
    totals, picks = (part[:, :count] for part in totals.flatten(1).sort(dim=1, descending=True, stable=True))
    parents = beam.take(picks // k)
    return parents.append(tokens[parents.rows, picks % k], totals, hypotheses)
