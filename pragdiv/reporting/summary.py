"""results.csv, and the tables in the terminal."""

import csv
import io
import os
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from pragdiv.reporting import names
from pragdiv.reporting.sweeps import Entry, own_parameters, read_entries
from pragdiv.storage.files import write_bytes
from pragdiv.storage.results import Cell, Record

CONTEXT = (
    "dataset",
    "split",
    "speaker",
    "backbone",
    "training_seed",
    "listener",
    "distractor_source",
    "seed",
)
HEADLINE = ("accuracy", "cider", "ttr1", "ttr2", "types")
SCORE_COLUMNS = 6  # as many as 80 characters hold


FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def inert(value: Any) -> Any:
    """Spreadsheets run text that starts like a formula, unless an apostrophe comes first."""
    return "'" + value if isinstance(value, str) and value.startswith(FORMULA_STARTS) else value


def csv_bytes(rows: Iterable[Iterable[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(map(inert, row) for row in rows)
    return text.getvalue().encode(errors="replace")


def columns_of(records: Iterable[Record]) -> list[str]:
    return list(dict.fromkeys(key for record in records for key in record))


def write_records(path: Path, records: Sequence[Record], columns: Sequence[str] | None = None) -> None:
    columns = columns or columns_of(records)
    write_bytes(path, csv_bytes([columns, *([record.get(key) for key in columns] for record in records)]))


def result_rows(sweep_folder: Path) -> list[Record]:
    entries = [entry for entry in read_entries(sweep_folder) if not entry.baseline]
    keys = columns_of(entry.record for entry in sorted(entries, key=lambda entry: entry.cell is None))
    parameters = dict.fromkeys(key for entry in entries if entry.cell for key in entry.cell.parameters)
    columns = dict.fromkeys(key for key in ("dataset", "split", "decoder", *parameters, *keys) if key in keys)
    return [
        columns
        | entry.record
        | {"status": entry.status, "folder": os.path.relpath(entry.folder, sweep_folder)}
        for entry in entries
    ]


def write_results(sweep_folder: Path) -> Path:
    write_records(sweep_folder / "results.csv", result_rows(sweep_folder))
    return sweep_folder / "results.csv"


def print_results(sweep_folder: Path) -> None:
    entries = read_entries(sweep_folder)
    labels, scores = entry_labels(entries), _chosen_scores(entries)
    table = _table()
    table.add_column("decoder", overflow="fold")
    for key in ("distr.", *scores):
        table.add_column(Text(key), justify="right", overflow="fold")
    for entry, label in zip(entries, labels, strict=True):
        state = "" if entry.cell else " (FAILED)" if entry.status == "failed" else " (not run)"
        texts = [label + names.flag_marks(entry.record) + state, str(entry.record.get("distractors", ""))]
        texts += [names.score_text(key, entry.record.get(key)) if entry.cell else "" for key in scores]
        table.add_row(*map(Text, texts), style="red" if state else "dim" if entry.baseline else None)
    failures = [
        f"{label} failed: {entry.error.splitlines()[-1]} (see {entry.folder / 'error.txt'})"
        for entry, label in zip(entries, labels, strict=True)
        if entry.error
    ]
    _print(table, [*names.flag_notes([entry.record for entry in entries]), *failures])


def print_cell(cell: Cell) -> None:
    metrics = cell.metrics
    context = ("dataset", "split", "items", "distractors", "listener")
    heading = [cell_name(cell), *(f"{key}={metrics[key]}" for key in context if metrics.get(key) is not None)]
    table = _table(show_header=False, padding=(0, 1))
    for _ in range(3):
        table.add_column(style="bold", overflow="fold")
        table.add_column(justify="right", overflow="fold")
    pairs = [(key, names.score_text(key, metrics.get(key))) for key in cell.scores]
    height = -(-len(pairs) // 3)
    for row in zip_longest(*(pairs[n * height : (n + 1) * height] for n in range(3)), fillvalue=("", "")):
        table.add_row(*(Text(text) for pair in row for text in pair))
    Console().print(Text("  ".join(heading), style="bold"), soft_wrap=True)
    _print(table, names.flag_notes([metrics]))


def cell_name(cell: Cell) -> str:
    return names.labels([(cell.metrics["decoder"], own_parameters(cell))], plain=True)[0]


def entry_labels(entries: Sequence[Entry]) -> list[str]:
    """Labels that tell the entries apart, but for their distractors."""
    known = [{key: value for key, value in entry.record.items() if value is not None} for entry in entries]
    context = names.varying(known, CONTEXT)
    own = [entry.settings | (own_parameters(entry.cell) if entry.cell else {}) for entry in entries]
    settings = [
        (record.get("decoder", "?"), {k: v for k, v in given.items() if k not in (*CONTEXT, "distractors")})
        for record, given in zip(known, own, strict=True)
    ]
    return [
        " ".join([label, *(f"{key}={record[key]}" for key in context if key in record)])
        for label, record in zip(names.labels(settings, plain=True), known, strict=True)
    ]


def _chosen_scores(entries: Sequence[Entry]) -> list[str]:
    cells = [entry.cell for entry in entries if entry.cell]
    present = dict.fromkeys(key for cell in cells for key in cell.scores if cell.metrics.get(key) is not None)
    users = [key for key in present if key not in names.SCORES]
    usual = [
        key for key in dict.fromkeys([*HEADLINE, "bleu4", *present]) if key in present and key not in users
    ]
    return usual[: max(SCORE_COLUMNS - len(users), 3)] + users[:3]


def _table(show_header: bool = True, padding: tuple[int, int] = (0, 0)) -> Table:
    return Table(box=box.SIMPLE_HEAD, show_header=show_header, show_edge=False, padding=padding)


def _print(table: Table, notes: Sequence[str]) -> None:
    console = Console(highlight=False)
    console.print(table)
    for note in notes:
        console.print(Text(note), soft_wrap=True)
