"""Checking for disk space before long work."""

import shutil
from pathlib import Path

from pragdiv.errors import UserError


def require_free_space(folder: Path, needed_bytes: int, purpose: str) -> None:
    """`folder` need not exist yet. `purpose` is a noun phrase, such as "the feature cache"."""
    folder = folder.absolute()
    free = shutil.disk_usage(next(place for place in (folder, *folder.parents) if place.exists())).free
    if free < needed_bytes:
        raise UserError(
            f"Not enough disk space for {purpose}: it needs {readable_size(needed_bytes)} in {folder}, "
            f"and {readable_size(free)} is free. Free some space, or choose a folder on another disk."
        )


def readable_size(size: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size:.0f} bytes"
