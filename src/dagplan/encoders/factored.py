"""Edge states that are kept as two small factors, since a trellis has many more edges than time steps."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn


@dataclass(frozen=True, eq=False)
class Factored:
    """The [E, width] states of C copies of one shape: its edge e has, in copy c, `steps[c, place[e]] * choice[e]`."""

    steps: Tensor  # [C, P, width]
    choice: Tensor  # [E / C, width]
    place: Tensor  # [E / C]

    @property
    def shape(self) -> torch.Size:
        return torch.Size([len(self.steps) * len(self.choice), self.choice.shape[1]])

    def dense(self) -> Tensor:
        """[E, width]"""
        return (self.steps.index_select(1, self.place) * self.choice).flatten(0, 1)

    def project(self, layer: nn.Linear) -> Tensor:
        """[E, outputs] `layer(self.dense())`. With one output, it is a small matrix product for each time step."""
        if not self.place.is_cpu:  # Sizing the table would wait for the device.
            return layer(self.dense())
        copies, places, width = self.steps.shape
        edges = len(self.place)
        counts = torch.bincount(self.place, minlength=places)
        widest = int(counts.max())
        if layer.out_features > 1 or places * widest >= copies * edges:
            return layer(self.dense())

        # The table has a row for each time step, and in it a slot for each of the step's edges.
        place, order = self.place.sort(stable=True)
        first_edge = counts.cumsum(0) - counts
        slot = torch.empty_like(place)
        slot[order] = place * widest + torch.arange(edges, device=place.device) - first_edge[place]
        weights = self.choice * layer.weight
        table = weights.new_zeros(places * widest, width).index_copy(0, slot, weights)

        by_slot = torch.bmm(table.view(places, widest, width), self.steps.permute(1, 2, 0))  # [P, widest, C]
        scores = by_slot.flatten(0, 1).index_select(0, slot).T.reshape(-1, 1)
        if layer.bias is None:
            return scores
        return scores + layer.bias
