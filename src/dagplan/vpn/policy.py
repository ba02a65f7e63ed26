"""A policy that chooses by searching in a learned model. Each kind of world has a subclass, in `WORLD_MODELS`."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from dagplan.core.errors import InputError
from dagplan.core.packed import Packed
from dagplan.core.spec import Spec
from dagplan.policy.base import Policy
from dagplan.vpn.learning import Experience


class Actor(NamedTuple):
    """How to search and act."""

    branching: Sequence[int]  # one entry for each level of the plan
    gamma: float
    epsilon: float = 0.0


class Architecture(NamedTuple):
    """The options of `VPN` that shape its networks."""

    encoder: str
    width: int
    encoder_options: Mapping[str, Any]


class Trajectories(NamedTuple):
    """One batch's S decisions, and what is needed to learn from them."""

    states: Any  # as the trained network encodes them
    experience: Experience
    second_try: Experience | None = None  # from the same states, beginning with other actions
    exact_values: Tensor | None = None  # [S] the optimal values, if they were asked for
    encoder_loss: Tensor | float = 0.0


class SearchPolicy(Policy):
    """`network` is a `dagplan.vpn.learning.Model`. `target`, its slowly moving copy, is what acts in training."""

    network: Any
    target: Any

    def __init__(self, spec: Spec, architecture: Architecture, actor: Actor) -> None:
        super().__init__(spec)
        self.actor = actor
        self.network = self.build_network(architecture)
        self.target = copy.deepcopy(self.network).requires_grad_(False)

    def build_network(self, architecture: Architecture) -> nn.Module:
        raise NotImplementedError

    def explore(self, graphs: Packed, task: Any, actor: Actor, unroll: int, exact_values: bool) -> Trajectories:
        """Act in a batch with the target network. The states must allow for `unroll` actions in a row."""
        raise NotImplementedError

    def check_exact_values(self, task: Any) -> None:
        """Raise `InputError` if this task has no optimal values to learn from."""

    def play(self, *args: Any, **kwargs: Any) -> Any:
        """An episode of each of some games."""
        raise InputError("This model was trained on DAGs, so it plays no game. See its method `plan`.")

    @torch.no_grad()
    def update_target(self, rate: float) -> None:
        for slow, trained in zip(self.target.parameters(), self.network.parameters(), strict=True):
            slow.lerp_(trained, rate)
