"""People's references in place of a speaker's texts."""

from collections.abc import Sequence
from dataclasses import dataclass

from pragdiv.errors import UserError
from pragdiv.games import Game, Utterance, seed_of


@dataclass(frozen=True)
class Human:
    """Draw one reference for each game, by the seed and its id. In a dialogue, the first was said."""

    seed: int = 0
    uses_distractors = False

    def decode(self, speaker: object, games: Sequence[Game]) -> list[Utterance]:
        if silent := [game.id for game in games if not game.references]:
            raise UserError(
                f"decoder=human needs references, and {len(silent)} items have none (such as {silent[0]})."
            )
        drawn = [0 if game.place else seed_of("human", self.seed, game.id) for game in games]
        pairs = zip(games, drawn, strict=True)
        return [Utterance(game.id, game.references[draw % len(game.references)]) for game, draw in pairs]
