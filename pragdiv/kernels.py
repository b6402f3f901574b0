"""What compiled kernels share. Importing Numba is slow, so only modules named `kernels` import this one."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from zlib import crc32

import numba
import numpy as np
from llvmlite.binding import get_host_cpu_features, get_host_cpu_name
from numba.extending import intrinsic
from numpy import float32, int32
from platformdirs import user_cache_path

ZERO, ONE = float32(0), float32(1)
FARTHEST = float32(87)  # e to its negative is about float32's least normal number
LN_2, LOG2_E = float32(math.log(2)), float32(math.log2(math.e))
EXP_SERIES = tuple(float32(1 / math.factorial(n)) for n in reversed(range(7)))
ATANH_SERIES = tuple(float32(2 / n) for n in (9, 7, 5, 3, 1))
# Numba notices an edit only in a function's own file, and names the code after the function.
EDITION = crc32(Path(__file__).read_bytes())
# A folder for each kind of processor, or a cluster's nodes could overwrite each other's code.
PROCESSOR = f"{get_host_cpu_name()}-{crc32(get_host_cpu_features().flatten().encode()):x}"


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """The machine code is kept on disk, where Numba would otherwise put it inside the package."""
    function.__qualname__ += f"_{EDITION:x}"
    options |= {"nogil": True, "error_model": "numpy"}
    users = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(Path(users or user_cache_path("pragdiv") / "kernels", PROCESSOR))
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no folder can be written
        return numba.njit(**options)(function)
    finally:
        numba.config.CACHE_DIR = users


def _reinterpreted(taken: Any, given: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(given))

    return intrinsic(lambda typing, value: (given(taken), emit))


vectorised = partial(compiled, fastmath=True)  # which assumes finite numbers
parallel = partial(compiled, parallel=True)
bits_of, float_of = _reinterpreted(numba.float32, numba.int32), _reinterpreted(numba.int32, numba.float32)


@vectorised
def exp(x: float32) -> float32:
    """For |x| ≤ FARTHEST. Numba's own is not vectorised."""
    whole = np.floor(x * LOG2_E + float32(0.5))
    rest, series = x - whole * LN_2, ZERO
    for coefficient in EXP_SERIES:
        series = series * rest + coefficient
    return series * float_of(int32(whole) + 127 << 23)


@vectorised
def log(x: float32) -> float32:
    whole = int32(int32(bits_of(x) - bits_of(0.5**0.5)) >> 23)
    rest = float_of(bits_of(x) - (whole << 23))  # from √½ to √2
    ratio, series = (rest - ONE) / (rest + ONE), ZERO
    for coefficient in ATANH_SERIES:
        series = series * (ratio * ratio) + coefficient
    return float32(whole) * LN_2 + series * ratio
