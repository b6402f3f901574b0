"""The boxes in a user's table, and the units that they may be in."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pragdiv.data.user_files.rows import Row
from pragdiv.errors import UserError
from pragdiv.games import Box

Size = tuple[int, int]

UNITS = {"pixels": None, "fraction": 1, "percent": 100, "thousandths": 1000}  # the whole side in each
BOX_OVERHANG = 0.02  # of the image's side: annotators draw a little past the edge


@dataclass(frozen=True)
class BoxColumns:
    names: tuple[str, ...]
    corners: bool = False

    def read(self, row: Row) -> Box | None:
        values = [row.get(name) for name in self.names]
        if all(value in (None, []) for value in values):
            return None
        if len(values) == 1:
            values = _four_values(row, values[0])
        x, y, width, height = (
            row.as_number(v, name) for v, name in zip(values, self.names * 4, strict=False)
        )
        if self.corners:
            width, height = round(width - x, 9), round(height - y, 9)
        if min(width, height) < 0:
            raise row.error(f"the box has a negative width or height. Check {', '.join(self.names)}.")
        return x, y, width, height


def reaches_outside(box: Box, size: Size) -> bool:
    return any(
        start < -BOX_OVERHANG * side
        or start + length > (1 + BOX_OVERHANG) * side
        or start >= side
        or start + length <= 0
        for start, length, side in zip(box[:2], box[2:], size, strict=True)
    )


def in_pixels(box: Box, size: Size | None, unit: str | None) -> Box:
    across, down = (side / whole for side in size) if (whole := UNITS[unit or "pixels"]) and size else (1, 1)
    return box[0] * across, box[1] * down, box[2] * across, box[3] * down


def check_unit(path: Path, boxes: Sequence[tuple[Box, Size | None]], key: str, unit: str | None) -> None:
    """Refuse boxes whose unit is not given, if they all keep to the corner that relative ones would."""
    if unit not in (None, *UNITS):
        raise UserError(f"{key}={unit} is unknown. Choose from: {', '.join(UNITS)}.")
    for name, whole in (("fraction", 1), ("percent", 100)) if unit is None else ():
        larger = any(size and max(size) > whole * (1 + BOX_OVERHANG) for _, size in boxes)
        if larger and 0 < max(max(box) for box, _ in boxes) <= whole * (1 + BOX_OVERHANG):
            raise UserError(
                f"No number of a box in {path} is above {whole}, as in {boxes[0][0]}, so they may be "
                f"relative to the image. Set {key}={name} if they are, or else {key}=pixels."
            )


def _four_values(row: Row, value: object) -> list[object]:
    if isinstance(value, str):
        inside = value.strip("[]() ")
        value = inside.split(",") if inside.count(",") == 3 else re.split(r"\s*;\s*|\s+", inside)
    if not isinstance(value, list) or len(value) != 4:
        raise row.error(f"a box is four numbers (x, y, width, height), not {value!r:.60}.")
    return value
