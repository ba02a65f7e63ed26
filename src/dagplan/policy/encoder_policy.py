"""The usual policy: an encoder with a head."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dagplan.core.packed import Packed
from dagplan.core.spec import Spec
from dagplan.encoders.base import Encoding, build_encoder, encode
from dagplan.encoders.lookahead import zero_linear
from dagplan.encoders.regression import Examples
from dagplan.policy.base import Policy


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

    def consider(self, graph: Packed, node: int) -> tuple[Tensor, Encoding]:
        if type(self).scores is not EncoderPolicy.scores:  # A subclass scores in a way of its own.
            return self.scores(graph), self.encode(graph)
        encoding = self.encode(graph)
        return self.head(encoding), encoding

    def prime(self, examples: Examples) -> None:
        prime = getattr(self.encoder, "prime", None)
        if callable(prime):
            prime(examples)
            nn.init.zeros_(self.head.correction.weight)

    def forecast_errors(self, graphs: Packed) -> np.ndarray | None:
        return self.encode(graphs).forecast_errors(self.scaled_rewards(graphs), graphs.edge_ptr)

    def encoders(self) -> list[nn.Module]:
        return [self.encoder]
