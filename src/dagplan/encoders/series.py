"""The causal encoder for time series."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from dagplan.core.errors import InputError, check_range
from dagplan.encoders import Encoding, register_encoder
from dagplan.encoders.series_prices import PriceLookahead
from dagplan.foreign import array
from dagplan.observation import Layout, Observation
from dagplan.series.columns import RAW
from dagplan.series.replan import padded_rows

LARGEST_INPUT = 6.0  # standard deviations; prices have heavy tails


@register_encoder("series")
class Series(nn.Module):
    """An LSTM runs once over each graph's time steps, and every edge of a step reads the same state.

    A second one runs backwards over the known columns, if there are any. Where edges pay a known multiple of a price,
    as a battery's do, the lookahead plans on predicted prices instead, and the first LSTM learns a correction.

    Args:
        layers: Of each LSTM.
        lookahead: Plan on predicted prices, where the graphs allow it.
    """

    readable: Tensor

    def __init__(self, layout: Layout, width: int, layers: int = 1, lookahead: bool = True) -> None:
        super().__init__()
        check_range(1, 16, layers=layers)
        if not layout.schema.step:
            raise InputError("The series encoder needs a time series, and these graphs have none; use the gnn encoder.")
        self.known, self.local = Inputs(layout, known=True), Inputs(layout, known=False)
        plans = lookahead and PriceLookahead.suits(layout)
        self.lookahead = PriceLookahead(layout, self.known.width, width) if plans else None
        self.ahead = None
        if self.known.width and not plans:
            self.ahead = nn.LSTM(self.known.width, width, layers, batch_first=True)
        inputs = self.local.width + (PriceLookahead.WIDTH if plans else self.known.width) + 1
        self.past = nn.LSTM(inputs, width, layers, batch_first=True)
        self.now = nn.Linear(inputs + width * (1 + (self.ahead is not None)), width)
        self.choice = nn.Sequential(nn.Linear(sum(layout.tiers[:2]), width), nn.SiLU(), nn.Linear(width, width))
        self.register_buffer("readable", torch.ones(layout.edge_known), persistent=False)
        self.readable[[1 + i for i, name in enumerate(_numbers(layout, "edge", True)) if name.startswith(RAW)]] = 0

    def forward(self, seen: Observation) -> Encoding:
        rows = torch.as_tensor(padded_rows(array(seen.step_ptr)), device=seen.step_ptr.device)
        known, local = self.known(seen.step_known, rows), self.local(seen.step_local, rows)
        plan = None if self.lookahead is None else self.lookahead(seen, known, rows)
        left = seen.step_ptr[1:, None] - 1 - rows
        inputs = [local, known if plan is None else plan.steps, (left / seen.step_ptr.diff()[:, None])[..., None]]
        inputs.append(self.past(torch.cat(inputs, dim=2))[0])
        if self.ahead is not None:
            inputs.append(_reversed(self.ahead(_reversed(known, left))[0], left))
        states = self.now(torch.cat(inputs, dim=2))
        if plan is None:
            return Encoding(self._by_edge(seen, states))
        return Encoding(self._by_edge(seen, states * plan.unit[:, None, None]), plan.advantage, loss=plan.loss)

    def _by_edge(self, seen: Observation, states: Tensor) -> Tensor:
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
        return (states.reshape(copies, -1, states.shape[2])[:, place] * choice).flatten(0, 1)


class Inputs(nn.Module):
    """What a network reads of the known or the local step columns: all but the raw ones, and how many are missing."""

    values: Tensor
    flags: Tensor

    def __init__(self, layout: Layout, known: bool) -> None:
        super().__init__()
        numbers = _numbers(layout, "step", known)
        kept = [i for i, name in enumerate(numbers) if not name.startswith(RAW)]
        # The channels are the numbers, then a flag for each that is missing, then the categories.
        labels = range(2 * len(numbers), layout.step_known if known else layout.step_local)
        flags = torch.zeros(labels.stop, int(bool(kept)))
        flags[[len(numbers) + i for i in kept]] = 1 / max(len(kept), 1)
        self.register_buffer("values", torch.tensor([*kept, *labels], dtype=torch.int64), persistent=False)
        self.register_buffer("flags", flags, persistent=False)
        self.width = len(self.values) + flags.shape[1]

    def forward(self, channels: Tensor, rows: Tensor) -> Tensor:
        """[G, T, width] from `channels` [S, *], laid out by `rows` [G, T]."""
        channels = channels.clamp(-LARGEST_INPUT, LARGEST_INPUT)
        values = channels.gather(1, self.values.expand(len(channels), -1))
        return (
            torch.cat([values, channels @ self.flags], dim=1).index_select(0, rows.flatten()).unflatten(0, rows.shape)
        )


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
    start = seen.batch * (nodes // count)
    parts = [seen.edge_known, seen.edge_local, seen.node_known, seen.node_local, seen.graph, seen.step_ptr.diff()]
    parts += [*(seen.edge_index - start[seen.edge_index[0]]), seen.node_step - seen.step_ptr[seen.batch]]
    parts.append(torch.arange(nodes, device=start.device) - start)
    return all(torch.equal(part[len(part) // count :], part[: len(part) - len(part) // count]) for part in parts)


def _reversed(values: Tensor, left: Tensor) -> Tensor:
    """[G, T, *] with each graph's own steps back to front; `left` [G, T] counts the steps after each."""
    return values.gather(1, left[..., None].expand_as(values))
