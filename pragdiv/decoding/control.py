"""A control that is specific in general, but knows nothing of the context."""

from pragdiv.decoding.rules import EmitterSuppressor
from pragdiv.games import Game, Referent

NEUTRAL, NEUTRAL_TEXT = Referent("neutral"), Referent("neutral", text="")


class ContextFreeSuppressor(EmitterSuppressor):
    """ES against one neutral referent: the speaker's training average, a grey picture or an empty text."""

    uses_distractors = False

    def referents(self, game: Game) -> tuple[Referent, ...]:
        return game.target, NEUTRAL_TEXT if game.task == "text" else NEUTRAL
