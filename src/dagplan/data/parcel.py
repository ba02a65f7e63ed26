"""A batch on its way from a loader's worker to another device.

torch hands over each tensor in shared memory of its own, by a connection of its own, and a prepared batch has dozens.
"""

import io
import pickle
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dagplan.graph.dag import DAG, STAYING

ALIGNMENT = 64  # bytes

Span = tuple[int, int]  # the address and the size of some memory


class Item(NamedTuple):
    """Where a tensor or an array lies in a parcel."""

    start: int  # in bytes
    dtype: torch.dtype
    shape: tuple[int, ...]
    is_tensor: bool


class Parcel:
    """All the tensors and arrays of a batch in one block of memory, with those that will move to the device first."""

    def __init__(self, batch: DAG) -> None:
        skeleton = io.BytesIO()
        packer = _Packer(skeleton)
        packer.dump(batch)
        self.skeleton = skeleton.getvalue()

        contents = [_contiguous(values) for values in packer.found]
        staying = {id(values) for key, values in batch.to_dict().items() if key in STAYING}
        moving = [torch.is_tensor(values) and id(values) not in staying for values in packer.found]
        starts: dict[Span, int] = {}  # A tensor and an array that share their memory go on sharing it.
        self.moving_bytes = _place([each for each, moves in zip(contents, moving, strict=True) if moves], starts, 0)
        self.memory = torch.empty(_place(contents, starts, self.moving_bytes), dtype=torch.uint8)

        self.items = []
        unwritten = set(starts)
        for given, values in zip(packer.found, contents, strict=True):
            span = _span(values)
            item = Item(starts[span], values.dtype, tuple(values.shape), torch.is_tensor(given))
            self.items.append(item)
            if span in unwritten:
                unwritten.remove(span)
                _tensor_at(self.memory, item).copy_(values)

    def open(self, pinned: bool = False) -> DAG:
        front = self.memory[: self.moving_bytes]
        if pinned:
            front = front.pin_memory()
        contents = []
        for item in self.items:
            values = _tensor_at(front if item.start < self.moving_bytes else self.memory, item)
            contents.append(values if item.is_tensor else values.numpy())
        return _Unpacker(io.BytesIO(self.skeleton), contents).load()

    def pin_memory(self) -> DAG:
        """A loader that pins its batches calls this, in a thread of its own."""
        return self.open(pinned=True)


class OpenedOnArrival:
    """A parcel for a loader that does not pin. It is unpickled as the batch."""

    def __init__(self, batch: DAG) -> None:
        self.parcel = Parcel(batch)

    def __reduce__(self) -> tuple[Any, ...]:
        return Parcel.open, (self.parcel,)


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


def _span(values: Tensor) -> Span:
    return values.data_ptr(), values.nbytes


def _place(contents: list[Tensor], starts: dict[Span, int], end: int) -> int:
    """Give a start to those that have none, from `end` on. Returns the new end."""
    for values in contents:
        if _span(values) not in starts:
            starts[_span(values)] = end
            end += -(-values.nbytes // ALIGNMENT) * ALIGNMENT
    return end


def _tensor_at(memory: Tensor, item: Item) -> Tensor:
    """It has the storage of `memory`, so that a copy in flight holds on to that. A view would share its version too."""
    storage = memory.untyped_storage()
    return torch.empty(0, dtype=item.dtype).set_(storage, item.start // item.dtype.itemsize, item.shape)
