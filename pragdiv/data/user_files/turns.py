"""A user's rows as the turns of dialogues: their order, their ids and what people chose."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from statistics import mode

from more_itertools import is_sorted, map_reduce

from pragdiv.attributes import input_key
from pragdiv.data.corpus import Corpus
from pragdiv.data.dialogues import Recorded, add_dialogues
from pragdiv.data.user_files.columns import BLANKS
from pragdiv.data.user_files.entries import Entry, Roles
from pragdiv.data.user_files.ids import as_id, match_names
from pragdiv.data.user_files.texts import FORMULA_ERRORS
from pragdiv.games import Id, Referent, id_order
from pragdiv.progress import examples, say_once
from pragdiv.storage.files import fingerprint

log = logging.getLogger(__name__)

NO_CHOICE = (*BLANKS, "timeout", "timed_out")
NUMBER = re.compile(r"[-+]?\d+( \d{3})*([.,]\d+)?([eE][-+]\d+)?")
LAST_NUMBER = re.compile(r"\d+$")


def name_turns(rows: list[Entry], roles: Roles) -> None:
    """Give each row its place in its dialogue, and an id that no other row has."""
    alike = map_reduce(rows, lambda entry: _dialogue(entry, roles)).values()
    dialogues = {_name(turns, roles): turns for turns in alike}
    owners = map_reduce(rows, lambda entry: entry.id, lambda entry: _dialogue(entry, roles), set)
    is_shared, unsorted = any(len(names) > 1 for names in owners.values()), []
    for dialogue, turns in dialogues.items():
        if roles.turn:
            numbers = [_turn(entry, roles.turn, dialogue) for entry in turns]
            _refuse_unlike_names(dialogue, turns, roles.turn)
            _refuse_repeats(dialogue, turns, "turn", numbers)
            unsorted += [dialogue] * (not is_sorted(numbers))
            turns = [turns[at] for at in sorted(range(len(turns)), key=numbers.__getitem__)]
        elif roles.repetition:
            unsorted += [dialogue] * (not is_sorted(_repetition(entry, roles) or 0 for entry in turns))
        if roles.id:
            _refuse_repeats(dialogue, turns, "id", [entry.id for entry in turns])
        _refuse_disorder(dialogue, turns, roles)
        _refuse_gaps(dialogue, [entry for entry in turns if entry.texts], roles)
        for position, entry in enumerate(turns, 1):
            entry.dialogue, entry.position = dialogue, position
            if is_shared or not roles.id:
                entry.id = f"{dialogue}/{entry.id if roles.id else f'{position:03}'}"
    if unsorted:
        count = f"{len(unsorted):,} dialogues of {rows[0].row.path} ({examples(unsorted)})"
        order = f"by {roles.turn}" if roles.turn else "as they stand, unless you set columns.turn="
        cause = f"are out of order by {roles.turn or roles.repetition}"
        say_once(log, f"The rows of {count} {cause}. They are played {order}.", logging.WARNING)


def as_dialogues(corpus: Corpus, entries: Sequence[Entry], roles: Roles) -> Corpus:
    """Return the corpus of these entries with its items as turns. A picture is then one referent in all."""
    by_row = corpus.referents()
    things = {entry.id: _thing(entry, by_row[entry.id]) for entry in entries}
    turns = [entry for entry in entries if entry.texts]
    _refuse_other_case(turns, things)
    boards = map_reduce(turns, lambda entry: entry.dialogue, lambda entry: things[entry.id], _board)
    if not roles.distractors:
        say_once(log, f"{turns[0].row.path} lists no distractors, so they are a dialogue's other targets.")
    repetitions = [_repetition(entry, roles) for entry in turns]
    offset = int(0 in repetitions)
    trials = []
    for entry, repetition in zip(turns, repetitions, strict=True):
        target = things[entry.id]
        listed = [things[name] for name in entry.distractors or ()]
        listed = listed if roles.distractors else boards[entry.dialogue]
        others = tuple(other for other in dict.fromkeys(listed) if other.id != target.id)
        trial = Recorded(entry.id, entry.dialogue, (entry.position,), target, others, tuple(entry.texts))
        partner = None if (label := entry.row.label(roles.partner)) in BLANKS else as_id(label)
        counted = None if repetition is None else repetition + offset
        choices = _choices(entry, roles, (target, *others), things)
        trials.append(replace(trial, choices=choices, repetition=counted, partner=partner))
    content = [(t.id, t.dialogue, t.order, t.choices, t.repetition, t.partner) for t in trials]
    played = Corpus(corpus.task, {}, fingerprint(corpus.digest, content), divided=corpus.divided)
    _refuse_divided(turns)
    for split, members in map_reduce(zip(turns, trials, strict=True), lambda pair: pair[0].split).items():
        add_dialogues(played, str(split), [trial for _, trial in members])
    return played


def _board(targets: list[Referent]) -> list[Referent]:
    return sorted(set(targets), key=lambda referent: id_order(referent.id))


def _dialogue(entry: Entry, roles: Roles) -> Id:
    row, column = entry.row, str(roles.dialogue)
    if (label := row.label(column)) in BLANKS or row.text(column) in FORMULA_ERRORS:
        held = row.text(column) or "empty"
        raise row.error(f"'{column}' is {held}. Name the row's dialogue, or delete the row.")
    row.id(column)  # which refuses a long number that a spreadsheet has shortened
    return as_id(label)


def _name(turns: Sequence[Entry], roles: Roles) -> str:
    """Return a dialogue's commonest spelling, without the decimals that pandas may have given its number."""
    return mode(re.sub(r"^(\d+)[.,]00?$", r"\1", entry.row.text(roles.dialogue)) for entry in turns)


def _turn(entry: Entry, column: str, dialogue: Id) -> float:
    """Return the column's number, or the number that ends a name such as pair7-12."""
    text = entry.row.text(column)
    if NUMBER.fullmatch(text):
        return entry.row.as_number(text, column)
    if not (found := LAST_NUMBER.search(text)) or re.search(r"\d:\d\d", text):
        raise entry.row.error(
            f"in dialogue {dialogue}, '{column}' is {text!r:.40}. Give the turn's number, or a name that "
            "ends in it, or set columns.turn= to another column."
        )
    return int(found[0])


def _repetition(entry: Entry, roles: Roles) -> int | None:
    row, column = entry.row, roles.repetition
    return round(_turn(entry, column, row.text(roles.dialogue))) if column else None


def _refuse_unlike_names(dialogue: Id, turns: Sequence[Entry], column: str) -> None:
    """Refuse names that their last number does not order, such as dates, or block2-1 beside block1-9."""

    def beginning(entry: Entry) -> str:
        label = entry.row.label(column)
        return "" if NUMBER.fullmatch(label) else LAST_NUMBER.sub("", label).replace(" ", "")

    first, *others = turns
    if other := next((entry for entry in others if beginning(entry) != beginning(first)), None):
        raise other.row.error(
            f"in dialogue {dialogue}, '{column}' is {other.row.text(column)!r:.40} here and "
            f"{first.row.text(column)!r:.40} in {first.row.place}. They differ before their last number, so "
            "their order is unknown. Number the turns, or set columns.turn= to a column that does."
        )


def _refuse_gaps(dialogue: Id, turns: Sequence[Entry], roles: Roles) -> None:
    """Refuse blank cells that would make a turn's listener a stranger, or leave it nothing to choose from."""
    unheard = [entry for entry in turns if entry.row.label(roles.partner) in BLANKS]
    if 0 < len(unheard) < len(turns):
        raise unheard[0].row.error(
            f"in dialogue {dialogue}, '{roles.partner}' is empty, but other turns have one. Say who listened."
        )
    if roles.distractors and (alone := next((entry for entry in turns if not entry.distractors), None)):
        raise alone.row.error(
            f"in dialogue {dialogue}, '{roles.distractors}' is empty. List the turn's options, or delete "
            "the column to take each dialogue's other targets."
        )


def _refuse_other_case(turns: Sequence[Entry], things: Mapping[Id, Referent]) -> None:
    """Refuse Dog.jpg beside dog.jpg, unless they are two files. Many systems open both as one picture."""
    firsts: dict[str, Referent] = {}
    for entry in turns:
        for thing in (things[name] for name in (entry.id, *(entry.distractors or ()))):
            if (first := firsts.setdefault(str(thing.id).casefold(), thing)).id == thing.id:
                continue
            one, other = Path(first.image), Path(thing.image)
            if not (one.exists() and other.exists()) or one.samefile(other):
                raise entry.row.error(
                    f"in dialogue {entry.dialogue}, {thing.id} differs from {first.id} only in letter case. "
                    "Spell each picture's name in one way."
                )


def _refuse_repeats(dialogue: Id, turns: Sequence[Entry], kind: str, values: Sequence[object]) -> None:
    firsts: dict[object, Entry] = {}
    for entry, value in zip(turns, values, strict=True):
        if (first := firsts.setdefault(value, entry)) is not entry:
            shown = f"{value:g}" if isinstance(value, float) else value
            raise entry.row.error(
                f"dialogue {dialogue} repeats the {kind} {shown}, which {first.row.place} has too. Give each "
                f"turn one row, or set columns.{kind}= to a column that tells the turns apart."
            )


def _refuse_disorder(dialogue: Id, turns: Sequence[Entry], roles: Roles) -> None:
    """Refuse an order that the repetitions contradict, or ids such as pair7-12 if no turn is given."""
    sequences: list[tuple[str, list[tuple[float | None, Entry]]]] = []
    if roles.repetition:
        by_target = map_reduce(turns, lambda entry: (entry.name, entry.row.label(roles.partner)))
        for mentions in by_target.values():
            sequences.append((roles.repetition, [(_repetition(entry, roles), entry) for entry in mentions]))
    counted = re.compile(rf"{re.escape(str(dialogue))}\D+\d+", re.IGNORECASE)
    if roles.id and not roles.turn and all(counted.fullmatch(str(entry.id)) for entry in turns):
        sequences.append((roles.id, [(_turn(entry, roles.id, dialogue), entry) for entry in turns]))
    for column, numbered in sequences:
        for (before, earlier), (after, later) in pairwise(numbered):
            if before is not None and after is not None and after < before:
                raise later.row.error(
                    f"the turns of dialogue {dialogue} are out of order: the {column} "
                    f"{later.row.text(column)} follows {earlier.row.text(column)} in {earlier.row.place}. "
                    "Sort the rows as they were played, or set columns.turn= to the column that orders them."
                )


def _refuse_divided(turns: Sequence[Entry]) -> None:
    firsts: dict[Id, Entry] = {}
    for entry in turns:
        if (first := firsts.setdefault(entry.dialogue, entry)).split != entry.split:
            raise entry.row.error(
                f"dialogue {entry.dialogue} is in {entry.split} here, and in {first.split} in "
                f"{first.row.place}. Give all its turns one split."
            )


def _thing(entry: Entry, referent: Referent) -> Referent:
    name = as_id(entry.name)
    return replace(referent, id=name, image_id=entry.image if entry.box else name, aliases=())


def _choices(
    entry: Entry, roles: Roles, shown: Sequence[Referent], things: Mapping[Id, Referent]
) -> tuple[tuple[Id | None, Id], ...]:
    """Return the partner's choice, which may name a picture or a row that shows it."""
    if not entry.choices or str(choice := entry.choices[0][1]).lower() in NO_CHOICE:
        return ()
    name = as_id(input_key(str(choice))) if entry.input else choice
    chosen = match_names([name], shown).get(name)
    if chosen is None and things.get(choice) in shown:
        chosen = things[choice].id
    if chosen is None:
        raise entry.row.error(
            f"in dialogue {entry.dialogue}, the choice {choice} is none of the turn's options "
            f"({examples(referent.id for referent in shown)}). Correct it, or leave it empty."
        )
    return ((f"{entry.dialogue}/{entry.row.label(roles.partner)}".rstrip("/"), chosen),)
