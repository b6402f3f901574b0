"""A disk cache of equally shaped arrays, such as one feature grid per image."""

import io
import json
import math
import time
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, TypeVar

import numpy as np
from more_itertools import chunked, map_reduce

from pragdiv.progress import in_batches
from pragdiv.storage.cache import Cache, mark_used
from pragdiv.storage.files import PARTIAL_SUFFIX, fingerprint, write_bytes
from pragdiv.storage.source import code_digest
from pragdiv.storage.team import PARTS, TEAM

T = TypeVar("T")
SHARD_SECONDS = 30  # the most work that a kill can cost
SHARD_BYTES = 128 * 2**20
ABANDONED_SECONDS = 3600


class RowStore:
    """Rows under string keys, in memory-mapped shards. Each row is computed once, by whichever job is first.

    A shard is `AUTHOR-NAME.npy` with its keys in `AUTHOR-NAME.json`, which is written last. NAME ends in
    their checksum, and AUTHOR is the `Cache.author` that computed it. Another author's rows are used only if
    one of them, computed again, comes out the same within `tolerance`. An edit to pragdiv's source opens a
    new store, unless it `survives_edits`, as the costly ones of pictures do.
    """

    def __init__(
        self, cache: Cache, kind: str, key: Any, survives_edits: bool = False, tolerance: float = 0.001
    ) -> None:
        self._cache, self._tolerance = cache, tolerance
        code = "" if survives_edits else f"{code_digest()}-"
        self.folder = cache.root / kind / f"{code}{cache.key(key)[:32]}"
        self._index: dict[str, list[str]] = {}  # each shard's keys
        self._stamps: dict[str, object] = {}  # of each shard's file when its checksum was verified
        self._places: dict[str, tuple[str, int]] = {}  # each key's shard and row
        self._author, self._agrees = "", dict[str, bool]()

    def missing(self, keys: Sequence[str]) -> list[str]:
        """Return the distinct keys that have no sound row."""
        if any(key not in self._places for key in keys):
            self._scan()
        while unsound := [shard for shard in self._shards_of(keys) if not self._is_sound(shard)]:
            for shard in unsound:
                for suffix in ("json", "npy"):
                    (self.folder / f"{shard}.{suffix}").unlink(missing_ok=True)
                del self._index[shard]
            self._place_again()
        return [key for key in dict.fromkeys(keys) if key not in self._places]

    def fill(
        self,
        keys: Sequence[str],
        inputs: Sequence[T],
        compute: Callable[[list[T]], np.ndarray],
        batch_size: int,
        description: str,
        before: Callable[[list[T]], object] = lambda inputs: None,
    ) -> None:
        """Compute the missing rows from their inputs, which `before` is first given all at once.

        Finished batches are kept if a later one fails.
        """
        input_of = dict(zip(keys, inputs, strict=True))

        def compute_one(key: str) -> np.ndarray:
            before([input_of[key]])
            return compute([input_of[key]])

        def complete(part: Sequence[str], lock: str) -> None:
            with self._cache.lock(f"rows-{self.folder.name}{lock}"):
                if missing := self._missing_after_check(part, compute_one):
                    before(wanted := [input_of[key] for key in missing])
                    self._save_batches(missing, in_batches(wanted, compute, batch_size, description))

        if not (missing := self._missing_after_check(keys, compute_one)):
            return
        self._remove_abandoned()
        if TEAM.size > 1 and (parts := self._agreed_parts(keys, missing, batch_size)):
            before([input_of[key] for part in parts for key in part])
            # First the parts that no other rank has taken, and then whatever those have left undone.
            claimed = (part for part in parts if self._cache.claims([self.folder.name, part]))
            for part in chain(claimed, parts):
                complete(part, f"-{fingerprint(part)[:16]}")
        complete(keys, "")

    def read(self, keys: Sequence[str]) -> np.ndarray:
        """The rows of keys that were filled. Shards are mapped only meanwhile, so memory stays flat."""
        rows = np.empty(0)
        for shard, positions in map_reduce(range(len(keys)), lambda at: self._places[keys[at]][0]).items():
            mapped = np.load(self.folder / f"{shard}.npy", mmap_mode="r")
            if not rows.size:
                rows = np.empty((len(keys), *mapped.shape[1:]), mapped.dtype)
            for position in positions:
                rows[position] = mapped[self._places[keys[position]][1]]
        return rows

    def _agreed_parts(self, keys: Sequence[str], missing: list[str], batch_size: int) -> list[list[str]]:
        """Divide what the first rank to come here found missing, into the batches of a single process."""
        size = batch_size * math.ceil(len(missing) / batch_size / (PARTS * TEAM.size))
        plan = [self.folder.name, list(keys), TEAM.token]
        return Cache(self._cache.root).get("claims", plan, lambda: list(chunked(missing, size)))

    def _save_batches(self, keys: list[str], batches: Iterable[np.ndarray]) -> None:
        done: list[np.ndarray] = []
        saved, saved_at = 0, time.monotonic()
        try:
            for computed in batches:
                done.append(computed)
                if len(done) * done[0].nbytes > SHARD_BYTES or time.monotonic() - saved_at > SHARD_SECONDS:
                    rows, done = np.concatenate(done), []
                    self._save(keys[saved : saved + len(rows)], rows)
                    saved, saved_at = saved + len(rows), time.monotonic()
        finally:
            if done:
                rows = np.concatenate(done)
                self._save(keys[saved : saved + len(rows)], rows)

    def _remove_abandoned(self) -> None:
        """Remove what a killed job was writing. A young file may be another rank's, and still growing."""
        for path in self.folder.glob(f".*{PARTIAL_SUFFIX}"):
            with suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime > ABANDONED_SECONDS:
                    path.unlink()

    def _missing_after_check(
        self, keys: Sequence[str], compute_one: Callable[[str], np.ndarray]
    ) -> list[str]:
        if (author := self._cache.author) != self._author:
            self._author, self._agrees = author, {author: True}
            self._place_again()
        while True:
            missing, shards = self.missing(keys), self._shards_of(keys)
            unchecked = {_author_of(s): key for s, key in shards.items() if _author_of(s) not in self._agrees}
            if not unchecked:
                return missing
            self._agrees |= {other: self._check(other, key, compute_one) for other, key in unchecked.items()}
            if not all(self._agrees[other] for other in unchecked):
                self._place_again()

    def _check(self, other: str, key: str, compute_one: Callable[[str], np.ndarray]) -> bool:
        """Return whether the row that another author stored is the one that would be computed now."""
        note = [self.folder.name, other, self._author]
        if self._cache.read("checks", note):
            return True
        stored, fresh = _numbers(self.read([key])), _numbers(compute_one(key))
        bound = self._tolerance * np.linalg.norm(fresh)
        agrees = stored.shape == fresh.shape and bool(np.linalg.norm(stored - fresh) <= bound)
        if agrees and not self._cache.guarded:
            self._cache.write("checks", note, True)
        return agrees

    def _shards_of(self, keys: Sequence[str]) -> dict[str, str]:
        """Return the shards that hold some of the keys, each with one of those keys."""
        return {self._places[key][0]: key for key in keys if key in self._places}

    def _save(self, keys: list[str], rows: np.ndarray) -> None:
        index, content = json.dumps({"keys": keys}).encode(), io.BytesIO()
        np.save(content, rows)
        checksum = zlib.crc32(content.getbuffer(), zlib.crc32(index))
        shard = f"{self._author}-{fingerprint(keys)[:24]}{checksum:08x}"
        write_bytes(self.folder / f"{shard}.npy", content.getbuffer())
        write_bytes(self.folder / f"{shard}.json", index)
        self._index[shard], self._stamps[shard] = keys, self._stamp(shard)
        self._place(shard)

    def _place(self, shard: str) -> None:
        if self._agrees.get(_author_of(shard), True):
            for row, key in enumerate(self._index[shard]):
                self._places.setdefault(key, (shard, row))

    def _place_again(self) -> None:
        self._places = {}
        for shard in self._index:
            self._place(shard)

    def _scan(self) -> None:
        for path in (path for path in sorted(self.folder.glob("*.json")) if path.stem not in self._index):
            with suppress(OSError, ValueError, KeyError, TypeError):
                self._index[path.stem] = list(json.loads(path.read_bytes())["keys"])
                self._place(path.stem)

    def _stamp(self, shard: str) -> tuple[int, int]:
        status = (self.folder / f"{shard}.npy").stat()
        return status.st_size, status.st_mtime_ns

    def _is_sound(self, shard: str) -> bool:
        """The cache may be damaged, or deleted while a notebook stays open."""
        array, index = self.folder / f"{shard}.npy", self.folder / f"{shard}.json"
        with suppress(FileNotFoundError):
            if self._stamps.get(shard) == (stamp := self._stamp(shard)):
                return True
            checksum = zlib.crc32(index.read_bytes())
            with array.open("rb") as file:
                while chunk := file.read(2**22):
                    checksum = zlib.crc32(chunk, checksum)
            if shard.endswith(f"{checksum:08x}"):
                self._stamps[shard] = stamp
                mark_used(index)
                return True
        return False


def _author_of(shard: str) -> str:
    return shard.partition("-")[0]


def _numbers(rows: np.ndarray) -> np.ndarray:
    """NumPy has no bfloat16, so its bits are stored as int16."""
    return ((rows.astype(np.int32) << 16).view(np.float32) if rows.dtype == np.int16 else rows).astype(float)


def rows_of(
    store: RowStore | dict[str, np.ndarray],
    inputs: Sequence[tuple[str, T]],
    compute: Callable[[list[T]], np.ndarray],
    batch_size: int,
    description: str = "",
) -> np.ndarray:
    """A row for each key with its input, computed unless the store, on disk or in memory, has it."""
    keys, input_of = [key for key, _ in inputs], dict(inputs)
    if isinstance(store, RowStore):
        store.fill(list(input_of), list(input_of.values()), compute, batch_size, description)
        return store.read(keys)
    missing = [key for key in input_of if key not in store]
    batches = in_batches([input_of[key] for key in missing], compute, batch_size)
    store.update(zip(missing, (row for batch in batches for row in batch), strict=True))
    return np.array([store[key] for key in keys])
