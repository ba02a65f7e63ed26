"""Reusing the memory of a large job.

glibc hands every block of over 32 MB back to the system as it is freed, and each page of the next one then faults. On
a graph of a million edges that takes twice as long as the arithmetic. Other C libraries are left as they are.
"""

import ctypes
import mmap
import platform

LARGE_EDGES = 120_000  # An ordinary batch has fewer.
EDGE_BYTES = 6000  # about the most that a training step takes

# The parameters of mallopt(3)
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
M_MMAP_MAX = -4

_keeping = False


def make_room_for_batch(edges: int) -> None:
    """Before it goes through a network."""
    if edges > LARGE_EDGES:
        keep_freed_memory(edges * EDGE_BYTES)


def keep_freed_memory(expected_bytes: int) -> None:
    """From now until `release_freed_memory`."""
    global _keeping
    if not _keeping and platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, -1)
        _use_huge_pages(libc, expected_bytes)
        _keeping = True


def _use_huge_pages(libc: ctypes.CDLL, size: int) -> None:
    """For the next `size` bytes of the heap, so that they fault 2 MB at a time. None is taken until it is used."""
    libc.valloc.restype = ctypes.c_void_p
    block = ctypes.c_void_p(libc.valloc(ctypes.c_size_t(size)))
    if block:
        libc.madvise(block, ctypes.c_size_t(size), mmap.MADV_HUGEPAGE)
        libc.free(block)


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
