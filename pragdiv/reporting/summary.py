"""A sweep's cells, each as far as it has come: as results.csv, and as tables in the terminal."""

import csv
import io
import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any

from more_itertools import divide
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from pragdiv.errors import UserError
from pragdiv.reporting import names
from pragdiv.storage.cells import Cell, Record
from pragdiv.storage.files import write_bytes
from pragdiv.storage.results import is_finished, read_cell, read_failure, read_plan

HEADLINE = ("accuracy", "true_accuracy", "slot_error", "sacrebleu", "cider")
OF_DIALOGUES = ("length", "accuracy", "accuracy_without_memory", "people_accuracy", "reused", "divergence")
FURTHER = ("contradicted", "ttr1", "ttr2", "types", "bleu4")
SHORT_NAMES = {"accuracy_without_memory": "no memory", "people_accuracy": "people"}
SCORE_COLUMNS = 6  # as many as 80 characters hold
LONGEST_OF_THREE = 14  # letters of a score's name, if three are to fit side by side
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@dataclass(eq=False)
class Entry:
    """A planned cell, whether it has finished, has failed or is yet to run."""

    folder: Path
    record: Record  # the cell's metrics, or else its plan
    baseline: bool
    cell: Cell | None
    error: str | None

    @property
    def status(self) -> str:
        return "finished" if self.cell else "pending" if self.error is None else "failed"


def read_entries(folder: Path) -> list[Entry]:
    """Read the cells of a sweep's folder, or the one of an evaluation's."""
    if (folder / "sweep.json").exists():
        return [_entry(folder / p["folder"], p["settings"], p["baseline"]) for p in read_plan(folder)]
    if is_finished(folder):
        return [_entry(folder, {}, baseline=False)]
    cause = "holds neither sweep.json nor metrics.json" if folder.is_dir() else "is not a folder"
    raise UserError(f"{folder} {cause}. Give the output folder of a sweep or of a finished evaluation.")


def entry_labels(entries: Sequence[Entry]) -> list[str]:
    """Return labels that tell the entries apart, but for their distractors."""
    labels: dict[Entry, str] = {}
    for alike in names.grouped(entries, lambda e: (e.record["label"], e.record.get("distractors"))):
        records = [{key: entry.record.get(key) for key in ("dataset", "split", "seed")} for entry in alike]
        identities = [entry.cell.identity for entry in alike if entry.cell and entry.cell.identity]
        for record, identity in (
            zip(records, identities, strict=True) if len(identities) == len(alike) else ()
        ):
            record |= identity.decoder | names.context_settings(identity)
        if len({entry.record.get("checkpoint_sha256") for entry in alike}) > 1:
            records = [
                names.speaker_names(e.record) | record for e, record in zip(alike, records, strict=True)
            ]
        texts = names.told_apart([entry.record["label"] for entry in alike], records)
        labels |= dict(zip(alike, texts, strict=True))
    return [labels[entry] for entry in entries]


def csv_bytes(rows: Iterable[Iterable[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(map(_inert, row) for row in rows)
    return text.getvalue().encode(errors="replace")


def columns_of(records: Iterable[Record]) -> list[str]:
    return list(dict.fromkeys(key for record in records for key in record))


def records_csv(records: Sequence[Record]) -> bytes:
    columns = columns_of(records)
    return csv_bytes([columns, *(map(record.get, columns) for record in records)])


def write_records(path: Path, records: Sequence[Record]) -> None:
    write_bytes(path, records_csv(records))


def result_rows(sweep_folder: Path) -> list[Record]:
    return entry_rows([entry for entry in read_entries(sweep_folder) if not entry.baseline], sweep_folder)


def entry_rows(entries: Sequence[Entry], sweep_folder: Path) -> list[Record]:
    keys = columns_of(entry.record for entry in sorted(entries, key=lambda entry: entry.cell is None))
    parameters = [key for entry in entries if entry.cell for key in entry.cell.parameters]
    first = ("dataset", "split", "decoder", *parameters)
    columns = dict.fromkeys(key for key in (*first, *keys) if key in keys)
    return [
        columns | cell.record | {"status": cell.status, "folder": os.path.relpath(cell.folder, sweep_folder)}
        for cell in entries
    ]


def write_results(sweep_folder: Path) -> Path:
    write_records(sweep_folder / "results.csv", result_rows(sweep_folder))
    return sweep_folder / "results.csv"


def print_results(sweep_folder: Path) -> None:
    entries = read_entries(sweep_folder)
    labelled, scores = list(zip(entry_labels(entries), entries, strict=True)), _chosen_scores(entries)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=0)
    table.add_column("decoder", overflow="fold")
    for key in ("distr.", *scores):
        table.add_column(Text(SHORT_NAMES.get(key, key)), justify="right", overflow="fold")
    records = [entry.record for entry in entries]
    notes = names.flag_notes(records)
    notes += names.truncation_notes((label, entry.record.get("truncated")) for label, entry in labelled)
    for label, entry in labelled:
        state = "" if entry.cell else " (FAILED)" if entry.status == "failed" else " (not run)"
        texts = [label + names.flag_marks(entry.record) + state, str(entry.record.get("distractors", ""))]
        texts += [_marked_score(entry.record, key, records) if entry.cell else "" for key in scores]
        table.add_row(*map(Text, texts), style="red" if state else "dim" if entry.baseline else None)
        if entry.error:
            notes.append(f"{label} failed: {entry.error.splitlines()[-1]} (see {entry.folder / 'error.txt'})")
    _print(table, notes)


def print_cell(cell: Cell) -> None:
    metrics = cell.metrics
    context = ("dataset", "split", "items", "distractors", "listener", "listener_model", "cell")
    heading = [names.record_label(metrics, cell.parameters)]
    heading += [f"{key}={metrics[key]}" for key in context if metrics.get(key) is not None]
    table = Table(box=box.SIMPLE_HEAD, show_header=False, show_edge=False)
    across = 3 if max(map(len, cell.scores), default=0) <= LONGEST_OF_THREE else 2
    for _ in range(across):
        table.add_column(style="bold", overflow="fold")
        table.add_column(justify="right", overflow="fold")
    pairs = [(key, _marked_score(metrics, key)) for key in cell.scores]
    for row in zip_longest(*divide(across, pairs), fillvalue=("", "")):
        table.add_row(*(Text(text) for pair in row for text in pair))
    Console().print(Text("  ".join(heading), style="bold"), soft_wrap=True)
    _print(table, names.flag_notes([metrics]))


def print_groups(records: Sequence[Record]) -> None:
    """Print the records of one cell's groups.csv, with a row for each group."""
    present = {record["score"] for record in records}
    first = OF_DIALOGUES if "reused" in present else ()
    scores = [key for key in (*first, *HEADLINE, "length", *names.SCORES) if key in present]
    scores = list(dict.fromkeys(scores))[: SCORE_COLUMNS - 1]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for number, key in enumerate((records[0]["by"], "items", *scores)):
        table.add_column(
            Text(SHORT_NAMES.get(key, key)), justify="right" if number else "left", overflow="fold"
        )
    for group in names.grouped(records, lambda record: record["group"]):
        means = {record["score"]: record["mean"] for record in group}
        means["listener_steered"] = any(r["listener_steered"] for r in group if r["score"] == "accuracy")
        texts = [_marked_score(means, key) for key in scores]
        table.add_row(*map(Text, [group[0]["group"], str(group[0]["items"]), *texts]))
    _print(table, [])


def _entry(folder: Path, settings: Record, baseline: bool) -> Entry:
    # Finishing removes error.txt, so scores that lie beside one are from an earlier run.
    error = read_failure(folder)
    cell = read_cell(folder) if error is None and is_finished(folder) else None
    record = cell.metrics if cell else settings
    record["label"] = names.record_label(record, cell.parameters) if cell else names.record_label(settings)
    return Entry(folder, record, baseline, cell, error)


def _inert(value: Any) -> Any:
    """Put an apostrophe before text that starts like a formula, or a spreadsheet would run it."""
    if isinstance(value, str):
        return "'" + value if value.startswith(FORMULA_STARTS) else value
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list) else value


def _marked_score(metrics: Record, key: str, column: Iterable[Record] = ()) -> str:
    places = names.decimals(key, [record.get(key) for record in (metrics, *column)])
    return names.score_text(key, metrics.get(key), places=places) + names.inflation_mark(metrics, key)


def _chosen_scores(entries: Sequence[Entry]) -> list[str]:
    cells = [entry.cell for entry in entries if entry.cell]
    present = dict.fromkeys(key for cell in cells for key in cell.scores if cell.metrics.get(key) is not None)
    users = [key for key in present if key not in names.SCORES and key not in names.BESIDE_PEOPLE]
    first = [key for key in OF_DIALOGUES[:3] if "reused" in present]
    usual = [key for key in dict.fromkeys([*first, *HEADLINE, *FURTHER, *names.SCORES]) if key in present]
    return usual[: max(SCORE_COLUMNS - len(users), 3)] + users[:3]


def _print(table: Table, notes: Sequence[str]) -> None:
    console = Console(highlight=False)
    console.print(table)
    for note in notes:
        console.print(Text(note), soft_wrap=True)
