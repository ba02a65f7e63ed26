"""The causal encoder for time series."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from dagplan.core.errors import InputError, check_range
from dagplan.core.jit import kernel
from dagplan.encoders import Encoding
from dagplan.encoders.factored import Factored
from dagplan.encoders.lstm import remember
from dagplan.encoders.observation import Channel, Layout, Observation
from dagplan.graph.attributes import array

LARGEST_INPUT = 6.0  # standard deviations; series have heavy tails


class Series(nn.Module):
    """An LSTM runs once over each graph's time steps, and every edge of a step reads the same state.

    A second one runs backwards over the known columns, if there are any. A task's subclass may add a lookahead, which
    plans on a forecast of the series. The state is then a correction to that plan.

    Args:
        layers: Of each LSTM.
        lookahead: Plan on a forecast, if the task has a lookahead.
        correction: The scale of the correction to a plan. Where rewards are noisy, a larger one needs very many graphs.
    """

    readable: Tensor  # [edge_known] 0 for the channel of a raw column, and 1 for the others

    def __init__(
        self, layout: Layout, width: int, layers: int = 1, lookahead: bool = True, correction: float = 0.01
    ) -> None:
        super().__init__()
        check_range(1, 16, layers=layers)
        check_range(0, 100, correction=correction)
        if not layout.schema.step:
            raise InputError("The series encoder needs a time series, and these graphs have none; use the gnn encoder.")
        self.width = width
        self.layers = layers
        self.lookahead = lookahead
        self.correction = correction
        self.input_channels: dict[str, Sequence[Hashable]] = {}
        self.known = Inputs(layout, "step_known")
        self.local = Inputs(layout, "step_local")
        self.build(layout)

    def build(self, layout: Layout) -> None:
        """Make the layers. A subclass makes its own here too."""
        self.build_memory(self.known.channels, backwards=True)
        self.build_states(layout)

    def build_memory(self, context: Sequence[Hashable], backwards: bool) -> None:
        """The LSTMs. One reads the local columns and `context`; with `backwards`, another reads `context` alone."""
        inputs = [*self.local.channels, *context, "time left"]
        self.past = nn.LSTM(len(inputs), self.width, self.layers, batch_first=True)
        self.input_channels["past.weight_ih_l0"] = inputs
        remembered = [("past", i) for i in range(self.width)]
        self.ahead = None
        if backwards and context:
            self.ahead = nn.LSTM(len(context) + 1, self.width, self.layers, batch_first=True)
            self.input_channels["ahead.weight_ih_l0"] = [*context, "time left"]
            remembered += [("ahead", i) for i in range(self.width)]
        self.input_channels["now.weight"] = [*inputs, *remembered]

    def build_states(self, layout: Layout, forecasts: int = 0) -> None:
        """The layers for a step's state and for what an edge does. `forecasts` outputs follow the state, from zero."""
        self.now = nn.Linear(len(self.input_channels["now.weight"]), self.width + forecasts)
        nn.init.zeros_(self.now.weight[self.width :])
        nn.init.zeros_(self.now.bias[self.width :])

        known, near, _ = layout.tier_channels
        self.choice = nn.Sequential(
            nn.Linear(len(known) + len(near), self.width), nn.SiLU(), nn.Linear(self.width, self.width)
        )
        self.input_channels["choice.0.weight"] = known + near
        raw = _raw_names(layout, "edge")
        readable = [float(channel.column not in raw) for channel in layout.channels("edge_known")]
        self.register_buffer("readable", torch.tensor(readable), persistent=False)

    def forward(self, seen: Observation) -> Encoding:
        rows = padded_rows(seen.step_ptr)
        states = self.step_states(seen, rows, self.known(seen.step_known, rows))
        return Encoding(self.edge_states(seen, states))

    def step_states(self, seen: Observation, rows: Tensor, context: Tensor) -> Tensor:
        """[G, T, width + forecasts], from `context` [G, T, *] and the local columns, laid out by `rows` [G, T]."""
        steps_left = seen.step_ptr[1:, None] - 1 - rows
        time_left = (steps_left / seen.step_ptr.diff()[:, None])[..., None]
        inputs = torch.cat([self.local(seen.step_local, rows), context, time_left], dim=2)
        memories = [remember(self.past, inputs)]
        if self.ahead is not None:
            backwards = _reversed(torch.cat([context, time_left], dim=2), steps_left)
            memories.append(_reversed(remember(self.ahead, backwards), steps_left))

        # In parts, since joining them would have autograd find a gradient for the inputs too.
        weights = self.now.weight.split([part.shape[2] for part in (inputs, *memories)], dim=1)
        states = linear(inputs, weights[0], self.now.bias)
        for memory, weight in zip(memories, weights[1:], strict=True):
            states = states + linear(memory, weight)
        return states

    def edge_states(self, seen: Observation, states: Tensor) -> Factored:
        """[E, width] the state [G, T, width] of each edge's step, times an embedding of what the edge does."""
        assert seen.node_step is not None
        # Windows mostly share one trellis, and embedding every copy of it would cost more than the LSTM.
        copies = len(states) if _alike(seen) else 1
        edges = len(seen.edge_known) // copies
        shape = replace(
            seen,
            edge_index=seen.edge_index[:, :edges],
            edge_known=seen.edge_known[:edges] * self.readable,
            edge_local=seen.edge_local[:edges],
        )
        known, near, _ = shape.tiers
        choice = self.choice(torch.cat([known, near], dim=1))

        source = shape.edge_index[0]
        graph = seen.batch[source]
        place = graph * states.shape[1] + seen.node_step[source] - seen.step_ptr[graph]
        return Factored(states.reshape(copies, -1, states.shape[2]), choice, place)


class Inputs(nn.Module):
    """What a network reads of "step_known" or "step_local": all but the raw columns, and the share that is missing."""

    flags: Tensor  # [columns of numbers] the weight of each one's flag in the share that is missing

    def __init__(self, layout: Layout, tensor: str) -> None:
        super().__init__()
        given = layout.channels(tensor)
        raw = _raw_names(layout, "step")
        flags = [channel for channel in given if channel.part == Channel.MISSING]
        positions = [i for i, c in enumerate(given) if c.part != Channel.MISSING and c.column not in raw]
        counted = torch.tensor([float(flag.column not in raw) for flag in flags])

        self.runs = _runs(positions)  # Slices are copied several times quicker than single columns.
        self.channels: list[Hashable] = [given[i] for i in positions]
        self.flagged = bool(counted.any())
        if self.flagged:
            self.channels.append((tensor, "missing"))
        self.register_buffer("flags", counted / counted.sum().clamp(min=1))
        self.input_channels = {"flags": flags}

    def forward(self, channels: Tensor, rows: Tensor) -> Tensor:
        """[G, T, inputs] from `channels` [S, *], laid out by `rows` [G, T]."""
        parts = [channels[:, :0], *(channels[:, run] for run in self.runs)]
        if self.flagged:
            # The flags follow the values, one for each.
            parts.append(channels[:, len(self.flags) : 2 * len(self.flags)] @ self.flags[:, None])
        inputs = torch.cat(parts, dim=1).clamp_(-LARGEST_INPUT, LARGEST_INPUT)
        if rows.numel() > len(inputs):
            inputs = inputs.index_select(0, rows.flatten())
        return inputs.unflatten(0, rows.shape)


def padded_rows(step_ptr: Tensor) -> Tensor:
    """[G, T] the rows of each graph's time steps, its last repeated to the length of the longest."""
    steps = torch.arange(np.diff(array(step_ptr)).max(), device=step_ptr.device)
    return torch.minimum(step_ptr[:-1, None] + steps, step_ptr[1:, None] - 1)


def _runs(positions: Sequence[int]) -> list[slice]:
    """Rising positions as the fewest slices."""
    taken = set(positions)
    starts = [at for at in positions if at - 1 not in taken]
    stops = [at + 1 for at in positions if at + 1 not in taken]
    return list(map(slice, starts, stops, strict=False))


def _raw_names(layout: Layout, level: str) -> set[str]:
    return {column.name for column in layout.schema.columns(level) if column.raw}


def _alike(seen: Observation) -> bool:
    """Whether the graphs differ in nothing but their series."""
    assert seen.node_step is not None
    count = len(seen.graph)
    if len(seen.batch) % count or len(seen.edge_known) % count:
        return False

    def repeats(values: Tensor | np.ndarray, shift: int = 0) -> bool:
        flat = array(values).ravel()
        return _repeats(flat, len(flat) // count, shift)

    step_ptr = array(seen.step_ptr)
    features = (seen.edge_known, seen.edge_local, seen.node_known, seen.node_local, seen.graph)
    return (
        all(repeats(values) for values in features)
        and all(repeats(ends, len(seen.batch) // count) for ends in array(seen.edge_index))
        and repeats(seen.batch, 1)
        and repeats(np.diff(step_ptr))
        and repeats(seen.node_step, int(step_ptr[1]))
    )


@kernel
def _repeats(values: np.ndarray, period: int, shift: int) -> bool:
    """Whether each value is that of `period` places before, plus `shift`."""
    later = values[period:]
    step = values.dtype.type(shift)
    same = True
    for i in range(len(later)):
        same &= later[i] == values[i] + step
    return same


def _reversed(values: Tensor, steps_left: Tensor) -> Tensor:
    """[G, T, *] with each graph's own steps back to front; `steps_left` [G, T] counts the steps after each."""
    return values.gather(1, steps_left[..., None].expand_as(values))
