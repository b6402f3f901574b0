"""Building what a config names, and keeping it for the next session."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from hydra.utils import get_object

from pragdiv.errors import UserError, nearest

T = TypeVar("T")

# And 16 of each lighter kind.
KEPT = {"speaker": 1, "imagined speaker": 1, "encoder": 1, "listener": 4, "data": 4}


class Memory:
    """What the sessions of one command or one Lab share: the last used of each kind, under `Cache.key`."""

    def __init__(self, for_command: bool = False) -> None:
        self.for_command = for_command  # unlike a notebook, a command keeps the code that it began with
        self._kept: dict[str, dict[str, Any]] = defaultdict(dict)
        self._pictures: dict[str, str] = {}

    def get(self, kind: str, key: str, make: Callable[[], T]) -> T:
        kept = self._kept[kind]
        kept[key] = kept.pop(key) if key in kept else make()
        while len(kept) > KEPT.get(kind, 16):
            del kept[next(iter(kept))]
        return kept[key]

    def notice_pictures(self, digests: Mapping[str, str]) -> None:
        """A user's class may remember a picture by its path, so none is kept once a picture has changed."""
        if any(self._pictures.get(path, digest) != digest for path, digest in digests.items()):
            for kind in ("speaker", "listener", "metric"):
                self._kept[kind].clear()
        self._pictures |= digests


def build(node: Mapping[str, Any], **offered: Any) -> Any:
    """Each target also gets those of `offered` that it has a parameter for, such as `runtime` or `cache`.

    Unlike Hydra's `instantiate`, this interprets no value, so text from a checkpoint stays text.
    """
    target, name = classes(node)[0], node["_target_"]
    if inspect.isabstract(target):
        lacking = ", ".join(sorted(target.__abstractmethods__))
        raise UserError(f"{name} lacks: {lacking}. See docs/extending.md.")
    signature = inspect.signature(target)
    arguments = {k: build(v, **offered) if is_node(v) else v for k, v in node.items() if k != "_target_"}
    arguments |= {key: value for key, value in offered.items() if key in signature.parameters}
    try:
        signature.bind(**arguments)
    except TypeError as error:
        unknown = [key for key in arguments if key not in signature.parameters]
        hint = f" {nearest(unknown[0], signature.parameters)}" if unknown else ""
        raise UserError(f"The config does not fit {name}: {error}.{hint}") from error
    return target(**arguments)


def takes(node: Mapping[str, Any], parameter: str) -> bool:
    return any(parameter in inspect.signature(target).parameters for target in classes(node))


def is_node(value: object) -> bool:
    return isinstance(value, Mapping) and "_target_" in value


def classes(node: Any) -> list[Any]:
    """What each `_target_` in a node names, the outermost first."""
    try:
        own = [get_object(node["_target_"])] if is_node(node) else []
    except ImportError as error:
        name, cause = node["_target_"], str(error).splitlines()[0]
        raise UserError(f"Cannot import {name} ({cause}). Check the name and PYTHONPATH.") from error
    children = node.values() if isinstance(node, Mapping) else ()
    return own + [target for child in children for target in classes(child)]
