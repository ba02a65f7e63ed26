"""How a loader's workers hand over batches that are bound for another device.

torch gives each tensor new shared memory, and opens a connection to pass it on. A prepared batch has 50 to 150 tensors,
and paging new memory in and out takes six times as long as copying it. So here a batch is one block, which is reused.
"""

import os
import uuid
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from dagplan.data.parcel import ALIGNMENT, Parcel, flattened
from dagplan.graph.dag import DAG

HEADROOM = 1.25  # of a new block, since batches vary in size
FULL = 0  # This byte of a block is set by its worker, and cleared by the trainer once it has copied the batch out.
CONTENTS = slice(ALIGNMENT, None)

_HANDOVERS: WeakValueDictionary[str, Handover] = WeakValueDictionary()


class Handover:
    """A loader's `collate_fn`. Each worker has a copy. If it `pins`, the loader must have `pin_memory`."""

    def __init__(self, pins: bool) -> None:
        self.pins = pins
        self.name = uuid.uuid4().hex
        self.own: dict[int, Tensor] = {}  # a worker's blocks, by number
        self.received: dict[tuple[int, int], Tensor] = {}  # in the trainer, all of them, by process and number
        _HANDOVERS[self.name] = self

    def __call__(self, batch: DAG) -> Delivery | _OpenedOnArrival:
        parcel, contents = flattened(batch)
        number = next((number for number, block in self.own.items() if not block[FULL]), len(self.own))
        new = None
        if number not in self.own or len(self.own[number][CONTENTS]) < parcel.size:
            new = torch.empty(ALIGNMENT + int(HEADROOM * parcel.size), dtype=torch.uint8).share_memory_()
            self.own[number] = new
        block = self.own[number]
        block[FULL] = 1
        for item, values in contents.items():
            item.within(block[CONTENTS]).copy_(values)
        delivery = Delivery(self.name, (os.getpid(), number), new, parcel)
        return delivery if self.pins else _OpenedOnArrival(delivery)


@dataclass
class Delivery:
    """What a worker sends."""

    handover: str
    key: tuple[int, int]
    new_block: Tensor | None  # only the first time that it is used
    parcel: Parcel

    def open(self, pinned: bool = False) -> DAG:
        received = _HANDOVERS[self.handover].received
        if self.new_block is not None:
            received[self.key] = self.new_block
        block = received[self.key]
        contents = block[CONTENTS][: self.parcel.size]
        memory = contents.pin_memory() if pinned else contents.clone()
        block[FULL] = 0
        return self.parcel.read(memory)

    def pin_memory(self) -> DAG:
        """The loader calls this, in a thread of its own."""
        return self.open(pinned=True)


@dataclass
class _OpenedOnArrival:
    """It is unpickled as the batch."""

    delivery: Delivery

    def __reduce__(self) -> tuple[Any, ...]:
        return Delivery.open, (self.delivery,)
