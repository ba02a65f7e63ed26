"""An observation encoder with an OASS head."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from dagplan.core.errors import check_range
from dagplan.core.packed import Packed
from dagplan.encoders import Encoding, build_encoder, check_encoder, encode
from dagplan.encoders.factored import Factored
from dagplan.encoders.lookahead import zero_linear
from dagplan.encoders.observation import Layout
from dagplan.encoders.regression import Examples
from dagplan.graph.dag import DAG, to_packed
from dagplan.oass.loss import check_loss_options, oass_loss
from dagplan.policy.checkpoint import plain
from dagplan.training.optimizers import TrainedPolicy


class Head(nn.Module):
    """One logit for each edge: the encoder's value plus a correction, over a learned temperature."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.correction = zero_linear(width, bias=False)  # A softmax ignores a constant.
        self.log_sharpness = nn.Parameter(torch.tensor(math.log(4.0)))

    def forward(self, encoding: Encoding) -> Tensor:
        state = encoding.state
        value = (state.through(self.correction) if isinstance(state, Factored) else self.correction(state))[
            :, 0
        ].float()
        return (value if encoding.value is None else value + encoding.value) * self.log_sharpness.exp()


class OASS(TrainedPolicy):
    """Learns a policy from the exact expected reward of every choice at every node.

    Rewards are divided by what a typical wrong turn loses, and features are standardised, so no option depends on
    their units.

    Args:
        encoder: "gnn", "series", "table", one that you have registered, or "auto" to choose from the data.
        width: Size of the hidden states.
        encoder_options: Further arguments for the encoder.
        learning_rate: The peak of the schedule.
        weight_decay: AdamW's.
        gamma: The discount for each edge.
        baseline: "zero", "random" or "self"; see `oass_loss`.
        extra_function: "none" or "log"; see `oass_loss`.
        visit_weighting: Weight nodes by how often the policy visits them, instead of equally.
        entropy: The entropy bonus at the start, in typical wrong turns. It falls to zero by the end.
        regression: Weight of the encoder's own losses, such as that on its reward estimates.
    """

    kind = "OASS"

    def __init__(
        self,
        encoder: str = "auto",
        width: int = 32,
        encoder_options: Mapping[str, bool | int | float | str] | None = None,
        learning_rate: float = 0.005,
        weight_decay: float = 0.01,
        gamma: float = 1.0,
        baseline: str = "random",
        extra_function: str = "none",
        visit_weighting: bool = False,
        entropy: float = 0.1,
        regression: float = 0.5,
    ) -> None:
        super().__init__(learning_rate, weight_decay)
        check_encoder(encoder, width)
        check_loss_options(gamma, baseline, extra_function, entropy)
        check_range(0, regression=regression)
        self.save_hyperparameters()
        self.hparams.update(plain(self.hparams))

    def build_networks(self, layout: Layout) -> None:
        options = self.hparams
        self.encoder = build_encoder(options["encoder"], layout, options["width"], options["encoder_options"] or {})
        self.head = Head(options["width"])

    def prime(self, examples: Examples) -> None:
        if callable(prime := getattr(self.encoder, "prime", None)):
            prime(examples)
            nn.init.zeros_(self.head.correction.weight)

    def encode(self, graphs: Packed) -> Encoding:
        return encode(self.encoder, self.observe(graphs), self.hparams["width"], factored=True)

    def scores(self, graphs: Packed) -> Tensor:
        encoding = self.encode(graphs)
        return self.head(encoding)

    def training_step(self, batch: DAG, batch_idx: int) -> dict[str, Any]:
        options, scale = self.hparams, self.observer.reward_scale.item()
        graphs = to_packed(batch, names=False)
        encoding = self.encode(graphs)
        logits = self.head(encoding)

        rule = {name: options[name] for name in ("gamma", "baseline", "extra_function", "visit_weighting")}
        entropy = options["entropy"] * (1 - self.data.progress(self.data.position))
        loss = oass_loss(logits, batch, **rule, entropy=entropy * scale) / scale
        loss = loss + options["regression"] * encoding.own_loss(self.scaled_rewards(graphs))
        return self.step_outputs(loss, scores=logits.detach())
