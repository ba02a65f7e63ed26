"""numpy's counterparts of torch's operations, for `replay`. One that is not listed is left to torch."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx
from torch.nn import functional

from dagplan import sweeps
from dagplan.core import replan
from dagplan.core.jit import kernel
from dagplan.core.recurrences import Topology
from dagplan.sweeps.cpu import soft_advantages

Operation = Callable[..., Any]


def on_numpy(operation: Operation | str) -> Operation:
    """`operation` is one of Python's operators, a function, or the name of a method of tensors."""
    if operation in OPERATIONS:
        return OPERATIONS[operation]
    if callable(operation) and operation.__module__ in ("_operator", "builtins"):
        return operation
    function = getattr(Tensor, operation) if isinstance(operation, str) else operation

    def through_torch(*args: Any, **kwargs: Any) -> Any:
        result = function(*fx.node.map_aggregate(args, _to_tensor), **fx.node.map_aggregate(kwargs, _to_tensor))
        return fx.node.map_aggregate(result, _to_array)

    return through_torch


def _to_tensor(value: Any) -> Any:
    return torch.as_tensor(value) if isinstance(value, np.ndarray | np.generic) else value


def _to_array(value: Any) -> Any:
    return value.numpy() if isinstance(value, Tensor) else value


def _linear(values: np.ndarray, weight: np.ndarray, bias: np.ndarray | None = None) -> np.ndarray:
    result = values.dot(weight.T)
    if bias is not None:
        result += bias
    return result


def _silu(values: np.ndarray, inplace: bool = False) -> np.ndarray:
    result = np.exp(-values)
    result += 1
    return np.divide(values, result, out=result)


def _cat(parts: Sequence[np.ndarray], dim: int = 0) -> np.ndarray:
    return np.concatenate(parts, dim)


def _stack(parts: Sequence[np.ndarray], dim: int = 0) -> np.ndarray:
    if dim == 0 or parts[0].ndim == 1:  # `np.stack` takes several times as long.
        return np.array(parts).swapaxes(0, dim)
    return np.stack(parts, dim)


def _to(values: np.ndarray, dtype: Any) -> np.ndarray:
    """`dtype` is torch's, or that of another array."""
    return values.astype(str(dtype).removeprefix("torch.") if isinstance(dtype, torch.dtype) else dtype, copy=False)


def _index_add(total: np.ndarray, dim: int, index: np.ndarray, values: np.ndarray) -> np.ndarray:
    if dim == 0 and total.ndim == 2:
        _add_rows(total, index, values)
    else:
        np.add.at(total.swapaxes(0, dim), index, values.swapaxes(0, dim))
    return total


@kernel
def _add_rows(total: np.ndarray, index: np.ndarray, values: np.ndarray) -> None:
    for row in range(len(index)):
        own = total[index[row]]
        for column in range(len(own)):
            own[column] += values[row, column]


def _soft_plan(reward: np.ndarray, topology: Topology) -> tuple[np.ndarray, np.ndarray]:
    value, advantage, _ = soft_advantages(reward.astype(np.float64), topology)
    return value.astype(reward.dtype), advantage.astype(reward.dtype)


def _soft_replan(tiers: np.ndarray, topology: Topology, horizon: int, most: int) -> np.ndarray:
    exact = tiers.astype(np.float64, order="C")
    horizon = min(horizon, len(topology.target))
    values, _ = replan.soft_replan(topology.offsets, topology.target, exact, horizon, most, np.empty(0))
    return values.astype(tiers.dtype)


OPERATIONS: dict[Operation | str, Operation] = {
    functional.linear: _linear,
    functional.silu: _silu,
    torch.cat: _cat,
    torch.stack: _stack,
    sweeps.soft_plan: _soft_plan,
    sweeps.soft_replan: _soft_replan,
    "abs": operator.abs,
    "add": operator.add,
    "asinh": lambda values: np.arcsinh(values),
    "contiguous": lambda values: values,
    "copysign": lambda values, signs: np.copysign(values, signs),
    "detach": lambda values: values,
    "exp": lambda values: np.exp(values),
    "float": lambda values: values.astype(np.float32, copy=False),
    "index_add_": _index_add,
    "index_select": lambda values, dim, index: values.take(index, dim),
    "log1p": lambda values: np.log1p(values),
    "minimum": lambda values, others: np.minimum(values, others),
    "mul": operator.mul,
    "new_ones": lambda like, *shape: np.ones(shape, like.dtype),
    "new_zeros": lambda like, *shape: np.zeros(shape, like.dtype),
    "reshape": lambda values, *shape: values.reshape(shape),
    "squeeze": lambda values, dim: values.squeeze(dim),
    "sum": lambda values, dim: values.sum(dim),
    "to": _to,
}
