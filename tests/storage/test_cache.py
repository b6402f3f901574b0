import errno
import os
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pragdiv.errors import UserError
from pragdiv.storage import arrays
from pragdiv.storage.arrays import RowStore
from pragdiv.storage.cache import Cache
from pragdiv.storage.files import atomic_file


def filled(cache, numbers, computed):
    def compute(batch):
        computed.extend(batch)
        return np.array([[number, number**2] for number in batch], dtype=np.float32)

    store, keys = RowStore(cache, "squares", "key"), list(map(str, numbers))
    store.fill(keys, numbers, compute, 3, "Squares")
    return store.read(keys).tolist()


@given(st.lists(st.lists(st.integers(0, 20), min_size=1), min_size=1, max_size=4))
def test_each_row_is_computed_once_and_read_in_any_order(tmp_path_factory, requests):
    cache, computed = Cache(tmp_path_factory.mktemp("rows")), []
    for numbers in requests:
        assert filled(cache, numbers, computed) == [[number, number**2] for number in numbers]
    assert sorted(computed) == sorted({number for numbers in requests for number in numbers})


@pytest.mark.parametrize("suffix", ["npy", "json"])
def test_one_flipped_bit_costs_only_its_shard(cache, monkeypatch, suffix):
    monkeypatch.setattr(arrays, "SHARD_BYTES", 1)
    numbers, computed = list(range(9)), []
    whole = filled(cache, numbers, [])
    damaged = min(cache.root.glob(f"squares/*/*.{suffix}"))
    content = bytearray(damaged.read_bytes())
    content[-5] ^= 1
    damaged.write_bytes(content)
    assert filled(cache, numbers, computed) == whole
    assert len(computed) == 3


def test_a_damaged_value_is_computed_again(cache):
    assert cache.get("kind", ["key"], lambda: [12]) == cache.get("kind", ["key"], lambda: [0]) == [12]
    [path] = cache.root.glob("kind/*")
    path.write_bytes(path.read_bytes().replace(b"[12]", b"[13]"))
    assert cache.get("kind", ["key"], lambda: [12]) == [12]


def test_a_digest_follows_a_change_that_keeps_the_size_and_the_date(cache, tmp_path, monkeypatch):
    monkeypatch.setattr("pragdiv.storage.cache.SETTLED_AFTER_NS", 0)
    (path := tmp_path / "image").write_bytes(b"one")
    before, status = cache.digest(path), path.stat()
    while path.stat().st_ctime_ns == status.st_ctime_ns:
        path.write_bytes(b"two")
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert Cache(cache.root).digest(path) != before


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(OSError(errno.ENOSPC, "No space"), UserError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, failure, raised):
    (path := tmp_path / "file").write_bytes(b"old")
    with pytest.raises(raised), atomic_file(path) as file:
        file.write(b"half")
        raise failure
    assert [(own, own.read_bytes()) for own in tmp_path.iterdir()] == [(path, b"old")]


def test_rows_are_computed_again_if_the_cache_is_deleted_under_an_open_store(cache):
    store = RowStore(cache, "ones", "key")
    for _ in range(2):
        store.fill(["a"], [1], lambda batch: np.array([batch]), 1, "Ones")
        assert store.read(["a"]).tolist() == [[1]]
        shutil.rmtree(cache.root)
