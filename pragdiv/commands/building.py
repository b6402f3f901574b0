"""From `_target_` nodes to objects, each built once per process."""

import inspect
import json
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from hydra.utils import get_object

from pragdiv.errors import UserError

T = TypeVar("T")
Node = dict[str, Any]

KEPT_OF_A_KIND = 4
_kept: dict[str, dict[str, Any]] = defaultdict(dict)


def build(node: Mapping[str, Any], **offered: Any) -> Any:
    """Each target also gets those of `offered` that it has a parameter for, such as `runtime` or `cache`.

    Unlike Hydra's `instantiate`, this interprets no value, so text from a checkpoint stays text.
    """
    try:
        target = get_object(node["_target_"])
    except ImportError as error:
        cause = str(error).splitlines()[0]
        raise UserError(
            f"Cannot import {node['_target_']} ({cause}). Check the name and PYTHONPATH."
        ) from error
    signature = inspect.signature(target)
    arguments = {
        key: build(value, **offered) if is_node(value) else value
        for key, value in node.items()
        if key != "_target_"
    }
    arguments |= {key: value for key, value in offered.items() if key in signature.parameters}
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise UserError(f"The config does not fit {node['_target_']}: {error}.") from error
    return target(**arguments)


def is_node(value: object) -> bool:
    return isinstance(value, Mapping) and "_target_" in value


def targets(node: Any) -> list[str]:
    own = [node["_target_"]] if is_node(node) else []
    children = node.values() if isinstance(node, Mapping) else ()
    return own + [target for child in children for target in targets(child)]


def once(kind: str, key: Any, make: Callable[[], T], keep: int = KEPT_OF_A_KIND) -> T:
    """Keeps the most recently used of each kind, so that a sweep loads nothing twice."""
    kept, name = _kept[kind], json.dumps(key, sort_keys=True, default=str)
    kept[name] = kept.pop(name) if name in kept else make()
    while len(kept) > keep:
        del kept[next(iter(kept))]
    return kept[name]


def forget() -> None:
    _kept.clear()
