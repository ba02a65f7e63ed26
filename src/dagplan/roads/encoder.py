"""The encoder for trips on a network: it forecasts each link's cost, and plans on the forecasts."""

import math

import torch
from torch import Tensor, nn

from dagplan.core.errors import InputError
from dagplan.encoders.base import Encoding
from dagplan.encoders.lookahead import zero_linear
from dagplan.encoders.observation import Layout, Observation
from dagplan.roads.columns import CHANGE, SIGNALS, USUAL
from dagplan.sweeps import soft_plan

MOST_CORRECTION = 3.0  # to the log of a forecast


class Forecaster(nn.Module):
    """Multiplies each link's rough forecast by a learned factor, which starts at 1.

    The network reads ratios and no cost, so what it learns holds for links of any length. All is known at the
    departure, so one sweep plans the whole trip.
    """

    features: Tensor  # the positions of the user's own among the known channels

    def __init__(self, layout: Layout, width: int) -> None:
        super().__init__()
        if USUAL not in layout.schema.names:
            raise InputError("The roads encoder is for the network task. Other graphs take the gnn encoder.")
        channels = layout.channels("edge_known")
        derived = ("", USUAL, CHANGE, *SIGNALS)
        features = [i for i, channel in enumerate(channels) if channel.column not in derived]
        self.register_buffer("features", torch.tensor(features, dtype=torch.int64), persistent=False)
        inputs = [*SIGNALS, *(channels[i] for i in features), *layout.channels("graph")]
        self.input_channels = {"embed.weight": inputs}
        self.embed = nn.Linear(len(inputs), width)
        self.hidden = nn.Sequential(nn.SiLU(), nn.Linear(width, width), nn.SiLU())
        self.correction = zero_linear(width)
        self.log_temperature = nn.Parameter(torch.tensor(math.log(0.05)))

    def forward(self, seen: Observation) -> Encoding:
        signals = torch.stack([seen.raw["edge", name] for name in SIGNALS], dim=1)
        trip = seen.graph.index_select(0, seen.batch[seen.edge_index[0]])
        inputs = torch.cat([3 * signals.to(trip.dtype), seen.edge_known[:, self.features], trip], dim=1)
        state = self.hidden(self.embed(inputs))

        rough = (seen.raw["edge", USUAL] + seen.raw["edge", CHANGE]) / seen.reward_scale
        correction = self.correction(state).squeeze(1).float()
        # With no news of a link, its usual cost is the mean to expect. A network would only add noise to it.
        news = (seen.raw["edge", "readings seen"] > 0) | bool(trip.shape[1])
        correction = correction * news
        reward = -rough.float() * correction.clamp(-MOST_CORRECTION, MOST_CORRECTION).exp()
        temperature = self.log_temperature.exp()
        _, advantage = soft_plan(reward / temperature, seen.topology)
        # The head adds a correction of its own to each link, which should grow with the link's cost. It is kept
        # small, since a few jams would otherwise teach it more than all the other trips.
        size = 0.01 * reward.detach() * news
        return Encoding(state * size[:, None], advantage * temperature, reward[:, None])
