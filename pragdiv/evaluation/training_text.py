"""Which training text `novel`, `coverage` and the ranks refer to. They are null where there is none."""

from collections.abc import Sequence

from pragdiv.data.corpus import TrainingText
from pragdiv.evaluation.session import Session
from pragdiv.games import Game, Utterance


def training_text(
    session: Session, games: Sequence[Game], utterances: Sequence[Utterance]
) -> TrainingText | None:
    """Return the text that a trained speaker learnt from, and for anyone else the data set's training split.

    That split says nothing about games that are not the data set's held-out ones, or if pragdiv made it.
    """
    if session.wrote(utterances) and not session.speaker_node:
        return speakers_text(session)
    corpus = session.data.corpus
    held_out = {
        item.referent for name in corpus.splits.keys() - {"train", "restval"} for item in corpus.splits[name]
    }
    if not held_out.issuperset(game.target for game in games):
        return None
    if stands_beside_speaker(session):
        return speakers_text(session)
    return None if corpus.divided else session.data.training_text


def vocabulary(session: Session, utterances: Sequence[Utterance] = ()) -> Sequence[str] | None:
    """Return the speaker's words, if the texts are to be measured against them."""
    if not ((utterances and session.wrote(utterances)) or stands_beside_speaker(session)):
        return None
    return getattr(getattr(session.speaker, "vocabulary", None), "words", None)


def stands_beside_speaker(session: Session) -> bool:
    """Return whether this is a human row, with a named speaker that was trained on the same data."""
    is_named = session.config.checkpoint and not session.config.speaker and not session.memory.in_notebook
    return bool(session.is_human and is_named and speakers_text(session))


def speakers_text(session: Session) -> TrainingText | None:
    """Return the text that the trained speaker learnt from, if that is this data set's."""
    is_same = session.run.get("data_sha256") == session.data.corpus.digest
    return session.data.training_text if is_same else None
