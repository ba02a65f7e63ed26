import json
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Batch
from torch_geometric.utils import softmax

import dagplan
from dagplan.core.recurrences import visits
from dagplan.graph.dag import to_packed
from dagplan.sweeps import soft_plan
from enumeration import dags, discounted, expectation, graphs, user_paths, walks
from samples import CASES

GAMMAS = st.sampled_from([1.0, 0.5, 0.0])


def some_policy(dag):
    return softmax(torch.arange(dag.num_edges).double().sin(), dag.edge_index[0])


@pytest.mark.parametrize("gamma", ["1.0", "0.5"])
def test_worked_example(gamma):
    case = json.loads((CASES / "worked-example/expected.json").read_text())
    (dag,) = dagplan.read_dags(CASES / "worked-example")
    names = [int(name) for name in dag.node_name]
    rows = [case["edges"].index([names[u], names[v]]) for u, v in dag.edge_index.T.tolist()]
    policy, expected = torch.tensor(case["policy"], dtype=torch.float64)[rows], case["by_gamma"][gamma]
    optimal, mean = dagplan.optimal_values(dag, float(gamma)), dagplan.expected_values(dag, policy, float(gamma))
    np.testing.assert_allclose(optimal, np.take(expected["optimal_value_by_node"], names))
    np.testing.assert_allclose(mean, np.take(expected["expected_value_by_node"], names))


@given(graphs())
def test_solve_finds_the_best_of_all_paths(given):
    (path,), every = dagplan.solve(dagplan.DAG(**given)), user_paths(given)
    assert path.reward == pytest.approx(max(every.values()))
    assert every[tuple(path.nodes), tuple(path.edges)] == pytest.approx(path.reward)


@given(graphs())
def test_a_dag_keeps_exactly_the_users_paths(given):
    dag = dagplan.DAG(**given)
    rewards = [dag.node_reward[0].item() + discounted(dag, walk, 1.0) for walk in walks(dag, 0)]
    np.testing.assert_allclose(sorted(rewards), sorted(user_paths(given).values()), atol=1e-12)


@given(dags(), GAMMAS)
def test_values_match_enumeration(dag, gamma):
    policy, nodes = some_policy(dag), range(dag.num_nodes)
    best = [max(discounted(dag, walk, gamma) for walk in walks(dag, u)) for u in nodes]
    mean = [float(expectation(dag, u, policy, gamma)) for u in nodes]
    soft = [0.7 * math.log(sum(math.exp(discounted(dag, walk, 1) / 0.7) for walk in walks(dag, u))) for u in nodes]
    np.testing.assert_allclose(dagplan.optimal_values(dag, gamma), best, atol=1e-12)
    np.testing.assert_allclose(dagplan.expected_values(dag, policy, gamma), mean, atol=1e-12)
    graphs = to_packed(dag)
    np.testing.assert_allclose(
        0.7 * soft_plan(torch.from_numpy(graphs.reward / 0.7), graphs.topology)[0], soft, atol=1e-12
    )


@given(dags(), GAMMAS)
def test_visits_match_enumeration(dag, gamma):
    policy = some_policy(dag)
    passes = np.zeros(dag.num_nodes)
    for walk in walks(dag, 0):
        passes[[0, *dag.edge_index[1, walk]]] += policy[walk].prod().item() * gamma ** np.arange(len(walk) + 1)
    np.testing.assert_allclose(visits(to_packed(dag).topology, policy.numpy(), gamma), passes, atol=1e-12)


@given(dags())
def test_backward_passes_match_finite_differences(dag):
    inputs = some_policy(dag).requires_grad_()
    assert torch.autograd.gradcheck(lambda policy: dagplan.expected_values(dag, policy, 0.9), inputs)
    assert torch.autograd.gradcheck(lambda reward: soft_plan(reward, to_packed(dag).topology), inputs)


@given(st.lists(dags(), min_size=2, max_size=4))
def test_values_are_the_same_alone_and_in_a_batch(some):
    batch, policies = Batch.from_data_list(some), [some_policy(dag) for dag in some]
    assert torch.equal(dagplan.optimal_values(batch), torch.cat([dagplan.optimal_values(dag) for dag in some]))
    alone = torch.cat(list(map(dagplan.expected_values, some, policies, strict=False)))
    assert torch.equal(dagplan.expected_values(batch, torch.cat(policies)), alone)


def test_a_long_sum_keeps_its_precision():
    nodes = np.arange(1_000_001)
    chain = dagplan.DAG(np.stack([nodes[:-1], nodes[1:]]), edge_reward=np.full(1_000_000, 0.1, dtype=np.float32))
    assert dagplan.solve(chain)[0].reward == pytest.approx(1e6 * float(np.float32(0.1)), rel=1e-10)


def test_a_changed_edge_index_is_refused_before_a_kernel_reads_it():
    dag = dagplan.DAG([[0, 1], [1, 2]], edge_reward=[1, 2])
    dag.edge_index = torch.tensor([[0, 1], [1, 99]])
    with pytest.raises(dagplan.InputError, match="topological order"):
        dagplan.optimal_values(dag)
