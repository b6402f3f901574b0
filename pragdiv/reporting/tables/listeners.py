"""The tables about a section's listeners: side by side, and each against people."""

from statistics import fmean

from pragdiv.reporting import names
from pragdiv.reporting.analysis.findings import Findings
from pragdiv.reporting.analysis.rows import Row
from pragdiv.reporting.analysis.sections import Section
from pragdiv.reporting.tables.table import (
    INTERVAL_NOTE,
    Line,
    Table,
    Value,
    listener_mark,
    row_line,
    table_notes,
)

# Each column's score, with a place for the listener's name, and the score whose format it takes.
BESIDE_PEOPLE = {
    "Its accuracy": ("accuracy{}", "accuracy"),
    "People's": ("people_accuracy", "accuracy"),
    "Where it is right": ("people_if_right{}", "accuracy"),
    "Where it is wrong": ("people_if_wrong{}", "accuracy"),
    "log p of people's choice": ("choice_log_prob{}", "choice_log_prob"),
    "Chance": ("chance_log_prob", "choice_log_prob"),
}


def listener_tables(findings: Findings) -> list[Table]:
    return [table for table in (_side_by_side(findings), _against_people(findings.section)) if table]


def _side_by_side(findings: Findings) -> Table | None:
    section = findings.section
    if not section.listeners:
        return None
    lines = []
    for row in section.rows:
        under = [name for name, gain in findings.gains(row).items() if gain.is_gain]
        under = [name + listener_mark(row, f"accuracy_{name}") for name in under]
        verdict = "all" if under == section.listeners else ", ".join(under) or "none"
        values = [listener_accuracy(row, name) for name in section.listeners]
        values += [_agreement(row, section.listeners), Value(verdict) if findings.gains(row) else Value()]
        lines.append(row_line(row, values))
    note = (
        "Agreement: the percentage of games that all listeners get right or all get wrong. The last "
        "column names the listeners under which the row is significantly more accurate than beam search."
    )
    columns = [name + section.listener_marks(name) for name in section.listeners]
    columns += ["Agreement", "Gain holds under"]
    notes = table_notes([section], INTERVAL_NOTE, note)
    return Table(f"{section.slug}-listeners", "Accuracy under each listener", columns, lines, notes)


def listener_accuracy(row: Row, name: str) -> Value:
    score = f"accuracy_{name}"
    text = names.score_text("accuracy", row.mean(score)) + listener_mark(row, score)
    return Value(text, detail=names.interval_text("accuracy", row.intervals.get(score)))


def _agreement(row: Row, listeners: list[str]) -> Value:
    columns, shares = [f"correct_{name}" for name in listeners], []
    for result in (result for result in row.results if set(columns) <= set(result.columns)):
        judged = result.columns[columns].dropna()
        shares += [100 * (judged.nunique(axis=1) == 1).mean()] if len(judged) else []
    return Value(names.score_text("accuracy", fmean(shares))) if shares else Value()


def _against_people(section: Section) -> Table | None:
    human = next((row for row in section.rows if row.mean("people_accuracy") is not None), None)
    if human is None:
        return None
    lines = []
    for name in section.listeners or [""]:
        keys = {key.format(f"_{name}" if name else ""): like for key, like in BESIDE_PEOPLE.values()}
        values = [Value(names.score_text(like, human.mean(key))) for key, like in keys.items()]
        lines.append(Line((name or str(section.context["listener"])) + section.listener_marks(name), values))
    note = (
        "The listeners and people heard the same texts, which people wrote. The third and fourth columns "
        "give people's accuracy on the games that the listener gets right, and on those that it gets wrong."
    )
    name, title = f"{section.slug}-people", "Listeners beside people"
    return Table(name, title, [*BESIDE_PEOPLE], lines, table_notes([section], note), heading="Listener")
