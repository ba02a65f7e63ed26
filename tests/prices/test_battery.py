"""The battery's rules, baselines and lookahead."""

import functools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import dagplan
from dagplan.core.errors import InputError
from dagplan.core.packed import concatenate
from dagplan.core.paths import best_paths, path_rewards
from dagplan.prices.columns import PAID
from dagplan.prices.day_lookahead import PriceProcess
from dagplan.prices.replan import Replanner
from dagplan.series.graphs import column, edge_steps
from markets import fitted, hourly, on_file, report_of, schedule, whole
from peeking import shaken

EXPORT = Path(__file__).parents[1] / "cases/price-export/prices.csv"


def cash(bought, price, efficiency=0.95):
    return -bought * price * (1 / efficiency if bought > 0 else efficiency)


def best_plan(prices, held=0, levels=4, moves=1, size=1.0, efficiency=0.95):
    """The profit and the moves, by plain recursion."""

    @functools.cache
    def plan(hour, held):
        if hour == len(prices):
            return (-np.inf if held else 0.0), ()
        options = [(m, *plan(hour + 1, held + m)) for m in range(-moves, moves + 1) if 0 <= held + m <= levels]
        return max((cash(m * size, prices[hour], efficiency) + rest, (m, *later)) for m, rest, later in options)

    return plan(0, held)


@pytest.mark.parametrize(
    ("options", "reference"),
    [
        ({}, {}),
        ({"capacity": 3, "power": 1, "increment": 0.5}, {"levels": 6, "moves": 2, "size": 0.5}),
        ({"capacity": 10, "power": 5, "efficiency": 0.8}, {"levels": 2, "size": 5, "efficiency": 0.8}),
    ],
)
def test_the_export_case_has_the_optimum_of_a_plain_recursion(options, reference):
    data = dagplan.TaskDataModule("battery", path=EXPORT, price="Zone A", **options)
    file, rows = pd.read_csv(EXPORT, sep=";"), schedule(data)
    assert rows.time.tolist() == file.iloc[:, 0].tolist()
    assert rows.groupby("graph", sort=False).size().tolist() == [24, 25, 24]
    expected = [best_plan(tuple(day), **reference)[0] for day in np.split(file.iloc[:, 1].to_numpy(), [24, 49])]
    np.testing.assert_allclose(rows.groupby("graph", sort=False).reward.sum(), expected)
    np.testing.assert_allclose(rows.charge, rows.bought.cumsum())


def test_quarter_hours_move_a_quarter_as_much():
    hours = hourly(2)
    quarters = hours.loc[hours.index.repeat(4)].assign(time=pd.date_range("2024-01-01", periods=192, freq="15min"))
    rows = schedule(on_file("battery", quarters))
    assert rows.bought.abs().max() == 0.25
    assert rows.reward.sum() == pytest.approx(schedule(on_file("battery", hours)).reward.sum())


def test_the_baselines_follow_their_definitions():
    frame = hourly(10)
    frame["forecast"] += np.random.default_rng(1).normal(size=len(frame))
    data = on_file("battery", frame, known=["forecast"])
    day = data.graphs("all").take([9])
    prices, forecast = frame.price.to_numpy().reshape(10, 24), frame.forecast.to_numpy()[-24:]
    replanned = []
    for hour in range(24):
        outlook = forecast[hour:] + (prices[9, hour] - forecast[hour]) * 0.9 ** np.arange(24 - hour)
        replanned.append(best_plan(tuple(outlook), sum(replanned))[1][0])
    plans = {"seven_day_mean": prices[2:9].mean(axis=0), "plan_once": forecast}
    plans = {name: best_plan(tuple(guess))[1] for name, guess in plans.items()} | {"replanning": replanned}
    assert {name: path_rewards(day, paths)[0] for name, paths in data.task.baselines(day).items()} == pytest.approx(
        {name: sum(map(cash, moves, prices[9], strict=False)) for name, moves in plans.items()}
    )


def test_days_split_by_time_and_one_that_lacks_a_price_is_planned_but_not_scored():
    frame = hourly(21).drop(index=[30, 31])
    frame.loc[20 * 24 :, "price"] = np.nan
    data = on_file("battery", frame[::-1], known=["forecast"])
    times = [schedule(data, split=split).time for split in ("train", "val", "test")]
    assert [len(part) for part in times] == [13 * 24 - 2, 2 * 24, 5 * 24]
    assert pd.concat(times).tolist() == frame.time[:-24].tolist()

    tomorrow = schedule(data, fitted(data, 1).policy.choose)[-24:]
    assert tomorrow.reward.isna().all()
    forecast = frame.forecast[-24:].to_numpy()
    assert sum(map(cash, tomorrow.bought, forecast, strict=False)) > 0.9 * best_plan(tuple(forecast))[0]


def test_the_replanners_gradient_matches_finite_differences():
    graphs = whole(on_file("battery", hourly(2).drop(index=5)))
    planner = Replanner(graphs.topology, graphs.step_ptr, edge_steps(graphs), column(graphs, "edge", PAID))
    rng = np.random.default_rng(0)
    (outlook, direction), weights = rng.normal(size=(2, 2, 24, 24)), rng.normal(size=len(graphs.target))
    slope = (planner.advantages(outlook + 1e-6 * direction) - planner.advantages(outlook - 1e-6 * direction)) / 2e-6
    assert (planner.gradient(outlook, weights) * direction).sum() == pytest.approx(slope @ weights, rel=1e-6)


def test_a_price_that_is_not_seen_leaves_the_outlook_as_it_was():
    process, miss = PriceProcess(3, 2), torch.tensor([[1.5, torch.nan, -0.5, 0.2]])
    prices = process(torch.randn(1, 4, 3), torch.randn(1, 4, 2), torch.randn(1, 4), miss, torch.arange(4)[None] / 4)[0]
    assert prices[0, 0, 0].item() == pytest.approx(1.5)
    assert prices[0, 0, 1] > 0.1
    torch.testing.assert_close(prices[0, 1, 1:], prices[0, 0, 1:], atol=1e-4, rtol=0)


def test_training_gains_on_the_first_guess_and_on_a_plan_made_at_midnight():
    data = dagplan.TaskDataModule("battery", train_graphs=200, val_graphs=1, test_graphs=200)
    untrained = report_of(fitted(data, 1, width=8, learning_rate=0), data).rewards["model"].sum()
    report = report_of(fitted(data, 60, width=8, learning_rate=0.02), data)
    assert report.rewards["model"].sum() > untrained > report.rewards["plan_once"].sum()
    share = report.rewards["model"].sum() / path_rewards(test := whole(data, "test"), best_paths(test)).sum()
    assert report.statistics["model"]["share_of_hindsight"] == pytest.approx(share)


def test_decisions_do_not_depend_on_the_currency():
    frame = hourly(12)
    data = on_file("battery", frame, known=["forecast"])
    model = fitted(data, 3)
    scaled = frame.assign(price=frame.price * 1024, forecast=frame.forecast * 1024)
    rows = [
        schedule(d, model.policy.choose) for d in (data, on_file("battery", scaled, "scaled.csv", known=["forecast"]))
    ]
    assert rows[0].bought.tolist() == rows[1].bought.tolist()


def test_a_model_takes_forecasts_of_any_name_order_or_number():
    frame = hourly(12).assign(other=lambda frame: frame.forecast + frame.volume / 20)
    data = on_file("battery", frame, known=["forecast", "other"])
    model = shaken(fitted(data, 1))
    renamed = on_file("battery", frame.rename(columns={"forecast": "A", "other": "b"}), "b.csv", known=["b", "A"])
    torch.testing.assert_close(model(whole(renamed)), model(whole(data)))
    assert report_of(model, on_file("battery", frame, "c.csv")).baselines == ["seven_day_mean", "replanning", "random"]
    generated = dagplan.TaskDataModule("battery", train_graphs=20, val_graphs=1, test_graphs=3)
    assert len(report_of(model, generated).rewards["plan_once"]) == 3


def test_a_folder_holds_markets_that_are_each_split_by_time():
    Path("markets").mkdir()
    alone = [on_file("battery", hourly(days, days), f"markets/{days}.csv") for days in (12, 20)]
    both = dagplan.TaskDataModule("battery", path="markets", price="price")
    for split in ("train", "val", "test"):
        graphs, parts = whole(both, split), concatenate([whole(data, split) for data in alone])
        np.testing.assert_array_equal(graphs.step_features, parts.step_features)
        np.testing.assert_array_equal(graphs.edge_reward, parts.edge_reward)
    assert graphs.graph_name[-1].as_py() == "20.01.2024 00:00 20.csv"
    with pytest.raises(InputError, match="A schedule is for one market"):
        schedule(both)
    hourly(3)[::2].to_csv("markets/slow.csv")
    with pytest.raises(InputError, match="60 and 120 minutes apart"):
        whole(dagplan.TaskDataModule("battery", path="markets", price="price"))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda frame: frame[::24], {}, "several prices a day"),
        (lambda frame: frame, {"capacity": 2.5}, "whole multiples of the increment"),
        (lambda frame: frame, {"increment": 0.001}, "too many to plan"),
        (lambda frame: frame, {"known": ["Price"]}, "named twice"),
        (lambda frame: frame, {"price": None}, "Say which column"),
        (lambda frame: frame.rename(columns={"next": "Held"}), {"features": ["Held"]}, "use of its own"),
    ],
)
def test_refusals(change, options, message):
    with pytest.raises(InputError, match=message):
        whole(on_file("battery", change(hourly(14)), **options))
