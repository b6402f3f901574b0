"""CSV files in which text stays text."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from pragdiv.storage.files import write_bytes
from pragdiv.storage.results import Record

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
