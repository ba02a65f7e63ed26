"""`dagplan.prices.drift` on a device that has the GPU kernels. Nothing here waits for it."""

from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from dagplan.graph.moving import send
from dagplan.prices.drift import COSTS, FORECASTS, REACH, UNLIKELY
from dagplan.sweeps.kernels import launch
from dagplan.sweeps.kernels.recurrences import graph_nodes
from dagplan.sweeps.levels import Levels


class Trellis(NamedTuple):
    """The first graphs of a batch, which have E edges and N nodes."""

    levels: Levels  # of the whole batch
    graphs: int
    step: Tensor  # [E] of the source
    traded: Tensor  # [E] float64
    held: Tensor  # [N] float64


class Prospects:
    """W for one shape. The device solves it again whenever it finds that the persistence has changed."""

    def __init__(self, nodes: int, device: torch.device) -> None:
        self.table = torch.zeros(nodes, FORECASTS, len(COSTS), dtype=torch.float64, device=device)
        self.grid = send(torch.from_numpy(np.linspace(-REACH, REACH, FORECASTS)), device)
        self.costs = send(torch.from_numpy(COSTS), device)
        self.persistence = self.table.new_full((), torch.nan)

    def update(self, trellis: Trellis, persistence: Tensor) -> None:
        stale = (persistence != self.persistence).long()
        self.persistence = persistence
        moves = (-((self.grid - persistence * self.grid[:, None]) ** 2) / (2 - 2 * persistence**2)).softmax(dim=1)
        moves = moves * (moves > UNLIKELY)
        shape = trellis.levels.shape
        tensors = (trellis.traded, trellis.held, self.grid, self.costs, moves, stale, self.table)
        sizes = {"ROWS": FORECASTS, "COLUMNS": len(COSTS), "PADDED": triton.next_power_of_2(FORECASTS)}
        launch.run(_prospects, (trellis.graphs, len(COSTS)), shape, len(trellis.held), *tensors, **sizes, num_warps=4)

    def advantages(self, trellis: Trellis, forecast: Tensor, cost: Tensor) -> Tensor:
        """[C, E] each edge's Q less the best at its node, in C copies of the shape with these series [C, T]."""
        source = trellis.levels.shape.source[: len(trellis.step)]
        target = trellis.levels.shape.target[: len(trellis.step)]
        cost = torch.fmin(cost, self.costs[-1])
        worth = trellis.held[target] * forecast[:, trellis.step] - trellis.traded * cost[:, trellis.step]
        worth += self._interpolated(target, trellis.step, forecast, cost)
        best = worth.new_full((len(worth), len(trellis.held)), -torch.inf)
        best.scatter_reduce_(1, source.expand_as(worth), worth, "amax")
        return worth - best[:, source]

    def _interpolated(self, node: Tensor, step: Tensor, forecast: Tensor, cost: Tensor) -> Tensor:
        """[C, E] W at these nodes [E], for the forecast and the cost [C, T] of these steps [E]."""
        i, down = _cell(self.grid, forecast.nan_to_num())
        c, across = _cell(self.costs, cost)
        i = i[:, step]
        c = c[:, step]
        across = across[:, step]
        low = self.table[node, i, c].lerp(self.table[node, i, c + 1], across)
        high = self.table[node, i + 1, c].lerp(self.table[node, i + 1, c + 1], across)
        return low.lerp(high, down[:, step])


def _cell(grid: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """The interval of `grid` that holds each value, or the nearest, and how far along it that lies, from 0 to 1."""
    cell = (torch.bucketize(values.contiguous(), grid, right=True) - 1).clamp(0, len(grid) - 2)
    along = (values - grid[cell]) / (grid[cell + 1] - grid[cell])
    return cell, along.clamp(0, 1)


@triton.jit(do_not_specialize=["node_count"])
def _prospects(
    shape: tl.tuple,
    node_count: tl.int64,
    traded: tl.tensor,
    held: tl.tensor,
    grid: tl.tensor,
    costs: tl.tensor,
    moves: tl.tensor,
    stale: tl.tensor,
    table: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    PADDED: tl.constexpr,
) -> None:
    """A block for each graph and each cost. It takes a node at a time, and all the forecasts at once."""
    column = tl.program_id(1)
    row = tl.arange(0, PADDED)
    real = row < ROWS
    forecast = tl.load(grid + row, real, other=0.0)
    cost = tl.load(costs + column)
    chances = tl.load(moves + row[:, None] * ROWS + row[None, :], real[:, None] & real[None, :], other=0.0)
    own = table + row * COLUMNS + column

    root, end = graph_nodes(shape, node_count)
    nodes = (end - root) * tl.load(stale)
    for done in range(nodes):
        u = end - 1 - done
        first = tl.load(shape.offsets + u)
        last = tl.load(shape.offsets + u + 1)
        best = tl.full([PADDED], float("-inf"), tl.float64)
        for e in range(first, last):
            v = tl.load(shape.target + e)
            onward = tl.load(own + v * ROWS * COLUMNS, real, other=0.0)
            best = tl.maximum(best, tl.load(held + v) * forecast - tl.load(traded + e) * cost + onward)
        if first < last:
            tl.store(own + u * ROWS * COLUMNS, tl.sum(chances * best[None, :], axis=1), real)
        tl.debug_barrier()
