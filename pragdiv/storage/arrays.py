"""A disk cache of equally shaped arrays, such as one feature grid per image."""

import io
import json
import time
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np
from more_itertools import map_reduce

from pragdiv.progress import in_batches
from pragdiv.storage.cache import Cache
from pragdiv.storage.files import PARTIAL_SUFFIX, fingerprint, write_bytes

T = TypeVar("T")
SHARD_SECONDS = 30  # the most work that a kill can cost
SHARD_BYTES = 128 * 2**20


class RowStore:
    """Rows under string keys, in memory-mapped shards. Each row is computed once, by whichever job is first.

    A shard is `NAME.npy` with its keys in `NAME.json`, which is written last. NAME ends in their checksum.
    """

    def __init__(self, cache: Cache, kind: str, key: Any) -> None:
        self._cache = cache
        self.folder = cache.root / kind / cache.key(key)[:32]
        self._places: dict[str, tuple[str, int]] = {}
        self._shards: dict[str, object] = {}  # each with the stamp of its file when it was verified

    def missing(self, keys: Sequence[str]) -> list[str]:
        """The distinct keys that have no sound row."""
        if any(key not in self._places for key in keys):
            self._scan()
        for shard in {self._places[key][0] for key in keys if key in self._places}:
            if self._shards[shard] != self._stamp(shard):
                self._verify(shard)
        return [key for key in dict.fromkeys(keys) if key not in self._places]

    def fill(
        self,
        keys: Sequence[str],
        inputs: Sequence[T],
        compute: Callable[[list[T]], np.ndarray],
        batch_size: int,
        description: str,
    ) -> None:
        """Compute the missing rows from their inputs. Finished batches are kept if a later one fails."""
        if not self.missing(keys):
            return
        input_of = dict(zip(keys, inputs, strict=True))
        with self._cache.lock(f"rows-{self.folder.name}"):
            for abandoned in self.folder.glob(f".*{PARTIAL_SUFFIX}"):
                abandoned.unlink()
            missing = self.missing(keys)
            done: list[np.ndarray] = []
            saved, saved_at = 0, time.monotonic()
            try:
                for computed in in_batches(
                    [input_of[key] for key in missing], compute, batch_size, description
                ):
                    done.append(computed)
                    if (
                        time.monotonic() - saved_at > SHARD_SECONDS
                        or len(done) * done[0].nbytes > SHARD_BYTES
                    ):
                        rows, done = np.concatenate(done), []
                        self._save(missing[saved : saved + len(rows)], rows)
                        saved, saved_at = saved + len(rows), time.monotonic()
            finally:
                if done:
                    rows = np.concatenate(done)
                    self._save(missing[saved : saved + len(rows)], rows)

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

    def _save(self, keys: list[str], rows: np.ndarray) -> None:
        index, content = json.dumps({"keys": keys}).encode(), io.BytesIO()
        np.save(content, rows)
        shard = f"{fingerprint(keys)[:24]}{zlib.crc32(content.getbuffer(), zlib.crc32(index)):08x}"
        write_bytes(self.folder / f"{shard}.npy", content.getbuffer())
        write_bytes(self.folder / f"{shard}.json", index)
        self._register(shard, keys, self._stamp(shard))

    def _register(self, shard: str, keys: list[str], stamp: object) -> None:
        self._shards[shard] = stamp
        for row, key in enumerate(keys):
            self._places.setdefault(key, (shard, row))

    def _stamp(self, shard: str) -> tuple[int, int] | None:
        """The cache may be deleted while a notebook stays open."""
        with suppress(FileNotFoundError):
            return (status := (self.folder / f"{shard}.npy").stat()).st_size, status.st_mtime_ns
        return None

    def _scan(self) -> None:
        for path in (path for path in sorted(self.folder.glob("*.json")) if path.stem not in self._shards):
            with suppress(OSError, ValueError, KeyError, TypeError):
                self._register(path.stem, json.loads(path.read_bytes())["keys"], "unverified")

    def _verify(self, shard: str) -> None:
        array, index = self.folder / f"{shard}.npy", self.folder / f"{shard}.json"
        with suppress(FileNotFoundError), array.open("rb") as file:
            checksum = zlib.crc32(index.read_bytes())
            while chunk := file.read(2**22):
                checksum = zlib.crc32(chunk, checksum)
            if shard.endswith(f"{checksum:08x}"):
                self._shards[shard] = self._stamp(shard)
                return
        index.unlink(missing_ok=True)
        array.unlink(missing_ok=True)
        del self._shards[shard]
        self._places = {key: place for key, place in self._places.items() if place[0] != shard}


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
