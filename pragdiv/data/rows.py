"""One row of a user's table, and the values that its cells stand for."""

import math
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pragdiv.errors import UserError
from pragdiv.games import Id

# Three zeros stay text, since 1.000 is a thousand in many countries.
WHOLE_NUMBER = re.compile(r"(-?[0-9]{1,30})([.,]00?)?")
SHORTENED_NUMBER = re.compile(r"[0-9]([.,][0-9]+)?[eE]\+[0-9]+")
THOUSANDS_OR_DECIMAL = re.compile(r"[1-9][.,][0-9]{3}")
SPACED_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}( [0-9]{3})+([.,][0-9]+)?")
INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\x00\ufeff]")  # colour codes and padding
# Editors put these in. Normalisation deletes ASCII punctuation only, so they would make new words.
TYPOGRAPHIC = str.maketrans(
    {"‘": "'", "’": "'", "“": '"', "”": '"', "„": '"', "–": "-", "—": "--", "…": "..."}
)
FORMULA_ERRORS = ("#NAME?", "#VALUE!", "#REF!", "#N/A", "#DIV/0!", "#ERROR!")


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


def plain_text(text: str) -> str:
    """The text as it was typed, without what an editor or a terminal added."""
    return " ".join(INVISIBLE.sub("", text).translate(TYPOGRAPHIC).split())


def as_id(value: object) -> Id:
    """42, "42", "042" and "42.0" are one id, since spreadsheets turn each into the others."""
    text = unicodedata.normalize("NFC", str(value).strip())
    number = WHOLE_NUMBER.fullmatch(text)
    return int(number[1]) if number else text
