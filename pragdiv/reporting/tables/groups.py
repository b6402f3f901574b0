"""The tables of scores by group, and the lines of groups.csv."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from pathlib import Path

from pragdiv.reporting import names
from pragdiv.reporting.analysis.findings import LEVEL
from pragdiv.reporting.analysis.groups import Grouping, groupings
from pragdiv.reporting.analysis.rows import Row, cell_keys
from pragdiv.reporting.analysis.sections import build_sections
from pragdiv.reporting.summary import print_groups, write_records
from pragdiv.reporting.tables import table
from pragdiv.reporting.tables.listeners import listener_accuracy
from pragdiv.reporting.tables.table import Line, Table, Value
from pragdiv.stats.significance import DIVERSITY_SCORES
from pragdiv.storage.cells import Cell, Record

GROUPS = "groups.csv"
OF_TEXTS = (
    "slot_error",
    "chair_s",
    "contradicted",
    "surprisal",
    "sacrebleu",
    "cider",
    "length",
    *DIVERSITY_SCORES,
    *names.CONSTRUCTIONS,
)


def group_tables(grouping: Grouping) -> list[Table]:
    return [found for found in (_accuracy(grouping), _texts(grouping)) if found.columns[1:]]


def group_records(grouping: Grouping) -> Iterator[Record]:
    for group, part in grouping.parts.items():
        for row, score in product(part.rows, part.scores):
            if not row.values(score):
                continue
            record: Record = {"section": grouping.section.title, "label": row.label, "by": grouping.key}
            record |= {"group": group, "items": len(row.results[0].texts), "score": score}
            record["mean"] = row.mean(score)
            record["low"], record["high"] = row.intervals.get(score, (None, None))
            contrast = grouping.contrasts[group].get(score, {}).get(row)
            record |= {key: getattr(contrast, key, None) for key in ("difference", "p_holm")}
            yield record | {"listener_steered": row.inflated(score), "cell": cell_keys([row])}


def report_groups(cell: Cell, folder: Path) -> None:
    """Write and print one cell's scores by group."""
    if records := list(group_records(groupings(build_sections([cell])[0])[0])):
        write_records(folder / GROUPS, records)
        print_groups(records)


def _present(grouping: Grouping, scores: Sequence[str]) -> list[str]:
    return [score for score in scores if any(score in part.scores for part in grouping.parts.values())]


def _accuracy(grouping: Grouping) -> Table:
    section, listeners = grouping.section, grouping.section.listeners
    scores = _present(grouping, [*["accuracy"] * (not listeners), "true_accuracy", "people_accuracy"])
    titles = {f"accuracy_{name}": name + section.listener_marks(name) for name in listeners}
    titles |= {score: section.score_title(score) for score in scores}
    tested = [score for score in titles if any(score in found for found in grouping.contrasts.values())]

    def values(group: str, row: Row) -> list[Value]:
        gains = {score: grouping.contrasts[group].get(score, {}).get(row) for score in tested}
        return [
            *(listener_accuracy(row, name) for name in listeners),
            *(table.score_value(grouping.parts[group], row, score, interval=True) for score in scores),
            *(table.contrast_value("accuracy", gains[s], table.listener_mark(row, s)) for s in tested),
        ]

    note = (
        f"{table.INTERVAL_NOTE} Δ: less beam search on the same games, with Holm's correction within "
        f"each group and score. Bold: p < {LEVEL}."
    )
    return _table(grouping, "Accuracy", [*titles.values(), *(f"Δ {titles[s]}" for s in tested)], values, note)


def _texts(grouping: Grouping) -> Table:
    scores = _present(grouping, [*OF_TEXTS, *grouping.section.user_scores])

    def values(group: str, row: Row) -> list[Value]:
        return [table.score_value(grouping.parts[group], row, score) for score in scores]

    note = "CIDEr weighs words over all items. " * ("cider" in scores)
    note += f"Types grow with a group's size. {table.SHORT_NOTE}"
    return _table(grouping, "Texts", list(map(grouping.section.score_title, scores)), values, note)


def _table(
    grouping: Grouping, title: str, columns: list[str], values: Callable[[str, Row], list[Value]], note: str
) -> Table:
    lines = []
    for rows in zip(*(part.rows for part in grouping.parts.values()), strict=True):
        for group, row in zip(grouping.parts, rows, strict=True):
            size = Value(f"{len(row.results[0].texts):,}")
            lines.append(
                Line(f"{row.title}, {group}", [size, *values(group, row)], row.key, cell_keys([row]))
            )
    name, notes = f"{grouping.name}-{title.lower()}", table.table_notes([grouping.section], note)
    heading = f"Decoder, {grouping.key}"
    return Table(name, f"{title} by {grouping.key}", ["Items", *columns], lines, notes, heading=heading)
