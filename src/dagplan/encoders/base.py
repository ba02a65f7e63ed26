"""What an encoder returns, and how one is built from its name."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn
from torch.nn.functional import huber_loss

from dagplan.core.errors import InputError, check_choice
from dagplan.core.registry import ENCODERS
from dagplan.encoders.factored import Factored
from dagplan.encoders.observation import Layout, Observation
from dagplan.graph.attributes import array


class Encoding(NamedTuple):
    """What an encoder makes of an `Observation`. Row e must depend only on what the source of edge e may see.

    An encoder may return `state` alone. Values are in units of `Observation.reward_scale`.
    """

    state: Any  # [E, width]: a Tensor, or `Factored`
    value: Tensor | None = None  # [E] a first guess at each choice's worth, to which the head adds a correction
    estimates: Tensor | None = None  # [E, *] guesses at the edge's reward, which are trained by regression
    loss: Tensor | None = None  # [G] or summed: a loss of the encoder's own, which is added to the regression's
    tiered: bool = False  # whether `estimates` are [E, 3], from the first one, two and three of `Observation.tiers`
    # In a batch of one graph: from a node's position, [E] the reward to expect from each of its edges to the end.
    to_go: Callable[[int], np.ndarray | None] | None = None

    def project(self, layer: nn.Linear) -> Tensor:
        """[E, outputs] `layer` of each edge's state."""
        if isinstance(self.state, Factored):
            return self.state.project(layer)
        return layer(self.state)

    def dense_state(self) -> Tensor:
        """[E, width]"""
        if isinstance(self.state, Factored):
            return self.state.dense()
        return self.state

    def own_loss(self, rewards: Tensor) -> Tensor | float:
        """The regression of `estimates` on `rewards` [E], plus `loss`."""
        total: Tensor | float = 0.0
        if self.loss is not None:
            total = self.loss.sum()
        if self.estimates is not None:
            targets = rewards[:, None].expand_as(self.estimates)
            targets = targets.where(~targets.isnan(), self.estimates.detach())  # An unobserved reward teaches nothing.
            # The others weigh more for it, or the policy's own loss would drown them.
            weight = len(rewards) / (~rewards.isnan()).sum().clamp(min=1)
            total = total + weight * huber_loss(self.estimates, targets, reduction="sum")
        return total

    def forecast_errors(self, rewards: Tensor, edge_ptr: np.ndarray) -> np.ndarray | None:
        """[G] how far off the encoder's forecasts are in each graph, if it makes any; less is better."""
        if self.loss is not None and self.loss.ndim:
            return array(self.loss).astype(np.float64)
        if self.estimates is None:
            return None
        errors = np.zeros(len(edge_ptr) - 1)
        misses = array(self.estimates.float() - rewards[:, None])
        for graph, own in enumerate(np.split(misses, edge_ptr[1:-1])):
            own = own[~np.isnan(own[:, 0])]
            if len(own):  # An offset is no better forecast: it only tells the median of the noise from its mean.
                errors[graph] = np.abs(own - np.median(own, axis=0)).sum()
        return errors


def register_encoder[Encoder: Callable[..., nn.Module]](name: str) -> Callable[[Encoder], Encoder]:
    """A class decorator that makes a module available as `OASS(encoder=name)` and `VPN(encoder=name)`.

    It is built as `cls(layout, width, **encoder_options)` and called on an `Observation`. If it has a method
    `prime(examples)`, that is called once before training, with training batches and their rewards, which are NaN
    where they were not observed.
    """
    return ENCODERS.register(name)


def build_encoder(name: str, layout: Layout, width: int, options: Mapping[str, Any], suited: str) -> nn.Module:
    """`suited` names the task's own encoder. It stands in for "auto", and for a general one that it specialises."""
    kind = ENCODERS[suited]
    if name != "auto" and not _specialises(kind, ENCODERS[name]):
        kind = ENCODERS[name]
    accepted = list(inspect.signature(kind).parameters.values())[2:]
    if all(parameter.kind != parameter.VAR_KEYWORD for parameter in accepted):
        what = f"option of the {ENCODERS.stored_name(kind)} encoder"
        for option in options:
            check_choice(what, option, [parameter.name for parameter in accepted])
    return kind(layout, width, **options)


def _specialises(kind: Any, general: Any) -> bool:
    return general in getattr(kind, "__mro__", ())


def encode(encoder: nn.Module, seen: Observation, width: int) -> Encoding:
    """The encoder's result, checked."""
    encoding = encoder(seen)
    if not isinstance(encoding, Encoding):
        encoding = Encoding(encoding)
    wanted = (seen.edge_index.shape[1], width)
    if encoding.state.shape != wanted:
        raise InputError(f"The encoder returned shape {list(encoding.state.shape)}, not [edges, width] = {wanted}.")
    return encoding
