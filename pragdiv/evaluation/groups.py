"""The groups that a cell's items fall into: for `by=`, for statistics, and by dialogue."""

from collections.abc import Mapping, Sequence
from typing import Any

from pragdiv.errors import UserError
from pragdiv.evaluation.data_session import DataSession
from pragdiv.games import Game, Id
from pragdiv.storage.cells import group_column

MAX_GROUPS, NO_GROUP = 200, "(none)"


def groups(session: DataSession, games: Sequence[Game]) -> dict[str, list[Any]]:
    """Return each game's values of `by` and `cluster`, as columns of the items."""
    columns: dict[str, list[Any]] = {}
    if any(game.place for game in games):
        columns["dialogue"] = [game.dialogue for game in games]
        columns["turn"] = [game.place and game.place.turn for game in games]
    if session.cluster:  # a game without a value is a cluster by itself
        known = _property(session, session.cluster, games)
        columns["cluster"] = [known.get(game.id) or f"({game.id})" for game in games]
    if not session.by:
        return columns
    known = _property(session, session.by, games)
    values = [known.get(game.id) or NO_GROUP for game in games]
    if (count := len(set(values))) > MAX_GROUPS:
        raise UserError(f"by={session.by} makes {count:,} groups. Choose a property with up to {MAX_GROUPS}.")
    return columns | {group_column(session.by): values}


def _property(session: DataSession, key: str, games: Sequence[Game]) -> Mapping[Id, str]:
    """Return a property by item. The games of dialogues carry two, even if they are a notebook's."""
    if function := session.memory.properties.get(key):
        return {game.id: str(value) for game in games if (value := function(game)) is not None}
    placed = [(game, game.place) for game in games if game.place]
    if not placed or key not in ("dialogue", "repetition"):
        # A notebook's game may have the id of an item with another target.
        known, targets = session.data.item_property(key), session.targets
        return {g.id: known[g.id] for g in games if g.id in known and targets.get(g.id) == g.target}
    return {game.id: str(game.dialogue if key == "dialogue" else place.repetition) for game, place in placed}
