"""torch's LSTM, with a compiled recurrence for narrow ones on the CPU, where torch's own is slow.

    i, f, g, o = the four parts of  W x(t) + b + U h(t-1)
    c(t) = sigmoid(f) c(t-1) + sigmoid(i) tanh(g)
    h(t) = sigmoid(o) tanh(c(t))

The kernels take the width as the length of a tuple, `units`, so that it is a constant and their short loops unroll.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.functional import linear

from dagplan.core.exponential import tanh
from dagplan.core.jit import fused_kernel
from dagplan.graph.attributes import array

WIDEST = 32
ONE = np.float32(1)
HALF = np.float32(0.5)


def remember(lstm: nn.LSTM, inputs: Tensor) -> Tensor:
    """[G, T, width] the last layer's states for `inputs` [G, T, *], from zero ones."""
    ordinary = inputs.is_cpu and inputs.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if not ordinary or lstm.hidden_size > WIDEST:
        return lstm(inputs)[0]
    states = inputs
    for from_input, from_state, input_bias, state_bias in lstm.all_weights:
        states = _Layer.apply(states, from_input, from_state, input_bias + state_bias)
    return states


class _Layer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, from_input: Tensor, from_state: Tensor, bias: Tensor) -> Tensor:
        """h [G, T, width], from x [G, T, *], W, U [4 width, width] and b."""
        ctx.units = (0,) * from_state.shape[1]
        ctx.gates = array(linear(inputs, from_input))
        found, ctx.cells = _forward(ctx.gates, array(from_state).T.flatten(), array(bias), ctx.units)
        states = torch.from_numpy(found)
        ctx.save_for_backward(inputs, from_input, from_state, states)
        return states

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, by_state: Tensor) -> tuple[Tensor | None, ...]:
        inputs, from_input, from_state, states = ctx.saved_tensors
        found = _backward(array(by_state.contiguous()), array(from_state).flatten(), ctx.cells, ctx.gates, ctx.units)
        by_gate, by_bias = map(torch.from_numpy, found)
        by_input = by_gate @ from_input if ctx.needs_input_grad[0] else None
        rows = by_gate.flatten(0, 1)
        by_from_input = inputs.flatten(0, 1).T @ rows
        by_gate[:, 0] = 0  # A first step follows no state.
        by_from_state = states.flatten(0, 1)[:-1].T @ rows[1:]
        return by_input, by_from_input.T, by_from_state.T, by_bias


@fused_kernel
def _forward(gates: np.ndarray, weight: np.ndarray, bias: np.ndarray, units: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    """h and c [G, T, width]. `gates` [G, T, 4 width] come as W x and leave activated. `weight` is U.T, flat."""
    width = len(units)
    graphs, steps, _ = gates.shape
    states = np.empty((graphs, steps, width), dtype=np.float32)
    cells = np.empty_like(states)
    stretch = np.full(4 * width, HALF)  # so that one loop serves all four parts
    stretch[2 * width : 3 * width] = ONE
    for graph in range(graphs):
        state = np.zeros(width, dtype=np.float32)
        cell = np.zeros(width, dtype=np.float32)
        for t in range(steps):
            gate = gates[graph, t]
            for j in range(4 * width):
                total = gate[j] + bias[j]
                for k in range(width):
                    total += state[k] * weight[k * 4 * width + j]
                gate[j] = total
            for j in range(4 * width):  # sigmoid(x) = tanh(x / 2) / 2 + 1 / 2
                gate[j] = stretch[j] * tanh(stretch[j] * gate[j]) + (ONE - stretch[j])
            for k in range(width):
                cell[k] = gate[width + k] * cell[k] + gate[k] * gate[2 * width + k]
                state[k] = gate[3 * width + k] * tanh(cell[k])
                cells[graph, t, k] = cell[k]
                states[graph, t, k] = state[k]
    return states, cells


@fused_kernel
def _backward(
    by_state: np.ndarray, weight: np.ndarray, cells: np.ndarray, gates: np.ndarray, units: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """The gradients by W x [G, T, 4 width] and by b, from `by_state` [G, T, width], that by h. `weight` is U, flat."""
    width = len(units)
    graphs, steps, _ = gates.shape
    by_driven = np.empty_like(gates)
    by_bias = np.zeros(4 * width, dtype=np.float32)
    nothing = np.zeros(width, dtype=np.float32)
    for graph in range(graphs):
        via_state = np.zeros(width, dtype=np.float32)  # the gradient that later steps pass back
        via_cell = np.zeros(width, dtype=np.float32)
        for t in range(steps - 1, -1, -1):
            gate = gates[graph, t]
            by_gate = by_driven[graph, t]
            cell = cells[graph, t]
            cell_before = cells[graph, t - 1] if t else nothing
            direct = by_state[graph, t]
            for k in range(width):
                i = gate[k]
                f = gate[width + k]
                g = gate[2 * width + k]
                o = gate[3 * width + k]
                squashed = tanh(cell[k])
                by_h = direct[k] + via_state[k]
                by_c = via_cell[k] + by_h * o * (ONE - squashed * squashed)
                by_gate[k] = by_c * g * i * (ONE - i)
                by_gate[width + k] = by_c * cell_before[k] * f * (ONE - f)
                by_gate[2 * width + k] = by_c * i * (ONE - g * g)
                by_gate[3 * width + k] = by_h * squashed * o * (ONE - o)
                via_cell[k] = by_c * f
                via_state[k] = 0
            for part in range(4):
                for k in range(width):
                    total = via_state[k]
                    for j in range(width):
                        total += by_gate[part * width + j] * weight[(part * width + j) * width + k]
                    via_state[k] = total
            for j in range(4 * width):
                by_bias[j] += by_gate[j]
    return by_driven, by_bias
