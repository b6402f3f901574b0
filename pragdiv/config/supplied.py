"""Objects that a notebook supplies. A config names one by a `_target_`, as it would name a class."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import Any


@dataclass(eq=False)
class Supplied:
    """A user's instance, class or function, for the length of one call of `Lab`."""

    name: str  # as results show it
    source: Any  # as the user gave it
    make: Callable[..., Any]  # takes the node's arguments, and returns the object that runs
    settings: dict[str, Any] = field(default_factory=dict)  # fixed in an instance, and shown in its label
    part_digests: tuple[str, ...] = ()  # of the models that a decoder holds

    def __call__(self, **arguments: Any) -> Any:
        return self.make(**arguments)

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.make)

    @cached_property
    def version(self) -> str:
        from pragdiv.config.state import state_digest  # which imports PyTorch

        return state_digest(self.source)


_TARGETS: ContextVar[Mapping[str, Supplied]] = ContextVar("supplied", default=MappingProxyType({}))


@contextmanager
def supplying(targets: Mapping[str, Supplied]) -> Iterator[None]:
    token = _TARGETS.set(targets)
    try:
        yield
    finally:
        _TARGETS.reset(token)


def supplied(node: Any) -> Supplied | None:
    """Return the object that a node's `_target_` names, if a notebook supplies it."""
    return _TARGETS.get().get(node.get("_target_", "")) if isinstance(node, Mapping) else None


def supplied_in(node: Any) -> list[Supplied]:
    """Return the objects that a node and the nodes within it name."""
    children = node.values() if isinstance(node, Mapping) else ()
    return [*filter(None, [supplied(node)]), *(each for child in children for each in supplied_in(child))]
