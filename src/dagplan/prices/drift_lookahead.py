"""The encoder for trading and execution: forecast the price's next change, and plan on how that forecast moves."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import huber_loss

from dagplan.core.errors import InputError
from dagplan.encoders import Encoding
from dagplan.encoders.observation import Layout, Observation
from dagplan.encoders.regression import Examples
from dagplan.encoders.series import Series, padded_rows
from dagplan.graph.attributes import array
from dagplan.prices.columns import BOUGHT, CHANGE, COST, HELD
from dagplan.prices.drift import Shape, advantages, prospects
from dagplan.prices.drift_outlook import Belief, expected_profit
from dagplan.sweeps.backend import has_kernels
from dagplan.sweeps.levels import levels_of

GAIN = 0.2  # of the forecast, since prices are mostly noise
# The unit of the advantages, in usual changes. With a larger one the policy is soft, and the correction learns to make
# up for choices that argmax decoding never makes.
EDGE = 0.01
PACE = 4.0  # of the forecast's two statistics, which must keep up with it as it learns
LEAST_SPREAD = 0.003  # of a forecast, in usual changes
STEADY_DRIFT = 0.02  # in usual changes
SHORTEST_MEMORY = 0.01  # steps
LONGEST_MEMORY = 100.0
LARGEST_CHANGE = 6.0  # in usual changes; a larger one teaches no more


class Drift(Series):
    """Beside each step's state the LSTM gives a forecast, on which the lookahead plans."""

    def build(self, layout: Layout) -> None:
        if not self.lookahead:
            return super().build(layout)
        if not {BOUGHT, HELD, CHANGE, COST} <= set(layout.schema.names):
            raise InputError("The drift encoder plans for trading and execution, and these graphs are of neither.")
        self.build_memory(self.known.channels, backwards=True)
        self.drift = DriftLookahead()
        self.build_states(layout, forecasts=1)

    def prime(self, examples: Examples) -> None:
        """Where the lots must be bought anyway, leaning on a steady drift costs nothing, so the forecast starts at it.

        Where one may sell too, the forecast starts at 0, and so does not trade.
        """
        if not self.lookahead or any((seen.raw["edge", BOUGHT] < 0).any() for seen, _ in examples):
            return
        changes = torch.cat([seen.raw["step", CHANGE] for seen, _ in examples])
        drift = changes.clamp(-LARGEST_CHANGE, LARGEST_CHANGE).nanmean().item()
        if abs(drift) > STEADY_DRIFT:
            self.now.bias[self.width] = drift / GAIN
            self.drift.log_memory.fill_(math.log(LONGEST_MEMORY) / PACE)

    def forward(self, seen: Observation) -> Encoding:
        if not self.lookahead:
            return super().forward(seen)
        rows = padded_rows(seen.step_ptr)
        outputs = self.step_states(seen, rows, self.known(seen.step_known, rows))
        states, forecast = outputs.split([self.width, 1], dim=2)
        forecast = GAIN * forecast[..., 0].float()
        state = self.edge_states(seen, states.contiguous().tanh())

        def to_go(node: int) -> np.ndarray | None:
            return expected_profit(seen, self.drift.belief(seen, forecast, state.place), node)

        return Encoding(
            replace(state, choice=state.choice * self.correction),
            self.drift(seen, forecast, rows, state.place),
            loss=self.drift.loss(seen, forecast, rows),
            to_go=to_go,
        )


class DriftLookahead(nn.Module):
    """For graphs where what is held gains the price's change.

    A forecast is [G, T], in usual changes, and is laid out by `rows` [G, T]. The module learns two things about it: its
    spread, and its memory in steps.
    """

    def __init__(self) -> None:
        super().__init__()
        self.log_spread = nn.Parameter(torch.tensor(math.log(0.05) / PACE))
        self.log_memory = nn.Parameter(torch.tensor(math.log(5.0) / PACE))
        self._solved: tuple[Shape, float, np.ndarray] | None = None
        self._on_device_for: tuple[Any, Any] | None = None  # a shape, and its `Prospects`

    @property
    def spread(self) -> Tensor:
        return (PACE * self.log_spread).exp()

    @property
    def memory(self) -> Tensor:
        return (PACE * self.log_memory).exp()

    def loss(self, seen: Observation, forecast: Tensor, rows: Tensor) -> Tensor:
        """Every step teaches the forecast, traded on or not."""
        change = seen.raw["step", CHANGE][rows[:, 1:]].clamp(-LARGEST_CHANGE, LARGEST_CHANGE).float()
        observed = ~change.isnan() & (rows[:, 1:] > rows[:, :-1])
        regression = huber_loss(forecast[:, :-1], change.nan_to_num(), reduction="none", delta=2.0)

        # The Gaussian likelihoods of the forecast's size and of its moves.
        forecast = forecast.detach()
        spread = self.spread
        memory = self.memory
        size = (forecast[:, :-1].square() + LEAST_SPREAD**2) / spread**2
        moved = (forecast.diff() / spread.detach()).square() / 2 * (1 + memory)  # 1 on average in an AR(1) process
        fit = size / 2 + spread.log() + moved - memory.log1p()
        return ((regression + 0.01 * fit) * observed).sum()

    def forward(self, seen: Observation, forecast: Tensor, rows: Tensor, place: Tensor) -> Tensor:
        """[E] the edges' advantages.

        `place` is the time step of each edge of the first graph, if all have its shape, or else of every edge, counted
        along `rows`.
        """
        copies = len(seen.edge_known) // len(place)
        if has_kernels(rows.device):
            return self._on_device(seen, forecast.detach(), rows, place, copies)
        shape = _shape(seen, place)
        spread = self.spread.item()
        gain = array(forecast).reshape(copies, -1).astype(np.float64) / spread
        cost = array(seen.raw["step", COST][rows]).reshape(copies, -1).astype(np.float64) / spread
        advantage = advantages(shape, self._prospects(shape), gain, cost).ravel() * np.float32(spread / EDGE)
        return torch.from_numpy(advantage).to(rows.device)

    @torch.no_grad()
    def _on_device(self, seen: Observation, forecast: Tensor, rows: Tensor, place: Tensor, copies: int) -> Tensor:
        """`forward`, without reading the forecast, its spread or its memory back."""
        from dagplan.prices.drift_gpu import Prospects, Trellis  # It needs Triton.

        edges = len(place)
        nodes = len(seen.batch) // copies
        traded = seen.raw["edge", BOUGHT]
        held = seen.raw["node", HELD]
        shape = (array(seen.edge_index)[:, :edges], array(traded)[:edges], array(held)[:nodes])
        key = (rows.device, *(values.tobytes() for values in shape))
        if self._on_device_for is None or self._on_device_for[0] != key:
            self._on_device_for = key, Prospects(nodes, rows.device)
        _, solved = self._on_device_for

        trellis = Trellis(
            levels=levels_of(seen.topology, rows.device),
            graphs=len(rows) // copies,
            step=place,
            traded=traded[:edges].abs().nan_to_num().double(),
            held=held[:nodes].nan_to_num().double(),
        )
        memory = _rounded(self.memory)
        solved.update(trellis, memory / (1 + memory))
        spread = self.spread.double()
        gain = forecast.reshape(copies, -1).double() / spread
        cost = seen.raw["step", COST][rows].reshape(copies, -1).double() / spread
        return (solved.advantages(trellis, gain, cost).flatten() * (spread / EDGE)).float()

    def belief(self, seen: Observation, forecast: Tensor, place: Tensor) -> Belief:
        """For a batch of one graph."""
        shape = _shape(seen, place)
        memory = self._rounded_memory()
        return Belief(shape, self._prospects(shape), array(forecast)[0], self.spread.item(), memory / (1 + memory))

    def _rounded_memory(self) -> float:
        memory = min(LONGEST_MEMORY, max(SHORTEST_MEMORY, self.memory.item()))
        return math.exp(round(10 * math.log(memory)) / 10)

    def _prospects(self, shape: Shape) -> np.ndarray:
        """The table depends on the shape and the memory alone, so with that rounded it lasts many batches."""
        memory = self._rounded_memory()
        if self._solved is not None:
            last_shape, last_memory, table = self._solved
            if memory == last_memory and all(map(np.array_equal, shape, last_shape, strict=False)):
                return table
        table = prospects(shape, memory / (1 + memory))
        self._solved = shape, memory, table
        return table


def _rounded(memory: Tensor) -> Tensor:
    """`DriftLookahead._rounded_memory`, on the device."""
    return memory.double().clamp(SHORTEST_MEMORY, LONGEST_MEMORY).log().round(decimals=1).exp()


def _shape(seen: Observation, place: Tensor) -> Shape:
    """Of the edges that `place` covers."""
    edges = len(place)
    copies = len(seen.edge_known) // edges
    source, target = seen.edge_index[:, :edges]
    traded = seen.raw["edge", BOUGHT][:edges].abs().nan_to_num()
    held = seen.raw["node", HELD][: len(seen.batch) // copies].nan_to_num()
    return Shape(*(array(values).copy() for values in (source, target, place, traded, held)))
