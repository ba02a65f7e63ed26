"""Watches every access that a kernel makes in Triton's interpreter, for the faults that its results would not show.

The interpreter runs a block as one thread, and the blocks in turn. On a GPU, two accesses have no order if no barrier
lies between them, or if they come from different blocks. They may then share an address only if both read or both add.
"""

from collections import defaultdict

import numpy as np
import torch
from torch.utils._pytree import tree_leaves
from triton.runtime.interpreter import interpreter_builder

from dagplan.sweeps.kernels import launch


class Launch:
    def __init__(self, arguments):
        tensors = [each for each in tree_leaves(arguments) if torch.is_tensor(each)]
        assert all(each.is_contiguous() for each in tensors)
        self.spans = [(each.data_ptr(), each.data_ptr() + each.nbytes) for each in tensors]
        self.by_block = defaultdict(lambda: defaultdict(set))  # the addresses, by kind of access
        self.since_barrier = defaultdict(lambda: defaultdict(set))

    def access(self, kind, pointers, mask):
        addresses = pointers.data[np.broadcast_to(mask.data, pointers.data.shape).astype(bool)].tolist()
        if not addresses:
            return
        low, high = min(addresses), max(addresses)
        assert any(start <= low and high < stop for start, stop in self.spans), f"a {kind} out of bounds"
        distinct = set(addresses)
        assert kind != "write" or len(distinct) == len(addresses), "a race within one write"
        block = interpreter_builder.grid_idx
        check(kind, distinct, self.since_barrier[block], "with no barrier between")
        self.since_barrier[block][kind] |= distinct
        self.by_block[block][kind] |= distinct

    def barrier(self):
        self.since_barrier[interpreter_builder.grid_idx].clear()

    def check_blocks(self):
        earlier = defaultdict(set)
        for accesses in self.by_block.values():
            for kind, addresses in accesses.items():
                check(kind, addresses, earlier, "in two blocks")
            for kind, addresses in accesses.items():
                earlier[kind] |= addresses


def check(kind, addresses, earlier, where):
    for other, taken in earlier.items():
        if kind != other or kind == "write":
            assert addresses.isdisjoint(taken), f"a race: {other} and {kind} {where}"


def watch(patch):
    """From now on, a launch fails if it races or goes out of bounds."""
    current = []
    run = launch.run

    def watched_run(kernel, grid, *arguments, **options):
        current[:] = [Launch(arguments)]
        run(kernel, grid, *arguments, **options)
        current[0].check_blocks()

    def note(name, kind, pointers, mask):
        """`pointers` and `mask` are positions among the arguments of the interpreter's method."""
        method = getattr(interpreter_builder, name)

        def noted(*arguments):
            current[0].access(kind, arguments[pointers], arguments[mask])
            return method(*arguments)

        patch.setattr(interpreter_builder, name, noted)

    note("create_masked_load", "read", 0, 1)
    note("create_masked_store", "write", 0, 2)
    note("create_atomic_rmw", "add", 1, 3)
    patch.setattr(interpreter_builder, "create_barrier", lambda: current[0].barrier())
    patch.setattr(launch, "run", watched_run)
