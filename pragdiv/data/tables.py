"""The one reader of users' tables: JSON, JSON Lines, CSV and TSV, gzipped or not."""

import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from pragdiv.data.notices import examples
from pragdiv.data.rows import Row
from pragdiv.errors import UserError

MAX_BYTES = 500_000_000
MAX_TITLE_ROWS = 50
SEPARATORS = ",;\t|"
JSON_START = re.compile(r"""\s*(\{|\[\s*[\[\]{"0-9])""")
NOT_SPACE = re.compile(r"\S")

Unwrap = Callable[[dict[str, Any]], list[Any] | None]


@dataclass
class Table:
    path: Path
    rows: list[Row]

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for row in self.rows for column in row.cells))

    def column(self, *names: str) -> str | None:
        """The one column that has any of these names."""
        found = [name for name in names if name in self.columns]
        if len(found) > 1:
            raise UserError(f"{self.path} has both '{found[0]}' and '{found[1]}'. Keep the one that counts.")
        return found[0] if found else None

    def required(self, *names: str) -> str:
        if (found := self.column(*names)) is None:
            raise self.lacks(f"'{names[0]}'")
        return found

    def lacks(self, wanted: str) -> UserError:
        return UserError(
            f"{self.path} has no column or key {wanted}. It has: {examples(self.columns, 12)}. "
            "Add or rename one."
        )


def read_table(path: Path, header_names: Collection[str], unwrap: Unwrap = lambda _: None) -> Table:
    """The header is the first line with two of `header_names`, or failing that with one.

    `unwrap` finds the records in a file that is a single JSON object.
    """
    text = _read_text(path)
    is_json = JSON_START.match(text) or {".json", ".jsonl"} & set(map(str.lower, path.suffixes[-2:]))
    rows = list(_json_rows(path, text, unwrap) if is_json else _delimited_rows(path, text, header_names))
    if not rows:
        raise UserError(f"{path} holds no rows. Check that it is the right file, and was saved whole.")
    return Table(path, rows)


@lru_cache(maxsize=1024)
def _column_name(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().strip("\ufeff").lower())


def _read_text(path: Path) -> str:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise UserError(f"{path} holds more than {MAX_BYTES // 10**6} MB, which is the limit. Divide it.")
        text = content.decode("utf-8-sig")
        if "\0" in text[:4]:  # UTF-16 without a byte-order mark
            raise UnicodeError
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(
            f"Cannot read {path}: {cause}. Check the path, and that the file is whole."
        ) from error
    except UnicodeError as error:
        raise UserError(
            f"{path} is not UTF-8 text. Save it with the encoding UTF-8 (in a spreadsheet, as 'CSV UTF-8'), "
            "or end its name with .gz if it is gzipped."
        ) from error
    if not text.strip():
        raise UserError(f"{path} is empty. Check that it is the right file, and was saved whole.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _json_rows(path: Path, text: str, unwrap: Unwrap) -> Iterator[Row]:
    placed = list(_json_values(path, text))
    if len(placed) == 1:
        only = placed[0][1]
        records = unwrap(only) if isinstance(only, dict) else only
        if isinstance(records, list):
            placed = [(f"entry {number}", record) for number, record in enumerate(records, 1)]
    for place, record in placed:
        if not isinstance(record, dict):
            raise UserError(f"{path}, {place}: expected an object with named fields, not {record!r:.60}.")
        row = Row(path, place, {_column_name(key): value for key, value in record.items()})
        if len(row.cells) < len(record):
            raise row.error("two keys differ only in letter case or spacing. Keep the one that counts.")
        yield row


def _json_values(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    decoder, line, start, end = json.JSONDecoder(), 1, 0, 0
    while found := NOT_SPACE.search(text, end):
        line, start = line + text.count("\n", start, found.start()), found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise UserError(f"{path} is not valid JSON or JSON Lines: {error}. Correct it there.") from error
        yield f"line {line}", value


def _delimited_rows(path: Path, text: str, header_names: Collection[str]) -> Iterator[Row]:
    lines = io.StringIO(text)
    skipped, separator, header = _find_header(path, islice(lines, MAX_TITLE_ROWS + 1), header_names)
    named = [name for name in header if name]
    if repeated := [name for name in named if named.count(name) > 1]:
        raise UserError(f"{path} has two columns named '{repeated[0]}'. Rename or delete one.")
    lines.seek(0)
    reader = csv.reader(islice(lines, skipped, None), delimiter=separator, skipinitialspace=True, strict=True)
    first, line = header.index(named[0]), skipped + 1  # what comes before the first name is an index
    try:
        for cells in reader:
            cells += [""] * (len(header) - len(cells))
            by_name = {name: cell for name, cell in zip(header, cells, strict=False) if name}
            row = Row(path, f"line {line}", by_name, semicolons=separator == ";")
            is_header = all(_column_name(cell) == name for name, cell in row.cells.items())
            if "".join(cells).strip() and not is_header:
                _check_cells(row, cells[first:], header[first:], separator)
                yield row
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{path}, line {line}: the quotation marks do not pair up ({error}). "
            'Put the whole cell in "…", and double each " inside it.'
        ) from error


def _find_header(path: Path, lines: Iterable[str], names: Collection[str]) -> tuple[int, str, list[str]]:
    candidates = []
    for number, line in enumerate(lines, 1):
        for separator in SEPARATORS:
            cells = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])
            header = [_column_name(cell) for cell in cells]
            candidates.append((min(len(set(header).intersection(names)), 2), number, separator, header))
    known, number, separator, header = max(candidates, key=lambda candidate: candidate[0])
    if not known:
        raise UserError(
            f"{path} has no header line that names its columns, such as {examples(names, 2)}. "
            "Add one, with commas, semicolons or tabs between the names."
        )
    return number - 1, separator, header


def _check_cells(row: Row, cells: list[str], header: list[str], separator: str) -> None:
    for position, cell in enumerate(cells):
        if cell.strip() and not (position < len(header) and header[position]):
            raise row.error(
                f"{cell!r:.40} stands in a column that the header does not name. "
                f"Name the column, or put quotation marks around a text that holds {separator!r}."
            )
        if separator == "\t" and "\t" in cell and "\n" in cell:
            raise row.error(
                'a quotation mark swallows the next lines. Put the cell in "…", and double each ".'
            )
