"""Two of torch's layers, in forms that are quicker on a CPU. They have the same weights and the same results."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional

from dagplan.core.exponential import tanh
from dagplan.core.jit import fused_kernel
from dagplan.graph.attributes import array

HALF = np.float32(0.5)
ONE = np.float32(1)


class NarrowLinear(nn.Linear):
    """For a few inputs. With the weights stored by input, its backward pass takes a fifth of the time."""

    def forward(self, inputs: Tensor) -> Tensor:
        return functional.linear(inputs, self.weight.T.contiguous().T, self.bias)


def silu(values: Tensor) -> Tensor:
    """x sigmoid(x). In training its slope is found in the same pass."""
    compiled = type(values) is Tensor and values.is_cpu and values.dtype == torch.float32
    if compiled and values.requires_grad:
        return _SiLU.apply(values.contiguous())
    return functional.silu(values)


class SiLU(nn.Module):
    def forward(self, values: Tensor) -> Tensor:
        return silu(values)


class _SiLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        result = torch.empty_like(values)
        slope = torch.empty_like(values)
        _silu_and_slope(array(values).ravel(), array(result).ravel(), array(slope).ravel())
        ctx.save_for_backward(slope)
        return result

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        (slope,) = ctx.saved_tensors
        return grad * slope


@fused_kernel
def _silu_and_slope(values: np.ndarray, result: np.ndarray, slope: np.ndarray) -> None:
    for i in range(len(values)):
        x = values[i]
        sigmoid = HALF * tanh(HALF * x) + HALF
        result[i] = x * sigmoid
        slope[i] = sigmoid * (ONE + x * (ONE - sigmoid))
