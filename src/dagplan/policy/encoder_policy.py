"""The usual policy: an encoder with a head."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dagplan.core.packed import Packed
from dagplan.core.recurrences import Topology
from dagplan.core.spec import Spec
from dagplan.encoders.backup import Backup
from dagplan.encoders.base import Encoding, build_encoder, encode
from dagplan.encoders.gnn import GNN
from dagplan.encoders.lookahead import zero_linear
from dagplan.encoders.observation import TENSORS, Observation
from dagplan.encoders.regression import Examples
from dagplan.graph.attributes import array
from dagplan.policy.base import Policy
from dagplan.policy.replay import replay


class Head(nn.Module):
    """One logit for each edge: the encoder's value plus a correction, over a learned temperature."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.correction = zero_linear(width, bias=False)  # A softmax ignores a constant.
        self.log_sharpness = nn.Parameter(torch.tensor(math.log(4.0)))

    def forward(self, encoding: Encoding) -> Tensor:
        value = encoding.project(self.correction).squeeze(1).float()
        if encoding.value is not None:
            value = value + encoding.value
        return value * self.log_sharpness.exp()


class EncoderPolicy(Policy):
    def __init__(self, spec: Spec, encoder: str, width: int, options: Mapping[str, Any]) -> None:
        super().__init__(spec)
        self.width = width
        self.encoder = build_encoder(encoder, self.observer.layout, width, options, spec.encoder)
        self.head = Head(width)

    def encode(self, graphs: Packed) -> Encoding:
        return encode(self.encoder, self.observe(graphs), self.width)

    def scores(self, graphs: Packed) -> Tensor:
        return self.head(self.encode(graphs))

    def consider(self, graph: Packed, node: int) -> tuple[np.ndarray, np.ndarray | None]:
        if type(self) is not EncoderPolicy:  # A subclass may score in a way of its own.
            return super().consider(graph, node)
        encoder = self.encoder
        if type(encoder) is GNN and type(encoder.backup) is Backup and encoder.log_temperature.is_cpu:
            scores, estimates = replay(_score, self, self.observer.arrays(graph), graph.topology)
            return scores, self.worth_in_view(graph, node, estimates)
        with self.deciding():
            encoding = self.encode(graph)
            return array(self.head(encoding)), self.to_go(graph, node, encoding)

    def prime(self, examples: Examples) -> None:
        prime = getattr(self.encoder, "prime", None)
        if callable(prime):
            prime(examples)
            nn.init.zeros_(self.head.correction.weight)

    def forecast_errors(self, graphs: Packed) -> np.ndarray | None:
        return self.encode(graphs).forecast_errors(self.scaled_rewards(graphs), graphs.edge_ptr)

    def encoders(self) -> list[nn.Module]:
        return [self.encoder]


def _score(policy: EncoderPolicy, arrays: Any, topology: Topology) -> tuple[Tensor, Tensor]:
    """The scores and the estimates of a `GNN`, from what `Observer.arrays` gives."""
    unread: dict[str, Any] = dict.fromkeys(("step_ptr", "node_step", "raw", "reward_scale"))
    given = {name: arrays[name] for name in ("edge_index", "batch", *TENSORS)}
    encoding = policy.encoder(Observation(topology=topology, horizon=policy.spec.view.horizon, **given, **unread))
    return policy.head(encoding), encoding.estimates
