"""The causal encoder for time series."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from dagplan.core.errors import InputError, check_range
from dagplan.core.jit import kernel
from dagplan.encoders import Encoding, register_encoder
from dagplan.encoders.factored import Factored
from dagplan.encoders.observation import Layout, Observation
from dagplan.graph.attributes import array
from dagplan.prices.columns import RAW
from dagplan.prices.day_lookahead import PriceLookahead
from dagplan.prices.drift_lookahead import DriftLookahead
from dagplan.prices.replan import padded_rows

LARGEST_INPUT = 6.0  # standard deviations; prices have heavy tails


@register_encoder("series")
class Series(nn.Module):
    """An LSTM runs once over each graph's time steps, and every edge of a step reads the same state.

    A second one runs backwards over the known columns, if there are any. On the price tasks a lookahead plans on
    predicted prices, and the state is a correction to that plan.

    Args:
        layers: Of each LSTM.
        lookahead: Plan on predicted prices, where the graphs allow it.
        correction: The scale of that correction. Profits are so noisy that a larger one needs very many graphs.
    """

    readable: Tensor

    def __init__(
        self, layout: Layout, width: int, layers: int = 1, lookahead: bool = True, correction: float = 0.01
    ) -> None:
        super().__init__()
        check_range(1, 16, layers=layers)
        check_range(0, 100, correction=correction)
        if not layout.schema.step:
            raise InputError("The series encoder needs a time series, and these graphs have none; use the gnn encoder.")
        self.correction = correction
        self.known, self.local = Inputs(layout, known=True), Inputs(layout, known=False)
        plans = lookahead and PriceLookahead.suits(layout)
        self.prices = PriceLookahead(layout, self.known.channels) if plans else None
        inputs = [*self.local.channels, *(["surprise"] if plans else self.known.channels), "time left"]
        self.past = nn.LSTM(len(inputs), width, layers, batch_first=True)
        self.input_channels: dict[str, Sequence[Hashable]] = {"past.weight_ih_l0": inputs}
        inputs = [*inputs, *(("past", i) for i in range(width))]
        self.ahead = None
        if self.known.channels and not plans:
            self.ahead = nn.LSTM(len(self.known.channels) + 1, width, layers, batch_first=True)
            self.input_channels["ahead.weight_ih_l0"] = [*self.known.channels, "time left"]
            inputs += [("ahead", i) for i in range(width)]
        self.drift = DriftLookahead() if lookahead and not plans and DriftLookahead.suits(layout) else None
        self.now = nn.Linear(len(inputs), width + (self.drift is not None))  # the state, then the forecast
        with torch.no_grad():
            self.now.weight[width:], self.now.bias[width:] = 0, 0
        self.choice = nn.Sequential(nn.Linear(sum(layout.tiers[:2]), width), nn.SiLU(), nn.Linear(width, width))
        known, near, _ = layout.tier_channels
        self.input_channels |= {"now.weight": inputs, "choice.0.weight": known + near}
        self.register_buffer("readable", torch.ones(layout.edge_known), persistent=False)
        self.readable[[1 + i for i, name in enumerate(_numbers(layout, "edge", True)) if name.startswith(RAW)]] = 0

    def forward(self, seen: Observation) -> Encoding:
        rows = torch.as_tensor(padded_rows(array(seen.step_ptr)), device=seen.step_ptr.device)
        known, local = self.known(seen.step_known, rows), self.local(seen.step_local, rows)
        plan = None if self.prices is None else self.prices(seen, known, rows)
        left = seen.step_ptr[1:, None] - 1 - rows
        time = (left / seen.step_ptr.diff()[:, None])[..., None]
        inputs = torch.cat([local, known if plan is None else plan.surprise, time], dim=2)
        memories = [self.past(inputs)[0]]
        if self.ahead is not None:
            memories.append(_reversed(self.ahead(_reversed(torch.cat([known, time], dim=2), left))[0], left))
        # In parts, since joining them would have autograd find a gradient for the inputs too.
        weights = self.now.weight.split([part.shape[2] for part in (inputs, *memories)], dim=1)
        states = sum(map(linear, memories, weights[1:]), linear(inputs, weights[0], self.now.bias))
        if plan is not None:
            states = states.tanh() * (self.correction * plan.unit[:, None, None])
            return Encoding(self._by_edge(seen, states), plan.advantage, loss=plan.loss)
        if self.drift is None:
            return Encoding(self._by_edge(seen, states))
        states, forecast = states.split([states.shape[2] - 1, 1], dim=2)
        state = self._by_edge(seen, states.contiguous().tanh())
        advantage, loss = self.drift(seen, forecast[..., 0], rows, state.place)
        state = replace(state, choice=state.choice * self.correction)
        return Encoding(state, advantage, loss=loss)

    def _by_edge(self, seen: Observation, states: Tensor) -> Factored:
        """[E, width] the state [G, T, width] of each edge's step, times an embedding of what the edge does."""
        assert seen.node_step is not None
        copies = len(states) if _alike(seen) else 1
        edges = len(seen.edge_known) // copies
        # Windows mostly share one trellis, and embedding every copy of it would cost more than the LSTM.
        parts = {"edge_known": seen.edge_known[:edges] * self.readable, "edge_local": seen.edge_local[:edges]}
        first = replace(seen, edge_index=seen.edge_index[:, :edges], **parts)  # type: ignore[arg-type]
        source = first.edge_index[0]
        graph = seen.batch[source]
        place = graph * states.shape[1] + seen.node_step[source] - seen.step_ptr[graph]
        choice = self.choice(torch.cat(first.tiers[:2], dim=1))
        return Factored(states.reshape(copies, -1, states.shape[2]), choice, place)


class Inputs(nn.Module):
    """What a network reads of the known or the local step columns: all but the raw ones, and how many are missing."""

    values: Tensor
    flags: Tensor

    def __init__(self, layout: Layout, known: bool) -> None:
        super().__init__()
        numbers = _numbers(layout, "step", known)
        kept = [i for i, name in enumerate(numbers) if not name.startswith(RAW)]
        self.flagged = bool(kept)
        # The channels are the numbers, then a flag for each that is missing, then the categories.
        labels = range(2 * len(numbers), layout.step_known if known else layout.step_local)
        flags = torch.zeros(len(numbers))
        flags[kept] = 1 / max(len(kept), 1)
        self.register_buffer(
            "values", torch.tensor([*kept, *labels, *[0] * self.flagged], dtype=torch.int64), persistent=False
        )
        self.register_buffer("flags", flags)
        given = layout.channels(tensor := "step_known" if known else "step_local")
        self.channels: list[Hashable] = [given[i] for i in (*kept, *labels)]
        self.channels += [(tensor, "missing")] * self.flagged
        self.input_channels = {"flags": given[len(numbers) : labels.start]}

    def forward(self, channels: Tensor, rows: Tensor) -> Tensor:
        """[G, T, width] from `channels` [S, *], laid out by `rows` [G, T]."""
        inputs = channels.gather(1, self.values.expand(len(channels), -1)).clamp_(-LARGEST_INPUT, LARGEST_INPUT)
        if self.flagged:
            inputs[:, -1] = channels[:, len(self.flags) : 2 * len(self.flags)] @ self.flags
        padded = inputs if rows.numel() == len(inputs) else inputs.index_select(0, rows.flatten())
        return padded.unflatten(0, rows.shape)


def _numbers(layout: Layout, level: str, known: bool) -> list[str]:
    """The names of the known or the local columns of numbers, in the order of their channels."""
    columns = layout.schema.columns(level)
    return [c.name for c in columns if c.categories is None and layout.view.knows(level, c.name) == known]


def _alike(seen: Observation) -> bool:
    """Whether the graphs differ in nothing but their series."""
    assert seen.node_step is not None
    count, nodes = len(seen.graph), len(seen.batch)
    if nodes % count or len(seen.edge_known) % count:
        return False
    # Each of these is the graph before's plus a constant.
    parts = [(part, 0) for part in (seen.edge_known, seen.edge_local, seen.node_known, seen.node_local, seen.graph)]
    parts += [(part, nodes // count) for part in seen.edge_index] + [(seen.batch, 1), (seen.step_ptr.diff(), 0)]
    parts.append((seen.node_step, int(seen.step_ptr[1])))
    return all(_repeats(array(part).ravel(), part.numel() // count, shift) for part, shift in parts)


@kernel
def _repeats(values: np.ndarray, period: int, shift: int) -> bool:
    later, step, same = values[period:], values.dtype.type(shift), True
    for i in range(len(later)):
        same &= later[i] == values[i] + step
    return same


def _reversed(values: Tensor, left: Tensor) -> Tensor:
    """[G, T, *] with each graph's own steps back to front; `left` [G, T] counts the steps after each."""
    return values.gather(1, left[..., None].expand_as(values))
