"""The one reader of users' tables: JSON, JSON Lines, CSV, TSV, Excel, Parquet, and folders of .txt files."""

import csv
import gzip
import io
import json
import logging
import re
import zlib
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from pragdiv.data.locations import files_under, is_picture
from pragdiv.data.user_files.layouts import children, records_of
from pragdiv.data.user_files.rows import SHEET, Row, Table, column_name, family
from pragdiv.errors import UserError
from pragdiv.progress import examples, say_once

log = logging.getLogger(__name__)

MAX_BYTES = 500_000_000
MAX_TITLE_ROWS = 50
WORKBOOKS, PARQUET = (".xlsx", ".xlsm"), (".parquet", ".pq")
SEPARATORS = ",;\t|"
JSON_START = re.compile(r"""\s*(\{|\[\s*[\[\]{"0-9])""")
NOT_SPACE = re.compile(r"\S")

# Files without a header: Flickr8k's NAME.jpg#0, and a picture's name with a tab after it.
HEADERLESS = (
    re.compile(r"(?P<image>[^\t,#]+\.\w+)#(?:[a-z]+#)?[0-9]+[\t ](?P<text>.*)"),
    re.compile(r"(?P<image>[^\t,]+\.(?i:jpe?g|png))\t(?P<text>[^\t]*)"),
)


class NoRows(UserError):
    """A table has its header and nothing else."""


def read_table(path: Path, names: Collection[str]) -> Table:
    """Read a file or folder. Its header is the first line with two of the `names`, or else with one."""
    if path.is_dir():
        table = Table(path, list(_sidecar_rows(path)))
    elif path.suffix.lower() in (*WORKBOOKS, *PARQUET):
        table = _binary_table(path, names)
    elif not (text := _read_text(path)).strip():
        raise UserError(f"{path} is empty. Check that it is the right file, and was saved whole.")
    elif JSON_START.match(text) or {".json", ".jsonl"} & set(map(str.lower, path.suffixes[-2:])):
        table = _json_table(path, list(_json_values(path, text)), names)
    else:
        table = Table(path, _headerless_rows(path, text) or list(_delimited_rows(path, text, names)))
    if not table.rows:
        raise NoRows(f"{path} holds no rows. Check that it is the right file, and was saved whole.")
    return table


def _sidecar_rows(folder: Path) -> Iterator[Row]:
    """Yield a row for each picture, whose texts are the lines of the .txt file beside it."""
    files = files_under(folder)
    if not (sidecars := {file for file in files if file.suffix == ".txt"}):
        raise UserError(
            f"{folder} is a folder without .txt files. Name the file that holds the texts, or for pictures "
            f"without captions use images={folder}."
        )
    pictures = [file for file in files if is_picture(file)] or sorted(s.with_suffix("") for s in sidecars)
    unused = set(sidecars)
    for picture in pictures:
        stem = picture.with_suffix("") if is_picture(picture) else picture
        beside = {Path(f"{picture}.txt"), Path(f"{stem}.txt")} & sidecars
        lines = [line for file in sorted(beside) for line in _read_text(file).split("\n") if line.strip()]
        name = picture.relative_to(folder).as_posix()
        unused -= beside
        yield Row(folder, name, {"image": name, "text": lines})
    if unused:
        named = f"{len(unused):,} .txt files of {folder} ({examples(sorted(file.name for file in unused))})"
        say_once(log, f"Left out {named} that have no picture.", logging.WARNING)


def _binary_table(path: Path, names: Collection[str]) -> Table:
    """Read Parquet like JSON, and each sheet of a workbook like CSV, so that the same rules hold."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it holds more than {MAX_BYTES // 10**6} MB, which is the limit")
        if path.suffix.lower() in PARQUET:
            frame = pd.read_parquet(path, dtype_backend="pyarrow")
            records = frame.reset_index(drop=frame.index.name in (None, *frame.columns)).to_dict("records")
            return _json_table(path, [("", records)], names)
        sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, keep_default_na=False)
    except UserError:
        raise
    except Exception as error:  # the libraries raise many kinds
        raise UserError(f"Cannot read {path}: {error}. Check the path, and that it is whole.") from error
    # pandas reads a formula's error as NaN.
    texts = {name: sheet.to_csv(header=False, index=False, na_rep="#N/A") for name, sheet in sheets.items()}
    tables = {name: text for name, text in texts.items() if _header(text, names)[0]}
    rows = []
    for name, text in (tables or texts).items():
        for row in _delimited_rows(path, text, names) if text else ():
            rows.append(Row(path, f"sheet {name}, {row.place}", row.cells | {SHEET: name}, row.separator))
    return Table(path, rows)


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
            "or as .xlsx, or end its name with .gz if it is gzipped."
        ) from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _json_table(path: Path, placed: list[tuple[str, Any]], names: Collection[str]) -> Table:
    table = Table(path, [])
    if len(placed) == 1:
        document = placed[0][1]
        records = records_of(
            path, document, lambda key: key in names or column_name(key).rstrip("s") in names
        )
        if not (len(records) == 1 and records[0] is document):
            placed = [(f"entry {number}", record) for number, record in enumerate(records, 1)]
            table.outer = document if isinstance(document, dict) else {}
    for place, value in placed:
        if not isinstance(value, dict):
            raise UserError(f"{path}, {place}: expected an object with an id and a text, not {value!r:.60}.")
        for record in children(value):
            row = Row(path, place, {column_name(str(key)): cell for key, cell in record.items()})
            if len(row.cells) < len(record):
                raise row.error("two keys differ only in letter case or spacing. Keep the one that counts.")
            for outer, cell in list(row.cells.items()):
                if isinstance(cell, dict):
                    row.cells.update({f"{outer}.{column_name(key)}": inner for key, inner in cell.items()})
            table.rows.append(row)
    return table


def _json_values(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    decoder, line, start, end = json.JSONDecoder(), 1, 0, 0
    while found := NOT_SPACE.search(text, end):
        line, start = line + text.count("\n", start, found.start()), found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise UserError(f"{path} is not valid JSON or JSON Lines: {error}. Correct it there.") from error
        yield f"line {line}", value


def _headerless_rows(path: Path, text: str) -> list[Row]:
    first = text.lstrip().partition("\n")[0]
    if (shape := next((shape for shape in HEADERLESS if shape.fullmatch(first)), None)) is None:
        return []
    rows = []
    for number, line in enumerate(text.split("\n"), 1):
        if found := shape.fullmatch(line):
            rows.append(Row(path, f"line {number}", found.groupdict()))
        elif line.strip():
            raise UserError(f"{path}, line {number}: expected a picture's name and a text, as in the first.")
    return rows


def _delimited_rows(path: Path, text: str, names: Collection[str]) -> Iterator[Row]:
    known, skipped, separator, header = _header(text, names)
    if not known:
        raise UserError(
            f"{path} has no header line with a known name, such as id or text. It starts with "
            f"{','.join(header)!r:.100}. Add a header, or set columns.id= and columns.text=."
        )
    named = [name for name in header if name]
    if repeated := [name for name in named if named.count(name) > 1]:
        raise UserError(f"{path} has two columns named '{repeated[0]}'. Rename or delete one.")
    lines = islice(io.StringIO(text), skipped, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    first, line = header.index(named[0]), skipped + 1  # what comes before the first name is an index
    short = []
    try:
        for cells in reader:
            by_name = {name: cell for name, cell in zip(header, cells, strict=False) if name}
            row = Row(path, f"line {line}", by_name, separator)
            is_header = [column_name(cell) for cell in by_name.values()] == named
            if "".join(cells).strip() and not is_header:
                _check_cells(row, cells[first:], header[first:], separator)
                short += [line] if len(by_name) < len(named) else []
                yield row
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{path}, line {line}: the quotation marks do not pair up ({error}). "
            'Put the whole cell in "…", and double each " inside it.'
        ) from error
    if short:
        problem = f"{len(short):,} rows of {path} (line {examples(short)}) have fewer cells than the header"
        say_once(log, f"{problem}. Check that no {separator!r} was lost.", logging.WARNING)


def _header(text: str, names: Collection[str]) -> tuple[int, int, str, list[str]]:
    """Return the best header's count of known names, the lines above it, its separator and its names."""
    candidates = []
    for number, line in enumerate(text.split("\n", MAX_TITLE_ROWS + 1)[: MAX_TITLE_ROWS + 1]):
        for separator in SEPARATORS:
            cells = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])
            header = [column_name(cell) for cell in cells]
            known = sum(name in names or family(name) in names for name in set(header))
            candidates.append((min(known, 2), number, separator, header))
    return max(candidates, key=lambda candidate: candidate[0])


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
