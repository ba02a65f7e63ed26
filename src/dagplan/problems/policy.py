"""The policies that decide a problem, and the one that OASS trains."""

import os
from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor, nn

from dagplan.core.errors import InputError
from dagplan.core.packed import Packed
from dagplan.core.spec import Spec
from dagplan.encoders.regression import Examples
from dagplan.graph.attributes import array
from dagplan.graph.dag import DAG
from dagplan.oass.layered import Layered, LayeredPolicy
from dagplan.policy.base import Policy
from dagplan.policy.replay import replay
from dagplan.problems import live
from dagplan.problems.episodes import Episodes, Seen
from dagplan.problems.fitted import Fitted
from dagplan.problems.imitation import imitate
from dagplan.problems.lookahead import Lookahead, Outlook
from dagplan.problems.network import ActionNetwork, Reader
from dagplan.problems.onnx import write_onnx
from dagplan.problems.problem import Problem
from dagplan.problems.running import Moment, Player, Scorer, run
from dagplan.problems.simulator import Simulator, State, stacked, take
from dagplan.problems.tickets import read_tickets
from dagplan.problems.unrolling import Unrolled, unroll

NO_DAGS = "This model decides a Problem, so it plans on no DAG. Give it a ProblemDataModule, or --data.task."
WORST_PLAN = -250.0  # typical wrong turns: the lookahead's values are cut off here, so that they stay finite
FEW_STATES = 8
CONTEXT_CELLS = 250_000  # values of the series that a network reads at one time, so that they stay in the cache
PRIOR_DECISIONS = 140.0  # With this many to learn from, a correction of one logit costs one typical wrong turn.


class ProblemPolicy(Policy):
    """A subclass gives `player`. The graphs that it is handed only say which episodes are meant."""

    @property
    def fitted(self) -> Fitted:
        """What was learned from the training split. `spec` is replaced when a checkpoint is loaded."""
        if vars(self).get("_fitted_for") is not self.spec:
            self._fitted = Fitted.from_memory(self.spec.memory)
            self._fitted_for = self.spec
        return self._fitted

    @property
    def reward_scale(self) -> float:
        return self.fitted.figures.reward_scale

    def player(self, lookahead: Lookahead | None) -> Player:
        """`lookahead` is `self.fitted.lookahead(simulator)`, which only a policy that plans calls."""
        raise NotImplementedError

    def prime(self, examples: Examples) -> None:
        """This is also called for `refit_scaling`, after a trained model's scaling has come with its weights."""
        for module in list(self.modules()):
            if isinstance(module, Reader):
                module.rescale(self.fitted.scaling)

    def for_training(self, batch: DAG) -> DAG:
        return batch

    def scores(self, graphs: Packed) -> NoReturn:
        raise InputError(NO_DAGS)

    def plan(self, dags: Any, **options: Any) -> NoReturn:
        raise InputError(NO_DAGS)

    def tensor(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=self.observer.reward_scale.device)

    def state_tensor(self, state: State, count: int) -> Tensor:
        """[count, F] the visible fields."""
        return self.tensor(stacked(state, self.fitted.outline.fields, count))

    def context(self, reader: Reader, seen: Seen) -> Tensor:
        together = max(1, CONTEXT_CELLS // max(seen.recent[0].size + seen.ahead[0].size, 1))
        parts = [slice(first, first + together) for first in range(0, len(seen.step), together)]
        return torch.cat([reader.context(*map(self.tensor, seen.inputs(part))) for part in parts])

    def next_edge(self, *args: Any, **options: Any) -> NoReturn:
        raise InputError("This model decides a Problem. See its method `next_action`.")

    def next_action(  # type: ignore[override]
        self,
        problem: Problem,
        state: Mapping[str, float],
        rows: Any = None,
        *,
        row: int | None = None,
        step: int | None = None,
        check_units: bool = True,
    ) -> live.ActionDecision:
        """What to do in one state. Nothing out of view is read, so that may be empty. Threads may share a policy.

        Args:
            problem: The one that the model was trained on.
            state: A number for each visible field.
            rows: A frame, or a mapping from names to columns, oldest first: the rows so far and the known ones ahead.
                A problem with no visible column, such as streaming, needs none.
            row: The position in `rows` of the one to decide.
            step: Decisions made so far in the episode. A continuing problem needs none.
            check_units: Refuse fields and columns that are in other units than in training.
        """
        return live.next_action(self, problem, state, rows, row, step, check_units)

    def weigh(
        self, simulator: Simulator, state: State, values: np.ndarray, mask: np.ndarray, seen: Seen
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """[1, A] one decision's scores and, if the policy has any, its estimates of each action's reward to go.

        `values` [1, F] are the visible fields. `state` has them by name where the lookahead needs that.
        """
        raise NotImplementedError


def check_own_encoder(encoder: str, options: Mapping[str, Any]) -> None:
    if encoder != "auto" or options:
        raise InputError("A problem has a network of its own, so leave encoder and encoder_options unset.")


class NetworkPolicy(ProblemPolicy, LayeredPolicy):
    """It takes the action with the highest logit of `network`."""

    def __init__(self, spec: Spec, encoder: str, width: int, options: Mapping[str, Any]) -> None:
        super().__init__(spec)
        check_own_encoder(encoder, options)
        fitted = self.fitted
        self.network = ActionNetwork(fitted.outline, fitted.scaling, 2 * width, fitted.figures.plans)

    @property
    def starts_blind(self) -> bool:
        return not self.fitted.figures.plans

    def warm_start(self, task: Any) -> None:
        if self.starts_blind:
            imitate(self.network, task.demonstrations, self.tensor)

    def encoders(self) -> list[nn.Module]:
        return [self.network.encoder, self.network.hidden]

    def player(self, lookahead: Lookahead | None) -> Player:
        def prepare(seen: Seen) -> Scorer:
            if lookahead is None or not self.fitted.figures.plans:
                return self._scorer(seen, None, None)
            return self._scorer(seen, lookahead, lookahead.recall(seen))

        return prepare

    def weigh(
        self, simulator: Simulator, state: State, values: np.ndarray, mask: np.ndarray, seen: Seen
    ) -> tuple[np.ndarray, np.ndarray | None]:
        lookahead = self.fitted.lookahead(simulator) if self.fitted.figures.plans else None
        network = self.network
        if lookahead is None and network.head.weight.is_cpu:
            return replay(_logits, network, values.astype(np.float32), *seen.inputs()), None
        outlook = None if lookahead is None else lookahead.outlook(seen)
        only = np.zeros(1, dtype=np.int64)
        with torch.inference_mode():
            plan = self._plan(lookahead, outlook, state, mask, only)
            scores = array(network(*map(self.tensor, (values, *seen.inputs())), plan))
        if lookahead is None or outlook is None:
            return scores, None
        return scores, lookahead.action_values(outlook, state, mask, only)

    def to_onnx(self, path: str | os.PathLike[str]) -> dict[str, Any]:
        return write_onnx(self.network, self.fitted, path)

    def _scorer(self, seen: Seen, lookahead: Lookahead | None, outlook: Outlook | None) -> Scorer:
        context = self.context(self.network.encoder, seen)

        def score(now: Moment) -> np.ndarray:
            plan = self._plan(lookahead, outlook, now.state, now.mask, now.decision)
            state = self.state_tensor(now.state, len(now.mask))
            guess, correction = self.network.terms(state, context[now.decision], plan)
            return array(guess + correction.float())

        if lookahead is None or outlook is None or not context.is_cpu:
            return score
        contexts = array(context.float())
        fields = self.fitted.outline.fields

        def score_few(now: Moment) -> np.ndarray:
            """A long run has one state a step, and torch's overhead would be much of its time."""
            if len(now.mask) > FEW_STATES:
                return score(now)
            plan = self._shortfalls(lookahead.action_values(outlook, now.state, now.mask, now.decision))
            state = stacked(now.state, fields, len(now.mask))
            return replay(_planned_logits, self.network, state, contexts[now.decision], plan.astype(np.float32))

        return score_few

    def _plan(
        self, lookahead: Lookahead | None, outlook: Outlook | None, state: State, mask: np.ndarray, decision: np.ndarray
    ) -> Tensor | None:
        """[N, A] how far each action is below the lookahead's best, in typical wrong turns."""
        if lookahead is None or outlook is None:
            return None
        return self.tensor(self._shortfalls(lookahead.action_values(outlook, state, mask, decision)))

    def _shortfalls(self, values: np.ndarray) -> np.ndarray:
        scale = self.reward_scale
        values = np.maximum(values, -1e300)
        return np.maximum(values - values.max(axis=1, keepdims=True), WORST_PLAN * scale) / scale

    def layered(self, graphs: Packed, task: Any) -> Layered:
        bench = task.bench(self.spec)
        _, numbers = read_tickets(graphs)
        episodes = bench.pool.episodes(numbers)
        outlook = bench.pool.outlook(numbers)
        graph = unroll(bench.simulator, episodes, () if outlook is None else bench.lookahead.lattice.axes)
        decision = graph.step * len(episodes) + graph.episode
        context = self.context(self.network.encoder, episodes.seen(0, episodes.longest))
        state = self.state_tensor(graph.state, len(decision))
        plan = self._plan(bench.lookahead, outlook, bench.simulator.visible(graph.state), graph.mask, decision)
        strength = 0.0 if plan is None else PRIOR_DECISIONS / self.fitted.figures.decisions

        def logits(nodes: np.ndarray | slice) -> tuple[Tensor, Tensor]:
            own_context = context.index_select(0, torch.as_tensor(decision[nodes], device=context.device))
            guess, correction = self.network.terms(state[nodes], own_context, None if plan is None else plan[nodes])
            correction = correction.float()
            return guess + correction, strength * (correction - correction.mean(dim=1, keepdim=True)).square().mean(
                dim=1
            )

        reward = graph.reward
        if outlook is not None:
            reward = reward + _lost_in_merging(bench.lookahead, outlook, episodes, graph, decision)
        counted = graph.step < bench.outline.learned_steps
        # Any number from 0 to 1 will do that depends on the node alone and not on its batch.
        place = np.arange(len(decision)) - np.searchsorted(decision, decision)
        lots = (numbers[graph.episode] * np.sqrt(2) + graph.step * np.sqrt(3) + place * np.sqrt(5)) % 1
        blind = plan is None
        return Layered(graph.mask, graph.source, graph.target, reward, len(episodes), counted, lots, blind, logits)

    def batch_scores(self, graphs: Packed, task: Any) -> dict[str, float]:
        bench = task.bench(self.spec)
        _, numbers = read_tickets(graphs)
        episodes = bench.pool.episodes(numbers)
        score = self._scorer(episodes.seen(0, episodes.longest), bench.lookahead, bench.pool.outlook(numbers))

        def in_the_whole_batch(now: Moment) -> np.ndarray:
            return score(now._replace(decision=now.step * len(episodes) + now.episode))

        return {"reward": float(run(bench.simulator, episodes, lambda seen: in_the_whole_batch).total.mean())}


def _planned_logits(network: ActionNetwork, state: Any, context: Any, plan: Any) -> Any:
    guess, correction = network.terms(state, context, plan)
    return guess + correction


def _logits(network: ActionNetwork, state: Tensor, step: Tensor, recent: Tensor, ahead: Tensor) -> Tensor:
    return network(state, step, recent, ahead)


def _lost_in_merging(
    lookahead: Lookahead, outlook: Outlook, episodes: Episodes, graph: Unrolled, decision: np.ndarray
) -> np.ndarray:
    """[M] by the lookahead's values, how much better each edge's own state is than the node that stands for it.

    Adding this to the rewards takes most of the noise out of merging. After the last step there is no node, and a
    continuing process is credited with the state in which it is left.
    """
    lattice = lookahead.lattice
    own = lattice.interpolate(outlook.values, decision[graph.source], graph.after)
    later = np.flatnonzero(graph.step > 0)
    stand_in = np.zeros(len(decision) + 1)
    stand_in[later] = lattice.interpolate(outlook.values, decision[later] - len(episodes), take(graph.state, later))
    return own - stand_in[graph.target]
