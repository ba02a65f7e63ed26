"""Learning from experience: exploring, n-step targets and the k-step prediction loss."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, huber_loss

from dagplan.vpn.planner import Children, Level, best_few, plan, take


class Outcome(NamedTuple):
    """What an action is predicted to bring, a row for each."""

    reward: Tensor
    steps: Tensor  # how long it lasts
    goes_on: Tensor  # the logit of the episode going on afterwards

    def discount(self, gamma: float) -> Tensor:
        return self.goes_on.sigmoid() * gamma**self.steps


class Model(Protocol):
    """The networks after `encode`, over states that `take` can index and that have a `node` each."""

    at_once: int  # states to expand, or to value, together; more are slower, since they fall out of the cache

    def actions(self, states: Any) -> tuple[Tensor, Tensor]:
        """Every action of every state: the states' rows, sorted, and the actions."""

    def step(self, states: Any, action: Tensor) -> tuple[Any, Outcome]:
        """The transition and outcome modules, for one action in each state."""

    def value(self, states: Any) -> Tensor: ...


class Decisions(NamedTuple):
    """One action for each of S states."""

    action: Tensor
    greedy: Tensor  # whether it is the plan's own choice
    planned: Tensor  # max over a of Q_d(s, a)


class Experience(NamedTuple):
    """What came of S decisions."""

    decisions: Decisions
    reward: Tensor
    steps: Tensor
    following: Tensor  # the row of the next decision, or -1 where the episode ended

    def returns(self, values: Tensor, gamma: float) -> Tensor:
        """[S] each action's reward, plus the discounted entry of `values` [S] for the decision that follows it."""
        return self.reward + (self.following >= 0) * gamma**self.steps * values[self.following]


def decide(roots: Level, epsilon: float = 0.0) -> Decisions:
    """Epsilon-greedy on Q_d, at roots that all have an action."""
    parent = roots.children.parent
    chosen = best = best_few(roots.q, parent, 1)
    if epsilon:
        explores = torch.rand(len(best), device=best.device) < epsilon
        chosen = best_few(torch.rand_like(roots.q), parent, 1).where(explores, best)
    return Decisions(roots.children.action[chosen], chosen == best, roots.q[best])


def n_step_targets(experience: Experience, n: int, gamma: float) -> Tensor:
    """[S] up to n real rewards, then the plan's value, or 0 at the end.

    A return stops short at an exploring action, since what follows that says little about the greedy policy's value.
    """
    _, greedy, planned = experience.decisions
    target = planned
    for _ in range(n):
        target = experience.returns(target, gamma).where(greedy, planned)
    return target


def prediction_losses(model: Model, states: Any, experience: Experience, target: Tensor, k: int) -> dict[str, Tensor]:
    """Unroll each of the S encoded `states` k steps along the actions taken, and regress at every step.

    Returns the sums of the Huber losses on value, reward and steps, and of the cross-entropy on the episode's end.
    """
    rows = torch.arange(len(target), device=target.device)
    values = [model.value(states)]
    outcomes = []
    visited = [rows]
    for _ in range(k):
        states, outcome = model.step(states, experience.decisions.action[rows])
        outcomes.append(outcome)
        going = (experience.following[rows] >= 0).nonzero()[:, 0]
        states = take(states, going)
        rows = experience.following[rows[going]]
        values.append(model.value(states))
        visited.append(rows)

    acted = torch.cat(visited[:-1])
    predicted = joined(outcomes)
    goes_on = experience.following[acted] >= 0
    return {
        "value": huber_loss(torch.cat(values), target[torch.cat(visited)], reduction="sum"),
        "reward": huber_loss(predicted.reward, experience.reward[acted], reduction="sum"),
        # The last action may be cut short, and nothing is left for its length to discount.
        "steps": huber_loss(predicted.steps[goes_on], experience.steps[acted][goes_on], reduction="sum"),
        "end": binary_cross_entropy_with_logits(predicted.goes_on, goes_on.float(), reduction="sum"),
    }


def contrast_loss(model: Model, states: Any, pair: Sequence[Experience], target: Tensor, gamma: float) -> Tensor:
    """The summed Huber loss on Q_1(s, a) - Q_1(s, b), from two tries at each of the S `states`.

    Both tries are made in the same graph, so the luck that they share cancels. In a value it can far outweigh what a
    choice changes.
    """
    errors = []
    for tried in pair:
        after, outcome = model.step(states, tried.decisions.action)
        errors.append(outcome.reward + outcome.discount(gamma) * model.value(after) - tried.returns(target, gamma))
    return huber_loss(errors[0], errors[1], reduction="sum")


def expand(model: Model, gamma: float, states: Any) -> Children:
    parent, action = model.actions(states)
    after, outcome = model.step(take(states, parent), action)
    value = torch.cat([model.value(part) for part in _in_runs(after, model.at_once)])
    return Children(parent, action, outcome.reward, outcome.discount(gamma), value, after)


def search(model: Model, roots: Any, branching: Sequence[int], gamma: float) -> Iterator[list[Level]]:
    """The planner on a learned model, for one run of the roots after another."""
    for part in _in_runs(roots, max(1, model.at_once // math.prod(branching[:-1]))):
        yield plan(part, partial(expand, model, gamma), branching)


def _in_runs(states: Any, size: int) -> list[Any]:
    if len(states.node) <= size:
        return [states]
    return [take(states, rows) for rows in torch.arange(len(states.node), device=states.node.device).split(size)]


def joined[Rows: tuple](parts: Iterable[Rows]) -> Rows:
    """Named tuples of tensors, end to end."""
    listed = list(parts)
    return type(listed[0])(*map(torch.cat, zip(*listed, strict=True)))
