"""The rules of trading and order execution, and the .npz layout."""

import itertools
import statistics

import numpy as np
import pandas as pd
import pytest

import dagplan
from dagplan.core.errors import InputError
from dagplan.core.paths import best_paths, follow, path_rewards
from dagplan.prices import drift
from markets import fitted, hourly, on_file, report_of, schedule, whole

SHORT = {"window": 8, "head": 2, "tail": 2}


def quotes(rows):
    rng = np.random.default_rng(0)
    bid = 100 + rng.normal(size=rows).cumsum()
    return pd.DataFrame({"time": pd.date_range("2024-01-01", periods=rows), "bid": bid, "ask": bid + rng.random(rows)})


def at_random(graphs):
    return follow(graphs, np.random.default_rng(0).random(len(graphs.target)))


def cash(positions, bid, ask, fee):
    """From the positions after each step but the last, where what is held is valued with no fee."""
    trades = np.diff(positions, prepend=0)
    paid = np.where(trades > 0, ask[:-1] * (1 + fee), bid[:-1] * (1 - fee)) @ trades
    return (positions[-1] * (bid[-1] if positions[-1] > 0 else ask[-1]) - paid) / ((bid[0] + ask[0]) / 2)


def test_a_trading_path_earns_the_cash_of_its_trades():
    frame = quotes(62)
    data = on_file("trading", frame, bid="bid", ask="ask", fee=0.002, **SHORT)
    optimum = path_rewards(graphs := whole(data), best_paths(graphs))
    for number, (_, rows) in enumerate(schedule(data, at_random).groupby("graph")):
        bid, ask = frame[["bid", "ask"]][6 * number :][:8].to_numpy().T
        assert rows.step.tolist() == [2, 3, 4, 5, 6, 7]
        assert rows.bought.tolist()[4] == rows.position.tolist()[5] == 0
        assert rows.reward.sum() == pytest.approx(cash([0, 0, *rows.position[:-1]], bid, ask, 0.002))
        every = [cash([0, 0, *free, free[-1]], bid, ask, 0.002) for free in itertools.product((-1, 0, 1), repeat=4)]
        assert optimum[number] == pytest.approx(max(every))


def test_execution_buys_every_lot_and_the_optimum_takes_the_cheapest():
    frame = quotes(48)
    data = on_file("execution", frame, bid="bid", ask="ask", window=12, lots=3, fee=0.01)
    bid, ask = frame[["bid", "ask"]].to_numpy().T.reshape(2, 4, 12)
    saving = ((bid + ask) / 2).mean(axis=1, keepdims=True) - ask * 1.01
    graphs = whole(data)
    np.testing.assert_allclose(path_rewards(graphs, best_paths(graphs)), np.sort(saving)[:, -3:].sum(axis=1))
    assert schedule(data, at_random).groupby("graph").bought.sum().tolist() == [3] * 4
    even = schedule(data, lambda graphs: data.task.baselines(graphs)["even_intervals"])
    assert even.step[even.action == "buy"].tolist() == [2, 6, 10] * 4


def test_the_curriculum_raises_costs_and_leaves_the_gains():
    data = on_file("trading", quotes(62), bid="bid", ask="ask", ramp=0.5, **SHORT)
    graphs = whole(data)
    for progress, share in ((0, 0), (0.25, 0.5), (0.5, 1), (0.9, 1)):
        eased = data.task.curriculum(graphs, progress)
        np.testing.assert_allclose(eased.edge_reward, share * graphs.edge_reward)
        np.testing.assert_array_equal(eased.node_reward, graphs.node_reward)
    assert graphs.edge_reward.min() < 0


def test_no_decision_is_in_two_splits():
    frame = quotes(125)
    data = on_file("trading", frame, bid="bid", ask="ask", **SHORT)
    train, val, test, every = (schedule(data, split=split).time for split in ("train", "val", "test", "predict"))
    assert train.max() < val.min() < val.max() < test.min()
    assert (train.nunique(), len(val), len(test)) == (13 * 6, 2 * 6, 5 * 6)
    assert every.tolist() == frame.time[2:].astype(str).tolist()


def test_the_statistics_are_those_of_the_schedule():
    data = on_file("trading", quotes(125), bid="bid", ask="ask", **SHORT)
    rows = schedule(data, lambda graphs: data.task.baselines(graphs)["momentum"], "test")
    equity, sharpe = rows.reward.cumsum(), rows.reward.mean() / rows.reward.std(ddof=0)
    expected = {"return": equity.iloc[-1], "sharpe": sharpe * 365.25**0.5, "step_sharpe": sharpe}
    expected |= {"drawdown": (equity.cummax().clip(lower=0) - equity).max(), "turnover": rows.bought.abs().sum() / 5}
    assert report_of(fitted(data, 1), data).statistics["momentum"] == pytest.approx(expected)


def test_prices_at_or_below_zero_give_rewards_in_their_own_units():
    frame = hourly(14).assign(price=lambda frame: frame.price - frame.price[0])
    data = on_file("trading", frame, fee=0, **SHORT)
    held = schedule(data, lambda graphs: data.task.baselines(graphs)["buy_and_hold"])
    assert held.reward[:6].sum() == pytest.approx(frame.price[7] - frame.price[2])
    assert "not above zero" in data.dataset.notes[-1]


@pytest.mark.parametrize(("task", "options"), [("trading", {"head": 2, "tail": 2}), ("execution", {"lots": 2})])
def test_a_planted_signal_is_learned(task, options):
    data = dagplan.TaskDataModule(task, window=24, signal=0.5, val_graphs=1, test_graphs=400, **options)
    rewards = report_of(fitted(data, 60, width=16, learning_rate=0.02), data).rewards
    assert rewards["model"].mean() > 0.85 * rewards["momentum"].mean() > 0


@pytest.mark.parametrize("cost", [0, 1.0])
def test_the_plan_on_a_moving_forecast_matches_its_closed_form(cost):
    """Two steps in which one unit may be bought. Waiting keeps the option of buying on the second forecast."""
    source, target, step = np.array([[0, 0, 1, 1, 2], [1, 2, 3, 4, 4], [0, 0, 1, 1, 1]])
    shape = drift.Shape(source, target, step, np.array([0.0, 1, 0, 1, 0]), np.array([0.0, 0, 1, 0, 1]))
    forecast = np.linspace(-2, 2, 9)[:, None].repeat(2, axis=1)
    found = drift.advantages(shape, drift.prospects(shape, 0.6), forecast, np.full((9, 2), float(cost)))
    normal = statistics.NormalDist()
    wait = [0.8 * (normal.pdf(z) + z * normal.cdf(z)) for z in (0.6 * forecast[:, 0] - cost) / 0.8]
    np.testing.assert_allclose(found[:, 1] - found[:, 0], 1.6 * forecast[:, 0] - cost - wait, atol=0.01)


@pytest.mark.parametrize("drift", [0.01, -0.01])
def test_an_untrained_execution_model_leans_on_the_drift_of_its_training_prices(drift):
    steps = np.random.default_rng(0).normal(drift, 0.02, 80 * 24)
    data = on_file("execution", hourly(80).assign(price=100 * np.exp(steps.cumsum())), window=20)
    rewards = report_of(fitted(data, 1), data).rewards
    assert rewards["model"].mean() > max(0, rewards["even_intervals"].mean())


def test_a_random_walk_with_fees_gives_no_profit():
    options = {"window": 24, "head": 2, "tail": 2, "signal": 0, "fee": 0.0005, "val_graphs": 1, "test_graphs": 400}
    data = dagplan.TaskDataModule("trading", **options)
    profit = report_of(fitted(data, 60, width=16, learning_rate=0.02), data).rewards["model"]
    assert abs(profit.mean()) <= 3 * profit.std() / np.sqrt(len(profit))


def archive(windows=40, steps=8, **changed):
    """The first input is the next step's change."""
    change = np.random.default_rng(0).normal(size=(windows, steps + 1))
    price = 100 + change[:, :-1].cumsum(axis=1)
    arrays = {"input_data": change[:, 1:, None], "buy_price": price + 0.01, "sell_price": price - 0.01} | changed
    np.savez("windows.npz", **{name: values for name, values in arrays.items() if values is not None})
    return dagplan.TaskDataModule("trading", path="windows.npz", head=1, tail=1), arrays


def test_an_archives_inputs_reach_the_model_at_their_own_step():
    data, arrays = archive(200)
    rows = schedule(data, at_random, "test").groupby("graph").get_group("150")
    bid, ask = arrays["sell_price"][150], arrays["buy_price"][150]
    assert rows.reward.sum() == pytest.approx(cash([0, *rows.position[:-1]], bid, ask, 0.0001))
    assert report_of(fitted(data, 50, width=16, learning_rate=0.02), data).scores()["relative_regret"] < 0.1


def test_sliding_windows_that_overlap_a_later_split_are_left_out():
    price = np.lib.stride_tricks.sliding_window_view(100 + np.random.default_rng(0).normal(size=839).cumsum(), 40)[::4]
    data, _ = archive(200, 40, buy_price=price, sell_price=price)
    train, val, test = (set(schedule(data, split=split).price) for split in ("train", "val", "test"))
    assert train
    assert not train & (val | test)
    assert not val & test


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"input_data": np.array([{"pickled": 1}])}, "Cannot read windows.npz as arrays of numbers"),
        ({"buy_price": None}, "no array of numbers named buy_price"),
        ({"buy_price": np.ones((40, 7))}, r"not input_data \[40, 8, 1\], buy_price \[40, 7\]"),
        ({"buy_price": np.ones((40, 8))}, "window 0, step 0: sell_price is above buy_price"),
        ({"sell_price": np.full((40, 8), np.nan)}, "a price is not finite"),
    ],
)
def test_a_faulty_archive_is_refused(changed, message):
    with pytest.raises(InputError, match=message):
        whole(archive(**changed)[0])


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("trading", {"bid": "ask", "ask": "bid"}, "line 2: the bid is above the ask"),
        ("trading", {"bid": "bid"}, "either price, or both bid and ask"),
        ("trading", {"bid": "bid", "ask": "ask", "spread": 0.1}, "spread is for a single price"),
        ("trading", {"price": "bid", "window": 40}, "leave no trading"),
        ("trading", {"price": "bid"}, "train split has no graphs.*A window is 240 of the 50 prices"),
        ("execution", {"price": "bid", "window": 4}, "5 lots cannot be bought"),
    ],
)
def test_refusals(task, options, message):
    with pytest.raises(InputError, match=message):
        on_file(task, quotes(50), **options).open("fit")
