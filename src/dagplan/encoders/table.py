"""A free parameter for each edge of one fixed graph, as in the OASS tutorial."""

import numpy as np
import torch
from torch import nn

from dagplan.core.errors import InputError, check_range
from dagplan.encoders.base import Encoding
from dagplan.encoders.observation import Layout, Observation
from dagplan.graph.moving import send


class Table(nn.Module):
    """Ignores every feature. `edges` is the most that a graph may have."""

    def __init__(self, layout: Layout, width: int, edges: int = 1024) -> None:
        super().__init__()
        check_range(1, 10**8, edges=edges)
        self.width = width
        self.values = nn.Parameter(torch.zeros(edges))

    def forward(self, seen: Observation) -> Encoding:
        offsets, _, roots = seen.topology
        edge_ptr = np.append(offsets[roots], offsets[-1])
        edges = np.diff(edge_ptr)
        if edges.max() > len(self.values):
            raise InputError(f"A graph has more than {len(self.values)} edges; raise the encoder option 'edges'.")
        position = np.arange(edge_ptr[-1]) - edge_ptr[:-1].repeat(edges)
        value = self.values.index_select(0, send(torch.from_numpy(position), self.values.device))
        return Encoding(self.values.new_zeros(len(value), self.width), value)
