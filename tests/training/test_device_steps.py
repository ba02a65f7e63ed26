"""Training steps on another device: what crosses to it, and that they are the CPU's steps. See tests/stand_in.py."""

import lightning as L
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch_geometric.utils import softmax

import dagplan
from markets import hourly, on_file
from samples import trainer, trips
from stand_in import stand_in, trainer_options

pytest.importorskip("triton")
pytestmark = [
    pytest.mark.skipif(torch.cuda.is_available(), reason="needs Triton's interpreter"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),  # numpy's, about lanes that are masked
]


class Recorder(L.Callback):
    """The last step's loss and gradients, and all the traffic since the end of the step before."""

    def __init__(self, events):
        self.events = events

    def on_train_start(self, trainer, model):
        torch.manual_seed(1)
        with torch.no_grad():  # Corrections start at zero, which would hide most of the gradient.
            for weights in model.parameters():
                weights += 0.05 * torch.randn(weights.shape).to(weights.device)
        self.events.clear()

    def on_before_optimizer_step(self, trainer, model, optimizer):
        self.gradients = [weights.grad.clone() for weights in model.parameters() if weights.grad is not None]

    def on_train_batch_end(self, trainer, model, outputs, *arguments):
        self.traffic = list(self.events)
        self.results = [each.cpu() for each in (outputs["loss"], *self.gradients)]
        self.events.clear()

    @property
    def waits(self):
        return [event for event in self.traffic if event != "upload"]


def record(model, data, steps=1, events=None, **options):
    recorder = Recorder([] if events is None else events)
    trainer(steps, callbacks=[recorder], **options).fit(model, data)
    return recorder


def compare(monkeypatch, make_model, make_data, kernels=True, steps=1):
    """The recorder of a run on the stand-in, whose last step must be that of a run on the CPU."""
    torch.manual_seed(0)
    expected = record(make_model(), make_data(), steps)
    torch.manual_seed(0)
    with stand_in(monkeypatch, kernels) as traffic:
        found = record(make_model(), make_data(), steps, traffic.events, **trainer_options())
    assert sum(gradient.abs().sum() for gradient in expected.gradients) > 0
    torch.testing.assert_close(found.results, expected.results, rtol=1e-4, atol=1e-5)
    found.dtypes = traffic.dtypes
    return found


def small_trips(horizon=1, change=None, **options):
    frame = trips(10, nodes=4)
    if change is not None:
        change(frame)
    return lambda: dagplan.GraphDataModule(frame, horizon=horizon, known=["length"], **{"batch_size": 2} | options)


def spoil(frame):
    """Gaps in a feature, and costs that were not observed."""
    frame.loc[::3, "live"] = np.nan
    frame.loc[1::4, "cost"] = np.nan


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (small_trips(), {}),
        (small_trips("all", num_workers=1), {"visit_weighting": True}),
        (small_trips(0, spoil, partial=True), {}),
        (small_trips(), {"encoder": "table"}),
    ],
    ids=["default", "workers", "gaps", "table"],
)
def test_an_oass_step_never_waits_for_the_device(monkeypatch, data, options):
    assert compare(monkeypatch, lambda: dagplan.OASS(**options), data).waits == []


def generated(task, **options):
    return lambda: dagplan.TaskDataModule(task, batch_size=2, **options)


def short_days():
    frame = hourly(12)[::6]
    return on_file("battery", frame, known=["forecast"], capacity=6.0, batch_size=2)


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (generated("trading", window=6, head=1, tail=1), {}),
        (generated("trading", window=6, head=1, tail=1), {"lookahead": False}),
        (short_days, {}),
        (generated("network", side=4, days=7, trips=40), {}),
    ],
    ids=["trading", "series", "battery", "network"],
)
def test_nor_does_a_step_with_a_tasks_own_encoder(monkeypatch, data, options):
    assert compare(monkeypatch, lambda: dagplan.OASS(encoder_options=options), data).waits == []


class Imitation(dagplan.Method):
    """As in docs/extending.md, which mixes the batch's tensors with the logits."""

    def loss(self, batch):
        source, target = batch.edge_index
        worth = batch.edge_reward + (batch.node_reward + dagplan.optimal_values(batch))[target]
        teacher = softmax(worth / self.policy.reward_scale, source, num_nodes=batch.num_nodes)
        student = softmax(self(batch), source, num_nodes=batch.num_nodes)
        return -(teacher * student.clamp(min=1e-9).log()).sum().float()


def test_nor_does_a_rule_of_the_users(monkeypatch):
    assert compare(monkeypatch, Imitation, small_trips(0, spoil, partial=True)).waits == []


class Doubling(dagplan.OASS):
    def on_before_batch_transfer(self, batch, dataloader_idx):
        batch.edge_attr[:, 1] *= 2
        return batch


def test_a_batch_that_is_changed_after_loading_is_observed_again(monkeypatch):
    compare(monkeypatch, Doubling, small_trips(), kernels=False)


@pytest.mark.parametrize("kind", [dagplan.OASS, Imitation])
def test_a_device_with_no_kernels_and_no_float64_takes_the_same_step(monkeypatch, kind):
    monkeypatch.setattr("dagplan.graph.moving.WITHOUT_FLOAT64", {"meta"})
    found = compare(monkeypatch, kind, small_trips(1, spoil, partial=True), kernels=False)
    assert torch.float64 not in found.dtypes
    assert found.waits  # The CPU kernels read back their inputs, and the stand-in sees it.


def test_the_loader_tames_an_odd_cost(monkeypatch):
    def close_a_road(frame):
        frame.loc[0, "cost"] = 999999

    found = compare(monkeypatch, dagplan.OASS, small_trips(0, close_a_road, batch_size=8), kernels=False)
    assert found.results[0] < 100


def test_vpn_trains_on_the_device(monkeypatch):
    compare(monkeypatch, dagplan.VPN, small_trips(), kernels=False)


def test_a_run_on_the_device_logs_validates_saves_and_plans(monkeypatch, tmp_path):
    model, data = dagplan.OASS(), small_trips(0)()
    options = {"limit_val_batches": 1, "log_every_n_steps": 1, "enable_checkpointing": True}
    with stand_in(monkeypatch, kernels=True):
        fitter = trainer(1, callbacks=[dagplan.RunCheckpoints(tmp_path / "run")], **options, **trainer_options())
        fitter.fit(model, data)
        planned = model.to("meta").plan(trips(1, nodes=4))
    assert {"train/regret", "val/regret"} <= set(fitter.callback_metrics)
    assert dagplan.load_pretrained(tmp_path / "run/last.ckpt").plan(trips(1, nodes=4))[0].nodes == planned[0].nodes


class Diverging(dagplan.Method):
    def loss(self, batch):
        self.seen.append(self.policy.head.log_sharpness.detach().clone())
        return self.policy.head.log_sharpness * (torch.nan if self.global_step == 1 else 1.0)


@pytest.mark.parametrize("noticed_at", ["log", "save", "end"])
def test_a_bad_step_is_neither_applied_nor_saved(monkeypatch, tmp_path, noticed_at):
    model = Diverging()
    model.seen = []
    options = {"log_every_n_steps": 4 if noticed_at == "log" else 50}
    if noticed_at == "save":
        options |= {"enable_checkpointing": True, "callbacks": [ModelCheckpoint(tmp_path, every_n_train_steps=4)]}
    with stand_in(monkeypatch, kernels=True):
        with pytest.raises(dagplan.InputError, match="The loss is nan at step 1: the weights are ordinary"):
            trainer(5, **options, **trainer_options()).fit(model, small_trips(0)())
        before, *after = [weight.item() for weight in model.seen]
    assert len(after) == (4 if noticed_at == "end" else 3)
    assert set(after) == {after[0]} != {before}
    assert not list(tmp_path.iterdir())
