"""The one exception that the commands print without a traceback, and the checks that raise it."""

import difflib
import math
from collections.abc import Iterable
from typing import Any


class UserError(Exception):
    """A problem that the user can fix. The message names the cause, the file or key, and the remedy."""


def python_value(value: Any) -> Any:
    """Return a user's NumPy or PyTorch value as Python's number or list, so that it can be checked."""
    return value.tolist() if hasattr(value, "tolist") else value


def check_number(key: str, value: object, low: float, high: float, *, above: bool = False) -> None:
    """`above` leaves out `low` itself."""
    number = value if isinstance(value, int | float) and not isinstance(value, bool) else math.nan
    if not low <= number <= high or (above and number == low):
        span = f"above {low:g} and at most {high:g}" if above else f"from {low:g} to {high:g}"
        raise UserError(f"{key}={value} is out of range. Give a number {span}.")


def check_count(key: str, value: object, low: int, high: int) -> None:
    if not isinstance(value, int) or isinstance(value, bool) or not low <= value <= high:
        raise UserError(f"{key}={value} is out of range. Give a whole number from {low:,} to {high:,}.")


def check_switch(key: str, value: object) -> None:
    if not isinstance(value, bool):
        raise UserError(f"{key}={value} is not a switch. Give true or false.")


def similar(key: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Return the known key that a dotted one is most like, at its first step that matches none."""
    steps, paths = key.split("."), [name.split(".") for name in known]
    for depth, step in enumerate(steps):
        siblings = [path[depth] for path in paths if path[depth:] and path[:depth] == steps[:depth]]
        names = {name.lower(): name for name in siblings}
        if names and step not in names.values():
            alike = difflib.get_close_matches(step.lower(), names, n=1, cutoff=cutoff)
            return ".".join([*steps[:depth], names[alike[0]], *steps[depth + 1 :]]) if alike else None
    return None


def nearest(key: str, known: Iterable[str]) -> str:
    return f"Did you mean {alike}?" if (alike := similar(key, known)) else "Check its spelling."


def require_members(thing: object, base: type, *names: str) -> None:
    """Name all that a user's class has neither written nor set, in one message."""
    kind = type(thing)
    defaults = [name for name in names if hasattr(base, name)]
    inherited = [name for name in defaults if getattr(kind, name, 0) is getattr(base, name)]
    if lacking := [name for name in names if name in inherited or not hasattr(thing, name)]:
        raise UserError(
            f"{kind.__module__}.{kind.__name__} lacks: {', '.join(lacking)}. See docs/extending.md."
        )
