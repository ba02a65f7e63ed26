"""Moving tensors to a device, so that the CPU can go on reading them.

Reading a tensor back makes the CPU wait for all the device's work. So a tensor that `move` made remembers its original,
which stands in for it for as long as neither is changed in place.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

# Types of device
WITHOUT_FLOAT64 = {"mps"}
QUEUE_COPIES = {"cuda"}  # A copy to these joins their queue of work, if it comes from pinned memory.

_ORIGINALS = WeakIdKeyDictionary()  # by moved tensor: its original, and the versions of both


def send(values: Tensor, device: torch.device) -> Tensor:
    """`values` on `device`, in float32 if it has no float64. A copy to CUDA does not wait for the device."""
    if values.dtype is torch.float64 and device.type in WITHOUT_FLOAT64:
        values = values.float()
    if values.is_cpu and device.type in QUEUE_COPIES:
        return values.contiguous().pin_memory().to(device, non_blocking=True)
    return values.to(device)


def move(values: Tensor, device: torch.device) -> Tensor:
    """`send`, and remember the original. Moving back gives that again."""
    if device.type == "cpu" and not values.requires_grad and not values.is_cpu:
        return on_cpu(values)
    moved = send(values, device)
    if values.is_cpu and not moved.is_cpu and not (values.is_inference() or moved.is_inference()):
        _ORIGINALS[moved] = (values, version(values), version(moved))
    return moved


def original(moved: Tensor) -> Tensor | None:
    """What `move` made this tensor from, if they still hold the same."""
    if moved not in _ORIGINALS:
        return None
    values, *versions = _ORIGINALS[moved]
    if versions != [version(values), version(moved)]:
        return None
    return values


def on_cpu(values: Tensor) -> Tensor:
    """The original if there is one, and otherwise a copy, with no gradient."""
    kept = original(values)
    if kept is None:
        return values.detach().cpu()
    return kept


def version(values: Tensor) -> int:
    """Autograd's count of changes in place. torch has no public name for it; tests/graph/test_moving.py checks it."""
    return values._version


class Snapshot:
    """Tells whether some named tensors are still the same, wherever they have been moved."""

    def __init__(self, named: Mapping[str, Any]) -> None:
        self.tensors = _tensors_in(named)
        self.versions = {name: version(values) for name, values in self.tensors.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        return Snapshot, (self.tensors,)  # Versions start again in another process.

    def matches(self, named: Mapping[str, Any]) -> bool:
        now = _tensors_in(named)
        if now.keys() != self.tensors.keys():
            return False
        for name, values in self.tensors.items():
            same = now[name] is values or original(now[name]) is values
            if not same or version(values) != self.versions[name]:
                return False
        return True


def _tensors_in(named: Mapping[str, Any]) -> dict[str, Tensor]:
    return {name: values for name, values in named.items() if isinstance(values, Tensor)}
