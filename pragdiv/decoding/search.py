"""What all searches share: a fixed number of slots per game, each holding one hypothesis."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from pragdiv.decoding.hypotheses import Hypotheses
from pragdiv.games import Game

MAX_SLOTS = 1000
NO_TOKEN, CUT = -1, -2  # CUT stands for the subword token that would have begun one word too many


class ToText(Protocol):
    def __call__(self, tokens: Sequence[int], game: Game | None = None) -> str:
        """Spell out tokens. A speaker that copies from its input needs the game for that."""


class Candidate(NamedTuple):
    tokens: tuple[int, ...]  # without the end token
    score: float  # the sum of the rule's scores


class CutCandidate(Candidate):
    """A candidate that reached max_length before it ended."""


class Search(Protocol):
    """How texts are chosen from a rule's scores, without seeing a model. `Slots` keeps the books.

    With `outputs=N`, its first N candidates are kept. If it must search otherwise for several, it gives
    `with_outputs(count)`, which returns that search.

    Example:
        class OneWord(Search):
            max_length = 1

            def run(self, hypotheses, games, text):
                best = hypotheses.scores().max(dim=1)
                return [[Candidate((int(token),), float(score))] for score, token in zip(*best)]
    """

    max_length: int
    uses_distractors: bool

    @property
    def slots(self) -> int: ...

    def run(self, hypotheses: Hypotheses, games: Sequence[Game], text: ToText) -> list[list[Candidate]]:
        """Return each game's finished candidates, the chosen one first. `text` spells out tokens."""


@dataclass
class Slots:
    """The state of a search, as tensors of [games, slots]. A slot with a total of −∞ is empty."""

    totals: Tensor
    ended: Tensor
    rows: Tensor  # the row of `Hypotheses` that an open slot continues
    tokens: Tensor  # [games, slots, steps], NO_TOKEN from the end on

    @classmethod
    def begin(cls, games: int, slots: int, device: torch.device) -> "Slots":
        return cls(
            totals=torch.zeros(games, slots, device=device),
            ended=torch.zeros(games, slots, dtype=torch.bool, device=device),
            rows=torch.arange(games, device=device)[:, None].expand(-1, slots),
            tokens=torch.empty(games, slots, 0, dtype=torch.long, device=device),
        )

    @property
    def lengths(self) -> Tensor:
        """Each hypothesis's tokens, with the one that ended it."""
        return (self.tokens >= 0).sum(dim=2) + self.ended

    def take(self, picks: Tensor) -> "Slots":
        games = torch.arange(len(picks), device=picks.device)[:, None]
        return Slots(*(part[games, picks] for part in (self.totals, self.ended, self.rows, self.tokens)))

    def append(self, tokens: Tensor, totals: Tensor, hypotheses: Hypotheses) -> "Slots":
        ended = self.ended | hypotheses.ends(self.rows, tokens) | totals.isneginf()
        column = tokens.masked_fill(ended, NO_TOKEN)
        if hypotheses.constraints.lexicon.words_begun is not None:
            column.masked_fill_(ended & ~self.ended & ~hypotheses.constraints.is_end(tokens), CUT)
        return Slots(totals, ended, self.rows, torch.cat([self.tokens, column[:, :, None]], dim=2))

    def advance(self, hypotheses: Hypotheses) -> Hypotheses | None:
        """Extend the open slots only, and renumber their rows. Return None if all have ended."""
        is_open = ~self.ended.flatten()
        positions = is_open.nonzero().squeeze(1)  # waits for the device
        if not len(positions):
            return None
        parents, tokens = self.rows.flatten()[positions], self.tokens[:, :, -1].flatten()[positions]
        self.rows = ((is_open.cumsum(0) - 1) * is_open).view_as(self.ended)
        return hypotheses.extend(parents, tokens)

    def candidates(self) -> list[list[Candidate]]:
        if self.totals.isnan().any() or not self.totals[:, 0].isfinite().all():
            raise FloatingPointError(
                "The speaker or the rule gave NaN, +inf, or -inf for every token. In a rule of your own, "
                "look for a division by 0, the log of a negative number, or a mean over no distractors."
            )
        return [
            [
                (CutCandidate if CUT in ids else Candidate)(
                    tuple(token for token in ids if token >= 0), total
                )
                for ids, total in zip(*game, strict=True)
                if total > -torch.inf
            ]
            for game in zip(self.tokens.tolist(), self.totals.tolist(), strict=True)
        ]
