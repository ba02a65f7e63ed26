"""The module learns, whatever the units."""

from collections import Counter

import numpy as np
import pytest
import torch

import dagplan
from dagplan.data import base
from dagplan.graph.sequences import as_batch
from samples import trainer, trips


def regrets(model, data, steps, **options):
    trainer(steps, **options).fit(model, data)
    trainer().test(model, data, verbose=False)
    return {name: model.report.scores(name)["relative_regret"] for name in model.report.rewards}


@pytest.mark.parametrize("baseline", ["zero", "random", "self"])
def test_a_free_parameter_for_each_edge_reaches_the_optimum(baseline):
    data = dagplan.TaskDataModule("random", fixed=True, noise=None, batch_size=1, val_graphs=0, test_graphs=1)
    found = regrets(dagplan.OASS("table", baseline=baseline, learning_rate=0.05, entropy=1.0), data, 300)
    assert found["model"] == 0 < found["replanning"]


def test_on_routing_it_starts_at_replanning_and_learns_to_beat_every_baseline():
    data = dagplan.TaskDataModule("routing", max_nodes=30)
    start = regrets(dagplan.OASS(learning_rate=0), data, 1)
    assert start["model"] == pytest.approx(start["replanning"], rel=0.05)
    found = regrets(dagplan.OASS(), data, 250)
    assert found["model"] < 0.95 * min(found["replanning"], found["predict_then_solve"], found["random"])


@pytest.mark.parametrize("factor", [1000, 0.001])
def test_the_units_of_rewards_and_features_do_not_matter(factor):
    frame, logits = trips(50), []
    for table in (
        frame,
        frame.assign(cost=frame["cost"] * factor, live=frame["live"] / factor, length=frame["length"] + 9),
    ):
        torch.manual_seed(0)
        trainer(30).fit(model := dagplan.OASS(), dagplan.GraphDataModule(table, 1, ["length"]))
        logits.append(model(dagplan.read_dags(table)[-1]))
    torch.testing.assert_close(*logits, rtol=0.01, atol=0.01)


def test_scaling_is_fitted_on_the_training_split_alone():
    frame, weights = trips(10), []
    changed = frame.copy()
    changed.loc[frame["graph"] >= "g8", ["cost", "length", "live", "road"]] = [5.0, 6.0, 7.0, "track"]
    for table in (frame, changed):
        torch.manual_seed(0)
        trainer(2).fit(model := dagplan.OASS(), dagplan.GraphDataModule(table, 1, ["length"]))
        weights.append(model.state_dict())
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_scores_and_metrics_do_not_depend_on_the_batch(trips_run, trips_file, monkeypatch):
    model, scores = dagplan.load_pretrained(trips_run / "best.ckpt"), []
    for edges in (1, 100, 100_000):
        monkeypatch.setattr(base, "EVALUATION_EDGES", edges)
        scores += trainer().test(model, dagplan.GraphDataModule(trips_file, split="all"), verbose=False)
    assert scores[0] == scores[1] == scores[2]
    dags = dagplan.read_dags(trips_file)
    torch.testing.assert_close(model(as_batch(dags)), torch.cat([model(dag) for dag in dags]))


def test_sampling_follows_the_policy():
    dag = dagplan.DAG([[0, 0, 0], [1, 1, 1]], edge_reward=[1, 2, 3])
    trainer(3).fit(model := dagplan.OASS("table", learning_rate=0.05), dagplan.GraphDataModule([dag], 0))
    paths = model.plan([dag] * 2000, sample=True, seed=0)
    counts = Counter(path.edges[0] for path in paths)
    np.testing.assert_allclose([counts[edge] / 2000 for edge in range(3)], model(dag).softmax(0).detach(), atol=0.03)
    assert model.plan([dag] * 20, sample=True, seed=0) == paths[:20]
    assert model.plan(dag)[0].edges == [2]


def test_an_encoder_of_ones_own_trains_and_reloads():
    @dagplan.register_encoder("edge mlp")
    class EdgeMLP(torch.nn.Module):
        def __init__(self, layout, width, bias=True):
            super().__init__()
            self.layer = torch.nn.Linear(layout.edge_local, width, bias)

        def forward(self, seen):
            return self.layer(seen.edge_local).relu()

    model = dagplan.OASS("edge mlp", encoder_options={"bias": False})
    data = dagplan.TaskDataModule("random", nodes=8, noise=0.0, horizon=0, test_graphs=100)
    found = regrets(model, data, 60)
    assert found["model"] < 0.5 * found["random"]
    model.trainer.save_checkpoint("own.ckpt")
    assert isinstance(dagplan.load_pretrained("own.ckpt").policy.encoder, EdgeMLP)


@pytest.mark.parametrize("horizon", [0, 2, "all"])
@pytest.mark.parametrize("lookahead", [True, False])
def test_every_weight_gets_a_gradient_as_ddp_requires(horizon, lookahead):
    dag = dagplan.DAG([[0, 0, 1], [1, 2, 2]], edge_reward=[1, 3, 1], x=[1, 2, 3], edge_attr=[3, 1, 2], graph_attr=[1])
    model = dagplan.OASS(encoder_options={"lookahead": lookahead})
    trainer().fit(model, dagplan.GraphDataModule([dag], horizon))
    assert [name for name, weights in model.named_parameters() if weights.requires_grad and weights.grad is None] == []


def test_mixed_precision_learns_too():
    """With no least-squares start, so that all of the gain is learned."""
    data = dagplan.TaskDataModule("random", fixed=True, noise=None, batch_size=1, val_graphs=0, test_graphs=1)
    untrained = regrets(dagplan.OASS("table", learning_rate=0), data, 1, precision="bf16-mixed")
    trained = regrets(dagplan.OASS("table", learning_rate=0.05), data, 100, precision="bf16-mixed")
    assert trained["model"] < 0.2 * untrained["model"]


def test_the_gnn_learns_in_mixed_precision_too():
    """Costs are the size of a signed reading, which least squares cannot follow."""
    frame = trips(100).assign(live=lambda table: np.random.default_rng(0).normal(size=len(table)))
    data = dagplan.GraphDataModule(frame.assign(cost=frame["length"] * (0.1 + frame["live"].abs())), 2, ["length"])
    untrained = regrets(dagplan.OASS(learning_rate=0), data, 1, precision="bf16-mixed")
    trained = regrets(dagplan.OASS(learning_rate=0.02), data, 60, precision="bf16-mixed")
    assert trained["model"] < 0.5 * untrained["model"]


def test_relative_regret_is_null_where_every_optimum_is_zero():
    dag = dagplan.DAG([[0, 0], [1, 1]], edge_reward=[0, -1])
    regrets(model := dagplan.OASS(), dagplan.GraphDataModule([dag], 0, split="all"), 1)
    assert model.report.summary()["relative_regret"] is None
