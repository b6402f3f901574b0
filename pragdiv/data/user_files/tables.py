"""The one reader of users' tables: JSON, JSON Lines, CSV, TSV, and folders of .txt files."""

import csv
import gzip
import io
import json
import logging
import math
import re
import unicodedata
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from pragdiv.data.locations import files_under, is_picture
from pragdiv.data.user_files.ids import as_id
from pragdiv.data.user_files.layouts import children, records_of
from pragdiv.errors import UserError
from pragdiv.games import Id
from pragdiv.progress import examples, say_once
from pragdiv.text import readable

log = logging.getLogger(__name__)

SHORTENED_NUMBER = re.compile(r"[0-9]([.,][0-9]+)?[eE]\+[0-9]+")
THOUSANDS_OR_DECIMAL = re.compile(r"[1-9][.,][0-9]{3}")
SPACED_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}( [0-9]{3})+([.,][0-9]+)?")
MAX_BYTES = 500_000_000
MAX_TITLE_ROWS = 50
SEPARATORS = ",;\t|"
JSON_START = re.compile(r"""\s*(\{|\[\s*[\[\]{"0-9])""")
NOT_SPACE = re.compile(r"\S")

# Files without a header: Flickr8k's NAME.jpg#0, and a picture's name with a tab after it.
HEADERLESS = (
    re.compile(r"(?P<image>[^\t,#]+\.\w+)#(?:[a-z]+#)?[0-9]+[\t ](?P<text>.*)"),
    re.compile(r"(?P<image>[^\t,]+\.(?i:jpe?g|png))\t(?P<text>[^\t]*)"),
)


@dataclass(frozen=True, slots=True)
class Row:
    path: Path
    place: str  # such as "line 3"
    cells: dict[str, Any]  # by lower-case column name
    separator: str = ""  # between the cells of a delimited file

    def error(self, problem: str) -> UserError:
        return UserError(f"{self.path}, {self.place}: {problem}")

    def get(self, column: str | None) -> Any:
        """Return a cell's value, or None if it is absent or empty."""
        value = self.cells.get(column or "")
        if isinstance(value, str):
            return value.strip() or None
        return None if isinstance(value, float) and math.isnan(value) else value

    def text(self, column: str | None) -> str:
        return self.as_text(self.get(column), column)

    def as_text(self, value: object, column: str | None) -> str:
        if isinstance(value, list | dict | bool):
            raise self.error(f"'{column}' must be one text, not {value!r:.60}.")
        text = "" if value is None else str(value).strip()
        if not text.isascii() and any("\ud800" <= letter <= "\udfff" for letter in text):
            raise self.error(f"'{column}' holds half of a Unicode character. Correct the text.")
        return text

    def require(self, columns: Sequence[str]) -> None:
        """Refuse a row that has none of these cells, not even an empty one."""
        if not any(column in self.cells for column in columns):
            remedy = f"Look for a lost {self.separator!r}" if self.separator else "Add it"
            raise self.error(f"'{columns[0]}' is missing. {remedy}, and give \"\" if it is empty.")

    def label(self, column: str | None) -> str:
        """Return the name of a split or category, however it was typed."""
        text = str(value) if isinstance(value := self.get(column), bool) else self.text(column)
        return " ".join(unicodedata.normalize("NFKC", text).lower().rstrip(".").split())

    def id(self, column: str) -> Id:
        value = self.get(column)
        if value is None or isinstance(value, list | dict | bool):
            raise self.error(f"'{column}' must be a number or a name. Fill it in, or delete the row.")
        if isinstance(value, str) and SHORTENED_NUMBER.fullmatch(value):
            raise self.error(f"a spreadsheet has shortened the id to {value}. Format the column as text.")
        return as_id(self.as_text(value, column))

    def as_number(self, value: object, column: str) -> float:
        text = unicodedata.normalize("NFKC", str(value)).strip()
        if SPACED_THOUSANDS.fullmatch(text):
            text = text.replace(" ", "")
        # Spreadsheets save with semicolons where a point may mark thousands.
        if THOUSANDS_OR_DECIMAL.fullmatch(text) and ("," in text or self.separator == ";"):
            whole, decimal = text[0] + text[2:], f"{text[0]}.{text[2:]}0"
            raise self.error(f"{text} may have decimals or thousands. Write {decimal} or {whole}.")
        try:
            if math.isfinite(number := float(text.replace(",", "."))):
                return number
        except ValueError:
            pass
        raise self.error(f"'{column}' must be a number, not {'empty' if value is None else repr(value):.60}.")


@dataclass
class Table:
    path: Path
    rows: list[Row]
    outer: dict[str, Any] = field(default_factory=dict)  # the JSON object that the rows were found in

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for row in self.rows for column in row.cells))

    def lacks(self, wanted: str, role: str) -> UserError:
        return UserError(
            f"{self.path} has no column or key {wanted}. It has: {examples(self.columns, 20)}. "
            f"Set columns.{role}= to the one to read."
        )


def read_table(path: Path, names: Collection[str]) -> Table:
    """Read a file or folder. Its header is the first line with two of the `names`, or else with one."""
    if path.is_dir():
        table = Table(path, list(_sidecar_rows(path)))
    elif not (text := _read_text(path)).strip():
        raise UserError(f"{path} is empty. Check that it is the right file, and was saved whole.")
    elif JSON_START.match(text) or {".json", ".jsonl"} & set(map(str.lower, path.suffixes[-2:])):
        table = _json_table(path, text, names)
    else:
        table = Table(path, _headerless_rows(path, text) or list(_delimited_rows(path, text, names)))
    if not table.rows:
        raise UserError(f"{path} holds no rows. Check that it is the right file, and was saved whole.")
    return table


def column_name(name: str) -> str:
    return name if name.isidentifier() and name.islower() else re.sub(r"[\s-]+", "_", readable(name).lower())


def family(name: str) -> str:
    """Return a column's name without plural or number: caption for captions and caption_2."""
    return re.sub(r"s?_?[0-9]*$", "", name)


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
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _json_table(path: Path, text: str, names: Collection[str]) -> Table:
    placed, table = list(_json_values(path, text)), Table(path, [])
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
            raise UserError(
                f"{path}, line {number}: this is no picture's name and text. Write it like the first."
            )
    return rows


def _delimited_rows(path: Path, text: str, names: Collection[str]) -> Iterator[Row]:
    lines = io.StringIO(text)
    skipped, separator, header = _find_header(path, islice(lines, MAX_TITLE_ROWS + 1), names)
    named = [name for name in header if name]
    if repeated := [name for name in named if named.count(name) > 1]:
        raise UserError(f"{path} has two columns named '{repeated[0]}'. Rename or delete one.")
    lines.seek(0)
    reader = csv.reader(islice(lines, skipped, None), delimiter=separator, skipinitialspace=True, strict=True)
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


def _find_header(path: Path, lines: Iterable[str], names: Collection[str]) -> tuple[int, str, list[str]]:
    candidates = []
    for number, line in enumerate(lines, 1):
        for separator in SEPARATORS:
            cells = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])
            header = [column_name(cell) for cell in cells]
            known = sum(name in names or family(name) in names for name in set(header))
            candidates.append((min(known, 2), number, separator, header))
    known, number, separator, header = max(candidates, key=lambda candidate: candidate[0])
    if not known:
        raise UserError(
            f"{path} has no header line with a known name, such as id or text. It starts with "
            f"{','.join(header)!r:.100}. Add a header, or set columns.id= and columns.text=."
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
