"""How every kernel is compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function, **options: Any) -> Function:
    """Compile on first call. Serial, because numba's thread pool aborts forked DataLoader workers."""
    compiled = numba.njit(nogil=True, error_model="numpy", **options)(function)
    try:  # noqa: SIM105
        compiled.enable_caching()
    except RuntimeError:  # Nowhere is writable: each process compiles for itself.
        pass
    return cast(Function, compiled)


def fused_kernel(function: Function) -> Function:
    """A kernel that may round a multiplication and an addition once, as one instruction."""
    return kernel(function, fastmath={"contract"})


def inlined(function: Function) -> Function:
    """Part of a kernel. It is copied into each call, so a loop over a constant count is unrolled."""
    return kernel(function, inline="always")
