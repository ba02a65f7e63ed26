"""A batch laid out in one stretch of memory, with all the tensors and arrays that are attached to it."""

import io
import math
import pickle
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dagplan.graph.dag import DAG

ALIGNMENT = 64  # bytes


class Item(NamedTuple):
    """Where a tensor or an array lies."""

    start: int  # in bytes
    dtype: torch.dtype
    shape: tuple[int, ...]
    is_tensor: bool

    def within(self, memory: Tensor) -> Tensor:
        """It shares the storage, so a copy in flight holds on to that. A view would share the version as well."""
        offset = (memory.storage_offset() + self.start) // self.dtype.itemsize
        values = torch.empty(0, dtype=self.dtype)
        return values.set_(memory.untyped_storage(), offset, self.shape)  # type: ignore[call-overload]


class Parcel(NamedTuple):
    """All of a batch but the numbers."""

    skeleton: bytes  # the batch, pickled with a position in `items` for each tensor and array
    items: list[Item]
    size: int  # of the memory, in bytes

    def read(self, memory: Tensor) -> DAG:
        """The batch, which goes on using `memory`."""
        contents = []
        for item in self.items:
            values = item.within(memory)
            contents.append(values if item.is_tensor else values.numpy())
        return _Unpacker(io.BytesIO(self.skeleton), contents).load()


def flattened(batch: DAG) -> tuple[Parcel, dict[Item, Tensor]]:
    """The parcel, and the contents to write. A tensor and an array that are the same memory stay so."""
    skeleton = io.BytesIO()
    packer = _Packer(skeleton)
    packer.dump(batch)

    items = []
    contents = {}
    starts: dict[tuple[int, int], int] = {}  # by address and size
    size = 0
    for found in packer.found:
        values = _contiguous(found)
        span = (values.data_ptr(), values.nbytes)
        item = Item(starts.get(span, size), values.dtype, tuple(values.shape), torch.is_tensor(found))
        items.append(item)
        if span not in starts:
            starts[span] = size
            contents[item] = values
            size += math.ceil(values.nbytes / ALIGNMENT) * ALIGNMENT
    return Parcel(skeleton.getvalue(), items, size), contents


class _Packer(pickle.Pickler):
    """Leaves tensors and arrays of numbers out, and lists them in `found`."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.found: list[Tensor | np.ndarray] = []
        self.positions: dict[int, int] = {}

    def persistent_id(self, value: Any) -> int | None:
        is_array = type(value) is np.ndarray and value.dtype.kind in "bif"
        if not (is_array or type(value) is Tensor):
            return None
        if id(value) not in self.positions:
            self.positions[id(value)] = len(self.found)
            self.found.append(value)
        return self.positions[id(value)]


class _Unpacker(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, contents: list[Tensor | np.ndarray]) -> None:
        super().__init__(file)
        self.contents = contents

    def persistent_load(self, position: int) -> Tensor | np.ndarray:
        return self.contents[position]


def _contiguous(values: Tensor | np.ndarray) -> Tensor:
    if isinstance(values, Tensor):
        return values.detach().contiguous()
    return torch.from_numpy(np.require(values, requirements=["C", "W"]))
