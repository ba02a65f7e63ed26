"""The lookahead for trading and execution: forecast the price's next change, and plan on how that forecast moves."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import huber_loss

from dagplan.encoders.observation import Layout, Observation
from dagplan.graph.attributes import array
from dagplan.prices.columns import BOUGHT, CHANGE, COST, HELD
from dagplan.prices.drift import Shape, advantages, prospects

GAIN = 0.2  # of the forecast, since prices are mostly noise
# The unit of the advantages, in usual changes. With a larger one the policy is soft, and the correction learns to make
# up for choices that argmax decoding never makes.
EDGE = 0.01
PACE = 4.0  # of the forecast's two statistics, which must keep up with it as it learns
LEAST_SPREAD = 0.003  # of a forecast, in usual changes
LARGEST_CHANGE = 6.0  # in usual changes; a larger one teaches no more


class DriftLookahead(nn.Module):
    """For graphs where what is held gains the price's change. Every step teaches the forecast, traded on or not."""

    def __init__(self) -> None:
        super().__init__()
        self.log_spread = nn.Parameter(torch.tensor(math.log(0.05) / PACE))
        self.log_memory = nn.Parameter(torch.tensor(math.log(5.0) / PACE))
        self._solved: tuple[Shape, float, np.ndarray] | None = None

    @staticmethod
    def suits(layout: Layout) -> bool:
        columns = {(level, c.name) for level in ("edge", "node", "step") for c in layout.schema.columns(level)}
        known = {("edge", BOUGHT), ("node", HELD)}
        return known | {("step", CHANGE), ("step", COST)} <= columns and all(layout.view.knows(*c) for c in known)

    def forward(self, seen: Observation, forecast: Tensor, rows: Tensor, place: Tensor) -> tuple[Tensor, Tensor]:
        """The edges' advantages [E], and the loss.

        `forecast` [G, T] is laid out by `rows` [G, T]. `place` is the time step of each edge of the first graph, if
        all have its shape, or else of every edge, counted along `rows`.
        """
        forecast = GAIN * forecast.float()
        change = seen.raw["step", CHANGE][rows[:, 1:]].clamp(-LARGEST_CHANGE, LARGEST_CHANGE)
        taught = ~change.isnan() & (rows[:, 1:] > rows[:, :-1])
        loss = huber_loss(forecast[:, :-1], change.nan_to_num(), reduction="none", delta=2.0)

        forecast = forecast.detach()
        spread, memory = (PACE * self.log_spread).exp(), (PACE * self.log_memory).exp()
        # The Gaussian likelihoods of the forecast's size and of its moves.
        size = (forecast[:, :-1].square() + LEAST_SPREAD**2) / spread**2
        moved = (forecast.diff() / spread.detach()).square() / 2 * (1 + memory)  # 1 on average in an AR(1) process
        fit = size / 2 + spread.log() + moved - memory.log1p()
        loss = ((loss + 0.01 * fit) * taught).sum()

        copies, unit = len(seen.edge_known) // len(place), spread.item()
        edges, held = seen.edge_index[:, : len(place)], seen.raw["node", HELD][: len(seen.batch) // copies]
        traded = seen.raw["edge", BOUGHT][: len(place)].abs()
        shape = Shape(*(array(a).copy() for a in (*edges, place, traded.nan_to_num(), held.nan_to_num())))
        cost = seen.raw["step", COST][rows]
        series = (array(values.reshape(copies, -1)).astype(np.float64) / unit for values in (forecast, cost))
        advantage = advantages(shape, self._prospects(shape, memory.item()), *series).ravel() * np.float32(unit / EDGE)
        return torch.from_numpy(advantage).to(rows.device), loss

    def _prospects(self, shape: Shape, memory: float) -> np.ndarray:
        """The table depends on the shape and the persistence alone, so with that rounded it lasts many batches."""
        memory = math.exp(round(10 * math.log(min(100.0, max(0.01, memory)))) / 10)
        if self._solved is None or memory != self._solved[1] or not all(map(np.array_equal, shape, self._solved[0])):
            self._solved = shape, memory, prospects(shape, memory / (1 + memory))
        return self._solved[2]
