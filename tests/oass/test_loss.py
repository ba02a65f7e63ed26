import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Batch
from torch_geometric.utils import scatter, softmax

import dagplan
from dagplan import oass_loss
from enumeration import dags, expectation, step_rewards
from samples import CASES

BASELINES = ("zero", "random", "self")
RULES = st.fixed_dictionaries(
    {
        "gamma": st.sampled_from([1.0, 0.5]),
        "baseline": st.sampled_from(BASELINES),
        "extra_function": st.sampled_from(["none", "log"]),
        "entropy": st.sampled_from([0.0, 0.3]),
    }
)


def some_logits(dag):
    """Spread widely enough for some probabilities to fall below the bound of the `log` gradient."""
    return (3 * torch.arange(dag.num_edges).double().mul(2).sin()).requires_grad_()


def gradient(loss, logits):
    return torch.autograd.grad(loss, logits)[0]


def by_the_formula(logits, source, coefficient, extra_function):
    """The loss, and its gradient, where the derivative of log p is 1 / max(p, 0.01)."""
    p = softmax(logits, source)
    if extra_function == "none":
        return -(coefficient * p).sum(), gradient(-(coefficient * p).sum(), logits)
    return -(coefficient * p.log()).sum(), gradient(-(coefficient * p / p.detach().clamp(min=0.01)).sum(), logits)


@pytest.mark.parametrize("extra_function", ["none", "log"])
@pytest.mark.parametrize("baseline", BASELINES)
@pytest.mark.parametrize("gamma", ["1.0", "0.5"])
def test_worked_example(gamma, baseline, extra_function):
    case = json.loads((CASES / "worked-example/expected.json").read_text())
    (dag,) = dagplan.read_dags(CASES / "worked-example")
    rows = [case["edges"].index([int(dag.node_name[node]) for node in edge]) for edge in dag.edge_index.T.tolist()]
    logits = torch.tensor(case["policy"], dtype=torch.float64)[rows].log().requires_grad_()
    coefficient = torch.tensor(case["by_gamma"][gamma]["coefficient_by_edge"][baseline], dtype=torch.float64)[rows]
    loss = oass_loss(logits, dag, float(gamma), baseline, extra_function)
    expected = by_the_formula(logits, dag.edge_index[0], coefficient, extra_function)
    torch.testing.assert_close((loss, gradient(loss, logits)), expected)


@given(dags(), RULES)
def test_loss_and_gradient_match_enumeration(dag, rule):
    logits, (source, target) = some_logits(dag), dag.edge_index
    policy = softmax(logits, source)
    value = [float(expectation(dag, u, policy.detach(), rule["gamma"])) for u in range(dag.num_nodes)]
    value, reward = (torch.tensor(each, dtype=torch.float64) for each in (value, step_rewards(dag)))
    q = reward + rule["gamma"] * value[target]
    b = {"zero": 0, "random": scatter(q, source, reduce="mean")[source], "self": value[source]}[rule["baseline"]]
    expected, slope = by_the_formula(logits, source, q - b, rule["extra_function"])
    bonus = -rule["entropy"] * (policy * policy.log()).sum()
    loss = oass_loss(logits, dag, **rule)
    torch.testing.assert_close((loss, gradient(loss, logits)), (expected - bonus, slope - gradient(bonus, logits)))


@given(dags(), st.sampled_from([1.0, 0.5]), st.sampled_from(BASELINES))
def test_visit_weighting_gives_the_gradient_of_the_expected_return(dag, gamma, baseline):
    logits = some_logits(dag)
    exact = gradient(-expectation(dag, 0, softmax(logits, dag.edge_index[0]), gamma), logits)
    torch.testing.assert_close(gradient(oass_loss(logits, dag, gamma, baseline, visit_weighting=True), logits), exact)


@given(st.lists(dags(), min_size=2, max_size=4), RULES, st.booleans())
def test_a_graph_is_the_same_alone_and_in_a_batch(some, rule, weighted):
    logits = [some_logits(dag) for dag in some]
    alone = sum(oass_loss(own, dag, **rule, visit_weighting=weighted) for own, dag in zip(logits, some, strict=True))
    together = oass_loss(torch.cat(logits), Batch.from_data_list(some), **rule, visit_weighting=weighted)
    torch.testing.assert_close(together, alone)
    torch.testing.assert_close(torch.autograd.grad(together, logits), torch.autograd.grad(alone, logits))


@pytest.mark.parametrize("extra_function", ["none", "log"])
def test_masked_and_extreme_logits_give_a_finite_gradient(extra_function):
    dag = dagplan.DAG([[0, 0, 0, 1, 1], [1, 1, 1, 2, 2]], edge_reward=[1, 2, 3, 4, 5])
    logits = torch.tensor([-np.inf, 1e30, -1e30, -np.inf, -np.inf], requires_grad=True)
    slope = gradient(oass_loss(logits, dag, extra_function=extra_function, entropy=0.1), logits)
    assert slope.isfinite().all()
    assert slope[0] == 0


@given(dags(), RULES, st.sampled_from([-1000, -90, -55, 55, 90, 1000]))
def test_adding_a_constant_to_the_logits_changes_nothing(dag, rule, shift):
    logits = some_logits(dag).round().float()
    plain, shifted = (oass_loss(logits + by, dag, **rule) for by in (0, shift))
    torch.testing.assert_close((shifted, gradient(shifted, logits)), (plain, gradient(plain, logits)))


@pytest.mark.parametrize("entropy", [0.0, 0.3])
def test_long_runs_of_nodes_with_as_many_out_edges(entropy):
    rng = np.random.default_rng(0)
    degrees = np.repeat(rng.integers(1, 8, 30), rng.integers(1, 5, 30))
    source = np.arange(len(degrees)).repeat(degrees)
    dag = dagplan.DAG(np.stack([source, source + 1]), edge_reward=rng.standard_normal(len(source)))
    logits = torch.tensor(10 * rng.standard_normal(len(source)), dtype=torch.float32, requires_grad=True)
    # In a chain all of a node's edges lead to the same future, so only their own rewards tell them apart.
    policy = softmax(logits.double(), dag.edge_index[0])
    advantage = dag.edge_reward - scatter(dag.edge_reward, dag.edge_index[0], reduce="mean")[dag.edge_index[0]]
    expected = -(policy * (advantage - entropy * policy.log())).sum().float()
    loss = oass_loss(logits, dag, entropy=entropy)
    torch.testing.assert_close((loss, gradient(loss, logits)), (expected, gradient(expected, logits)))


@pytest.mark.parametrize("edges", [[[1, 0], [2, 1]], [[0, 1], [1, 3]], [[0, 1], [1, 1]], [[-1, 1], [1, 2]]])
def test_a_graph_changed_after_it_was_built_is_refused(edges):
    dag = dagplan.DAG([[0, 1], [1, 2]], edge_reward=[1, 2])
    dag.edge_index = torch.tensor(edges)
    with pytest.raises(dagplan.InputError, match="topological order"):
        oass_loss(torch.zeros(2), dag)


@pytest.mark.parametrize("fingerprint", [True, False])
def test_a_target_out_of_range_is_refused_though_no_checksum_shows_it(fingerprint):
    dag = dagplan.DAG([[0, 1], [1, 2]], edge_reward=[1, 2])
    dag.edge_index[1, 1] += 2**32
    if not fingerprint:
        del dag.fingerprint
    with pytest.raises(dagplan.InputError, match="topological order"):
        oass_loss(torch.zeros(2), dag)


def test_half_precision_logits_lose_nothing_more():
    nodes = np.arange(100).repeat(3)
    dag = dagplan.DAG(np.stack([nodes, nodes + 1]), edge_reward=np.ones(300))
    logits = torch.randn(300).bfloat16().requires_grad_()
    loss = oass_loss(logits, dag, baseline="zero")
    assert loss.item() == pytest.approx(-sum(range(101)))
    assert gradient(loss, logits).dtype == torch.bfloat16


@pytest.mark.parametrize(
    ("logits", "options", "message"),
    [
        (torch.zeros(3), {}, "2 floats"),
        (torch.zeros(2, 1), {}, "2 floats"),
        (torch.zeros(2), {"baseline": "slef"}, "Did you mean 'self'"),
        (torch.zeros(2), {"gamma": 1.5}, "gamma"),
    ],
)
def test_bad_arguments_are_named(logits, options, message):
    with pytest.raises(dagplan.InputError, match=message):
        oass_loss(logits, dagplan.DAG([[0, 0], [1, 1]], edge_reward=[1, 2]), **options)
