"""A user's table, whatever file it came from: its cells, the keys inside them, and the choice of rows."""

import json
import math
import re
import shlex
import unicodedata
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from pragdiv.attributes import MalformedInput, parse_slots
from pragdiv.data.user_files.ids import as_id
from pragdiv.errors import UserError
from pragdiv.games import Id
from pragdiv.progress import examples
from pragdiv.text import plain_text

SHORTENED_NUMBER = re.compile(r"[0-9]([.,][0-9]+)?[eE]\+[0-9]+")
THOUSANDS_OR_DECIMAL = re.compile(r"[1-9][.,][0-9]{3}")
SPACED_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}( [0-9]{3})+([.,][0-9]+)?")
CONDITION = re.compile(r"(.+?)(!=|==?|:)(.*)")
INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")  # as text that was pasted may hold
AND = " & "
SHEET = "sheet"  # the column that names a workbook's sheet
PROMPTERS = ("human", "user", "system", "developer", "tool")  # in a conversation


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
            remedy = f"Set its columns.ROLE= to a key inside it{_likely_text(self.get(column), str(column))}"
            raise self.error(f"'{column}' must be one text, not {value!r:.60}. {remedy}.")
        text = "" if value is None else str(value).strip()
        if not text.isascii() and any("\ud800" <= letter <= "\udfff" for letter in text):
            raise self.error(f"'{column}' holds half of a Unicode character. Correct the text.")
        return text

    def input(self, column: str) -> str:
        """Return a referent that is a text, which is a whole attribute list or a plain sentence."""
        text = " ".join(unicodedata.normalize("NFC", self.text(column)).split())
        try:
            parse_slots(text)
        except MalformedInput as error:
            raise self.error(str(error)) from error
        return text

    def require(self, columns: Sequence[str]) -> None:
        """Refuse a row that has none of these cells, not even an empty one."""
        if not any(column in self.cells for column in columns):
            remedy = f"Look for a lost {self.separator!r}" if self.separator else "Add it"
            raise self.error(f"'{columns[0]}' is missing. {remedy}, and give \"\" if it is empty.")

    def label(self, column: str | None) -> str:
        """Return the name of a split or category, however it was typed."""
        return _label(str(value) if isinstance(value := self.get(column), bool) else self.text(column))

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

    def has(self, key: str) -> bool:
        """Return whether there is such a column. A dotted key that reaches inside the cells becomes one."""
        if key not in self.columns and "." in key:
            for row in self.rows:
                if (value := _inside(row.cells, key)) is not None:
                    row.cells[key] = value
            self.columns.extend([key] if any(key in row.cells for row in self.rows) else [])
        return key in self.columns

    def select(self, where: Any, named_columns: Sequence[object]) -> None:
        """Keep the rows that meet every condition. Letter case and the spelling of numbers do not count."""
        for condition, column in conditions(where).items():
            if not self.has(column):
                raise UserError(f"where={condition}: {self.path} has only {examples(self.columns, 20)}.")
            _, _, sign, wanted, _ = CONDITION.split(condition)
            values = {as_id(_label(value)) for value in wanted.split("|")}
            labels = [as_id(row.label(column)) for row in self.rows]
            pairs = zip(self.rows, labels, strict=True)
            self.rows = [row for row, label in pairs if (label in values) != (sign == "!=")]
            if not self.rows:
                held = examples(dict.fromkeys(labels), 10)
                raise UserError(f"where={condition} leaves no row of {self.path}, whose {column} is: {held}.")
        sheets = list(dict.fromkeys(row.text(SHEET) for row in self.rows if row.place.startswith(SHEET)))
        if sheets[1:] and SHEET not in (*named_columns, *conditions(where).values()):
            choice = shlex.quote(f"where={SHEET}:{sheets[0]}")
            raise UserError(f"{self.path} has the sheets {examples(sheets, 10)}. Choose, as with {choice}")

    def lacks(self, wanted: str, role: str, taken: Container[str | None] = ()) -> UserError:
        cells = {name: cell for name, cell in self.rows[0].cells.items() if name not in taken}
        hint = _likely_text(cells) if role == "text" else ""
        if role == "image":
            hint = ", or columns.input= if the referents are texts"
        return UserError(
            f"{self.path} has no column or key {wanted}. It has: {examples(self.columns, 20)}. "
            f"Set columns.{role}= to the one to read{hint}."
        )


def column_name(name: str) -> str:
    if name.isascii() and name.isidentifier():
        return name.lower()
    return re.sub(r"[\s-]+", "_", unicodedata.normalize("NFKC", plain_text(name)).lower())


def family(name: str) -> str:
    """Return a column's name without plural or number: caption for captions and caption_2."""
    return re.sub(r"s?_?[0-9]*$", "", name)


def conditions(where: Any) -> dict[str, str]:
    """Return the column of each condition of `where=`, which is one, a list of them, or a mapping."""
    parts = [f"{key}:{value}" for key, value in where.items()] if isinstance(where, dict) else where or []
    columns = {}
    for part in map(str, parts) if isinstance(parts, list) else str(parts).split(AND):
        if not (found := CONDITION.fullmatch(part)):
            raise UserError(f"where={part} is no condition. Write COLUMN:VALUE, as in where=system:ours.")
        columns[part] = column_name(found[1])
    return columns


def without_prompts(entries: list[Any]) -> list[Any]:
    speakers = [entry.get("from", entry.get("role")) if isinstance(entry, dict) else "" for entry in entries]
    return [entry for entry, who in zip(entries, speakers, strict=True) if str(who).lower() not in PROMPTERS]


def _label(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", INVISIBLE.sub("", text)).lower().rstrip(".").split())


def _inside(value: Any, key: str) -> Any:
    """Follow a dotted key through objects, lists and cells of JSON. Return None where it leads nowhere."""
    if key and isinstance(value, str):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if key and isinstance(value, list) and not key.partition(".")[0].isdecimal():
        return [part for entry in without_prompts(value) if (part := _inside(entry, key)) is not None] or None
    for name, member in _members(value) if key else ():
        if f"{key}.".startswith(f"{name}."):  # a name may have dots of its own
            return _inside(member, key[len(name) + 1 :])
    return None if key else value


def _members(value: Any) -> list[tuple[str, Any]]:
    pairs = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return sorted(((column_name(str(name)), member) for name, member in pairs), key=lambda p: -len(p[0]))


def _leaves(value: Any, key: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield key, value
    for name, member in _members(value):
        if without_prompts([member]) and name not in (*PROMPTERS, "prompt", "question", "instruction"):
            yield from _leaves(member, f"{key}.{name}".lstrip("."))


def _likely_text(value: Any, key: str = "") -> str:
    """Name the key inside a value that holds the most words, with a sample."""
    found = max(_leaves(value, key), key=lambda leaf: (len(leaf[1].split()), len(leaf[1])), default=None)
    return f", such as {found[0]} ({found[1][:40]!r})" if found else ""
