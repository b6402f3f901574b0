"""The trials of one corpus in Refbank's tables: trials.csv, messages.csv and choices.csv."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from more_itertools import map_reduce

from pragdiv.data.user_files.ids import as_id
from pragdiv.data.user_files.rows import Row
from pragdiv.data.user_files.tables import NoRows, read_table
from pragdiv.errors import UserError
from pragdiv.text import plain_text

NEEDED = {
    "trials": ("trial_id", "game_id", "trial_num", "rep_num", "target", "option_set"),
    "messages": ("trial_id", "role", "text"),
    "choices": ("trial_id", "choice_id"),
    "image_metadata": ("image_id", "image_path"),
}
NO_CHOICE = ("", "timed_out")


class RefbankTrial(NamedTuple):
    game: str
    number: int
    room: str  # empty, unless several rooms of the game play at once
    repetition: int | None
    target: str
    distractors: list[str]
    text: str
    choices: list[Any]  # each matcher with what they chose
    partner: int | None  # the number of its group of players, if the game has several
    knows: list[int] | None  # the groups that the describer belongs to


def read_trials(folder: Path) -> list[RefbankTrial]:
    """Return the trials that are not excluded, and in which the describer says something relevant."""
    rows, texts = _rows(folder, "trials"), _texts(folder)
    choices = map_reduce(_rows(folder, "choices", optional=True), lambda row: row.id("trial_id"))
    kept = [row for row in rows if not _is_true(row, "exclude") and row.id("trial_id") in texts]
    trials = []
    for game, members in map_reduce(kept, lambda row: _value(row, "game_id")).items():
        members = [row for row in members if _value(row, "target")]
        groups, of_rooms = _groups(members)
        has_rooms, seen = len({_value(row, "room_num") for row in members}) > 1, dict[Any, Row]()
        for row in members:
            number, room = _number(row, "trial_num"), _value(row, "room_num") * has_rooms
            if (first := seen.setdefault((number, room), row)) is not row:
                raise row.error(
                    f"dialogue {game} has the trial {number} here and in {first.place}. Keep one."
                )
            target, partner = _value(row, "target"), of_rooms[_room_of(row)]
            others = [name for name in dict.fromkeys(_listed(row, "option_set")) if name != target]
            chosen = _choices(choices.get(row.id("trial_id"), []), {target, *others}, game)
            knows = [
                n for n, group in enumerate(groups, 1) if n == partner or _value(row, "describer") in group
            ]
            repetition = _number(row, "rep_num") if _value(row, "rep_num") else None
            said = repetition, target, others, texts[row.id("trial_id")], chosen
            heard = (partner, knows) if len(groups) > 1 else (None, None)
            trials.append(RefbankTrial(game, number, room, *said, *heard))
    if not trials:
        raise UserError(
            f"{folder} has no trial in which the describer says something. Choose another corpus."
        )
    return trials


def read_pictures(folder: Path) -> dict[str, str]:
    """Return the file of each option that has one."""
    files = {_value(row, "image_id"): _value(row, "image_path") for row in _rows(folder, "image_metadata")}
    return {name: file for name, file in files.items() if file}


def _texts(folder: Path) -> dict[Any, str]:
    def position(row: Row) -> int:
        return _number(row, "message_number") if _value(row, "message_number") else 0

    said = [row for row in _rows(folder, "messages") if row.label("role") == "describer"]
    said = [row for row in said if _value(row, "text") and not _is_true(row, "message_irrelevant")]
    by_trial = map_reduce(
        sorted(said, key=position), lambda row: row.id("trial_id"), lambda r: r.text("text")
    )
    return {trial: plain_text(" ".join(messages)) for trial, messages in by_trial.items()}


def _choices(rows: Sequence[Row], options: set[str], game: str) -> list[tuple[str | None, str]]:
    made = [(row, choice) for row in rows if (choice := _value(row, "choice_id")).lower() not in NO_CHOICE]
    for row, choice in made:
        if choice not in options:
            raise row.error(
                f"in dialogue {game}, the choice {choice} is none of the trial's options. "
                "Correct it, or leave it empty."
            )
    return [(_value(row, "player_id") or None, choice) for row, choice in made]


def _groups(rows: Sequence[Row]) -> tuple[list[set[str]], dict[tuple[str, str], int]]:
    """Return a game's groups of players, and the number of the group in each stage and room.

    A group stays the same when its members swap roles, miss a trial or drop out. A newcomer makes a new one.
    """
    groups: list[set[str]] = []
    of_rooms = {}
    for room, members in map_reduce(
        sorted(rows, key=lambda row: _number(row, "trial_num")), _room_of
    ).items():
        players = {
            name for row in members for role in ("describer", "matchers") for name in _listed(row, role)
        }
        if not any(players <= group for group in groups):
            groups.append(players)
        of_rooms[room] = max(number for number, group in enumerate(groups, 1) if players <= group)
    return groups, of_rooms


def _room_of(row: Row) -> tuple[str, str]:
    return _value(row, "stage_num"), _value(row, "room_num")


def _rows(folder: Path, table: str, optional: bool = False) -> list[Row]:
    path = folder / f"{table}.csv"
    try:
        found = read_table(path, NEEDED[table])
    except NoRows:
        if optional:
            return []
        raise
    if lacking := [name for name in NEEDED[table] if name not in found.columns]:
        raise UserError(f"{path} has no column {lacking[0]}. Give it the columns of Refbank's {path.name}.")
    return found.rows


def _value(row: Row, column: str) -> str:
    """Return a cell as text. R writes NA for an empty one, and a spreadsheet may turn 7 into 7.0."""
    return "" if (text := row.text(column)) == "NA" else text if column == "text" else str(as_id(text))


def _listed(row: Row, column: str) -> list[str]:
    return [str(as_id(name)) for name in _value(row, column).split(";") if name.strip() not in ("", "NA")]


def _number(row: Row, column: str) -> int:
    return round(row.as_number(row.get(column), column))


def _is_true(row: Row, column: str) -> bool:
    return _value(row, column).lower() in ("true", "t", "1", "yes")
