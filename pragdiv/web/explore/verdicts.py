"""What each listener made of one text, with the reasons to doubt it."""

from string import punctuation

from pragdiv.evaluation.cell import Outcome
from pragdiv.evaluation.session import Session
from pragdiv.games import Game
from pragdiv.listeners.base import Listener
from pragdiv.listeners.reconstructing import ReconstructingListener
from pragdiv.placeholders import holds
from pragdiv.storage.cells import Record
from pragdiv.text import plain_text, words
from pragdiv.vocabulary import UNKNOWN, Vocabulary


def verdicts(session: Session, game: Game, outcome: Outcome) -> list[Record]:
    """Return a record for each listener. Its `choice` is a place among the game's referents."""
    (item,), (said,) = outcome.items, outcome.utterances
    ids, text, records = [referent.id for referent in game.referents], plain_text(said.text), []
    for name, listener in session.listeners.items():
        if listener is None:
            continue
        suffix = f"_{name}" if len(session.listeners) > 1 else ""
        choice, unknown = item[f"choice{suffix}"], _unknown_words(listener, game, text)
        records.append(
            {
                "listener": name,
                "correct": item[f"correct{suffix}"],
                "choice": ids.index(choice) if choice in ids else None,
                "box": item[f"box{suffix}"],
                "inflated": bool(outcome.flags[f"listener_steered{suffix}"]),
                "unknown": unknown,
                "guessed": bool(unknown) and set(unknown) == set(words(text)),
            }
        )
    return records


def _unknown_words(listener: Listener, game: Game, text: str) -> list[str]:
    """Return the words that a listener was never trained on. One that reads subwords has none."""
    if isinstance(listener, ReconstructingListener):  # it minds letter case, and copies the inputs' names
        inputs = " ".join(str(referent.text) for referent in game.referents)
        pieces = (piece.strip(punctuation) for piece in text.split())
        encode = listener.placeholders.encode
        unknown = (piece for piece in pieces if UNKNOWN in encode(piece, {}) and not holds(inputs, piece))
        return list(dict.fromkeys(words(" ".join(unknown))))
    vocabulary = getattr(getattr(listener, "speaker", listener), "vocabulary", None)
    if not isinstance(vocabulary, Vocabulary):
        return []
    return [word for word in dict.fromkeys(words(text)) if vocabulary.encode(word) == [UNKNOWN]]
