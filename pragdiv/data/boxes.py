"""Boxes as users write them."""

import re
from dataclasses import dataclass

from pragdiv.data.rows import Row
from pragdiv.data.tables import Table
from pragdiv.errors import UserError
from pragdiv.games import Box

IN_ONE_CELL = ("box", "bbox")
WITH_SIZE = (("x", "y", "w", "h"), ("x", "y", "width", "height"), ("left", "top", "width", "height"))
WITH_CORNERS = (
    ("x1", "y1", "x2", "y2"),
    ("xmin", "ymin", "xmax", "ymax"),
    ("x_min", "y_min", "x_max", "y_max"),
    ("left", "top", "right", "bottom"),
)
BOX_NAMES = (*IN_ONE_CELL, *(name for names in WITH_SIZE + WITH_CORNERS for name in names))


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
