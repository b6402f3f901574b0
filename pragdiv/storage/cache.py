"""Values that are computed once. A key must hold everything that its value depends on."""

import json
import os
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from more_itertools import map_reduce

from pragdiv.errors import UserError
from pragdiv.progress import progress
from pragdiv.storage.files import file_digest, holding, write_bytes
from pragdiv.storage.keys import OwnCode, key_of

# File systems round their times, so a file this young could change again without a new time.
SETTLED_AFTER_NS = 2 * 10**9


class Cache:
    """A folder that any number of jobs may share. Deleting it loses only time."""

    def __init__(self, root: Path | str, code_is_fixed: bool = False) -> None:
        self.root, self.own_code = Path(root), OwnCode(code_is_fixed)
        self._digests: dict[Path, dict[str, list[Any]]] = {}

    def key(self, *parts: Any) -> str:
        """The one key function, for memory and disk.

        A `Path` stands for its content, a class or function for its code and all the code that this reaches,
        and an object for its class and its attributes.
        """
        return key_of(parts, self.digests, self.own_code)

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        folder = self.root / "locks"
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(
                f"Cannot write the cache {self.root}: {error.strerror}. "
                "Set output_root= or cache_root= to a writable folder."
            ) from error
        with holding(folder / f"{name}.lock", f"that is filling the cache {self.root}"):
            yield

    def read(self, kind: str, key: Any) -> Any:
        """The stored value, or None if it is absent or damaged."""
        try:
            stored = self._path(kind, key).read_bytes()
        except FileNotFoundError:
            return None
        return json.loads(stored[9:]) if stored[:9] == _checksum(stored[9:]) else None

    def write(self, kind: str, key: Any, value: Any) -> None:
        content = json.dumps(value, separators=(",", ":")).encode()
        write_bytes(self._path(kind, key), _checksum(content) + content)

    def get(self, kind: str, key: Any, compute: Callable[[], Any]) -> Any:
        """The value as JSON holds it (tuples become lists), computed by one job while others wait."""
        key = self.key(key)
        if (value := self.read(kind, key)) is None:
            with self.lock(f"{kind}-{key[:32]}"):
                if (value := self.read(kind, key)) is None:
                    self.write(kind, key, compute())
                    value = self.read(kind, key)
        return value

    def digest(self, path: Path | str) -> str:
        return self.digests([str(path)])[str(path)]

    def digests(self, paths: Iterable[str]) -> dict[str, str]:
        """Each file's SHA-256. A file is read again only when its size or times have changed."""
        digests: dict[str, str] = {}
        # A cell asks after every picture several times, and pathlib is slow.
        for folder, members in map_reduce(dict.fromkeys(paths), os.path.dirname).items():
            digests |= self._folder_digests(Path(folder).resolve(), members)
        return digests

    def _folder_digests(self, folder: Path, paths: list[str]) -> dict[str, str]:
        if folder not in self._digests:
            self._digests[folder] = self.read("digests", str(folder)) or {}
        known, digests, changed = self._digests[folder], {}, False
        for path in progress("Checking files", items=paths) if len(paths) > 1000 else paths:
            name = os.path.basename(path)  # noqa: PTH119
            try:
                status = os.stat(path)  # noqa: PTH116
                stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
                entry = known.get(name)
                if entry is None or entry[:3] != stamp:
                    entry = [*stamp, file_digest(path)]
                    if time.time_ns() - status.st_ctime_ns > SETTLED_AFTER_NS:
                        known[name], changed = entry, True
            except OSError as error:
                raise UserError(f"Cannot read {path}: {error.strerror}. Restore the file.") from error
            digests[path] = entry[3]
        if changed:
            self.write("digests", str(folder), known)
        return digests

    def _path(self, kind: str, key: Any) -> Path:
        return self.root / kind / self.key(key)[:32]


def _checksum(content: bytes) -> bytes:
    return b"%08x\n" % zlib.crc32(content)
