"""The one exception that the commands print without a traceback, and the checks that raise it."""

import math


class UserError(Exception):
    """A problem that the user can fix. The message names the cause, the file or key, and the remedy."""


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
