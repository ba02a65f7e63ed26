"""How every kernel is compiled."""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np


def kernel[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    """Compile on first call. Serial, because numba's thread pool aborts forked DataLoader workers."""
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        # $NUMBA_DISABLE_JIT runs kernels as Python, for a debugger. Compiled code overflows without a warning.
        return np.errstate(all="ignore")(function)
    options |= {"nogil": True, "error_model": "numpy"}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # Nowhere is writable: each process compiles for itself.
        return cast(Function, numba.njit(**options)(function))


def fused_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """A kernel that may round a multiplication and an addition once, as one instruction."""
    return kernel(function, fastmath={"contract"})


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Part of a kernel. It is copied into each call, so an argument that is a constant or a function costs nothing."""
    return kernel(function, inline="always")


def fused_part[Function: Callable[..., Any]](function: Function) -> Function:
    """Part of a fused kernel. It is copied into each call after it is compiled, so many calls compile quickly."""
    return kernel(function, fastmath={"contract"}, forceinline=True)
