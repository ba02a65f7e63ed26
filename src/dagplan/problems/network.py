"""The networks that read a problem's state and rows. They take raw values, and have their scaling inside."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from dagplan.problems.episodes import window_of
from dagplan.problems.outline import Outline
from dagplan.problems.pooling import pooling
from dagplan.problems.scaling import Scaling

GROWTH = 2.0  # of the groups in which rows are averaged, with their distance from the decision
SHARPNESS = 4.0  # logits for each typical wrong turn that the lookahead foresees, at the start


def squash(values: Tensor) -> Tensor:
    """Linear near 0 and logarithmic far from it, like asinh, which takes several times as long."""
    return values.abs().log1p().copysign(values)


class Scaler(nn.Module):
    """Centres each column on its median, divides by its spread, and tames its tails."""

    centre: Tensor
    spread: Tensor

    def __init__(self, centre: np.ndarray, spread: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("centre", torch.tensor(centre, dtype=torch.float32))
        self.register_buffer("spread", torch.tensor(2 * spread, dtype=torch.float32))

    def forward(self, values: Tensor) -> Tensor:
        return 2 * squash((values - self.centre) / self.spread)


class StateScaler(nn.Module):
    """[N, F] to [N, 2F]: each field on a linear scale and on a logarithmic one, where ratios become differences."""

    unit: Tensor

    def __init__(self, scaling: Scaling) -> None:
        super().__init__()
        self.register_buffer("unit", torch.tensor(scaling.state_unit, dtype=torch.float32))
        self.scaler = Scaler(scaling.state_centre, scaling.state_spread)

    def forward(self, state: Tensor) -> Tensor:
        return self.scaler(torch.cat([state, squash(state / self.unit)], dim=1))


class Pooling(nn.Module):
    """[D, size, C] to [D, C * groups]: means over groups of rows that grow with their distance. NaN is left out."""

    groups: Tensor

    def __init__(self, size: int, nearest_last: bool) -> None:
        super().__init__()
        groups = torch.tensor(pooling(size, GROWTH))
        self.register_buffer("groups", groups.flip(0) if nearest_last else groups, persistent=False)

    def forward(self, rows: Tensor) -> Tensor:
        columns = rows.transpose(1, 2)
        present = ~columns.isnan()
        sums = torch.where(present, columns, 0.0) @ self.groups
        counts = present.to(self.groups.dtype) @ self.groups
        return (sums / counts.clamp(min=1)).flatten(1)


class Reader(nn.Module):
    """The first layer: a term for the state plus a term for the rows, which all states of one step share."""

    def __init__(self, outline: Outline, scaling: Scaling, width: int) -> None:
        super().__init__()
        self.steps = outline.steps
        self.fields = len(outline.fields)
        readings = len(outline.past) + len(outline.current)
        self.columns = len(scaling.row_centre)
        self.known = self.columns - readings
        self.recent_pooling = Pooling(window_of(outline), nearest_last=True)
        self.ahead_pooling = Pooling(outline.steps, nearest_last=False)
        recent = self.columns * self.recent_pooling.groups.shape[1]
        ahead = self.known * self.ahead_pooling.groups.shape[1]
        if outline.fields:
            self.from_state = nn.Linear(2 * len(outline.fields), width, bias=False)
        self.from_rows = nn.Linear(2 + recent + ahead, width)
        self.rescale(scaling)

    def rescale(self, scaling: Scaling) -> None:
        """Take this scaling, and keep the weights."""
        readings = self.columns - self.known
        device = self.from_rows.weight.device
        self.state_scaler = StateScaler(scaling).to(device)
        self.recent_scaler = Scaler(scaling.row_centre, scaling.row_spread).to(device)
        self.ahead_scaler = Scaler(scaling.row_centre[readings:], scaling.row_spread[readings:]).to(device)

    def context(self, step: Tensor, recent: Tensor, ahead: Tensor) -> Tensor:
        """[D, width] from the arrays of `Seen`."""
        left = self.steps - step[:, None].to(recent.dtype)
        parts = [2 * left / self.steps - 1, 2 / left]
        if self.columns:
            parts.append(self.recent_pooling(self.recent_scaler(recent)))
        if self.known:
            parts.append(self.ahead_pooling(self.ahead_scaler(ahead)))
        return self.from_rows(torch.cat(parts, dim=1))

    def forward(self, state: Tensor, context: Tensor) -> Tensor:
        """[N, width] from the visible fields [N, F] and each state's context."""
        if not self.fields:
            return context
        return self.from_state(self.state_scaler(state)) + context


class ActionNetwork(nn.Module):
    """A logit for each action: the lookahead's value of it, where there is one, plus a learned correction."""

    def __init__(self, outline: Outline, scaling: Scaling, width: int, plans: bool) -> None:
        super().__init__()
        actions = len(outline.actions)
        self.encoder = Reader(outline, scaling, width)
        self.hidden = nn.Sequential(nn.SiLU(), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU())
        self.head = nn.Linear(width, actions)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        if plans:
            self.from_plan = nn.Linear(actions, width, bias=False)
            self.log_sharpness = nn.Parameter(torch.tensor(math.log(SHARPNESS)))

    def forward(self, state: Tensor, step: Tensor, recent: Tensor, ahead: Tensor, plan: Tensor | None = None) -> Tensor:
        """[N, A] logits for N decisions. The caller rules out what is not allowed.

        Args:
            state: [N, F] the visible fields, in the order of `Outline.fields`.
            step: [N] decisions made so far in the episode.
            recent: [N, window, columns], as in `Seen`.
            ahead: [N, steps, known].
            plan: [N, A] how far each action is below the lookahead's best, in typical wrong turns.
        """
        guess, correction = self.terms(state, self.encoder.context(step, recent, ahead), plan)
        return guess + correction

    def terms(self, state: Tensor, context: Tensor, plan: Tensor | None) -> tuple[Tensor | float, Tensor]:
        """The two parts of the logits, from a context that the encoder has already made."""
        hidden = self.encoder(state, context)
        if plan is None:
            return 0.0, self.head(self.hidden(hidden))
        guess = plan * self.log_sharpness.exp()
        return guess, self.head(self.hidden(hidden + self.from_plan(guess.exp())))
