"""Random graphs, and the slow, obvious way to work anything out about them: by listing every path."""

import math

import numpy as np
from hypothesis import strategies as st

from dagplan import DAG


@st.composite
def graphs(draw, marked=True):
    """A `DAG`'s arguments: in no order, with parallel edges, and perhaps with starts and ends of their own."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    nodes, count = draw(st.integers(2, 7)), draw(st.integers(1, 12))
    pairs = np.sort([rng.choice(nodes, 2, replace=False) for _ in range(count)], axis=1)
    edge_index = rng.permutation(nodes)[pairs.T]
    given = {"edge_index": edge_index, "edge_reward": rng.normal(size=count), "node_reward": rng.normal(size=nodes)}
    for key, sure in zip(("start", "end"), edge_index[:, 0], strict=True):
        if marked and draw(st.booleans()):
            given[key] = (rng.random(nodes) < 0.4) | (np.arange(nodes) == sure)
    return given


def dags():
    return graphs().map(lambda given: DAG(**given))


def user_paths(given):
    """{(nodes, edges): reward} for every path from a start to an end, in the user's own terms."""
    source, target = given["edge_index"]
    everyone = np.arange(len(given["node_reward"]))
    starts, ends = given.get("start", ~np.isin(everyone, target)), given.get("end", ~np.isin(everyone, source))
    if not ("start" in given and "end" in given):  # A node with no edges is a path only where that is stated.
        starts = starts & np.isin(everyone, given["edge_index"])
    found, open_paths = {}, [((u,), ()) for u in everyone[starts].tolist()]
    while open_paths:
        nodes, edges = open_paths.pop()
        if ends[nodes[-1]]:
            found[nodes, edges] = given["node_reward"][list(nodes)].sum() + given["edge_reward"][list(edges)].sum()
        open_paths += [((*nodes, int(target[e])), (*edges, int(e))) for e in np.flatnonzero(source == nodes[-1])]
    return found


def walks(dag, node):
    """Every list of edges that leads from `node` to an end."""
    source, target = dag.edge_index.tolist()
    out = [e for e, u in enumerate(source) if u == node]
    return [[e, *rest] for e in out for rest in walks(dag, target[e])] if out else [[]]


def step_rewards(dag):
    return (dag.edge_reward + dag.node_reward[dag.edge_index[1]]).tolist()


def discounted(dag, walk, gamma):
    rewards = step_rewards(dag)
    return sum(gamma**i * rewards[e] for i, e in enumerate(walk))


def expectation(dag, node, policy, gamma):
    """A tensor, differentiable in `policy`, if the node has an out-edge."""
    return sum(math.prod(policy[e] for e in walk) * discounted(dag, walk, gamma) for walk in walks(dag, node))
