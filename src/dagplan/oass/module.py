"""An observation encoder with an OASS head."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from dagplan.core.coefficients import BASELINES, Rule
from dagplan.core.errors import check_range
from dagplan.core.packed import Packed
from dagplan.core.recurrences import expectation, optimum, softmax
from dagplan.core.registry import LAYERED_POLICIES
from dagplan.core.spec import Spec
from dagplan.data.base import DataModule
from dagplan.graph.attributes import array
from dagplan.graph.dag import DAG, to_packed
from dagplan.oass.layered import LayeredPolicy, layered_loss
from dagplan.oass.loss import check_loss_options, oass_loss
from dagplan.policy.base import Policy
from dagplan.policy.encoder_policy import EncoderPolicy
from dagplan.sweeps.backend import backend_for, has_kernels
from dagplan.training.method import Method


class OASS(Method):
    """Learns a policy from the exact expected reward of every choice at every node.

    Rewards are divided by what a typical wrong turn loses, and features are standardised, so no option depends on
    their units.

    Args:
        encoder: "gnn", "series", "table", one that you have registered, or "auto" for the one that suits the task.
        width: Size of the hidden states.
        encoder_options: Further arguments for the encoder.
        learning_rate: The peak of the schedule.
        weight_decay: Of the weight matrices.
        gamma: The discount for each edge.
        baseline: "zero", "random" or "self"; see `oass_loss`.
        extra_function: "none" or "log"; see `oass_loss`.
        visit_weighting: Weight nodes by how often the policy visits them, instead of equally or, in a problem, by the
            root of that.
        entropy: The entropy bonus at the start, in typical wrong turns. It falls to zero by the end.
        regression: Weight of the encoder's own losses, such as that on its reward estimates. In a problem,
            of the penalty on leaving the lookahead's plan.
        options: The optimiser and the schedule; see `Method`.
    """

    takes_partial = True
    policy: EncoderPolicy | LayeredPolicy

    def __init__(
        self,
        encoder: str = "auto",
        width: int = 32,
        encoder_options: Mapping[str, Any] | None = None,
        learning_rate: float = 0.005,
        weight_decay: float = 0.01,
        gamma: float = 1.0,
        baseline: str = "random",
        extra_function: str = "none",
        visit_weighting: bool = False,
        entropy: float = 0.1,
        regression: float = 0.5,
        **options: Any,
    ) -> None:
        super().__init__(encoder, width, encoder_options, learning_rate, weight_decay, **options)
        check_loss_options(gamma, baseline, extra_function, entropy)
        check_range(0, regression=regression)

    def build_policy(self, spec: Spec) -> Policy:
        if spec.world not in LAYERED_POLICIES:
            return super().build_policy(spec)
        options = self.hparams
        return LAYERED_POLICIES[spec.world](spec, options["encoder"], options["width"], options["encoder_options"])

    def adapt(self, data: DataModule) -> None:
        new = self.spec is None
        super().adapt(data)
        if new and isinstance(self.policy, LayeredPolicy):
            self.policy.warm_start(data.task)

    def loss(self, batch: DAG) -> Tensor:
        options = self.hparams
        graphs = self.policy.packed(batch)
        entropy = options["entropy"] * (1 - self.progress)
        if isinstance(self.policy, LayeredPolicy):
            baseline = BASELINES.index(options["baseline"])
            log = options["extra_function"] == "log"
            rule = Rule(float(options["gamma"]), baseline, log, options["visit_weighting"], float(entropy))
            graph = self.policy.layered(graphs, self.data.task)
            return layered_loss(graph, rule, self.policy.reward_scale, options["regression"])

        encoding = self.policy.encode(graphs)
        logits = self.policy.head(encoding)

        scale = self.policy.reward_scale
        encoder_loss = encoding.own_loss(self.policy.scaled_rewards(graphs))
        if graphs.partial:
            batch = _completed(batch, self.policy.best_estimates(graphs, encoding), scale)

        surrogate = oass_loss(
            logits,
            batch,
            options["gamma"],
            options["baseline"],
            options["extra_function"],
            visit_weighting=options["visit_weighting"],
            entropy=entropy * scale,
        )
        # The surrogate's gradient is right and its value means nothing. `lr_find` and the logs read the value.
        policy_loss = surrogate - surrogate.detach() + expected_regret(batch, graphs, logits)
        return policy_loss / scale + options["regression"] * encoder_loss


def _completed(batch: DAG, estimates: Tensor, scale: float) -> DAG:
    """`Packed.completed` on the batch's own device, by `estimates` [E] in units of `scale`."""
    reward = batch.edge_reward + batch.node_reward.index_select(0, batch.edge_index[1])
    batch = copy.copy(batch)
    batch.edge_reward = torch.where(reward.isnan(), estimates.to(reward) * scale, reward)
    batch.node_reward = torch.zeros_like(batch.node_reward)
    return batch


def expected_regret(batch: DAG, graphs: Packed, logits: Tensor) -> Tensor | float:
    """What drawing paths from the policy loses against the optimum, summed over the graphs.

    `graphs` are the batch as it was before any reward was completed.
    """
    if has_kernels(logits.device):
        return backend_for(logits).expected_regret(logits, batch)
    if graphs.partial:
        graphs = to_packed(batch, names=False, features=False)
    offsets, target, roots = graphs.topology
    policy = softmax(offsets, array(logits))
    best = optimum(offsets, target, graphs.reward, 1.0)
    expected = expectation(offsets, target, graphs.reward, policy, 1.0)
    return float((best - expected)[roots].sum())
