"""The one reader of users' tables: JSON, JSON Lines, CSV and TSV, gzipped or not."""

import csv
import gzip
import io
import json
import math
import re
import unicodedata
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from pragdiv.errors import UserError
from pragdiv.games import Box, Id
from pragdiv.progress import examples
from pragdiv.text import plain_text

# Three zeros stay text, since 1.000 is a thousand in many countries.
WHOLE_NUMBER = re.compile(r"(-?[0-9]{1,30})([.,]00?)?")
SHORTENED_NUMBER = re.compile(r"[0-9]([.,][0-9]+)?[eE]\+[0-9]+")
THOUSANDS_OR_DECIMAL = re.compile(r"[1-9][.,][0-9]{3}")
SPACED_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}( [0-9]{3})+([.,][0-9]+)?")
FORMULA_ERRORS = ("#NAME?", "#VALUE!", "#REF!", "#N/A", "#DIV/0!", "#ERROR!")
MAX_BYTES = 500_000_000
MAX_TITLE_ROWS = 50
SEPARATORS = ",;\t|"
JSON_START = re.compile(r"""\s*(\{|\[\s*[\[\]{"0-9])""")
NOT_SPACE = re.compile(r"\S")

Unwrap = Callable[[dict[str, Any]], list[Any] | None]
IN_ONE_CELL = ("box", "bbox")
WITH_SIZE = (("x", "y", "w", "h"), ("x", "y", "width", "height"), ("left", "top", "width", "height"))
WITH_CORNERS = (
    ("x1", "y1", "x2", "y2"),
    ("xmin", "ymin", "xmax", "ymax"),
    ("x_min", "y_min", "x_max", "y_max"),
    ("left", "top", "right", "bottom"),
)
BOX_NAMES = (*IN_ONE_CELL, *(name for names in WITH_SIZE + WITH_CORNERS for name in names))


@dataclass(frozen=True, slots=True)
class Row:
    path: Path
    place: str  # such as "line 3"
    cells: dict[str, Any]  # by lower-case column name
    semicolons: bool = False  # as spreadsheets save where a point may mark thousands

    def error(self, problem: str) -> UserError:
        return UserError(f"{self.path}, {self.place}: {problem}")

    def get(self, column: str | None) -> Any:
        """None for a cell that is absent or empty."""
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

    def as_utterance(self, value: object, column: str) -> str:
        text = plain_text(self.as_text(value, column))
        if text in FORMULA_ERRORS:
            raise self.error(f"a spreadsheet has replaced the text by {text}. Format the column as text.")
        return text

    def label(self, column: str | None) -> str:
        """The name of a split or category, however it was typed."""
        return " ".join(unicodedata.normalize("NFKC", self.text(column)).lower().rstrip(".").split())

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
        if THOUSANDS_OR_DECIMAL.fullmatch(text) and ("," in text or self.semicolons):
            whole, decimal = text[0] + text[2:], f"{text[0]}.{text[2:]}0"
            raise self.error(f"{text} may have decimals or thousands. Write {decimal} or {whole}.")
        try:
            if math.isfinite(number := float(text.replace(",", "."))):
                return number
        except ValueError:
            pass
        raise self.error(f"'{column}' must be a number, not {'empty' if value is None else repr(value):.60}.")


def as_id(value: object) -> Id:
    """42, "42", "042" and "42.0" are one id, since spreadsheets turn each into the others."""
    text = unicodedata.normalize("NFC", str(value).strip())
    number = WHOLE_NUMBER.fullmatch(text)
    return int(number[1]) if number else text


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


@dataclass(frozen=True)
class BoxColumns:
    names: tuple[str, ...]

    def read(self, row: Row) -> Box | None:
        values = [row.get(name) for name in self.names]
        if all(value in (None, []) for value in values):
            return None
        if len(values) == 1:
            values = _four_values(row, values[0])
        x, y, width, height = (
            row.as_number(v, name) for v, name in zip(values, self.names * 4, strict=False)
        )
        if self.names in WITH_CORNERS:
            width, height = round(width - x, 9), round(height - y, 9)
        if min(width, height) < 0:
            raise row.error(f"the box has a negative width or height. Check {', '.join(self.names)}.")
        return x, y, width, height


def box_columns(table: Table) -> BoxColumns | None:
    if single := table.column(*IN_ONE_CELL):
        return BoxColumns((single,))
    for names in WITH_SIZE + WITH_CORNERS:
        if set(names) <= set(table.columns):
            return BoxColumns(names)
    for names in WITH_SIZE[1:] + WITH_CORNERS:
        if set(names[:2]) <= set(table.columns):
            raise table.lacks(f"'{next(n for n in names if n not in table.columns)}' to complete the box")
    return None


def refuse_fractions(table: Table, boxes: list[Box]) -> None:
    if boxes and all(max(box) <= 1 for box in boxes) and any(map(any, boxes)):
        raise UserError(f"The boxes in {table.path} are fractions of the image. Give them in pixels.")


def _four_values(row: Row, value: object) -> list[object]:
    if isinstance(value, str):
        inside = value.strip("[]() ")
        value = inside.split(",") if inside.count(",") == 3 else re.split(r"\s*;\s*|\s+", inside)
    if not isinstance(value, list) or len(value) != 4:
        raise row.error(f"a box is four numbers (x, y, width, height), not {value!r:.60}.")
    return value
