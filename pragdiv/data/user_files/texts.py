"""The texts in a cell of a user's table, which may hold one, a list, or a conversation."""

import ast
import json
import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from pragdiv.data.user_files.columns import LAST_RESORTS, NAMES
from pragdiv.data.user_files.rows import Row, without_prompts
from pragdiv.progress import say_once
from pragdiv.text import MARKERS, plain_text

log = logging.getLogger(__name__)

FORMULA_ERRORS = ("#NAME?", "#VALUE!", "#REF!", "#N/A", "#DIV/0!", "#ERROR!")
QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""", re.DOTALL)
# A whole list, or the start of a list or a tuple of several texts, which may have been cut.
PRINTED_LIST = re.compile(r"""\[ ?(["'{].*["'}] ?)?\]$|[\[(] ?["'].*["'], ["']""")


def texts_in(row: Row, column: str) -> list[str]:
    """Return the texts of a cell that holds one, a list, a printed list, or objects that each have one."""
    value = row.get(column)
    if isinstance(value, str) and value[0] in "[(" and PRINTED_LIST.match(plain := plain_text(value)):
        # A word processor's quotes may stand inside the texts, or around them.
        is_intact = not QUOTED.sub("", value).strip("[](), \r\n") or "{" in value
        value = _printed_list(row, column, value if is_intact else plain)
    texts = [plain_text(row.as_text(entry, column)) for entry in _unwrapped(row, column, value)]
    if errors := [text for text in texts if text in FORMULA_ERRORS]:
        raise row.error(f"a spreadsheet has replaced the text by {errors[0]}. Format the column as text.")
    return texts


def _unwrapped(row: Row, column: str, value: Any) -> list[Any]:
    if isinstance(value, dict):
        keys = (*NAMES["text"].split(), "generated_text", "content", "assistant", *LAST_RESORTS)
        return next((_unwrapped(row, column, value[key]) for key in keys if key in value), [value])
    if not isinstance(value, list):
        return [value]
    if 1 < len(replies := without_prompts(value)) < len(value):
        place = f"{column}.{value.index(replies[0])}"
        raise row.error(f"'{column}' has several turns of replies. Choose one, as with columns.text={place}.")
    return [text for entry in replies for text in _unwrapped(row, column, entry)]


def note_oddities(source: object, texts: Sequence[str]) -> None:
    """Say that the texts hold markers, which would otherwise vanish unnoticed."""
    if marked := [found[0] for text in texts if (found := MARKERS.search(text))]:
        problem = f"{len(marked):,} texts of {source} hold markers such as {marked[0]}"
        say_once(log, f"{problem}, which do not count.")


def _printed_list(row: Row, column: str, value: str) -> list[Any]:
    with suppress(ValueError, RecursionError):
        return json.loads(value)
    # NumPy prints no commas, and Python would join such strings into one.
    if not QUOTED.sub("", value).strip("[] \n"):
        value = f"[{', '.join(QUOTED.findall(value))}]"
    try:
        return list(ast.literal_eval(value))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError) as error:
        raise row.error(f"'{column}' holds a list that is cut or misquoted. Give each text a row.") from error
