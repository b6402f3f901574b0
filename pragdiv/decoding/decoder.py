"""A decoder is a rule times a search."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from more_itertools import map_reduce

from pragdiv.decoding.hypotheses import Constraints, Hypotheses
from pragdiv.decoding.rules import Rule
from pragdiv.decoding.search import Candidate, CutCandidate, Search
from pragdiv.errors import check_number, check_switch, require_members
from pragdiv.games import Game, Utterance
from pragdiv.progress import in_batches, progress
from pragdiv.speakers.base import Speaker


class Describer(Protocol):
    """Anything that `decoder=` can name."""

    @property
    def uses_distractors(self) -> bool:
        """If not, one decoding serves every distractor count."""
        return True

    def decode(self, speaker: Any, games: Sequence[Game]) -> list[Utterance]: ...


@dataclass
class Decoder:
    rule: Rule
    search: Search
    plausibility: float = 0.0  # keep only tokens with p_t ≥ plausibility · max p_t
    allow_unknown: bool = False  # emit the unknown token and delete it afterwards, as the papers do

    def __post_init__(self) -> None:
        require_members(self.rule, Rule, "score")
        require_members(self.search, Search, "max_length", "run")
        check_number("plausibility", self.plausibility, 0, 1)
        check_switch("allow_unknown", self.allow_unknown)

    @property
    def uses_distractors(self) -> bool:
        return self.rule.uses_distractors or getattr(self.search, "uses_distractors", True)

    def decode(self, speaker: Speaker, games: Sequence[Game]) -> list[Utterance]:
        return [
            utterance_of(game, speaker, candidates[0])
            for game, candidates in zip(games, self.propose(speaker, games), strict=True)
        ]

    @torch.inference_mode()
    def propose(self, speaker: Speaker, games: Sequence[Game]) -> list[list[Candidate]]:
        """All of the search's finished candidates, its own choice first."""
        speaker.prepare(list(dict.fromkeys(r for game in games for r in self.rule.referents(game))))
        constraints = Constraints(speaker.lexicon, self.search.max_length, self.allow_unknown, speaker.device)

        def search(positions: list[int]) -> dict[int, list[Candidate]]:
            batch = [games[position] for position in positions]
            hypotheses = Hypotheses.begin(speaker, batch, self.rule, constraints, self.plausibility)
            return dict(zip(positions, self.search.run(hypotheses, batch, speaker.text), strict=True))

        found: dict[int, list[Candidate]] = {}
        budget = speaker.rows_per_batch // (getattr(self.search, "slots", None) or 1)
        with progress("Decoding", len(games), leave=False) as bar:
            for positions, size in equal_games(games, lambda game: len(self.rule.referents(game)), budget):
                for searched in in_batches(positions, search, size):
                    found |= searched
                    bar.update(len(searched))
        most, ordered = constraints.max_steps, map(found.__getitem__, range(len(games)))
        return [[CutCandidate(*one) if len(one.tokens) >= most else one for one in own] for own in ordered]


def utterance_of(game: Game, speaker: Speaker, chosen: Candidate) -> Utterance:
    return Utterance(game.id, speaker.text(chosen.tokens), chosen.tokens, isinstance(chosen, CutCandidate))


def equal_games(
    games: Sequence[Game], size: Callable[[Game], int], budget: int
) -> list[tuple[list[int], int]]:
    """The positions of equally large games, and how many of them fit a `budget` of referents."""
    by_size = map_reduce(range(len(games)), lambda at: size(games[at]))
    return [(positions, max(budget // referents, 1)) for referents, positions in by_size.items()]
