import errno
import os
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pragdiv.commands.tools import main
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


def rows(cache, factor, numbers, computed, **options):
    def compute(batch):
        computed.extend(batch)
        return np.array([[factor * number] for number in batch], dtype=np.float32)

    store, keys = RowStore(cache, "multiples", "key", **options), list(map(str, numbers))
    store.fill(keys, numbers, compute, 3, "Multiples")
    return store.read(keys).ravel().tolist()


@given(st.lists(st.tuples(st.sampled_from([1, 2]), st.lists(st.integers(1, 9), min_size=1)), max_size=6))
def test_rows_of_changed_code_never_reach_a_job_whose_code_differs(tmp_path_factory, jobs):
    root = tmp_path_factory.mktemp("rows")
    for factor, numbers in jobs:
        cache = Cache(root, guarded=factor != 1)
        assert rows(cache, factor, numbers, []) == [factor * number for number in numbers]


def edit_source(monkeypatch, digest):
    monkeypatch.setattr("pragdiv.storage.source.SOURCE_DIGEST", digest)


def test_pictures_outlive_an_edit_after_one_check_and_other_values_do_not(cache, monkeypatch):
    numbers, computed = list(range(1, 9)), []
    rows(cache, 1, numbers, [], survives_edits=True), rows(cache, 1, numbers, [])
    assert cache.get("kind", "key", lambda: 1) == 1
    edit_source(monkeypatch, "edited")
    for _ in range(2):
        assert rows(cache, 1, numbers, computed, survives_edits=True) == numbers and len(computed) == 1
    assert rows(cache, 1, numbers, computed) == numbers and len(computed) == 9
    assert cache.get("kind", "key", lambda: 2) == 2
    edit_source(monkeypatch, "edited so that it matters")
    assert rows(cache, 3, numbers, [], survives_edits=True) == [3 * number for number in numbers]


def test_a_guarded_cache_neither_reads_nor_keeps_a_value(cache):
    guarded = Cache(cache.root, guarded=True)
    assert [
        each.get("kind", "key", lambda n=n: n) for n, each in enumerate([guarded, cache, guarded, cache])
    ] == [0, 1, 2, 1]


def test_a_key_follows_the_content_of_a_path_and_takes_no_code(cache, tmp_path):
    (file := tmp_path / "folder/file").parent.mkdir()
    keys = set()
    for content in ("one", "two"):
        file.write_text(content)
        keys |= {cache.key(file), cache.key([file.parent])}
    assert len(keys) == 4
    with pytest.raises(TypeError, match="plain values"):
        cache.key(len)


def test_pruning_deletes_what_other_code_keyed_or_nobody_used_and_nothing_else(cache, monkeypatch, capsys):
    cache.get("texts", "old", lambda: 0), rows(cache, 1, [1, 2], [], survives_edits=True)
    edit_source(monkeypatch, "edited")
    cache.get("texts", "new", lambda: 1), cache.get("texts", "idle", lambda: 2)
    (notes := cache.root / "texts/notes.txt").write_text("mine")
    for path in cache.root.rglob("*"):
        os.utime(path, (0, 0))
    cache.get("texts", "new", lambda: 9), rows(cache, 1, [1], [], survives_edits=True)
    before = set(cache.root.rglob("*"))
    main(["cache", "--cache-root", str(cache.root)])
    assert set(cache.root.rglob("*")) == before and "multiples" in capsys.readouterr().out
    main(["cache", "--cache-root", str(cache.root), "--prune"])
    assert len(list(cache.root.glob("texts/*"))) == 2 and notes.exists()
    computed = []
    assert rows(cache, 1, [1, 2], computed, survives_edits=True) == [1, 2] and not computed
    assert [cache.get("texts", key, lambda: 9) for key in ("new", "idle")] == [1, 9]
    main(["cache", "--cache-root", str(cache.root), "--prune", "--days", "0"])
    assert not list(cache.root.glob("multiples/*"))
