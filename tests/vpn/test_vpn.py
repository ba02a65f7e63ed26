"""The VPN module: its targets, what it learns, what it may see, and what it refuses."""

import numpy as np
import pytest
import torch

import dagplan
from dagplan.collect.graphs import to_mazes
from dagplan.vpn.learning import Decisions, Experience, decide, n_step_targets
from dagplan.vpn.planner import Children, Level
from policy.test_no_peeking import TASKS, leaks, own_graphs
from samples import trainer, trips


def small(task, **options):
    return dagplan.TaskDataModule(task, **{"train_graphs": 8, "val_graphs": 2, "test_graphs": 2} | options)


def test_n_step_targets_worked_by_hand():
    """One episode of four actions. The second lasts two steps, and the third explores."""
    decisions = Decisions(torch.zeros(4), torch.tensor([True, True, False, True]), torch.tensor([10.0, 20, 40, 80]))
    experience = Experience(
        decisions, torch.tensor([1.0, 2, 3, 4]), torch.tensor([1, 2, 1, 1]), torch.tensor([1, 2, 3, -1])
    )
    assert n_step_targets(experience, 1, 0.5).tolist() == [1 + 20 / 2, 2 + 40 / 4, 40, 4]
    assert n_step_targets(experience, 9, 0.5).tolist() == [1 + 2 / 2 + 40 / 8, 2 + 40 / 4, 40, 4]


def test_acting_is_epsilon_greedy():
    parent, action = torch.arange(4000).repeat_interleave(4), torch.arange(4).repeat(4000)
    roots = Level(Children(parent, action, *[None] * 4), torch.tensor([1.0, 3, 2, -torch.inf]).repeat(4000), None)
    decisions = decide(roots, epsilon=0.4)
    assert (decisions.action.bincount() / 4000).tolist() == pytest.approx([0.1, 0.7, 0.1, 0.1], abs=0.02)
    assert decisions.greedy.equal(decisions.action == 1)
    assert (decisions.planned == 3).all()


@pytest.mark.parametrize("horizon", [0, 1, 2, 3, 4, "all"])
@pytest.mark.parametrize("depth", [1, 2, 3, 4, 5])
def test_no_plan_peeks(depth, horizon):
    assert leaks(dagplan.VPN(depth=depth), own_graphs(depth, horizon), depth) == []


@pytest.mark.parametrize("task", TASKS)
def test_no_plan_peeks_in_a_task(task):
    assert leaks(dagplan.VPN(depth=3), small(task, **TASKS[task])) == []


@pytest.mark.parametrize(("depth", "caught"), [(1, False), (2, True)])
def test_a_plan_that_uses_a_descendants_own_view_is_caught(depth, caught, monkeypatch):
    monkeypatch.setattr("dagplan.vpn.dag_model.DagModel._narrowed", lambda self, seen, level: seen)
    assert bool(leaks(dagplan.VPN(depth=depth), own_graphs(0, 1))) == caught


@pytest.mark.parametrize("depth", [1, 3, 5])
def test_any_out_degree(depth):
    """A fork, then a hub of 500 edges on one side. The one column is the reward, so the plan must be optimal."""
    rng, spokes = np.random.default_rng(0), np.arange(3, 503)
    edge_index = np.hstack([[[0, 0, 2], [1, 2, 503]], [0 * spokes + 1, spokes], [spokes, 0 * spokes + 503]])
    rewards = rng.normal(size=(4, edge_index.shape[1]))
    dags = [dagplan.DAG(edge_index, edge_reward=reward, edge_attr=reward[:, None]) for reward in rewards]
    model = dagplan.VPN(depth=depth, learning_rate=1e-6)
    trainer(2).fit(model, dagplan.GraphDataModule(dags, "all"))
    assert [path.edges for path in model.plan(dags)] == [path.edges for path in dagplan.solve(dags)]


def test_a_graph_scores_the_same_alone_and_in_a_batch():
    model, dags = dagplan.VPN(), dagplan.read_dags(trips(5))
    trainer(3).fit(model, dagplan.GraphDataModule(trips(20), 1, ["length"]))
    graphs = model.data.graphs("all").take(np.arange(len(dags)))
    with torch.no_grad():
        torch.testing.assert_close(model(graphs), torch.cat([model(dag) for dag in dags]), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("exact_values", [False, True])
def test_it_learns_what_only_later_rewards_show(exact_values):
    """A sign on the first edge tells what the last will pay, far out of view. No estimate of a reward can use it."""
    rng, edge_index = np.random.default_rng(0), [[0, 0, 1, 2, 3, 4, 5, 6], [1, 2, 3, 4, 5, 6, 7, 7]]
    dags = []
    for signs in rng.normal(size=(200, 2)):
        dags.append(dagplan.DAG(edge_index, edge_reward=[*[0.0] * 6, *signs], edge_attr=np.r_[signs, [0] * 6][:, None]))
    model, data = dagplan.VPN(exact_values=exact_values, learning_rate=0.02), dagplan.GraphDataModule(dags, 0)
    fitter = trainer(60)
    fitter.fit(model, data)
    fitter.test(model, data, verbose=False)
    assert model.report.scores()["relative_regret"] < 0.1 < model.report.scores("replanning")["relative_regret"] / 3


@pytest.mark.parametrize("exact_values", [False, True])
def test_it_learns_collect(exact_values):
    model = dagplan.VPN(width=16, depth=1, learning_rate=0.02, target_rate=0.5, exact_values=exact_values)
    data, fitter = small("collect", train_graphs=640, test_graphs=100, batch_size=16), trainer(60)
    fitter.fit(model, data)
    fitter.test(model, data, verbose=False)
    assert model.report.scores("random")["reward"] < -2
    assert model.report.scores()["reward"] > 6


def test_a_model_keeps_to_mazes_or_to_dags():
    mazes, roads = small("collect"), small("routing")
    player, planner = dagplan.VPN(), dagplan.VPN()
    player.adapt(mazes)
    planner.adapt(roads)
    with pytest.raises(dagplan.InputError, match="trained on mazes"):
        player.plan(trips(1))
    with pytest.raises(dagplan.InputError, match="trained on DAGs"):
        planner.play(to_mazes(mazes.training_sample()))
