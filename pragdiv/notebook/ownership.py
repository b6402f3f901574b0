"""Whether games are a data set's or the user's own, and what the user's own may take from a run."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pragdiv.errors import UserError
from pragdiv.evaluation.session import Session
from pragdiv.games import Game, Id, Referent, Utterance

# These keys choose among a data set's items, so they mean nothing beside a list of games.
OF_THE_GAMES = (
    "split", "limit", "distractors", "distractor_source", "distractor_encoder", "distractor_pool",
    "keep_single", "separate_splits",
)  # fmt: skip


def known_referents(session: Session, games: Sequence[Game]) -> dict[Id, Referent]:
    """Return the referents of the session's data set, or none if that would first have to be fetched."""
    with suppress(UserError):
        files = getattr(session.unread_data, "annotation_files", ())
        # The built-in data lives in the cache, and is made again if that was deleted.
        is_drawn = Path(games[0].target.image).is_relative_to(session.cache.root)
        if all(file.path.exists() or (is_drawn and not file.url) for file in files):
            return session.data.corpus.referents()
    return {}


def are_of(games: Sequence[Game], referents: dict[Id, Referent]) -> bool:
    return all(referents.get(game.target.id) == game.target for game in games)


def splits_of(session: Session, games: Sequence[Game]) -> list[str]:
    """Return the names of the splits that some games of the data set come from."""
    ids, targets = {game.id for game in games}, {game.target for game in games}
    holding = {
        name: [item.id in ids for item in items if item.referent in targets]
        for name, items in session.data.corpus.splits.items()
    }
    # One target may be in several splits, as a tangram is.
    return [name for name in holding if any(holding[name])] or [n for n in holding if holding[n]] or ["all"]


def uses_run(session: Session, utterances: Sequence[Utterance] | None) -> bool:
    """Return whether the call uses the run's speaker, or names a listener that has to be trained."""
    config = session.config
    if any(
        node.get("trained") or "literal" in node or "speaker" in node for node in config.listeners.values()
    ):
        return True
    if config.speaker:
        return bool(utterances is None and (session.guide_node or {}).get("trained"))
    return session.decodes if utterances is None else session.wrote(utterances)


def without_data_options(options: dict[str, Any], is_related: bool) -> dict[str, Any]:
    """Return the options that still apply when the data set is the user's own games."""
    dropped = {*OF_THE_GAMES, "dataset", "images", "data_root"}
    dropped |= set() if is_related else {"checkpoint"}
    dropped |= set() if options.get("predictions") else {"columns", "where"}
    return {key: value for key, value in options.items() if key.partition(".")[0] not in dropped}
