"""Building the objects that a config names, and telling pragdiv's classes from a user's."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from hydra.utils import get_object

from pragdiv.config.supplied import Supplied, supplied
from pragdiv.errors import UserError, nearest


def build(node: Mapping[str, Any], **offered: Any) -> Any:
    """Build a node. Each target also gets those of `offered` that it has a parameter for, such as `runtime`.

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


def builds_a(node: Mapping[str, Any], kind: type) -> bool:
    target = classes(node)[0]
    return isinstance(target, type) and issubclass(target, kind)


def classes(node: Any) -> list[Any]:
    """Return what each `_target_` in a node names, the outermost first."""
    try:
        outer = [supplied(node) or get_object(node["_target_"])] if is_node(node) else []
    except ImportError as error:
        name, cause = node["_target_"], str(error).splitlines()[0]
        raise UserError(f"Cannot import {name} ({cause}). Check the name and PYTHONPATH.") from error
    children = node.values() if isinstance(node, Mapping) else ()
    return outer + [target for child in children for target in classes(child)]


def is_built_in(target: Any) -> bool:
    """Return whether a class or function is pragdiv's. A class with a replaced method is not."""
    if isinstance(target, Supplied):  # which a notebook may have changed, whatever its class
        return False
    target = getattr(target, "__self__", target)  # a class method may be inherited by a user's class
    methods = [m for name, m in vars(target).items() if inspect.isfunction(m) and not name.startswith("__")]
    return all(str(part.__module__).partition(".")[0] == "pragdiv" for part in (target, *methods))


def users_classes(node: Any) -> list[Any]:
    return [target for target in classes(node) if not is_built_in(target)]


def vouched_digests(node: Mapping[str, Any], built: Any) -> list[str] | None:
    """Return the `digest` of each user's object in what `node` built, or None if one of them gives none.

    By giving a digest, a class promises that this changes whenever its results would.
    """
    if given := supplied(node):  # a function carries its digest as an attribute
        digest = getattr(built, "digest", None) or getattr(given.source, "digest", None)
        return [str(digest)] if digest else None
    digests: list[Any] = []
    if not is_built_in(classes(node)[0]):
        # A digest that a built-in model sets for its subclass covers the weights alone, and promises nothing.
        models = [base.__module__.split(".") for base in type(built).__mro__]
        inherits = any(
            m[:2] in (["pragdiv", "speakers"], ["pragdiv", "listeners"]) and m[2] != "base" for m in models
        )
        gives_one = hasattr(type(built), "digest") or not inherits
        digests.append(getattr(built, "digest", None) if gives_one else None)
    for key, child in node.items():
        if is_node(child):
            inner = vouched_digests(child, getattr(built, key, None))
            digests += [None] if inner is None else inner
    return list(map(str, digests)) if all(digests) else None


def source_files(target: Any) -> list[Path]:
    """Return the files that define a user's class and its bases. A notebook's class has none."""
    if isinstance(target, Supplied):
        source = target.source
        target = source if inspect.isclass(source) or inspect.isfunction(source) else type(source)
    target = getattr(target, "__self__", target)
    parts = (part for part in getattr(target, "__mro__", [target]) if not is_built_in(part))
    names = (getattr(inspect.getmodule(part), "__file__", None) for part in parts)
    return [Path(name) for name in names if name]


def named_files(setting: Any) -> list[Path]:
    """Return the files and folders that the texts in a setting name."""
    if isinstance(setting, Mapping | list | tuple):
        members = setting.values() if isinstance(setting, Mapping) else setting
        return [path for member in members for path in named_files(member)]
    with suppress(OSError, ValueError, RuntimeError):  # what is too long or odd to be a path names none
        if isinstance(setting, str) and setting.strip("./~") and Path(setting).expanduser().exists():
            return [Path(setting).expanduser()]
    return []
