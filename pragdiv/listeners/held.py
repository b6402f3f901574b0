"""The models that a user's object holds, however deep. None may judge the texts that it has shaped."""

import dis
import gc
import inspect
import site
import sys
import sysconfig
from collections import deque
from collections.abc import Iterator
from functools import lru_cache, partial
from types import CellType, CodeType, MappingProxyType, MethodType, SimpleNamespace
from typing import Any

import torch

from pragdiv.games import Game, Referent
from pragdiv.listeners.base import Listener
from pragdiv.listeners.taking_part import digests_of, first_digest, has_first_digest
from pragdiv.speakers.base import BaseSpeaker

# Other objects of libraries, such as loggers, streams and widgets, lead to every variable of a notebook.
CONTAINERS = (
    dict, list, tuple, set, frozenset, deque, MappingProxyType, SimpleNamespace, torch.nn.Module,
    partial, MethodType, CellType, staticmethod, classmethod, property,
)  # fmt: skip
INSTALLED = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
LISTENER_SIGNATURES = ("referent text", "game text")  # the parameters of a function that can be a listener


def held_listeners(root: Any) -> list[Listener]:
    return [value for value in _within(root) if isinstance(value, Listener)]


def held_digests(root: Any, functions: bool = True) -> tuple[str, ...]:
    """Return the digests of the listeners and speakers within `root`.

    With `functions`, all else counts that has been given as a listener, or that has a listener's parameters.
    """
    digests: list[str] = []
    for value in (root, *_within(root)):
        if isinstance(value, Listener | BaseSpeaker) and value is not root:
            digests += digests_of(value)
        elif functions and (has_first_digest(value) or _is_like_a_listener(value)):
            digests.append(first_digest(value))
    return tuple(sorted(set(filter(None, digests))))


def _within(root: Any) -> Iterator[Any]:
    """Yield all that an object holds, and all that the user's code among that names."""
    seen, waiting, package = {id(root): root}, [root], _module(root).partition(".")[0]
    while waiting:
        for value in filter(gc.is_tracked, _parts(waiting.pop(), package)):
            if id(value) not in seen and not isinstance(value, Game | Referent):
                seen[id(value)] = value
                waiting.append(value)
                yield value


def _parts(value: Any, package: str) -> list[Any]:
    """Return what a value holds directly. The `package` is the user's, even if it is installed."""
    module = _module(value)
    top, file = module.partition(".")[0], getattr(sys.modules.get(module), "__file__", None) or ""
    is_library = top in ("pragdiv", *sys.stdlib_module_names) or (
        top != package and file.startswith(INSTALLED)
    )
    if inspect.isfunction(value):
        named = [] if is_library else _named(value.__code__, value.__globals__)
        return [value.__defaults__, value.__kwdefaults__, value.__closure__, vars(value), *named]
    if inspect.isclass(value):
        return [] if is_library else [*vars(value).values(), *value.__bases__]
    is_part = top == "pragdiv" and not module.startswith("pragdiv.notebook")  # a lab holds its own judge
    if isinstance(value, CONTAINERS) or is_part or not is_library:
        return gc.get_referents(value)
    return [inspect.getattr_static(value, name, None) for name in ("__wrapped__", "func")]


def _named(code: CodeType, variables: dict[str, Any]) -> list[Any]:
    """Return the globals that some code reads or imports, also in inner functions and as `module.name`."""
    steps = list(dis.get_instructions(code))
    found = [variables.get(step.argval) for step in steps if step.opname == "LOAD_GLOBAL"]
    found += [sys.modules.get(step.argval) for step in steps if step.opname == "IMPORT_NAME"]
    found += [vars(module).get(name) for module in filter(inspect.ismodule, found) for name in code.co_names]
    return found + [
        each for inner in filter(inspect.iscode, code.co_consts) for each in _named(inner, variables)
    ]


def _module(value: Any) -> str:
    return str((value if inspect.isfunction(value) or inspect.isclass(value) else type(value)).__module__)


def _is_like_a_listener(value: Any) -> bool:
    """Return whether a function, or a method of an object, has a listener's parameters."""
    if not inspect.isfunction(value):
        return _has_listening_method(type(value))  # type: ignore[arg-type]
    code = getattr(inspect.unwrap(value), "__code__", value.__code__)
    return any({*form.split()} <= {*code.co_varnames[: code.co_argcount]} for form in LISTENER_SIGNATURES)


@lru_cache
def _has_listening_method(kind: type) -> bool:
    members = (member for base in kind.__mro__ for member in vars(base).values())
    return any(map(_is_like_a_listener, filter(inspect.isfunction, members)))
