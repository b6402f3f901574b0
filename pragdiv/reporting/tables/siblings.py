"""The tables that set several histories, or several speakers, side by side."""

from collections.abc import Iterator

from pragdiv.reporting import names
from pragdiv.reporting.analysis.findings import LEVEL
from pragdiv.reporting.analysis.pairs import scored_alike
from pragdiv.reporting.analysis.rows import Row, cell_keys
from pragdiv.reporting.analysis.sections import Section
from pragdiv.reporting.analysis.siblings import Siblings
from pragdiv.reporting.tables import table
from pragdiv.reporting.tables.table import Line, Table, Value
from pragdiv.storage.cells import Record

SHOWN = (
    *("accuracy", "accuracy_without_memory", "true_accuracy", "slot_error", "chair_s", "contradicted"),
    *("sacrebleu", "cider", "length", "reused", "divergence", "ttr2", "types"),
)
OTHER_JUDGES = (
    "Accuracy is left out, since different listeners judged the sections. To compare it, give them one "
    "listener with listener_checkpoint=."
)
OTHER_METRICS = "The metrics' scores are left out, since their settings differ between the sections."


def sibling_tables(family: Siblings) -> list[Table]:
    first, sections, key = family.sections[0], list(family.sections), family.differ_in
    scores = [score for score in (*SHOWN, *first.user_scores) if score in family.scores]
    notes = [table.INTERVAL_NOTE, *[OTHER_JUDGES] * (("accuracy" in first.scores) > ("accuracy" in scores))]
    notes += [OTHER_METRICS] * (not all(scored_alike(first, section) for section in sections))
    lines = []
    for section in sections:
        rows = [row for row in section.rows if key == "history" or row.decoder != "human" or section is first]
        for row in rows:
            values = [table.score_value(first, row, score, interval=True) for score in scores]
            lines.append(Line(sibling_label(family, section, row), values, section.slug, cell_keys([row])))
    columns, name = list(map(first.score_title, scores)), f"{family.name}-by-{key}"
    tables = [Table(name, f"Results by {key}", columns, lines, table.table_notes(sections, *notes))]
    changed = [score for score, tests in family.tests.items() if any(t.difference for t in tests.values())]
    lines, scores = [], [s for s in scores if s in family.tests and (s == scores[0] or s in changed)]
    for pair, (ours, theirs) in family.pairs.items():
        values = [table.pair_value(first, pair, score, family.tests[score].get(pair)) for score in scores]
        against, block = Value(_difference(family, theirs)), ours.slug + theirs.slug
        lines.append(Line(sibling_label(family, ours, pair.row), [against, *values], block, cell_keys(pair)))
    note = (
        f"Each row minus the same decoder with the {key} named under Against, on the same items. The "
        f"tests are paired randomisation tests with Holm's correction within each column. Bold: p < {LEVEL}. "
        "Further scores that differ nowhere are left out."
    )
    columns = ["Against", *(f"Δ {first.score_title(score)}" for score in scores)]
    caption = table.table_notes(sections, note, *notes)
    tables.append(Table(f"{name}-tests", f"What the {key} changes", columns, lines, caption))
    return [found for found in tables if found.lines]


def sibling_records(family: Siblings) -> Iterator[Record]:
    for score, tests in family.tests.items():
        for pair, test in tests.items():
            ours, theirs = family.pairs[pair]
            record: Record = {"section": ours.title, "label": pair.row.label, "against_section": theirs.title}
            record |= {"against": pair.against.label, "score": score} | table.contrast_record(test)
            record |= {"listener_steered": pair.row.inflated(score), "cell": cell_keys([pair.row])}
            yield record | {"against_cell": cell_keys([pair.against])}


def sibling_label(family: Siblings, section: Section, row: Row) -> str:
    """Return a row's title with its history or speaker, unless it has that already or needs none."""
    added = _difference(family, section)
    is_due = added not in row.label and (family.differ_in == "history" or row.decoder != "human")
    return f"{row.label} {added}{row.mark}" if is_due else row.title


def _difference(family: Siblings, section: Section) -> str:
    if family.differ_in == "history":
        return f"history={section.context['history']}"
    keys = [k for k in section.added if len({str(other.added.get(k)) for other in family.sections}) > 1]
    return " ".join(names.setting_label(key, section.added[key]) for key in keys)
