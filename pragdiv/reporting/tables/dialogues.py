"""The tables of scores by repetition, and the lines of repetitions.csv."""

from collections.abc import Iterator
from itertools import product

from pragdiv.reporting import names
from pragdiv.reporting.analysis.dialogues import Repetitions
from pragdiv.reporting.analysis.findings import LEVEL
from pragdiv.reporting.analysis.rows import cell_keys
from pragdiv.reporting.tables import table
from pragdiv.reporting.tables.table import Line, Table, Value
from pragdiv.storage.cells import Record

HEADING = "Score, decoder"


def dialogue_tables(repetitions: Repetitions) -> list[Table]:
    return [found for found in (_first_and_last(repetitions), _by_repetition(repetitions)) if found.lines]


def repetition_records(repetitions: Repetitions) -> Iterator[Record]:
    for score, changes in repetitions.changes.items():
        for change, test in changes.items():
            record: Record = {"section": repetitions.section.title, "label": change.row.label, "score": score}
            record |= {"first_repetition": int(change.first), "last_repetition": int(change.last)}
            record["first"], record["last"] = repetitions.ends(change, score)
            record |= table.contrast_record(test) | {"dialogues": repetitions.reached[change.last]}
            yield record | {"listener_steered": change.row.inflated(score), "cell": cell_keys([change.row])}


def _first_and_last(repetitions: Repetitions) -> Table:
    section, lines = repetitions.section, []
    for score, changes in repetitions.changes.items():
        for change, test in changes.items():
            first, last = repetitions.ends(change, score)
            ends = [Value(names.score_text(score, value)) for value in (first, last)]
            relative = (
                Value(f"{100 * (last / first - 1):+z.0f}%") if score == "length" and first else Value("")
            )
            values = [
                Value(f"{change.first} to {change.last}"),
                *ends,
                table.contrast_value(score, test),
                relative,
            ]
            label = f"{section.score_title(score)}, {change.row.title}"
            lines.append(Line(label, values, score, cell_keys([change.row])))
    note = (
        "The last repetition is the last that at least half of the dialogues reach. The tests are "
        f"t-tests with Holm's correction over the rows of each score. {table.INTERVAL_NOTE} "
        f"Bold: p < {LEVEL}."
    )
    return Table(
        f"{section.slug}-first-and-last",
        "The first repetition against the last",
        ["Repetitions", "First", "Last", "Change", "In percent"],
        lines,
        table.table_notes([section], note, names.HISTORY_NOTES[section.context["history"]]),
        heading=HEADING,
    )


def _by_repetition(repetitions: Repetitions) -> Table:
    section, lines = repetitions.section, []
    for score, row in product(repetitions.scores, section.rows):
        parts = [repetitions.grouping.part_of(row, group) for group in repetitions.drawn]
        if any(part.values(score) for part in parts):
            values = [table.score_value(section, part, score) for part in parts]
            lines.append(Line(f"{section.score_title(score)}, {row.title}", values, score, cell_keys([row])))
    counts = [Value(f"{repetitions.reached[group]:,}") for group in repetitions.drawn]
    return Table(
        f"{section.slug}-repetitions",
        "Scores by repetition",
        repetitions.drawn,
        [*lines, Line("Dialogues", counts)] if lines else [],
        table.table_notes([section], names.HISTORY_NOTES[section.context["history"]]),
        groups=[("Repetition", len(repetitions.drawn))],
        heading=HEADING,
    )
