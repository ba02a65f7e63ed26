"""The d-step planner. It knows no network: it takes root states and a function that expands states."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

# A named tuple whose tensors have a row for each state. Its other fields are shared by all of them.


class Children(NamedTuple):
    """What follows from every action of some states, sorted by `parent`. A state may have any number, or none."""

    parent: Tensor  # [C] the row of the state that acts
    action: Tensor  # [C]
    reward: Tensor  # [C]
    discount: Tensor  # [C]; 0 where the episode ends
    value: Tensor  # [C] V(s')
    state: Any  # C states


class Level(NamedTuple):
    """One level of the search tree."""

    children: Children
    q: Tensor  # [C] with the depth that remains; -inf for an action that was not among the best by one-step Q
    expanded: Tensor  # the rows of `children` that the next level's `parent` counts


def plan[State: tuple](roots: State, expand: Callable[[State], Children], branching: Sequence[int]) -> list[Level]:
    """Search d = len(branching) levels, keeping each state's best `branching[level]` actions by one-step Q.

        Q_d(s, a) = r + discount V_d(s'),   V_1 = V,   V_d(s) = V(s) / d + (d - 1) / d  max over a of Q_(d-1)(s, a)

    The first level's `q` is Q_d at the roots. `expand` is called once a level, on all of that level's states.
    """
    children = expand(roots)
    q = children.reward + children.discount * children.value
    depth = len(branching)
    if depth == 1:  # The best action is among the best few, so there is nothing to drop.
        return [Level(children, q, children.parent[:0])]
    kept = best_few(q, children.parent, branching[0])
    below = plan(take(children.state, kept), expand, branching[1:])
    value = children.value[kept]
    best = value.scatter_reduce(0, below[0].children.parent, below[0].q, "amax", include_self=False)
    deep = children.reward[kept] + children.discount[kept] * (value + (depth - 1) * best) / depth
    return [Level(children, torch.full_like(q, -torch.inf).index_copy(0, kept, deep), kept), *below]


def best_lines(levels: Sequence[Level]) -> list[Tensor]:
    """For each action at the roots, the row at every level of the best line that begins with it, or -1 past its end."""
    first = levels[0].children.parent
    lines = [torch.arange(len(first), device=first.device)]
    for above, below in pairwise(levels):
        best = best_few(below.q, below.children.parent, 1)
        onward = best.new_full((len(above.q) + 1,), -1)
        lines.append(onward.index_copy(0, above.expanded[below.children.parent[best]], best)[lines[-1]])
    return lines


def best_few(score: Tensor, group: Tensor, few: int) -> Tensor:
    """The rows with the `few` highest scores in each run of the sorted `group`, the first among equals."""
    order = score.argsort(descending=True, stable=True)
    order = order[group[order].argsort(stable=True)]
    keep = torch.ones_like(group, dtype=torch.bool)
    keep[few:] = group[few:] != group[:-few]
    return order[keep]


def take[State: tuple](states: State, rows: Tensor) -> State:
    return type(states)(*(part.index_select(0, rows) if isinstance(part, Tensor) else part for part in states))
