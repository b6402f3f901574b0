"""Ranks are threads here, each with its own objects, which share only the cache's folder."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

from pragdiv.storage.arrays import RowStore
from pragdiv.storage.cache import Cache
from pragdiv.storage.team import TEAM, part_size


@pytest.fixture
def team(monkeypatch):
    monkeypatch.setattr(TEAM, "size", 3)
    monkeypatch.setattr(TEAM, "token", "launch")


def on_ranks(work):
    with ThreadPoolExecutor(TEAM.size) as pool:
        return list(pool.map(work, range(TEAM.size)))


@pytest.mark.parametrize("guarded", [False, True])
def test_ranks_compute_each_part_once_and_all_get_every_value(team, tmp_path, guarded):
    computed = []

    def square(number):
        computed.append(number)
        time.sleep(0.01)
        return number**2

    def work(rank):
        parts = [(number, partial(square, number)) for number in range(12)]
        return Cache(tmp_path, guarded).get_parts("squares", parts, "Squaring")

    assert on_ranks(work) == [[number**2 for number in range(12)]] * 3
    assert sorted(computed) == list(range(12))


def test_what_a_users_code_gave_serves_no_later_launch(team, tmp_path, monkeypatch):
    assert Cache(tmp_path, guarded=True).get_parts("texts", [("key", lambda: "old")], "") == ["old"]
    monkeypatch.setattr(TEAM, "token", "next launch")
    assert Cache(tmp_path, guarded=True).get_parts("texts", [("key", lambda: "new")], "") == ["new"]
    monkeypatch.setattr(TEAM, "size", 1)
    assert Cache(tmp_path).get_parts("texts", [("key", lambda: "ours")], "") == ["ours"]


def test_the_part_of_a_rank_that_died_is_taken_over_and_its_others_are_kept(team, tmp_path):
    def die():
        raise MemoryError

    with pytest.raises(MemoryError):
        Cache(tmp_path).get_parts("texts", [(0, lambda: "first"), (1, die), (2, die)], "")
    parts = [(number, lambda: "second") for number in range(3)]
    assert Cache(tmp_path).get_parts("texts", parts, "") == ["first", "second", "second"]


@pytest.mark.parametrize("guarded", [False, True])
def test_ranks_fill_a_store_in_the_batches_of_one_process(team, tmp_path, monkeypatch, guarded):
    numbers, batches = list(range(50)), []
    keys = list(map(str, numbers))

    def compute(batch):
        batches.append(batch)
        time.sleep(0.01)
        return np.array(batch, float)[:, None]

    def work(rank):
        store = RowStore(Cache(tmp_path, guarded), "rows", "key")
        store.fill(keys, numbers, compute, 4, "")
        return store.read(keys)[:, 0].tolist()

    assert on_ranks(work) == [numbers] * 3
    whole = sorted(batch for batch in batches if len(batch) > 1 or not guarded)  # a check takes one row
    assert whole == [numbers[first : first + 4] for first in range(0, 50, 4)]


@pytest.mark.parametrize(("count", "size"), [(40, 63), (1000, 63), (5000, 313), (40_000, 1000)])
def test_parts_are_many_but_never_tiny(count, size):
    assert part_size(count, 1000) == size
