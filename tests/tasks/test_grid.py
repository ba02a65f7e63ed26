import itertools

import numpy as np
import pytest

from dagplan.core.errors import InputError
from dagplan.core.paths import best_paths, path_rewards
from dagplan.tasks.generated import Generated
from dagplan.tasks.grid import Grid


def graphs_of(task, count, split="test"):
    return Generated(task, split, count).take(np.arange(count))


def costs_of(graphs):
    """[G, E] by the `link` column, so that a column that names the wrong edge fails too."""
    order = graphs.edge_features.reshape(len(graphs), -1).argsort(axis=1)
    return -np.take_along_axis(graphs.edge_reward.reshape(order.shape), order, axis=1)


def test_costs_and_edge_order_are_pyepos():
    # pyepo.data.shortestpath.genData(1, 2, (3, 3), deg=4, noise_width=0, seed=7), PyEPO 2.2.7
    x = [1.6506997, 0.1543355]
    cost = [0.62937, 0.62937, 2.23521, 2.01628, 0.54644, 2.23521, 0.54644, 0.62937, 0.54644, 2.01628, 2.23521, 0.62937]
    task = Grid(seed=7, size=3, features=2)
    np.testing.assert_allclose(task.mean_costs(np.array([x]))[0], cost, atol=1e-5)
    assert " ".join(task.schema.edge[0].categories) == "0-1 1-2 0-3 1-4 2-5 3-4 4-5 3-6 4-7 5-8 6-7 7-8"


def test_noise_is_a_uniform_factor_on_the_mean():
    task = Grid(noise=0.3, degree=2)
    graphs = graphs_of(task, 500)
    factor = costs_of(graphs) / task.mean_costs(graphs.graph_features)
    np.testing.assert_allclose(np.quantile(factor, [0, 0.25, 0.5, 1]), [0.7, 0.85, 1.0, 1.3], atol=0.01)


def test_the_optimum_is_the_cheapest_of_the_seventy_routes():
    graphs = graphs_of(Grid(), 5)
    names = graphs.schema.edge[0].categories
    routes = [np.cumsum([0, *steps]) for steps in set(itertools.permutations([1, 5] * 4))]
    links = [[names.index(f"{u}-{v}") for u, v in itertools.pairwise(route)] for route in routes]
    assert len(links) == 70
    cheapest = costs_of(graphs)[:, links].sum(axis=2).min(axis=1)
    np.testing.assert_allclose(-path_rewards(graphs, best_paths(graphs)), cheapest)


def test_true_mean_costs_leave_the_known_regret():
    task = Grid()
    graphs = graphs_of(task, 2000)
    mean = task.mean_costs(graphs.graph_features)[:, graphs.edge_row[:40]]
    floor, optimum = (path_rewards(graphs, best_paths(graphs, reward)).sum() for reward in (-mean.ravel(), None))
    assert floor / optimum - 1 == pytest.approx(0.065, abs=0.01)


def test_a_graph_depends_on_its_seed_split_and_position_alone():
    task = Grid()
    third = costs_of(graphs_of(task, 50))[2]
    np.testing.assert_array_equal(costs_of(Generated(task, "test", 50).take([2]))[0], third)
    for other in (graphs_of(task, 3, "train"), graphs_of(Grid(seed=1), 3)):
        assert not np.isin(third, costs_of(other)).any()


@pytest.mark.parametrize("option", [{"size": 1}, {"size": 10**6}, {"degree": 0}, {"noise": 1.5}, {"features": 0}])
def test_options_out_of_range_are_refused(option):
    with pytest.raises(InputError, match=next(iter(option))):
        Grid(**option)
