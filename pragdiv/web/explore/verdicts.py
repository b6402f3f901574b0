"""What each listener made of one text, with the reasons to doubt it."""

from pragdiv.evaluation.cell import Outcome
from pragdiv.evaluation.session import Session
from pragdiv.games import Game
from pragdiv.listeners.base import Listener
from pragdiv.storage.cells import Record
from pragdiv.text import plain_text, words
from pragdiv.vocabulary import UNKNOWN, Vocabulary


def verdicts(session: Session, game: Game, outcome: Outcome) -> list[Record]:
    """Return a record for each listener. Its `choice` is a place among the game's referents."""
    (item,), (said,) = outcome.items, outcome.utterances
    ids, said_words, records = [referent.id for referent in game.referents], words(plain_text(said.text)), []
    for name, listener in session.listeners.items():
        if listener is None:
            continue
        suffix = f"_{name}" if len(session.listeners) > 1 else ""
        choice, unknown = item[f"choice{suffix}"], _unknown_words(listener, said_words)
        records.append(
            {
                "listener": name,
                "correct": item[f"correct{suffix}"],
                "choice": ids.index(choice) if choice in ids else None,
                "box": item[f"box{suffix}"],
                "inflated": bool(outcome.flags[f"listener_steered{suffix}"]),
                "unknown": unknown,
                "guessed": bool(unknown) and set(unknown) == set(said_words),
            }
        )
    return records


def _unknown_words(listener: Listener, said: list[str]) -> list[str]:
    """Return the words that a listener was never trained on. One that reads subwords has none."""
    vocabulary = getattr(getattr(listener, "speaker", listener), "vocabulary", None)
    if not isinstance(vocabulary, Vocabulary):
        return []
    return [word for word in dict.fromkeys(said) if vocabulary.encode(word) == [UNKNOWN]]
