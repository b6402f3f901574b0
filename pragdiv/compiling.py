"""How kernels are compiled. Importing Numba is slow, so only modules named `kernels` import this one."""

from collections.abc import Callable
from typing import Any

import numba


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """Numba keeps the machine code on disk, for each kind of processor."""
    options |= {"nogil": True, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # neither the package nor the home folder can be written
        return numba.njit(**options)(function)
