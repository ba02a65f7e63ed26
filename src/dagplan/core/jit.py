"""How every kernel is compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile on first call. Serial, because numba's thread pool aborts forked DataLoader workers."""
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    try:  # noqa: SIM105
        compiled.enable_caching()
    except RuntimeError:  # Nowhere is writable: each process compiles for itself.
        pass
    return cast(Function, compiled)
