"""Between tensors on any device and the arrays that kernels take.

Types are widened and narrowed on the CPU, since some devices, such as Apple's MPS, have no float64.
"""

import numpy as np
import torch
from torch import Tensor

from dagplan.core.errors import InputError
from dagplan.graph.attributes import array


def check_per_edge(name: str, values: Tensor, edges: int) -> None:
    if values.shape != (edges,) or not values.is_floating_point():
        raise InputError(
            f"{name} must be {edges} floats, one for each column of edge_index, "
            f"not {values.dtype} of shape {list(values.shape)}."
        )


def doubles(values: Tensor) -> np.ndarray:
    """A float64 copy, which a later change to the tensor does not reach."""
    return np.array(array(values), dtype=np.float64, order="C")


def tensor_like(values: np.ndarray | Tensor, like: Tensor) -> Tensor:
    """On the device of `like`, and in its type or float32, whichever is wider."""
    return torch.as_tensor(values).to(_wide_type(like)).to(like.device)


def at_least_float32(values: Tensor) -> Tensor:
    return values.to(_wide_type(values))


def _wide_type(values: Tensor) -> torch.dtype:
    return torch.promote_types(values.dtype, torch.float32)
