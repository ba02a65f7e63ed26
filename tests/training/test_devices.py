"""Tensors on other devices: on a stand-in for one always, and on a GPU where there is one."""

from types import SimpleNamespace

import lightning as L
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch_geometric.data import Batch

import dagplan
from dagplan.cli import main
from dagplan.graph.dag import to_packed
from dagplan.sweeps import cpu, soft_plan, soft_replan
from dagplan.sweeps.backend import BACKENDS
from samples import trainer, trips

NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
ON_GPU = [pytest.param("cuda", kernels, marks=NEEDS_GPU) for kernels in (False, True)]


def everything(logits):
    """The result of each differentiable sweep, and its gradient."""
    batch = Batch.from_data_list(list(dagplan.read_dags(trips(3))))
    topology = to_packed(batch).topology
    logits = logits[: batch.num_edges].detach().requires_grad_()
    results = [
        dagplan.oass_loss(logits, batch, entropy=0.1),
        dagplan.expected_values(batch, logits.sigmoid(), 0.9),
        *soft_plan(logits, topology),
        soft_replan(torch.stack([logits, 2 * logits, 3 * logits]), topology, 1, 100),
    ]
    return results + [torch.autograd.grad(each.sin().sum(), logits, retain_graph=True)[0] for each in results]


@pytest.fixture
def backends():
    """Whatever a test turns on is turned off again."""
    yield BACKENDS
    dagplan.use_gpu_kernels(False)


@NEEDS_GPU
@pytest.mark.parametrize("kernels", [False, True])
def test_values_and_gradients_on_a_gpu_are_those_on_the_cpu(backends, kernels):
    dagplan.use_gpu_kernels(kernels)
    logits = torch.randn(100)
    torch.testing.assert_close(everything(logits.cuda()), [each.cuda() for each in everything(logits)])


def test_no_float64_tensor_is_made_on_the_device(monkeypatch):
    """Apple's MPS has none. The meta device stands in for it: it holds no values, so zeros are read back from it."""
    made = set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            if torch.is_tensor(result) and result.is_meta:
                made.add(result.dtype)
            return result

    monkeypatch.setattr(torch.Tensor, "cpu", lambda tensor: torch.zeros_like(tensor, device="cpu"))
    with Watch():
        assert all(each.is_meta for each in everything(torch.empty(100, device="meta")))
    assert made == {torch.float32}


def test_the_device_picks_the_back_end(monkeypatch):
    monkeypatch.setitem(BACKENDS, "meta", SimpleNamespace(read=cpu.read, oass_loss=lambda *arguments: "on meta"))
    dag = dagplan.DAG([[0, 0], [1, 1]], edge_reward=[1, 3])
    assert dagplan.oass_loss(torch.zeros(2, device="meta"), dag) == "on meta"
    assert dagplan.oass_loss(torch.zeros(2), dag, baseline="zero") == -2


def test_the_gpu_kernels_are_off_until_they_are_asked_for(backends, trips_options):
    pytest.importorskip("triton")
    assert "cuda" not in backends
    assert main(["fit", *trips_options, "--trainer.fast_dev_run=true", "--gpu_kernels=true"]) == 0
    assert backends["cuda"].__name__ == "dagplan.sweeps.gpu"


def test_asking_for_them_without_triton_is_refused(monkeypatch):
    monkeypatch.setattr("dagplan.sweeps.backend.find_spec", lambda name: None)
    with pytest.raises(dagplan.InputError, match="need Triton"):
        dagplan.use_gpu_kernels()


class NoWaiting(L.Callback):
    """Has CUDA raise an error if a step waits for it. The first may, as it sets things up."""

    def on_train_batch_end(self, trainer, *arguments):
        torch.cuda.set_sync_debug_mode("error" if trainer.global_step < trainer.max_steps else "default")


@NEEDS_GPU
@pytest.mark.parametrize("task", ["routing", "trading", "battery"])
def test_a_step_with_the_kernels_never_waits_for_the_gpu(backends, task):
    dagplan.use_gpu_kernels()
    try:
        fitter = trainer(4, accelerator="cuda", devices=1, callbacks=[NoWaiting()])
        fitter.fit(dagplan.OASS(), dagplan.TaskDataModule(task))
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_a_node_with_every_edge_masked_chooses_uniformly():
    dag = dagplan.DAG([[0, 0], [1, 1]], edge_reward=[4, 6])
    assert dagplan.oass_loss(torch.full((2,), -torch.inf), dag, baseline="zero") == -5


def bent_choices(count):
    """Two edges whose cost is the square of their feature, which the least squares of an untrained model cannot fit."""
    features = torch.randn(count, 2)
    return [dagplan.DAG([[0, 0], [1, 1]], edge_cost=pair**2, edge_attr=pair) for pair in features]


@pytest.mark.parametrize("precision", ["32", "bf16-mixed", pytest.param("16-mixed", marks=NEEDS_GPU)])
@pytest.mark.parametrize("kind", [dagplan.OASS, dagplan.VPN])
@pytest.mark.parametrize(("device", "kernels"), [("cpu", False), *ON_GPU])
def test_training(backends, device, kernels, kind, precision):
    dagplan.use_gpu_kernels(kernels)
    graphs = bent_choices(200)
    best = sum(path.cost for path in dagplan.solve(graphs))

    def regret(learning_rate, steps):
        model = kind(learning_rate=learning_rate)
        data = dagplan.GraphDataModule(graphs, horizon=0)
        trainer(steps, accelerator=device, devices=1, precision=precision).fit(model, data)
        return sum(path.cost for path in model.plan(graphs)) - best

    assert regret(0.02, 30) < 0.3 * regret(1e-12, 1)
