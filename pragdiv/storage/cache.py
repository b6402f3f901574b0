"""Values that are costly, and so are computed once."""

import hashlib
import json
import os
import time
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from more_itertools import map_reduce

from pragdiv.errors import UserError
from pragdiv.progress import progress
from pragdiv.storage.files import file_digest, holding, write_bytes
from pragdiv.storage.source import code_digest
from pragdiv.storage.team import TEAM

# File systems round their times, so a file this young could change again without a new time.
SETTLED_AFTER_NS = 2 * 10**9


class Cache:
    """A folder that any number of jobs may share. Deleting it loses only time.

    A key vouches only for pragdiv's code as its files have it. A notebook or a user's class may have changed
    or read anything, so it gets a `guarded` cache. That keeps no value, and checks stored rows before use.
    """

    def __init__(self, root: Path | str, guarded: bool = False) -> None:
        self.root, self.guarded = Path(root), guarded
        self._digests: dict[Path, dict[str, list[Any]]] = {}
        self.renew()

    def renew(self) -> None:
        """Make a guarded cache check its stored rows again, since the code or a model may have changed."""
        self._token = uuid.uuid4().hex[:12]

    @property
    def author(self) -> str:
        """A name for the code that computes rows now. Rows of the same author need no check."""
        return self._token if self.guarded else code_digest()

    def key(self, *parts: Any) -> str:
        """Hash values that JSON can hold. A `Path` stands for the content of its file or folder."""
        return hashlib.sha256(json.dumps(parts, sort_keys=True, default=self._content).encode()).hexdigest()

    def _content(self, path: object) -> Any:
        if not isinstance(path, Path):
            raise TypeError(f"A cache key holds plain values and paths, not {path!r}")
        files = sorted(path.rglob("*")) if path.is_dir() else [path]
        digests = self.digests(str(file) for file in files if file.is_file())
        return {os.path.relpath(file, path): digest for file, digest in digests.items()}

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
        """Return what `write` stored, whichever code wrote it, or None if it is absent or damaged."""
        return _read(self.root / kind / self.key(key)[:32])

    def write(self, kind: str, key: Any, value: Any) -> None:
        _write(self.root / kind / self.key(key)[:32], value)

    def get(self, kind: str, key: Any, compute: Callable[[], Any]) -> Any:
        """Return the value as JSON holds it, so with lists for tuples. One job computes it while others wait.

        The key must hold all that the value depends on, but for pragdiv's source and the main libraries.
        """
        if self.guarded:
            return json.loads(json.dumps(compute()))
        code = code_digest()
        path = self.root / kind / f"{code}-{self.key(key)[:32]}"
        if (value := _read(path)) is None:
            with self.lock(f"{kind}-{path.name}"):
                if (value := _read(path)) is None:
                    value = json.loads(json.dumps(compute()))
                    if code_digest() == code:
                        _write(path, value)
        return value

    def get_parts(
        self, kind: str, parts: Sequence[tuple[Any, Callable[[], Any]]], description: str
    ) -> list[Any]:
        """Return the value of each key, as `get` does. Ranks divide the parts, each taking the next free one.

        A guarded cache keeps the values for the ranks of this launch alone.
        """
        cache, launch = (Cache(self.root), TEAM.token) if self.guarded and TEAM.size > 1 else (self, "")
        keyed = [(self.key(key, launch), compute) for key, compute in parts]
        taken = progress(description, items=keyed, disable=len(keyed) == 1, leave=False, unit="part")
        values = {key: cache.get(kind, key, compute) for key, compute in taken if self.claims(key)}
        # This waits for a part that another rank is computing, and takes over that of one that has died.
        return [values[key] if key in values else cache.get(kind, key, compute) for key, compute in keyed]

    def claims(self, key: Any) -> bool:
        """Return whether this process is the first of its launch to ask for the work under this key."""
        if TEAM.size == 1:
            return True
        (folder := self.root / "claims").mkdir(parents=True, exist_ok=True)
        try:
            (folder / f"{code_digest()}-{self.key(key, TEAM.token)[:32]}").touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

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


def mark_used(path: Path) -> None:
    """Pruning goes by a file's time. A shared cache may hold files that this user cannot touch."""
    with suppress(OSError):
        os.utime(path)


def _read(path: Path) -> Any:
    try:
        stored = path.read_bytes()
    except FileNotFoundError:
        return None
    mark_used(path)
    return json.loads(stored[9:]) if stored[:9] == _checksum(stored[9:]) else None


def _write(path: Path, value: Any) -> None:
    content = json.dumps(value, separators=(",", ":")).encode()
    write_bytes(path, _checksum(content) + content)


def _checksum(content: bytes) -> bytes:
    return b"%08x\n" % zlib.crc32(content)
