"""Versions of the formats that releases store. Raising one needs a tested migration from the last."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pragdiv.errors import UserError

Format = Literal["checkpoint", "predictions", "results"]
VERSIONS: dict[Format, int] = {"checkpoint": 1, "predictions": 1, "results": 1}


def check_version(record: Mapping[str, Any], kind: Format, path: Path) -> None:
    version = record.get("format_version")
    if not isinstance(version, int):
        raise UserError(f"{path} is not in pragdiv's {kind} format: it has no whole-number format_version.")
    if version > VERSIONS[kind]:
        raise UserError(
            f"{path} has {kind} format {version}, and this pragdiv reads up to {VERSIONS[kind]}. "
            "Upgrade pragdiv to open it."
        )
