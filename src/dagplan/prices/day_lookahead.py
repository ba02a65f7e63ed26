"""The lookahead for prices: predict the rest of the graph's prices at each step, and plan on them."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from dagplan.encoders.lookahead import zero_linear
from dagplan.encoders.observation import Layout, Observation
from dagplan.graph.attributes import array
from dagplan.prices.columns import ERROR, EXPECTED, PAID, PAST_MISS, PRICE
from dagplan.prices.replan import Replanner
from dagplan.sweeps import tensor_like

TAIL = 6.0  # degrees of freedom of the surprises, so that a price spike does not steer the fit
TEMPERATURE = 0.1  # of the plan, in usual errors on the largest trade
DOUBT = 0.05  # how much the weight of an input varies from day to day, at first
MEMORY = 40  # days over which past misses fade


class Outlook(NamedTuple):
    prices: Tensor  # [G, T, T] at [g, t, s], step s's miss from its expected price, as predicted at t, in usual errors
    surprise: Tensor  # [G, T] each price against its prediction from the step before, in standard deviations
    loss: Tensor  # the negative log-likelihood of all the prices


class PriceProcess(nn.Module):
    """A Gaussian process over a graph's steps, whose mean is linear in the known columns: a network overfits.

    The covariance is a sum: white noise; errors that fade quickly and slowly; errors shared by steps with a like
    expected price; the misses of recent days; and an uncertain weight on each input, so that a morning that follows one
    forecast says to trust it in the evening. Its Cholesky factor conditions on every prefix of the prices at once, and
    on nothing later.
    """

    fading: Tensor

    def __init__(self, inputs: int, past_days: int) -> None:
        super().__init__()
        self.linear = zero_linear(inputs)
        self.log_sizes = nn.Parameter(torch.tensor([-2.0, -1.0, -0.3, -1.0, -0.75]))  # of the first five in the sum
        self.log_ranges = nn.Parameter(torch.tensor([-2.5, -0.2, 0.7]))  # two in graph lengths, one in usual errors
        self.doubts = nn.Parameter(torch.ones(inputs))
        self.register_buffer("fading", (-torch.arange(past_days) / MEMORY).softmax(0).sqrt(), persistent=False)

    def forward(self, known: Tensor, past: Tensor, expected: Tensor, miss: Tensor, place: Tensor) -> Outlook:
        """`known` and `past` are [G, T, *], the rest [G, T]. `miss` is NaN where unseen; `place` runs from 0 to 1."""
        mean, sizes = self.linear(known)[..., 0], self.log_sizes.exp()
        shapes = torch.cat([past * (self.fading * sizes[4]), known * (DOUBT * self.doubts)], dim=2)
        seen = ~miss.isnan()
        # A price that is not seen is one with so much noise that it says nothing.
        noise = torch.where(seen, sizes[0] ** 2 + 1e-3, 1e12)
        shapes, sizes = shapes.double(), sizes.double()
        covariance = shapes @ shapes.mT + noise.diag_embed()
        for k, along in enumerate((place, place, expected)):
            nearness = (-(along[:, :, None] - along[:, None, :]).abs().double() / self.log_ranges[k].exp()).exp()
            covariance = covariance + sizes[k + 1] ** 2 * nearness
        factor = torch.linalg.cholesky_ex(covariance).L
        residual = (miss.nan_to_num() - mean) * seen
        surprise = torch.linalg.solve_triangular(factor, residual.double()[..., None], upper=False)
        prices = mean[:, None, :] + (surprise * seen[..., None] * factor.mT).cumsum(dim=1)
        surprise = surprise[..., 0]
        loss = factor.diagonal(dim1=1, dim2=2).log() + (TAIL + 1) / 2 * torch.log1p(surprise**2 / TAIL)
        return Outlook(prices, surprise.float(), (loss * seen).sum().float())


class PricePlan(NamedTuple):
    advantage: Tensor  # [E] in units of `reward_scale`
    unit: Tensor  # [G] of a correction. It grows with the prices, as the advantage does, so decisions need no unit
    surprise: Tensor  # [G, T, 1]
    loss: Tensor


class PriceLookahead(nn.Module):
    """For graphs whose edges pay a known multiple of the step's price."""

    def __init__(self, layout: Layout, inputs: Sequence[Hashable]) -> None:
        super().__init__()
        names = [column.name for column in layout.schema.step]
        self.past = [name for name in names if name.startswith(PAST_MISS) and layout.view.knows("step", name)]
        self.process = PriceProcess(len(inputs), len(self.past))
        self.input_channels = {"process.linear.weight": inputs, "process.doubts": inputs}

    @staticmethod
    def suits(layout: Layout) -> bool:
        needed = {("edge", PAID), ("step", EXPECTED), ("step", ERROR), ("step", f"{PAST_MISS}1")}
        columns = {(level, column.name) for level in ("edge", "step") for column in layout.schema.columns(level)}
        return needed | {("step", PRICE)} <= columns and all(layout.view.knows(*column) for column in needed)

    def forward(self, seen: Observation, known: Tensor, rows: Tensor) -> PricePlan:
        """`known` [G, T, inputs] is laid out by `rows` [G, T]."""
        assert seen.node_step is not None
        price, expected, error = (seen.raw["step", name][rows] for name in (PRICE, EXPECTED, ERROR))
        past = torch.stack([seen.raw["step", name] for name in self.past], dim=1)[rows].nan_to_num()
        expected, error = expected.nan_to_num(), error.nan_to_num(1.0).abs().clamp(min=1e-20)
        place = torch.arange(rows.shape[1], device=rows.device) / seen.step_ptr.diff()[:, None]
        miss = ((price - expected) / error).masked_fill(place >= 1, torch.nan)
        least = error.amin(dim=1)
        with torch.autocast(rows.device.type, enabled=False):
            outlook = self.process(known.float(), past, expected / least[:, None], miss, place)

        source = seen.edge_index[0]
        paid, graph = seen.raw["edge", PAID].nan_to_num(), seen.batch[source]
        unit = paid.new_full((len(rows),), 1e-20).scatter_reduce(0, graph, paid.abs(), "amax") * least
        temperature = TEMPERATURE * unit
        prices = (expected[:, None, :] + error[:, None, :] * outlook.prices) / temperature[:, None, None]
        planner = Replanner(seen.topology, array(seen.step_ptr), array(seen.node_step[source]), array(paid))
        advantage = _Replan.apply(prices, planner).float() * (temperature / seen.reward_scale)[graph]
        return PricePlan(advantage, unit / seen.reward_scale, outlook.surprise.asinh()[..., None], outlook.loss)


class _Replan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, outlook: Tensor, planner: Replanner) -> Tensor:
        ctx.planner, ctx.outlook = planner, array(outlook)
        return tensor_like(planner.advantages(ctx.outlook), outlook)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return tensor_like(ctx.planner.gradient(ctx.outlook, array(grad)), grad), None
