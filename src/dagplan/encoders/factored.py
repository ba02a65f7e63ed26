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
        return (self.steps.index_select(1, self.place) * self.choice).flatten(0, 1)

    def through(self, layer: nn.Linear) -> Tensor:
        """`layer(self.dense())`, as one small matrix product for each time step."""
        (copies, places, width), edges = self.steps.shape, len(self.place)
        counts = torch.bincount(self.place, minlength=places)
        most = int(counts.max()) if edges else 0
        if layer.out_features > 1 or places * most >= copies * edges:
            return layer(self.dense())
        place, order = self.place.sort(stable=True)
        slot = torch.empty_like(place)
        slot[order] = place * most + torch.arange(edges, device=place.device) - (counts.cumsum(0) - counts)[place]
        weights = self.choice * layer.weight
        table = weights.new_zeros(places * most, width).index_copy(0, slot, weights).view(places, most, width)
        scores = torch.bmm(table, self.steps.permute(1, 2, 0)).flatten(0, 1).index_select(0, slot).T.reshape(-1, 1)
        return scores if layer.bias is None else scores + layer.bias
