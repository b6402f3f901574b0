"""Messages that a sweep would otherwise repeat for every cell."""

import logging
from collections.abc import Iterable
from functools import cache
from itertools import islice


@cache
def say_once(logger: logging.Logger, message: str, level: int = logging.INFO) -> None:
    logger.log(level, message)


def examples(values: Iterable[object], count: int = 3) -> str:
    first = [str(value) for value in islice(values, count + 1)]
    return ", ".join(first[:count]) + (", …" if len(first) > count else "")
