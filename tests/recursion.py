"""The planner as its formulas read, one state at a time. The batched one is tested and timed against it."""

import math

import torch

from dagplan.vpn.learning import expand
from dagplan.vpn.planner import take


def action_values(state, successors, branching):
    """Q_d(state, a) for each action. `successors(state)` lists each one's reward, discount, V(s') and s'."""
    options, depth = successors(state), len(branching)
    q = [reward + discount * value for reward, discount, value, _ in options]
    if depth == 1:
        return q
    deep = [-math.inf] * len(q)
    for action in sorted(range(len(q)), key=lambda action: -q[action])[: branching[0]]:
        reward, discount, value, after = options[action]
        best = max(action_values(after, successors, branching[1:]), default=value)
        deep[action] = reward + discount * (value / depth + (depth - 1) / depth * best)
    return deep


def one_action_at_a_time(model, gamma):
    def successors(state):
        steps = [model.step(state, action[None]) for action in model.actions(state)[1]]
        return [(o.reward.item(), o.discount(gamma).item(), model.value(after).item(), after) for after, o in steps]

    return successors


def one_state_at_a_time(model, gamma):
    """Faster: all of a state's actions pass through the networks together."""

    def successors(state):
        children = expand(model, gamma, state)
        afters = [take(children.state, row[None]) for row in torch.arange(len(children.action))]
        numbers = (part.tolist() for part in (children.reward, children.discount, children.value))
        return list(zip(*numbers, afters, strict=True))

    return successors


def root_values(roots, successors, branching):
    """Q_d of every action at every one of a model's `roots`, end to end."""
    rows = torch.arange(len(roots.node))
    return torch.tensor([q for row in rows for q in action_values(take(roots, row[None]), successors, branching)])
