"""People's references in place of a speaker's texts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from pragdiv.errors import UserError
from pragdiv.games import Game, Utterance, seed_of


@dataclass(frozen=True)
class Human:
    """Draw a reference for each game, by the seed and its id. In a dialogue, the first was said.

    Further outputs are the references that follow it.
    """

    seed: int = 0
    outputs: int = 1
    uses_distractors = False

    def with_outputs(self, count: int) -> Self:
        return replace(self, outputs=count)

    def decode(self, speaker: object, games: Sequence[Game]) -> list[Utterance]:
        if silent := [game.id for game in games if not game.references]:
            raise UserError(
                f"decoder=human needs references, and {len(silent)} items have none (such as {silent[0]})."
            )
        return list(map(self._drawn, games))

    def _drawn(self, game: Game) -> Utterance:
        start = 0 if game.place else seed_of("human", self.seed, game.id) % len(game.references)
        first, *others = (game.references[start:] + game.references[:start])[: self.outputs]
        return Utterance(game.id, first, others=tuple(others))
