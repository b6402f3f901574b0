"""Which listeners are asked while texts are written or paid for. None of them may judge those texts."""

import inspect
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import wraps
from typing import Any, TypeVar

from pragdiv.config.state import state_digest

T = TypeVar("T")

# The open watches. They are no context variable, since a user's code may ask from a thread of its own.
_watches: dict[object, set[str]] = {}
# By the id of an object, for as long as it lives.
_asked: dict[int, set[str]] = {}
_first_digests: dict[int, str] = {}


@contextmanager
def watching(asker: object = None) -> Iterator[set[str]]:
    """Yield a set that fills with the digests of the listeners that are asked within the block.

    What an `asker` has asked before counts again, since it may have kept the answers.
    """
    _watches[token := object()] = asked = set() if asker is None else _for_life(_asked, asker, set)
    try:
        yield asked
    finally:
        del _watches[token]
        note(tuple(asked))


def note(digests: Iterable[str]) -> None:
    """Tell every open watch that these models are taking part."""
    known = set(filter(None, digests))
    for asked in list(_watches.values()):
        asked |= known


def watched(method: Callable[..., T]) -> Callable[..., T]:
    """Return a listener's method, such that `watching` sees its calls."""

    @wraps(method)
    def asked(listener: Any, /, *arguments: Any, **options: Any) -> T:
        with _answering(listener):  # apart, or the variables that it names would enter the class's hash
            return method(listener, *arguments, **options)

    vars(asked)["is_watched"] = True
    return asked


def _answering(listener: Any) -> AbstractContextManager[object]:
    its_own = _asked.get(id(listener))
    if any(watch is not its_own for watch in list(_watches.values())):  # a first digest can be costly
        note(digests_of(listener))
    return watching(listener)


def digests_of(model: Any) -> tuple[str, ...]:
    """Return the digests of a listener or a speaker, of its parts, and of the listeners that it has asked."""
    return (digest_of(model), *model.part_digests, *sorted(_asked.get(id(model), ())))


def digest_of(model: Any) -> str:
    return getattr(model, "digest", None) or first_digest(model)


def first_digest(model: Any) -> str:
    """Return the hash of a model as it was first seen. So a guide is known again as a listener."""
    owner = model.__self__ if inspect.ismethod(model) else model
    return _for_life(_first_digests, owner, lambda: state_digest(owner))


def has_first_digest(model: Any) -> bool:
    return id(model) in _first_digests


def _for_life(store: dict[int, T], owner: object, make: Callable[[], T]) -> T:
    if id(owner) in store:
        return store[id(owner)]
    value = make()
    with suppress(TypeError):  # nothing is kept for what takes no weak reference
        weakref.finalize(owner, store.pop, id(owner), None)
        store[id(owner)] = value
    return value
