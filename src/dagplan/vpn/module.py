"""The Value Prediction Network as a LightningModule."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol, cast

import pyarrow as pa
import torch
from torch import Tensor

from dagplan.collect.game import Rollouts
from dagplan.collect.graphs import SCHEMA, to_mazes
from dagplan.collect.mazes import Mazes
from dagplan.collect.network import MazeModel
from dagplan.collect.players import exact_values
from dagplan.collect.records import Plans
from dagplan.core.errors import InputError, check_range
from dagplan.core.packed import Packed
from dagplan.core.recurrences import optimum
from dagplan.data.base import DataModule
from dagplan.encoders import check_encoder
from dagplan.encoders.observation import Layout
from dagplan.encoders.regression import Examples
from dagplan.evaluation.report import Results
from dagplan.graph.dag import DAG, to_packed
from dagplan.graph.solve import Path
from dagplan.policy.checkpoint import plain
from dagplan.training.optimizers import TrainedPolicy
from dagplan.vpn.acting import Actor, explore, nodes_with, plan_edges, play_traced, walk
from dagplan.vpn.dag_model import DagModel
from dagplan.vpn.learning import Experience, contrast_loss, n_step_targets, prediction_losses

DEEPEST, WIDEST = 20, 2048  # levels and lines of one plan
EXPLORING = 0.1  # the share of training over which epsilon falls from 1


class Game(Protocol):
    """What is needed of the rules of a task that is played."""

    stochastic: bool

    def results(self, mazes: Mazes, episodes: Rollouts, plans: Plans) -> Results: ...

    def moves(self, graphs: Packed, mazes: Mazes, episodes: Rollouts) -> pa.Table: ...


class Lesson(NamedTuple):
    """One batch's S decisions."""

    states: Any  # as the trained network encodes them
    experience: Experience
    second_try: Experience | None  # from the same states, beginning with other actions
    exact: Tensor | None  # [S] the optimal values, if they are to be the targets
    encoder_loss: Tensor | float
    outputs: dict[str, Any]  # for `batch_scores`


class VPN(TrainedPolicy):
    """Learns a model of rewards and values from its own experience, and chooses by searching in that model.

    Each step acts in a batch with the target network, epsilon-greedily, and learns from that experience once.

    Args:
        encoder: For DAGs, as in `OASS`. Mazes have networks of their own.
        width: Size of the hidden states.
        encoder_options: Further arguments for the encoder.
        learning_rate: The peak of the schedule.
        weight_decay: AdamW's.
        depth: Levels of the plan. It can be changed after training.
        branching: Actions kept at each level, the best by one-step Q. Levels past the end of the list keep one.
        training_depth: Levels of the plan that acts and gives the targets in training; by default `depth`.
        unroll: Actions that the prediction loss follows from each state; by default `depth`.
        return_steps: Real rewards in a value target, at most, before the plan's value.
        gamma: The discount for each edge, or each step in a maze.
        epsilon: The chance of a random action in training. It falls to this from 1 over the first tenth.
        target_rate: How far the target network moves towards the trained one at each step.
        exact_values: Take value targets from dynamic programming on the true rewards, and not from experience.
        regression: Weight of the encoder's own losses, such as that on its reward estimates.
        contrast: On DAGs, weight of the loss on the difference between two actions that are tried at the same node.
    """

    kind = "VPN"
    can_play = True
    network: Any  # a DagModel or a MazeModel
    target: Any

    def __init__(
        self,
        encoder: str = "auto",
        width: int = 32,
        encoder_options: Mapping[str, bool | int | float | str] | None = None,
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
    ) -> None:
        super().__init__(learning_rate, weight_decay)
        check_encoder(encoder, width)
        check_range(1, DEEPEST, depth=depth, training_depth=training_depth, unroll=unroll)
        check_range(1, 1000, return_steps=return_steps)
        check_range(0, 1, epsilon=epsilon)
        check_range(1e-3, 1, gamma=gamma)
        check_range(1e-6, 1, target_rate=target_rate)
        check_range(0, regression=regression, contrast=contrast)
        if min(branching, default=1) < 1 or math.prod(branching[: max(depth, training_depth or 1) - 1]) > WIDEST:
            raise InputError(
                f"branching must keep at least 1 action at each level and at most {WIDEST:,} lines in all, "
                f"not {list(branching)}."
            )
        self.save_hyperparameters()
        self.hparams.update(plain(self.hparams))

    def build_networks(self, layout: Layout) -> None:
        options = self.hparams
        if layout.schema != SCHEMA:
            encoder_options = options["encoder_options"] or {}
            self.network = DagModel(layout, options["encoder"], options["width"], encoder_options, options["gamma"])
        elif options["encoder"] != "auto" or options["encoder_options"]:
            raise InputError("Mazes have an encoder of their own, so leave encoder and encoder_options unset.")
        else:
            self.network = MazeModel(options["width"])
        self.target = copy.deepcopy(self.network).requires_grad_(False)

    def prime(self, examples: Examples) -> None:
        if not self.in_mazes:
            self.network.prime(examples)
            self.target.load_state_dict(self.network.state_dict())

    @property
    def in_mazes(self) -> bool:
        return self.schema == SCHEMA

    @property
    def game(self) -> Game:
        return cast(Game, self.data.rules)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if self.in_mazes != self.data.rules.played:
            raise InputError("A model that was trained on mazes plays only mazes, and any other plans only on DAGs.")

    def adapt(self, data: DataModule) -> None:
        if self.hparams["exact_values"] and data.rules.played and cast(Game, data.rules).stochastic:
            raise InputError("Stochastic Collect has no exact values; leave exact_values off.")
        super().adapt(data)

    # Planning

    def _actor(self, depth: int | None = None, epsilon: float = 0.0) -> Actor:
        branching = [*self.hparams["branching"], *[1] * DEEPEST]
        return Actor(branching[: depth or self.hparams["depth"]], self.hparams["gamma"], epsilon)

    def _refuse_if_in_mazes(self) -> None:
        if self.in_mazes:
            raise InputError("This model was trained on mazes, so it plans on no DAG. See its method `play`.")

    def plan(self, dags: Any, **options: Any) -> list[Path]:
        self._refuse_if_in_mazes()
        return super().plan(dags, **options)

    def scores(self, graphs: Packed) -> Tensor:
        """[E] Q_d, less a constant for each source; -inf for an edge that the plan dropped at its first level."""
        self._refuse_if_in_mazes()
        seen = self.observe(graphs)
        return plan_edges(self.network, seen, nodes_with(seen, 2), self._actor())[0]

    @torch.no_grad()
    def play(self, mazes: Mazes, stochastic: bool = False) -> tuple[Rollouts, Plans]:
        """An episode of Collect in each maze, and what was considered at each of its decisions."""
        if not self.in_mazes:
            raise InputError("This model was trained on DAGs, so it plays no maze. See its method `plan`.")
        return play_traced(self.network, mazes, stochastic, self._actor())

    def results(self, graphs: Packed) -> Results:
        if not self.in_mazes:
            return super().results(graphs)
        mazes = to_mazes(graphs)
        return self.game.results(mazes, *self.play(mazes, self.game.stochastic))

    def table(self, graphs: Packed) -> pa.Table:
        if not self.in_mazes:
            return super().table(graphs)
        mazes = to_mazes(graphs)
        return self.game.moves(graphs, mazes, self.play(mazes, self.game.stochastic)[0])

    # Learning

    def training_step(self, batch: DAG, batch_idx: int) -> dict[str, Any]:
        options, unroll = self.hparams, self.hparams["unroll"] or self.hparams["depth"]
        # Callbacks save before a module's own end-of-batch hook runs, so an update there would be lost on resuming.
        for slow, trained in zip(self.target.parameters(), self.network.parameters(), strict=True):
            slow.lerp_(trained.detach(), options["target_rate"])
        epsilon = max(options["epsilon"], 1 - self.data.progress(self.data.position) / EXPLORING)
        graphs, actor = to_packed(batch, names=False), self._actor(options["training_depth"], epsilon)
        lesson = self._play_mazes(graphs, actor) if self.in_mazes else self._walk_dags(graphs, actor, unroll)

        targets = lesson.exact
        if targets is None:
            targets = n_step_targets(lesson.experience, options["return_steps"], options["gamma"])
        losses = prediction_losses(self.network, lesson.states, lesson.experience, targets, unroll)
        loss = sum(losses.values()) + options["regression"] * lesson.encoder_loss
        if lesson.second_try is not None and options["contrast"]:
            pair = lesson.experience, lesson.second_try
            loss = loss + options["contrast"] * contrast_loss(self.network, lesson.states, pair, targets, actor.gamma)
        return self.step_outputs(loss, **lesson.outputs)

    def _walk_dags(self, graphs: Packed, actor: Actor, unroll: int) -> Lesson:
        seen = self.observe(graphs)
        states = self.network.encode(seen, nodes_with(seen, 1), unroll)
        shaped = graphs.reward / self.observer.reward_scale.item() + states.scene.shaping
        with torch.no_grad():
            q, experience, second_try = walk(self.target, seen, torch.from_numpy(shaped).float().to(self.device), actor)
        exact = None
        if self.hparams["exact_values"]:
            values = optimum(graphs.topology.offsets, graphs.topology.target, shaped, actor.gamma)
            exact = torch.from_numpy(values).float().to(self.device)[states.node]
        own = states.sight.encoding.own_loss(self.scaled_rewards(graphs))
        return Lesson(states, experience, second_try, exact, own, {"scores": q})

    def _play_mazes(self, graphs: Packed, actor: Actor) -> Lesson:
        mazes, encode = to_mazes(graphs), self.network.encode
        with torch.no_grad():
            episodes, experience = explore(self.target, mazes, self.game.stochastic, actor)
        exact = None
        if self.hparams["exact_values"]:
            exact = torch.from_numpy(exact_values(mazes, episodes, actor.gamma)).float().to(self.device)
        states = encode(encode.survey(mazes), episodes.before)
        return Lesson(states, experience, None, exact, 0.0, {"reward": float(episodes.scores.mean())})

    def batch_scores(self, batch: DAG, outputs: Mapping[str, Any]) -> dict[str, float]:
        return {"reward": outputs["reward"]} if self.in_mazes else super().batch_scores(batch, outputs)
