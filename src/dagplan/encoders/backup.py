"""Message passing that moves what was seen one edge towards the start, and so keeps within the view."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import MessagePassing, conv

from dagplan.core.errors import InputError, check_choice, printable
from dagplan.encoders.layers import silu


class Backup(MessagePassing):
    """Gathers each node's out-edges into a state."""

    def __init__(self, width: int) -> None:
        super().__init__(aggr="sum", flow="target_to_source")
        self.combine = nn.Linear(width, width)

    def forward(self, edge_index: Tensor, nodes: int, state: Tensor, share: Tensor) -> Tensor:
        """[N, width] from each edge's `state` [E, width] and its `share` [E] of its source's attention."""
        if isinstance(edge_index, Tensor):
            gathered = self.propagate(edge_index, size=(nodes, nodes), state=state, share=share)
        else:  # The pass is being recorded for `replay`, and PyG takes only real tensors.
            gathered = self.aggregate(self.message(state, share), edge_index[0], nodes)
        return silu(self.combine(gathered))

    def message(self, state: Tensor, share: Tensor) -> Tensor:
        return state * share[:, None]

    def aggregate(self, inputs: Tensor, index: Tensor, dim_size: int) -> Tensor:
        # PyG's own sum expands the index to every channel, which is several times slower on a CPU.
        return inputs.new_zeros(dim_size, inputs.shape[1]).index_add_(0, index, inputs)


class ConvBackup(nn.Module):
    """`Backup`, refined by one of PyG's convolutions.

    The convolution never gets the DAG, along which it could see too far. It gets a star for each node, whose leaves
    are that node's out-edges.
    """

    def __init__(self, width: int, name: str, options: Mapping[str, Any]) -> None:
        super().__init__()
        check_choice("PyG convolution", name, conv.__all__)
        self.summary = Backup(width)
        try:
            self.conv = _build(getattr(conv, name), width, options)
            outputs = self.conv(torch.zeros(2, width), torch.tensor([[1], [0]])).shape[1]
        except Exception as error:  # Each convolution has its own way to say what it lacks.
            raise InputError(
                f"{name} cannot be used: conv must take in_channels and out_channels, with any other arguments in "
                f"conv_options, and run on (x, edge_index). {printable(error)}"
            ) from None
        self.project = nn.Linear(outputs, width)

    def forward(self, edge_index: Tensor, nodes: int, state: Tensor, share: Tensor) -> Tensor:
        centres = self.summary(edge_index, nodes, state, share)
        leaves = nodes + torch.arange(len(state), device=state.device)
        stars = torch.stack([leaves, edge_index[0]])
        refined = self.conv(torch.cat([centres, state]), stars)[:nodes]
        return centres + self.project(silu(refined))


def _build(kind: Any, width: int, options: Mapping[str, Any]) -> nn.Module:
    if "add_self_loops" in inspect.signature(kind).parameters:
        options = {"add_self_loops": False, **options}  # Loops on the leaves would double the work for nothing.
    return kind(in_channels=width, out_channels=width, **options)
