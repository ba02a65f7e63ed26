"""Reusing the memory of a large graph's activations.

glibc hands every block of over 32 MB back to the system as it is freed, and each page of the next one then faults. On
a graph of a million edges that takes twice as long as the arithmetic. Other C libraries are left as they are.
"""

import ctypes
import platform

LARGE_EDGES = 120_000  # An ordinary batch has fewer.

# The parameters of mallopt(3)
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
M_MMAP_MAX = -4

_keeping = False


def keep_freed_memory(edges: int) -> None:
    """From now until `release_freed_memory`, if a batch of this many edges is about to go through a network."""
    global _keeping
    if edges > LARGE_EDGES and not _keeping and platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, -1)
        _keeping = True


def release_freed_memory() -> None:
    """Go back to the settings at which glibc arrives by itself, once it has met large blocks."""
    global _keeping
    if _keeping:
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 65536)
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(M_TRIM_THRESHOLD, 64 << 20)
        libc.malloc_trim(0)
        _keeping = False
