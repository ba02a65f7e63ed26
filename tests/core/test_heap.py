import platform
import resource

import numpy as np
import pytest

from dagplan.core import heap


def faults_of_a_second_block():
    size = 80 << 20
    for _ in range(2):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        block = bytearray(size)
        np.frombuffer(block, np.uint8)[::4096] = 1
        del block
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_a_large_block_is_reused():
    heap.make_room_for_batch(heap.LARGE_EDGES + 1)
    try:
        assert faults_of_a_second_block() < 20
    finally:
        heap.release_freed_memory()
