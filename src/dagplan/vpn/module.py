"""The Value Prediction Network as a learning rule."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from dagplan.core.errors import InputError, check_range
from dagplan.core.registry import WORLD_MODELS
from dagplan.core.spec import Spec
from dagplan.data.base import DataModule
from dagplan.graph.dag import DAG
from dagplan.training.method import Method
from dagplan.vpn.learning import contrast_loss, n_step_targets, prediction_losses
from dagplan.vpn.policy import Actor, Architecture, SearchPolicy

DEEPEST = 20  # levels of one plan
WIDEST = 2048  # lines of one plan
EXPLORING = 0.1  # the share of training over which epsilon falls from 1


class VPN(Method):
    """Learns a model of rewards and values from its own experience, and chooses by searching in that model.

    Each step acts in a batch with the target network, epsilon-greedily, and learns from that experience once.

    Args:
        encoder: As in `OASS`. A game has networks of its own.
        width: Size of the hidden states.
        encoder_options: Further arguments for the encoder.
        learning_rate: The peak of the schedule.
        weight_decay: Of the weight matrices.
        depth: Levels of the plan. It can be changed after training.
        branching: Actions kept at each level, the best by one-step Q. Levels past the end of the list keep one.
        training_depth: Levels of the plan that acts and gives the targets in training; by default `depth`.
        unroll: Actions that the prediction loss follows from each state; by default `depth`.
        return_steps: Real rewards in a value target, at most, before the plan's value.
        gamma: The discount for each edge, or each step of a game.
        epsilon: The chance of a random action in training. It falls to this from 1 over the first tenth.
        target_rate: How far the target network moves towards the trained one at each step.
        exact_values: Take value targets from dynamic programming on the true rewards, and not from experience.
        regression: Weight of the encoder's own losses, such as that on its reward estimates.
        contrast: On DAGs, weight of the loss on the difference between two actions that are tried at the same node.
        options: The optimiser and the schedule; see `Method`.
    """

    can_play = True
    takes_partial = True
    policy: SearchPolicy

    def __init__(
        self,
        encoder: str = "auto",
        width: int = 32,
        encoder_options: Mapping[str, Any] | None = None,
        learning_rate: float = 0.004,
        weight_decay: float = 0.01,
        depth: int = 3,
        branching: Sequence[int] = (4, 4, 4),
        training_depth: int | None = None,
        unroll: int | None = None,
        return_steps: int = 3,
        gamma: float = 1.0,
        epsilon: float = 0.15,
        target_rate: float = 0.1,
        exact_values: bool = False,
        regression: float = 4.0,
        contrast: float = 30.0,
        **options: Any,
    ) -> None:
        super().__init__(encoder, width, encoder_options, learning_rate, weight_decay, **options)
        check_range(1, DEEPEST, depth=depth, training_depth=training_depth, unroll=unroll)
        check_range(1, 1000, return_steps=return_steps)
        check_range(0, 1, epsilon=epsilon)
        check_range(1e-3, 1, gamma=gamma)
        check_range(1e-6, 1, target_rate=target_rate)
        check_range(0, regression=regression, contrast=contrast)
        deepest = max(depth, training_depth or 1)
        if min(branching, default=1) < 1 or math.prod(branching[: deepest - 1]) > WIDEST:
            raise InputError(
                f"branching must keep at least 1 action at each level and at most {WIDEST:,} lines in all, "
                f"not {list(branching)}."
            )

    def build_policy(self, spec: Spec) -> SearchPolicy:
        options = self.hparams
        architecture = Architecture(options["encoder"], options["width"], options["encoder_options"] or {})
        return WORLD_MODELS[spec.world](spec, architecture, self._actor(options["depth"]))

    def adapt(self, data: DataModule) -> None:
        super().adapt(data)
        if self.hparams["exact_values"]:
            self.policy.check_exact_values(data.task)

    def play(self, *args: Any, **kwargs: Any) -> Any:
        """For a model of a game: an episode of each game given, and what was considered at each decision."""
        policy: Any = self.trained_policy
        return policy.play(*args, **kwargs)

    def loss(self, batch: DAG) -> Tensor:
        options = self.hparams
        network = self.policy.network
        unroll = options["unroll"] or options["depth"]
        # Callbacks save before a module's own end-of-batch hook runs, so an update there would be lost on resuming.
        self.policy.update_target(options["target_rate"])

        epsilon = max(options["epsilon"], 1 - self.progress / EXPLORING)
        actor = self._actor(options["training_depth"] or options["depth"], epsilon)
        graphs = self.policy.packed(batch)
        tried = self.policy.explore(graphs, self.data.task, actor, unroll, options["exact_values"])

        targets = tried.exact_values
        if targets is None:
            targets = n_step_targets(tried.experience, options["return_steps"], actor.gamma)
        losses = prediction_losses(network, tried.states, tried.experience, targets, unroll)
        loss = sum(losses.values()) + options["regression"] * tried.encoder_loss
        if tried.second_try is not None and options["contrast"]:
            pair = (tried.experience, tried.second_try)
            loss = loss + options["contrast"] * contrast_loss(network, tried.states, pair, targets, actor.gamma)
        return loss

    def _actor(self, depth: int, epsilon: float = 0.0) -> Actor:
        branching = [*self.hparams["branching"], *[1] * DEEPEST]
        return Actor(branching[:depth], self.hparams["gamma"], epsilon)
