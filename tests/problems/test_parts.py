"""Unrolling, the forecast and the lattice, each against something independent."""

import tracemalloc

import numpy as np
import pytest
import torch

import dagplan
from dagplan.core.coefficients import Rule
from dagplan.oass.layered import Layered, layered_loss
from dagplan.problems.fitted import Fitted
from dagplan.problems.forecast import Forecast
from dagplan.problems.history import History, Spans
from dagplan.problems.lattice import Lattice
from dagplan.problems.seasons import find_seasons
from dagplan.problems.simulator import Simulator
from dagplan.problems.unrolling import training_states, unroll
from puzzles import Servers, Shop, changed, loads

NO_SEASONS = np.zeros((0, 3), dtype=np.int64)


def episodes_of(problem, columns, count):
    simulator = Simulator(problem)
    history = History(simulator, [dagplan.Series("one", columns)], NO_SEASONS)
    spans = Spans.of([(0, first * problem.steps, problem.steps) for first in range(count)])
    return simulator, history.episodes(spans, np.arange(count, dtype=np.uint64))


def test_states_that_explode_are_coarsened_and_a_flag_stays_exact():
    def step(self, state, action, row):
        return {"stock": 1e6 * action + 0.9 * state["stock"] + row["load"], "wear": action > 0}, row["fee"]

    simulator, episodes = episodes_of(changed(Shop, step=step, steps=40), loads(), 3)
    graph = unroll(simulator, episodes, ("stock", "wear"))
    sizes = np.bincount(graph.step * 3 + graph.episode)
    assert training_states(simulator) / 2 < sizes[-1] <= sizes.max() <= training_states(simulator)
    inner = graph.target < len(graph.step)
    assert (graph.state["wear"][graph.target[inner]] == graph.after["wear"][inner]).all()
    error = graph.state["stock"][graph.target[inner]] - graph.after["stock"][inner]
    assert abs(error.mean()) < 0.1 * error.std() < 0.002 * np.ptp(graph.state["stock"])


def test_an_episode_unrolls_alike_in_any_batch():
    simulator, episodes = episodes_of(changed(Shop, merge={"stock": 2.0}), loads(), 3)
    together = unroll(simulator, episodes)
    alone = unroll(simulator, episodes.take(np.array([2])))
    assert together.state["stock"][together.episode == 2].tolist() == alone.state["stock"].tolist()


def test_with_visit_weighting_the_gradient_is_that_of_the_expected_reward(monkeypatch):
    monkeypatch.setattr("dagplan.oass.layered.LIGHTEST", 0.0)
    graph = unroll(*episodes_of(Servers(), loads(), 2))
    nodes = len(graph.step)
    logits = torch.randn(graph.mask.shape, requires_grad=True)
    policy = logits.masked_fill(torch.from_numpy(~graph.mask), -torch.inf).softmax(dim=1)[graph.mask]
    value = [torch.zeros(())] * (nodes + 1)
    for edge in reversed(range(len(policy))):
        value[graph.source[edge]] = value[graph.source[edge]] + policy[edge] * (
            graph.reward[edge] + value[graph.target[edge]]
        )
    (expected,) = torch.autograd.grad(-value[0] - value[1], logits)

    def scores(chosen):
        return logits[chosen], torch.zeros(nodes)[chosen]

    layered = Layered(
        graph.mask, graph.source, graph.target, graph.reward, 2, np.ones(nodes), np.zeros(nodes), False, scores
    )
    layered_loss(layered, Rule(1.0, 1, False, True, 0.0), 1.0, 0.0).backward()
    torch.testing.assert_close(logits.grad, expected, atol=1e-4, rtol=1e-4)


def test_each_decision_sees_its_own_rows_and_none_past_the_episode():
    rows = np.arange(60.0)
    _, episodes = episodes_of(Servers(), {"load": -rows, "usual": rows}, 3)
    seen = episodes.seen(2, 5)
    for decision, (step, episode) in enumerate(np.ndindex(3, 3)):
        row = 6 * episode + 2 + step
        np.testing.assert_array_equal(seen.recent[decision, -2:], [[1 - row, row - 1], [np.nan, row]])
        np.testing.assert_array_equal(
            seen.ahead[decision, :, 0], [*range(row, 6 * episode + 6), *[np.nan] * (2 + step)]
        )


def test_the_forecast_finds_an_autoregression_and_its_noise():
    rng = np.random.default_rng(0)
    usual = rng.uniform(90, 110, 3000)
    error = np.zeros(3000)
    for row in range(1, 3000):
        error[row] = 0.8 * error[row - 1] + rng.normal()
    _, episodes = episodes_of(Servers(), {"load": usual + error, "usual": usual}, 500)
    scenarios = Forecast.fit(episodes).scenarios(episodes.seen(2, 3), 2)
    rows = np.arange(500) * 6 + 2
    mean = scenarios.first[:, :, 0] @ scenarios.first_weights
    assert np.std(mean - usual[rows] - 0.8 * error[rows - 1]) < 0.25
    variance = (scenarios.first[:, :, 0] - mean[:, None]) ** 2 @ scenarios.first_weights
    assert variance.mean() == pytest.approx(1, abs=0.15)


def test_seasons_are_found_where_there_are_some():
    outline = Simulator(Servers()).outline
    rng = np.random.default_rng(0)
    hour = np.arange(24 * 70)
    daily = np.sin(2 * np.pi * hour / 24) + rng.normal(0, 0.3, len(hour))
    weekly = daily - (hour // 24 % 7 >= 5)
    for load, periods in ((daily, [24]), (weekly, [24, 168]), (rng.normal(size=len(hour)), [])):
        assert find_seasons(outline, [np.stack([load, load], axis=1)])[:, 1].tolist() == periods


def test_the_lattice_interpolates_a_bilinear_function_exactly():
    rng = np.random.default_rng(0)
    states = {"x": rng.uniform(0, 5, 500), "y": rng.integers(0, 3, 500)}
    lattice = Lattice.fit(states, np.zeros(500, dtype=np.int64), states, ["x", "y"], 30)
    points = lattice.states(0)
    assert (lattice.size, points["y"].dtype) == (30, np.int64)
    between = {"x": states["x"], "y": rng.uniform(0, 2, 500)}
    values = lattice.interpolate((points["x"] * (1 + points["y"]))[None], np.zeros(500, dtype=np.int64), between)
    assert values == pytest.approx(between["x"] * (1 + between["y"]))


def test_a_lattice_of_one_field_interpolates_as_numpy_does():
    rng = np.random.default_rng(0)
    states = {"x": rng.lognormal(0, 4, 500)}
    lattice = Lattice.fit(states, np.zeros(500, dtype=np.int64), states, ["x"], 40)
    knots = lattice.states(0)["x"]
    values = rng.normal(size=len(knots))
    between = np.concatenate([knots, rng.lognormal(0, 5, 500), [-1, np.inf]])
    found = lattice.interpolate(values[None], np.zeros(len(between), dtype=np.int64), {"x": between})
    assert found == pytest.approx(np.interp(between, knots, values))


def test_fitting_the_forecast_takes_memory_in_proportion_to_the_steps():
    def peak(steps):
        columns = {name: np.asarray(values) for name, values in loads(2 * steps).items()}
        _, episodes = episodes_of(changed(Servers, steps=steps), columns, 2)
        tracemalloc.start()
        Forecast.fit(episodes)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(1600) < 5 * peak(400)


def test_the_lookahead_is_cut_back_only_where_later_rows_change_nothing():
    def hoard(self, state, action, row):
        """What is held at the end is sold at the last row's known price."""
        sold = (state["hour"] == 49) * (state["servers"] + action) * row["usual"]
        return {"servers": state["servers"] + action, "hour": state["hour"] + 1}, sold - 9 * (action > 0)

    def horizon(**attributes):
        data = dagplan.ProblemDataModule(changed(Servers, steps=50, **attributes), loads(400))
        return Fitted.from_memory(data.task.load().memory).figures.horizon

    assert horizon() < 30
    assert horizon(step=hoard, start={"servers": 2, "hour": 0}) == 50
