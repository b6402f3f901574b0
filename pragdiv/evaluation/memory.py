"""What the cells of one command, or the calls of one Lab, share: loaded data sets and models."""

import logging
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from cachetools import LRUCache

from pragdiv.games import Game
from pragdiv.progress import collected_notices, say_once
from pragdiv.storage.cache import Cache

T = TypeVar("T")

KEPT = {"speaker": 1, "imagined speaker": 1, "encoder": 1, "listener": 4, "data": 4}
KEPT_OF_OTHER_KINDS = 16


class Memory:
    """The objects of each kind that were used last. `in_notebook` guards every cache, as `Cache` explains."""

    def __init__(self, in_notebook: bool = False) -> None:
        self.in_notebook = in_notebook
        # What a notebook's present call brings: games in place of the split's, and a function for `by=`.
        self.games: Sequence[Game] = ()
        self.properties: Mapping[str, Callable[[Game], object]] = {}
        self.unfinished: set[Path] | None = None  # in a sweep, the folders that keep its texts until it ends
        self._kept: dict[str, LRUCache[Hashable, Any]] = {}
        self._caches: dict[tuple[Path, bool], Cache] = {}

    def cache(self, root: Path, guarded: bool = False) -> Cache:
        key = root, guarded or self.in_notebook
        return self._caches.setdefault(key, Cache(*key))

    def get(self, kind: str, key: Hashable, make: Callable[[], T]) -> T:
        """Return the object, and repeat the warnings that making it gave."""
        kept = self._kept.setdefault(kind, LRUCache(KEPT.get(kind, KEPT_OF_OTHER_KINDS)))
        if key not in kept:
            with collected_notices() as notices:
                kept[key] = make(), notices
            return kept[key][0]
        value, notices = kept[key]
        for notice in notices:
            say_once(logging.getLogger("pragdiv"), notice, logging.WARNING)
        return value

    def renew(self) -> None:
        """Forget all that a user's classes made and did not vouch for, before a notebook's next call."""
        for cache in self._caches.values():
            cache.renew()
        for kept in self._kept.values():
            for key in [key for key, (value, _) in kept.items() if not getattr(value, "is_vouched", True)]:
                del kept[key]
