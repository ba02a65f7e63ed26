"""Stepping through episodes with only what is visible. The view is worked out here without dagplan's code."""

import copy

import numpy as np
import torch

from dagplan import Timeline


def near(dag, node, horizon):
    """The positions of the nodes at most `horizon` edges ahead."""
    source, target = dag.edge_index.tolist()
    found = {node}
    for _ in range(horizon):
        found |= {v for u, v in zip(source, target, strict=True) if u in found}
    return sorted(found)


def disguised(dag, node, view, value=np.nan):
    """A copy of the DAG with `value` in all that the node at this position cannot see, and with no rewards."""
    dag = copy.copy(dag)
    dag.edge_reward = torch.zeros_like(dag.edge_reward)
    dag.node_reward = torch.zeros_like(dag.node_reward)
    if view.horizon == "all":
        return dag
    nodes = torch.isin(torch.arange(dag.num_nodes), torch.tensor(near(dag, node, view.horizon)))
    visible = {("edge", "edge_attr"): nodes[dag.edge_index[0]], ("node", "x"): nodes}
    if "series" in dag:
        visible["step", "series"] = torch.arange(len(dag.series)) <= dag.node_step[node]
    for (level, key), rows in visible.items():
        local = torch.tensor([column.name not in view.known for column in dag.schema.columns(level)], dtype=torch.bool)
        for name in (key, f"{key}_exact") if local.any() else ():
            dag[name] = dag[name].masked_fill(~rows[:, None] & local, value)
    return dag


def walk(model, dag):
    """The decisions along the way, each made on a graph that is empty outside its view."""
    view = model.policy.spec.view
    decisions = [model.next_edge(disguised(dag, 0, view))]
    position = 0
    while decisions[-1].node is not None:
        leaving = dag.edge_index[0] == position
        if decisions[-1].edge is None:  # A start was chosen.
            names = dag.node_name if "node_name" in dag else dag.node_row.tolist()
            position = names.index(decisions[-1].node)
        else:
            position = int(dag.edge_index[1, leaving & (dag.edge_row == decisions[-1].edge)])
        decisions.append(model.next_edge(disguised(dag, position, view), at=decisions[-1].node))
    return decisions[:-1]


def play(problem, timeline, choose):
    """One episode of a problem with a clock. `choose(state, step)` gets the visible fields, and gives a number."""
    state = problem.begin({name: np.array([value]) for name, value in problem.start.items()}, timeline, None)
    actions = []
    for step in range(problem.steps):
        visible = {name: values.item() for name, values in state.items() if name not in problem.hidden}
        actions.append(choose(visible, step))
        state, _ = problem.step(state, np.array(actions[-1:]), timeline)
    return actions


def timeline_of(series):
    return Timeline.of([series.seconds], [series.columns])
