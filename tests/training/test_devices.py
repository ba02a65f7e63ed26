"""The torch sweeps against the kernels: on the CPU always, and on a GPU where there is one."""

from contextlib import contextmanager

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Batch

import dagplan
from dagplan.graph.dag import topology_of
from dagplan.sweeps import soft_plan, soft_values, visit_probabilities
from dagplan.sweeps.backends import in_torch
from enumeration import dags
from oass.test_loss import RULES, some_logits
from samples import trainer, trips

GPU = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))
WAYS = [("torch", "cpu"), *(pytest.param(way, "cuda", marks=GPU.marks) for way in ("kernels", "torch"))]


@contextmanager
def sweeps_in(way):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DAGPLAN_SWEEPS", way)
        in_torch.cache_clear()
        try:
            yield
        finally:
            in_torch.cache_clear()


def everything(batch, rule, weighted):
    logits = some_logits(batch).detach().to(batch.edge_index.device).requires_grad_()
    policy, gamma = logits.sigmoid(), rule["gamma"]
    differentiable = [
        dagplan.oass_loss(logits, batch, **rule, visit_weighting=weighted),
        dagplan.expected_values(batch, policy, gamma),
        *soft_plan(logits, topology_of(batch)),
    ]
    gradients = [torch.autograd.grad(values.sin().sum(), logits, retain_graph=True)[0] for values in differentiable]
    others = dagplan.optimal_values(batch, gamma), soft_values(batch, 0.5), visit_probabilities(batch, policy, gamma)
    return [*differentiable, *gradients, *others]


@pytest.mark.parametrize(("way", "device"), WAYS)
@given(st.lists(dags(), min_size=1, max_size=3), RULES, st.booleans())
def test_values_and_gradients_are_those_of_the_kernels(way, device, some, rule, weighted):
    batch = Batch.from_data_list(some)
    expected = everything(batch, rule, weighted)
    with sweeps_in(way):
        torch.testing.assert_close(everything(batch.to(device), rule, weighted), [each.to(device) for each in expected])


def test_masked_edges_are_treated_alike():
    dag = dagplan.DAG([[0, 0, 0, 1, 1], [1, 1, 1, 2, 2]], edge_reward=[1, 2, 3, 4, 6])
    logits = torch.tensor([-torch.inf, 1, 0, -torch.inf, -torch.inf])
    expected = dagplan.oass_loss(logits, dag, baseline="zero", entropy=0.1)
    with sweeps_in("torch"):
        torch.testing.assert_close(dagplan.oass_loss(logits, dag, baseline="zero", entropy=0.1), expected)


@pytest.mark.parametrize("precision", ["32", "bf16-mixed", pytest.param("16-mixed", marks=GPU.marks)])
@pytest.mark.parametrize("kind", [dagplan.OASS, dagplan.VPN])
@pytest.mark.parametrize(("way", "device"), WAYS)
def test_training(way, device, kind, precision):
    model, data = kind(), dagplan.GraphDataModule(trips(100), 2, ["length"])
    with sweeps_in(way):
        trainer(5, accelerator=device, devices=1, precision=precision).fit(model, data)
        trainer(accelerator=device, devices=1, precision=precision).test(model, data, verbose=False)
    assert model.report.scores()["regret"] < 0.5 * model.report.scores("predict_then_solve")["regret"]
