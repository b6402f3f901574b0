"""Pickles of plain values, read without running the code that a pickle may name."""

import pickle
from collections import defaultdict
from pathlib import Path
from typing import Any

CONTAINERS = {
    ("collections", "defaultdict"): defaultdict,
    ("builtins", "dict"): dict,
    ("builtins", "list"): list,
}


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in CONTAINERS:
            raise pickle.UnpicklingError(
                f"it names the class {module}.{name}, and loading that could run code"
            )
        return CONTAINERS[module, name]


def read_pickle(path: Path) -> Any:
    with path.open("rb") as file:
        # Python 2's strings are bytes, which its users filled with UTF-8.
        return _PlainUnpickler(file, encoding="utf-8", errors="replace").load()
