"""What the cache holds, and which of it is no longer used."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pragdiv.storage.source import code_digest

# Only such names are ever deleted, so that a mistyped folder loses nothing.
ENTRY = re.compile(r"(?:([0-9a-f]{12})-)?[0-9a-f]{32}")


@dataclass(frozen=True)
class Entry:
    kind: str
    path: Path
    size: int
    is_unused: bool


def cache_entries(root: Path, days: float) -> Iterator[Entry]:
    """Yield each file of the cache. It is unused if other code keyed it, or after `days` without use."""
    code, oldest = code_digest(), time.time() - days * 86_400
    for entry in sorted(root.glob("*/*")):
        key = ENTRY.fullmatch(entry.name)
        for path in (path for path in (entry, *entry.rglob("*")) if path.is_file()):
            index = path.with_suffix(".json")  # a shard's array is used when its index is
            used = (index if index.exists() else path).stat().st_mtime
            is_unused = key is not None and (key[1] not in (None, code) or used < oldest)
            yield Entry(entry.parent.name, path, path.stat().st_size, is_unused)


def prune(entries: list[Entry]) -> None:
    for entry in (entry for entry in entries if entry.is_unused):
        entry.path.unlink(missing_ok=True)
        with suppress(OSError):  # it holds more
            entry.path.parent.rmdir()
