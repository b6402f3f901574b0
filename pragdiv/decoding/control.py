"""A control that is specific in general, but knows nothing of the context."""

from pragdiv.decoding.rules import EmitterSuppressor
from pragdiv.games import Game, Referent
from pragdiv.vision.features import BLANK

NEUTRAL = Referent(id="neutral", image=BLANK, image_id="neutral")


class ContextFreeSuppressor(EmitterSuppressor):
    """ES against one neutral referent: the training average if the speaker has one, or a grey picture."""

    uses_distractors = False

    def referents(self, game: Game) -> tuple[Referent, ...]:
        return game.target, NEUTRAL
