"""A free parameter for each edge of one fixed graph, as in the OASS tutorial."""

import torch
from torch import nn

from dagplan.core.errors import InputError, check_range
from dagplan.encoders.base import Encoding
from dagplan.encoders.observation import Layout, Observation


class Table(nn.Module):
    """Ignores every feature. `edges` is the most that a graph may have."""

    def __init__(self, layout: Layout, width: int, edges: int = 1024) -> None:
        super().__init__()
        check_range(1, 10**8, edges=edges)
        self.width = width
        self.values = nn.Parameter(torch.zeros(edges))

    def forward(self, seen: Observation) -> Encoding:
        offsets, _, roots = seen.topology
        first = torch.as_tensor(offsets[roots], device=self.values.device)[seen.batch[seen.edge_index[0]]]
        position = torch.arange(len(first), device=first.device) - first
        if (position >= len(self.values)).any():
            raise InputError(f"A graph has more than {len(self.values)} edges; raise the encoder option 'edges'.")
        return Encoding(self.values.new_zeros(len(first), self.width), self.values.index_select(0, position))
