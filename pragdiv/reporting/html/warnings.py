"""The reasons to doubt a section's numbers, each with the rows that it concerns."""

from collections.abc import Sequence

from more_itertools import map_reduce

from pragdiv.reporting import names
from pragdiv.reporting.analysis.rows import Row
from pragdiv.reporting.analysis.sections import Section

QUESTIONS = {
    "listener_steered": "the listener took part in writing the texts",
    "speaker_saw_split": "the speaker was trained on these items",
    "listener_saw_split": "the listener was trained on these items",
}


def warnings(section: Section) -> list[str]:
    notes = names.flag_notes([result.cell.metrics for result in section.results])
    notes += names.truncation_notes((row.label, row.mean("truncated")) for row in section.rows)
    checkpoints = {frozenset(result.checkpoint for result in row.results) for row in section.rows}
    if len(checkpoints - {frozenset([None])}) > 1:
        notes.append("Not every row was run with every training seed, so rows average different speakers.")
    if again := [row.cell_label for row in section.rows if row.attempt == 2]:
        notes.append(f"The same settings gave different results, so each has a row: {names.listed(again)}.")
    if section.pairs and "accuracy" in section.scores and "accuracy" not in section.tested_scores:
        notes.append(
            f"Accuracy is not tested against {section.against}, since another listener judged those texts. "
            "Give both the same listener= and listener_checkpoint=."
        )
    if refused := [f"{row.label} ({share:.3g}%)" for row in section.rows if (share := row.mean("refused"))]:
        notes.append(
            f"The speaker refused some items or gave no text: {names.listed(refused)}. The scores leave "
            "those items out, and a test uses only the items that both of its rows answered."
        )
    alone = [row.label for row, beam in section.beams.items() if not beam]
    if alone and len(section.rows) > 1 and not section.against:
        notes.append(
            f"Not tested, since no beam search here has the same search settings: {names.listed(alone)}."
        )
    return notes


def stored_warnings(section: Section) -> list[tuple[str, str]]:
    """Return each warning that was given while the cells ran, after the rows that it was given for."""
    cells = ((row, cell) for row in section.rows for result in row.results for cell in result.cells)
    given = dict.fromkeys((text, row) for row, cell in cells for text in cell.warnings)
    rows_of = map_reduce(given, lambda pair: pair[0], lambda pair: pair[1])
    return [(_named(rows, section.rows), text) for text, rows in rows_of.items()]


def unknown_flags(section: Section) -> list[str]:
    """Say which checks could not be made, since a missing mark would pass for a clean result."""
    notes = []
    for flag, question in QUESTIONS.items():
        rows = [row for row in section.rows if row.decoder != "human" or flag == "listener_saw_split"]
        if flag.startswith("listener"):  # people who listened were neither trained nor used as guides
            rows = [row for row in rows if row.values("accuracy") and not row.trials("accuracy")]
        if unknown := [row for row in rows if row.flag(flag) is None]:
            notes.append(f"It is not known whether {question} ({_named(unknown, section.rows)}).")
    return notes


def _named(rows: Sequence[Row], every: Sequence[Row]) -> str:
    return "all rows" if len(rows) == len(every) > 1 else names.listed([row.label for row in rows])
