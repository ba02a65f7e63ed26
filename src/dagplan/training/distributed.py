"""Sharing results between DDP processes."""

from typing import Any

import torch.distributed as dist


def gather[T](value: T) -> list[T]:
    """Every process's `value`, in rank order. All of them must call this."""
    if not (dist.is_available() and dist.is_initialized()):
        return [value]
    values: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values
