"""The battery's encoder: at each step, predict the rest of the day's prices and plan on them."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from dagplan.core.errors import InputError
from dagplan.core.sight import worth
from dagplan.encoders import Encoding
from dagplan.encoders.lookahead import zero_linear
from dagplan.encoders.observation import Layout, Observation
from dagplan.encoders.series import Series, padded_rows
from dagplan.graph.attributes import array
from dagplan.prices.columns import ERROR, EXPECTED, PAID, PAST_MISSES, PRICE
from dagplan.prices.replan import Replanner
from dagplan.sweeps.backend import backend_for, has_kernels

TAIL = 6.0  # degrees of freedom of the surprises, so that a price spike does not steer the fit
TEMPERATURE = 0.1  # of the plan, in usual errors on the largest trade
DOUBT = 0.05  # how much the weight of an input varies from day to day, at first
MEMORY = 40  # days over which past misses fade


class DayAhead(Series):
    """The lookahead reads the known columns, and the LSTM reads how each price surprised it."""

    def build(self, layout: Layout) -> None:
        if not self.lookahead:
            return super().build(layout)
        if not {PAID, PRICE, EXPECTED, ERROR, *PAST_MISSES} <= set(layout.schema.names):
            raise InputError("The day-ahead encoder plans for a battery, and these graphs are not a battery's.")
        self.prices = PriceLookahead(self.known.channels)
        self.build_memory(["surprise"], backwards=False)
        self.build_states(layout)

    def forward(self, seen: Observation) -> Encoding:
        if not self.lookahead:
            return super().forward(seen)
        rows = padded_rows(seen.step_ptr)
        plan = self.prices(seen, self.known(seen.step_known, rows), rows)
        states = self.step_states(seen, rows, plan.surprise).tanh() * (self.correction * plan.unit[:, None, None])
        to_go = partial(_planned_profit, seen, plan.prices)
        return Encoding(self.edge_states(seen, states), plan.advantage, loss=plan.loss, to_go=to_go)


def _planned_profit(seen: Observation, prices: Tensor, node: int) -> np.ndarray:
    """[E] of the best schedule on the prices [G, T, T] that are expected at the node's step."""
    assert seen.node_step is not None
    source = seen.edge_index[0]
    steps = array(seen.node_step - seen.step_ptr[seen.batch])
    expected = array(prices)[int(seen.batch[node]), steps[node]]
    paid = array(seen.raw["edge", PAID].nan_to_num() / seen.reward_scale)
    return worth(seen.topology, -paid * expected[steps[array(source)]])


class Outlook(NamedTuple):
    prices: Tensor  # [G, T, T] at [g, t, s], step s's miss from its expected price, as predicted at t, in usual errors
    surprise: Tensor  # [G, T] each price against its prediction from the step before, in standard deviations
    loss: Tensor  # [G] the negative log-likelihood of each graph's prices


class PriceProcess(nn.Module):
    """A Gaussian process over a day's steps, whose mean is linear in the known columns: a network overfits.

    The covariance is a sum: white noise; errors that fade quickly and slowly; errors shared by steps with a like
    expected price; the misses of recent days; and an uncertain weight on each input, so that a morning that follows one
    forecast says to trust it in the evening. Its Cholesky factor conditions on every prefix of the prices at once, and
    on nothing later.
    """

    fading: Tensor  # [past days] the weight of each one's misses

    def __init__(self, inputs: int, past_days: int) -> None:
        super().__init__()
        self.linear = zero_linear(inputs)
        self.log_sizes = nn.Parameter(torch.tensor([-2.0, -1.0, -0.3, -1.0, -0.75]))  # of the first five in the sum
        self.log_ranges = nn.Parameter(torch.tensor([-2.5, -0.2, 0.7]))  # two in days, one in usual errors
        self.doubts = nn.Parameter(torch.ones(inputs))
        self.register_buffer("fading", (-torch.arange(past_days) / MEMORY).softmax(0).sqrt(), persistent=False)

    def forward(self, known: Tensor, past: Tensor, expected: Tensor, miss: Tensor, place: Tensor) -> Outlook:
        """`known` and `past` are [G, T, *], the rest [G, T]. `miss` is NaN where unseen; `place` runs from 0 to 1.

        The outlook is in float64, which the factor needs, and lies where the plan is made.
        """
        miss = _precise(miss)
        seen = ~miss.isnan()
        mean = _precise(self.linear(known)[..., 0])
        residual = (miss.nan_to_num() - mean) * seen
        factor = torch.linalg.cholesky_ex(self.covariance(known, past, expected, place, seen)).L
        surprise = torch.linalg.solve_triangular(factor, residual[..., None], upper=False)[..., 0]
        prices = mean[:, None, :] + ((surprise * seen)[..., None] * factor.mT).cumsum(dim=1)
        loss = factor.diagonal(dim1=1, dim2=2).log() + (TAIL + 1) / 2 * torch.log1p(surprise**2 / TAIL)
        return Outlook(prices, surprise, (loss * seen).sum(dim=1))

    def covariance(self, known: Tensor, past: Tensor, expected: Tensor, place: Tensor, seen: Tensor) -> Tensor:
        """[G, T, T] of the misses."""
        sizes = self.log_sizes.exp()
        shapes = _precise(torch.cat([past * (self.fading * sizes[4]), known * (DOUBT * self.doubts)], dim=2))
        variances = _precise(sizes) ** 2
        ranges = _precise(self.log_ranges).exp()
        # A price that is not seen is one with so much noise that it says nothing.
        noise = torch.where(seen, variances[0] + 1e-3, 1e12)
        covariance = shapes @ shapes.mT + noise.diag_embed()
        for k, along in enumerate(map(_precise, (place, place, expected))):
            distance = (along[:, :, None] - along[:, None, :]).abs()
            covariance = covariance + variances[k + 1] * (-distance / ranges[k]).exp()
        return covariance


class PricePlan(NamedTuple):
    advantage: Tensor  # [E] in units of `reward_scale`
    unit: Tensor  # [G] of a correction. It grows with the prices, as the advantage does, so decisions need no unit
    prices: Tensor  # [G, T, T] at [g, t, s], step s's price as expected at t
    surprise: Tensor  # [G, T, 1]
    loss: Tensor


class PriceLookahead(nn.Module):
    """For graphs whose edges pay a known multiple of the step's price."""

    def __init__(self, inputs: Sequence[Hashable]) -> None:
        super().__init__()
        self.process = PriceProcess(len(inputs), len(PAST_MISSES))
        self.input_channels = {"process.linear.weight": inputs, "process.doubts": inputs}

    def forward(self, seen: Observation, known: Tensor, rows: Tensor) -> PricePlan:
        """`known` [G, T, inputs] is laid out by `rows` [G, T]."""
        assert seen.node_step is not None
        price = seen.raw["step", PRICE][rows]
        expected = seen.raw["step", EXPECTED][rows].nan_to_num()
        error = seen.raw["step", ERROR][rows].nan_to_num(1.0).abs().clamp(min=1e-20)
        past = torch.stack([seen.raw["step", name] for name in PAST_MISSES], dim=1)[rows].nan_to_num()
        place = torch.arange(rows.shape[1], device=rows.device) / seen.step_ptr.diff()[:, None]
        miss = ((price - expected) / error).masked_fill(place >= 1, torch.nan)
        least_error = error.amin(dim=1)
        with torch.autocast(rows.device.type, enabled=False):
            known = known.to(self.process.doubts.dtype)
            outlook = self.process(known, past, expected / least_error[:, None], miss, place)

        source = seen.edge_index[0]
        graph = seen.batch[source]
        paid = seen.raw["edge", PAID].nan_to_num()
        largest_trade = paid.new_full((len(rows),), 1e-20).scatter_reduce(0, graph, paid.abs(), "amax")
        unit = largest_trade * least_error
        temperature = TEMPERATURE * unit

        prices = _precise(expected)[:, None, :] + _precise(error)[:, None, :] * outlook.prices
        advantage = _replan(seen, prices / _precise(temperature)[:, None, None], paid)
        return PricePlan(
            advantage=_like(advantage, known) * (temperature / seen.reward_scale)[graph],
            unit=unit / seen.reward_scale,
            prices=prices,
            surprise=_like(outlook.surprise, known).asinh()[..., None],
            loss=_like(outlook.loss, known),
        )


def _replan(seen: Observation, outlook: Tensor, paid: Tensor) -> Tensor:
    """[E] `Replanner.advantages`, differentiable in `outlook` [G, T, T]."""
    assert seen.node_step is not None
    source = seen.edge_index[0]
    if not has_kernels(outlook.device):
        planner = Replanner(seen.topology, array(seen.step_ptr), array(seen.node_step[source]), array(paid))
        return _Replan.apply(outlook, planner)

    # The T plans are made side by side, each over the whole day, and an edge reads that of its own step.
    graph = seen.batch[source]
    step = seen.node_step[source] - seen.step_ptr[graph]
    prices = outlook.transpose(0, 1).flatten(1).index_select(1, graph * outlook.shape[2] + step)  # [T, E]
    _, advantages = backend_for(outlook).soft_plan(-paid * prices, seen.topology)
    return advantages.gather(0, step[None])[0]


class _Replan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, outlook: Tensor, planner: Replanner) -> Tensor:
        ctx.planner = planner
        ctx.outlook = array(outlook)
        return torch.from_numpy(planner.advantages(ctx.outlook))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return torch.from_numpy(ctx.planner.gradient(ctx.outlook, array(grad))), None


def _precise(values: Tensor) -> Tensor:
    """In float64: on a device that has the GPU kernels, and otherwise on the CPU, since some devices lack the type.

    Moving and widening are two steps, so that the gradient too is narrowed before it moves.
    """
    if has_kernels(values.device):
        return values.double()
    return values.cpu().double()


def _like(values: Tensor, other: Tensor) -> Tensor:
    return values.to(other.dtype).to(other.device)
