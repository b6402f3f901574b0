"""Which training text `novel`, `coverage` and the ranks refer to. They are null where there is none."""

from collections.abc import Sequence
from dataclasses import replace

from pragdiv.data.corpus import TrainingText, fixed_subset, read_training_text
from pragdiv.data.learnt_text import as_training_text
from pragdiv.evaluation.session import Session
from pragdiv.games import Game, Utterance

SHARED_WORDS = 0.95  # not all, since the papers' authors split words a little differently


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
    """Return whether this is a human row, beside a named speaker whose training text is known."""
    is_named = session.config.checkpoint and not session.config.speaker and not session.memory.in_notebook
    return bool(session.is_human and is_named and speakers_text(session))


def speakers_text(session: Session) -> TrainingText | None:
    """Return the text that the trained speaker learnt from, or None if that is unknown."""
    run, data = session.run, session.data
    if "text" not in run:
        return _found_again(session)
    min_count = run.get("data", {}).get("min_count", data.min_count)
    count_restval = data.count_restval or run.get("dataset") != session.dataset
    return run["text"] and as_training_text(run["text"], min_count, count_restval)


def _found_again(session: Session) -> TrainingText | None:
    """Find the text of a checkpoint that holds none in the data set, if that is the one it was trained on."""
    run, data = session.run, session.data
    is_imported = "imported_sha256" in run and run.get("dataset") == session.dataset
    if not is_imported and run.get("data_sha256") != data.corpus.digest:
        return None
    # A speaker with other words first learnt from other data, or the data root holds only a sample.
    words = set(getattr(getattr(session.speaker, "vocabulary", None), "words", ()))
    if len(words.intersection(data.training_text.ranked_words)) < SHARED_WORDS * len(words):
        return None
    described = [item.id for item in data.corpus.items("train") if item.references]
    taken = {described[at] for at in fixed_subset(described, run.get("items"))}
    splits = {
        name: [item for item in items if item.id in taken] for name, items in data.corpus.splits.items()
    }
    return read_training_text(
        replace(data.corpus, splits=splits), data.min_count, data.count_restval, data.cache
    )
