"""Progress bars that stay quiet for short steps and sparse in log files."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress(
    description: str, total: float | None = None, items: Iterable[Any] | None = None, **options: Any
) -> "tqdm[Any]":
    terminal = sys.stderr.isatty()
    interval = 0.2 if terminal else 30
    defaults = {"delay": 1 if terminal else 5, "mininterval": interval, "maxinterval": 60, "smoothing": 0.05}
    return tqdm(items, desc=description, total=total, dynamic_ncols=True, **(defaults | options))
