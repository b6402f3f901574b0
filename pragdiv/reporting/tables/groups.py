"""The tables of scores by group, and the lines of groups.csv."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from pathlib import Path

from pragdiv.reporting import names
from pragdiv.reporting.analysis.findings import LEVEL
from pragdiv.reporting.analysis.groups import Grouping, groupings
from pragdiv.reporting.analysis.rows import Pair, Row, cell_keys
from pragdiv.reporting.analysis.sections import build_sections
from pragdiv.reporting.summary import print_groups, write_records
from pragdiv.reporting.tables import table
from pragdiv.reporting.tables.listeners import listener_accuracy
from pragdiv.reporting.tables.table import Line, Table, Value
from pragdiv.stats.significance import DIVERSITY_SCORES
from pragdiv.storage.cells import Cell, Record

GROUPS = "groups.csv"
WITHIN = f"Holm's correction is within each group and score. Bold: p < {LEVEL}."
OF_TEXTS = (
    "slot_error",
    "chair_s",
    "contradicted",
    "surprisal",
    "sacrebleu",
    "cider",
    "length",
    "reused",
    "divergence",
    *DIVERSITY_SCORES,
    *names.CONSTRUCTIONS,
)


def group_tables(grouping: Grouping) -> list[Table]:
    tables = [_accuracy(grouping), _texts(grouping), *[_within(grouping)] * bool(grouping.section.against)]
    if not grouping.is_repetition:  # of which only the first and the last are compared
        tables += [_between(grouping, of_gains=False), _between(grouping, of_gains=True)]
    return [found for found in tables if found.columns[1:] and found.lines]


def group_records(grouping: Grouping) -> Iterator[Record]:
    """Yield each row's scores in each group, once for every baseline that the row is tested against."""
    section = grouping.section
    pairs = [(row, other) for row, other in section.pairs]
    rows = [*section.rows, *(row for row, _ in pairs)]
    baselines: dict[Row, list[Row | None]] = {row: [b for a, b in pairs if a is row] for row in rows}
    for group, (whole, others) in product(grouping.parts, baselines.items()):
        row = grouping.part_of(whole, group)
        for score, other in product(filter(row.values, grouping.parts[group].scores), others or [None]):
            record: Record = {"section": section.title, "label": row.label, "by": grouping.key}
            record |= {"group": group, "items": len(row.results[0].texts), "score": score}
            record["mean"] = row.mean(score)
            record["low"], record["high"] = row.intervals.get(score, (None, None))
            contrast = other and grouping.contrasts[group].get(score, {}).get(Pair(whole, other))
            record["against"] = other.label if other and contrast else None
            record |= {key: getattr(contrast, key, None) for key in ("difference", "p_holm")}
            yield record | {"listener_steered": row.inflated(score), "cell": cell_keys([row])}


def group_test_records(grouping: Grouping) -> Iterator[Record]:
    for score, tests in grouping.between.items():
        for (row, against, group, other), test in tests.items():
            record: Record = {"section": grouping.section.title, "label": row.label}
            record |= {"gain_over": against and against.label, "by": grouping.key, "group": group}
            record |= {"minus": other, "score": score} | table.contrast_record(test)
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
    scores = _present(
        grouping,
        [*["accuracy"] * (not listeners), "true_accuracy", "accuracy_without_memory", "people_accuracy"],
    )
    titles = {f"accuracy_{name}": name + section.listener_marks(name) for name in listeners}
    titles |= {score: section.score_title(score) for score in scores}
    tested = [score for score in titles if any(score in found for found in grouping.contrasts.values())]
    tested, pair_of = [] if section.against else tested, {pair.row: pair for pair in section.pairs}

    def values(group: str, whole: Row) -> list[Value]:
        row, tests = grouping.part_of(whole, group), grouping.contrasts[group]
        gains = {s: tests.get(s, {}).get(pair_of[whole]) if whole in pair_of else None for s in tested}
        return [
            *(listener_accuracy(row, name) for name in listeners),
            *(table.score_value(section, row, score, interval=True) for score in scores),
            *(table.contrast_value("accuracy", gains[s], table.listener_mark(row, s)) for s in tested),
        ]

    note = table.INTERVAL_NOTE + f" Δ: the row minus beam search on the same items. {WITHIN}" * bool(tested)
    return _table(grouping, "Accuracy", [*titles.values(), *(f"Δ {titles[s]}" for s in tested)], values, note)


def _texts(grouping: Grouping) -> Table:
    scores = _present(grouping, [*OF_TEXTS, *grouping.section.user_scores])

    def values(group: str, row: Row) -> list[Value]:
        return [table.score_value(grouping.section, grouping.part_of(row, group), score) for score in scores]

    note = "CIDEr takes its weights of words from all groups together. " * ("cider" in scores)
    note += f"A larger group has more types. {table.SHORT_NOTE}"
    return _table(grouping, "Texts", list(map(grouping.section.score_title, scores)), values, note)


def _within(grouping: Grouping) -> Table:
    """Return the differences from a named baseline in each group."""
    section, lines = grouping.section, []
    scores = [s for s in grouping.compared_scores if any(s in found for found in grouping.contrasts.values())]
    for (number, pair), (group, tests) in product(enumerate(section.pairs), grouping.contrasts.items()):
        values = [table.pair_value(section, pair, score, tests.get(score, {}).get(pair)) for score in scores]
        label = f"{pair.row.title}, {group}"
        lines.append(Line(label, [Value(pair.against.title), *values], str(number), cell_keys([pair.row])))
    return Table(
        f"{grouping.name}-tests",
        f"Differences from {section.against} by {grouping.key}",
        ["Against", *(f"Δ {section.score_title(score)}" for score in scores)],
        lines,
        table.table_notes([section], table.INTERVAL_NOTE, WITHIN),
        heading=f"Decoder, {grouping.key}",
    )


def _between(grouping: Grouping, of_gains: bool) -> Table:
    """Return the differences between the groups, in each row's scores or in its gains over its baseline."""
    section, lines = grouping.section, []
    tests = {
        score: grouping.between[score] for score in grouping.compared_scores if score in grouping.between
    }
    for key in dict.fromkeys(
        key for found in tests.values() for key in found if bool(key.against) == of_gains
    ):
        label = " − ".join(row.title for row in (key.row, key.against) if row)
        values = [table.contrast_value(s, tests[s].get(key), places=section.decimals(s)) for s in tests]
        lines.append(Line(label, [Value(f"{key.group} − {key.other}"), *values], label, cell_keys([key.row])))
    what = "A row's gain over its baseline" if of_gains else "A row's mean"
    note = (
        f"{what} in the first group, minus that in the second. {table.INTERVAL_NOTE} The tests are "
        f"t-tests with cluster-robust standard errors and Holm's correction within each column. "
        f"Bold: p < {LEVEL}."
    )
    return Table(
        f"{grouping.name}-{'gains-' * of_gains}between",
        f"{'Gains' if of_gains else 'Scores'} compared between the groups of {grouping.key}",
        ["Groups", *(f"Δ {section.score_title(score)}" for score in tests)],
        lines,
        table.table_notes([section], note),
    )


def _table(
    grouping: Grouping, title: str, columns: list[str], values: Callable[[str, Row], list[Value]], note: str
) -> Table:
    lines = []
    for row, group in product(grouping.section.rows, grouping.parts):
        size = Value(f"{len(grouping.members[group]):,}")
        lines.append(Line(f"{row.title}, {group}", [size, *values(group, row)], row.key, cell_keys([row])))
    name, notes = f"{grouping.name}-{title.lower()}", table.table_notes([grouping.section], note)
    heading = f"Decoder, {grouping.key}"
    return Table(name, f"{title} by {grouping.key}", ["Items", *columns], lines, notes, heading=heading)
