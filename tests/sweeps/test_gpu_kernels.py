"""The Triton kernels against the CPU kernels: on a GPU where there is one, and otherwise in the interpreter."""

import copy

import numpy as np
import pytest
import torch
from torch_geometric.data import Batch

import dagplan
from dagplan.graph.dag import to_packed
from dagplan.sweeps import soft_plan, soft_replan
from dagplan.sweeps.backend import BACKENDS

pytest.importorskip("triton")

import races
from dagplan.sweeps import gpu
from dagplan.sweeps.kernels import launch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # numpy's, about lanes that are masked


def graph(edges):
    edge_index = np.array(edges).T
    return dagplan.DAG(edge_index, edge_reward=torch.randn(len(edges)), node_reward=torch.randn(edge_index.max() + 1))


def one_node():
    return dagplan.DAG(np.zeros((2, 0), dtype=int), num_nodes=1, node_reward=[1.0], start=[0], end=[0])


def skipping():
    """Edges over several levels, parallel ones, and a node with one way on."""
    return graph([(0, 1), (0, 1), (0, 2), (0, 5), (1, 2), (1, 3), (2, 3), (3, 4), (3, 5), (4, 5), (4, 5)])


def fan(width):
    """One node of high degree, a level wider than a tile, and as many ends."""
    middle = range(1, width + 1)
    return graph([(0, u) for u in middle] + [(u, width + v) for u in middle for v in (u, u % width + 1)])


BATCHES = {
    "mixed": lambda: [skipping(), one_node(), fan(35)],
    "dense": lambda: [graph([(0, 1)] * 40 + [(0, 2), (1, 2)] * 5)],
    "wide": lambda: [fan(40)],
    "small": lambda: [skipping(), one_node(), fan(5)],
    "no edges": lambda: [one_node()],
}


@pytest.fixture
def agree(monkeypatch):
    """Asserts that `sweep(batch, numbers)` has the same results and gradient by both back ends."""
    if DEVICE == "cpu":
        races.watch(monkeypatch)

    def outcome(sweep, batch, numbers):
        numbers = numbers.detach().requires_grad_()
        results = sweep(batch, numbers)
        total = sum(each.nan_to_num(0, 0, 0).sin().sum() for each in results)
        gradient = torch.autograd.grad(total, numbers)
        return [each.cpu() for each in (*results, *gradient)]

    def check(sweep, batch, numbers):
        expected = outcome(sweep, batch, numbers)
        with monkeypatch.context() as patch:
            patch.setitem(BACKENDS, DEVICE, gpu)
            found = outcome(sweep, copy.copy(batch).to(DEVICE), numbers.to(DEVICE))
        tolerance = 1e-9 if numbers.dtype is torch.float64 else None
        torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance, equal_nan=True)

    return check


def batch_and_numbers(name, *copies):
    batch = Batch.from_data_list(BATCHES[name]())
    return batch, torch.randn(*copies, batch.num_edges, dtype=torch.float64)


def every_sweep(batch, numbers):
    return [
        dagplan.optimal_values(batch, 0.9),
        dagplan.expected_values(batch, numbers.sigmoid(), 0.9),
        *soft_plan(numbers, to_packed(batch).topology),
        dagplan.oass_loss(numbers, batch),
    ]


@pytest.mark.parametrize("name", ["mixed", "dense", "wide", "no edges"])
def test_the_sweeps_and_their_gradients(agree, name):
    agree(every_sweep, *batch_and_numbers(name))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_narrow_types(agree, dtype):
    batch, numbers = batch_and_numbers("dense")
    agree(every_sweep, batch, numbers.to(dtype))


def test_levels_that_were_found_for_inference_serve_training_too(agree):
    def twice(batch, reward):
        topology = to_packed(batch).topology
        with torch.inference_mode():
            soft_plan(reward, topology)
        return soft_plan(reward, topology)

    agree(twice, *batch_and_numbers("dense"))


def test_a_plan_avoids_an_edge_worth_minus_infinity(agree):
    batch, reward = batch_and_numbers("small")
    reward[0] = -torch.inf
    agree(lambda batch, reward: soft_plan(reward, to_packed(batch).topology), batch, reward)


@pytest.mark.parametrize("extra_function", ["none", "log"])
@pytest.mark.parametrize(
    ("baseline", "options"),
    [
        ("zero", {"entropy": 0.3}),
        ("random", {"visit_weighting": True, "gamma": 0.9}),
        ("self", {"visit_weighting": True, "gamma": 0.7, "entropy": 0.3}),
    ],
)
def test_the_loss_with_masked_and_extreme_logits(agree, baseline, extra_function, options):
    batch, logits = batch_and_numbers("small")
    source = batch.edge_index[0]
    logits[0] = -torch.inf
    logits[1] -= 7
    logits[source == 1] = -torch.inf
    logits[source == 3] += 1000

    def loss(batch, logits):
        return [dagplan.oass_loss(logits, batch, baseline=baseline, extra_function=extra_function, **options)]

    agree(loss, batch, logits)


def replanning(horizon, most):
    return lambda batch, tiers: [soft_replan(tiers, to_packed(batch).topology, horizon, most)]


@pytest.mark.parametrize(("horizon", "most"), [(-1, 100), (0, 100), (1, 100), (2, 5), (50, 0), (50, 100)])
def test_replanning(agree, horizon, most):
    batch = Batch.from_data_list([skipping(), one_node(), fan(2), skipping()])
    agree(replanning(horizon, most), batch, torch.randn(3, batch.num_edges, dtype=torch.float64))


def test_replanning_with_no_edges(agree):
    agree(replanning(2, 100), *batch_and_numbers("no edges", 3))


def test_replanning_leaves_out_a_long_detour(agree):
    """Node 0 finds its view out of order, and the view lies on both sides of a node with very many edges."""
    edges = [(0, 4), (0, 1), (1, 2), (1, 3), (1, 4), (2, 3), (3, 4), (4, 5), (4, 5)] + [(2, 3)] * 260
    batch = Batch.from_data_list([graph(edges)])
    agree(replanning(1, 100), batch, torch.randn(3, batch.num_edges, dtype=torch.float64))


def test_replanning_with_scratch_for_only_some_nodes_at_a_time(agree, monkeypatch):
    monkeypatch.setattr(launch, "SCRATCH_PLACES", 1)
    ladder = graph([(u, u + step) for u in range(40) for step in (1, 2)])
    agree(replanning(1, 100), ladder, torch.randn(3, ladder.num_edges, dtype=torch.float64))


@pytest.mark.skipif(DEVICE != "cpu", reason="watches the interpreter")
def test_a_missing_barrier_would_be_noticed(agree, monkeypatch):
    monkeypatch.setattr(races.Launch, "barrier", lambda self: None)
    with pytest.raises(Exception, match="a race: write and read"):
        agree(every_sweep, *batch_and_numbers("dense"))
