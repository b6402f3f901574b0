"""What a speaker recalls of a dialogue, and how that is put to a model that reads a prompt."""

from pragdiv.games import Game, Turn

MENTIONS_IN_PROMPT = 3  # of each referent, so that a prompt does not grow with the dialogue


def earlier_mentions(game: Game) -> list[Turn]:
    """Return the turns about the game's target that the present partner heard, oldest first."""
    return [turn for turn in game.shared_history if turn.target.id == game.target.id]


def was_missed(turn: Turn) -> bool:
    return turn.choice is not None and turn.choice != turn.target.id


def with_history(prompt: str, game: Game) -> str:
    """Return the prompt after what the partner has heard about the referents on display, if anything.

    It tells what happened and not what to do about it, so any shortening is the model's own.
    """
    room, lines = dict.fromkeys((referent.id for referent in game.referents), MENTIONS_IN_PROMPT), []
    for turn in reversed(game.shared_history):
        if room.get(turn.target.id):
            room[turn.target.id] -= 1
            lines.append(_line(turn, game))
    if not lines:
        return prompt
    opening = "You are playing a game with the same listener as before. This was said so far:"
    return "\n".join([opening, *reversed(lines), "", prompt])


def _line(turn: Turn, game: Game) -> str:
    topic = "this one" if turn.target.id == game.target.id else "another one"
    outcome = "" if turn.choice is None else " (misunderstood)" if was_missed(turn) else " (understood)"
    return f'About {topic}: "{" ".join(turn.text.split())}"{outcome}'
