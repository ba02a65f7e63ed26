"""The K best paths, against listing every path."""

from itertools import islice

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dagplan
from dagplan import DAG, InputError
from dagplan.core.ranking import top_paths
from dagplan.graph.solve import choose_paths
from enumeration import graphs, user_paths


def ladder(rungs, width=2, seed=0):
    """`width ** rungs` paths."""
    source = np.arange(rungs).repeat(width)
    return DAG([source, source + 1], edge_reward=np.random.default_rng(seed).integers(4, size=len(source)))


@settings(max_examples=150)
@given(st.lists(graphs(), min_size=1, max_size=3), st.integers(1, 30), st.booleans())
def test_the_top_paths_are_the_first_of_all_paths(some, top, tied):
    if tied:
        some = [each | {key: each[key].round() for key in ("edge_reward", "node_reward")} for each in some]
    dags = [DAG(**each) for each in some]
    found = dagplan.solve(dags, top=top)
    assert [path for path in found if path.rank == 1] == dagplan.solve(dags)
    for position, each in enumerate(some):
        every = user_paths(each)
        own = [path for path in found if path.graph == str(position)]
        assert [path.reward for path in own] == pytest.approx(sorted(every.values(), reverse=True)[:top])
        assert [path.rank for path in own] == list(range(1, len(own) + 1))
        for path in own:
            assert every.pop((tuple(path.nodes), tuple(path.edges))) == pytest.approx(path.reward)


@pytest.mark.parametrize("top", [3, 40, 700])
def test_candidates_that_are_dropped_were_never_needed(top):
    dag = ladder(6, width=8)
    totals = np.zeros(1)
    for rung in dag.edge_reward.reshape(6, 8).numpy():
        totals = np.add.outer(totals, rung).ravel()
    found = dagplan.solve(dag, top=top)
    assert [path.reward for path in found] == np.sort(totals)[::-1][:top].tolist()
    assert len({tuple(path.edges) for path in found}) == top


def test_networkx_ranks_them_alike():
    rng = np.random.default_rng(0)
    graph = nx.DiGraph((u, v, {"cost": rng.random()}) for u in range(30) for v in range(u + 1, min(u + 6, 31)))
    expected = list(islice(nx.shortest_simple_paths(graph, 0, 30, "cost"), 25))
    assert [path.nodes for path in dagplan.solve(graph, top=25)] == expected


def test_paths_ranked_by_estimates_report_their_true_rewards():
    dag = DAG([[0, 0, 0], [1, 1, 1]], edge_reward=[1, 2, 3])
    found = choose_paths(dag, lambda graphs: top_paths(graphs, np.array([5.0, -np.inf, 4.0]), 3), None)
    assert [(path.rank, path.edges, path.reward) for path in found] == [(1, [0], 1), (2, [2], 3)]


def test_top_is_bounded_by_the_paths_and_by_the_limits():
    assert len(dagplan.solve(ladder(5), top=10**30)) == 32
    with pytest.raises(InputError, match="top up to 100,000"):
        dagplan.solve(ladder(40), top=10**9)
    with pytest.raises(InputError, match="top up to 4,000"):
        dagplan.solve(ladder(5000), top=5000)


@pytest.mark.parametrize("top", [0, -1, 2.5, "3", True])
def test_a_bad_top_is_named(top):
    with pytest.raises(InputError, match="top must be a whole number"):
        dagplan.solve(ladder(2), top=top)
