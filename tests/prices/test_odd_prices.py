"""The price tasks on sentinels, spikes, gaps, large numbers and other units."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dagplan
from dagplan.cli import main
from dagplan.core.paths import best_paths, path_rewards
from markets import fitted, hourly, on_file, report_of, schedule, whole

TASKS = {"battery": {}, "trading": {"window": 24, "head": 2, "tail": 2}, "execution": {"window": 24}}


@pytest.fixture(scope="module")
def battery():
    return dagplan.OASS.load_from_checkpoint("oass-battery").eval()


def changed(frame, name, rows, value):
    frame = frame.astype({name: float})
    frame.loc[rows, name] = value
    return frame


def profit(model, data):
    graphs = whole(data, "test")
    return path_rewards(graphs, model.policy.choose(graphs)).sum()


def trending(rows=2400):
    """Hourly quotes with a slow drift, and a noisy reading of it."""
    rng = np.random.default_rng(0)
    drift = 3 * pd.Series(rng.normal(size=rows)).ewm(alpha=0.1).mean()
    price = 1000 + (drift.shift(fill_value=0) + rng.normal(size=rows)).cumsum()
    time = pd.date_range("2024-01-01", periods=rows, freq="h")
    return pd.DataFrame({"time": time, "price": price, "hint": drift + 0.1 * rng.normal(size=rows)})


@pytest.mark.parametrize("value", [999999, -9999])
@pytest.mark.parametrize("name", ["price", "forecast", "volume"])
@pytest.mark.parametrize("task", TASKS)
def test_a_sentinel_is_an_empty_cell(task, name, value):
    options = TASKS[task] | {"known": ["forecast"], "features": ["volume"]}
    data = on_file(task, changed(hourly(12), name, [0, 100, 280], value), **options)
    empty = on_file(task, changed(hourly(12), name, [0, 100, 280], np.nan), "empty.csv", **options)
    np.testing.assert_array_equal(whole(data).step_features, whole(empty).step_features)
    np.testing.assert_array_equal(whole(data).reward, whole(empty).reward)
    assert any(f"{name!r} are read as empty: 3, such as {value} in line 2" in note for note in data.dataset.notes)


@pytest.mark.parametrize(("row", "value"), [(0, 1e9), (24 * 20 + 9, -999), (24 * 29 + 9, 1e6)])
@pytest.mark.parametrize("task", TASKS)
def test_a_wild_price_reaches_neither_training_nor_later_features(task, row, value):
    clean = on_file(task, hourly(40), **TASKS[task])
    data = on_file(task, changed(hourly(40), "price", row, value), "wild.csv", **TASKS[task])
    for split in ("train", "val"):
        assert np.abs(whole(data, split).reward).max() < 1.5 * np.abs(whole(clean).reward).max()
    assert set(schedule(data, split="val").time).isdisjoint(schedule(data, split="train").time)
    assert set(schedule(data, split="val").time).isdisjoint(schedule(data, split="test").time)

    graphs = whole(data, "test")
    read = [not column.raw for column in graphs.schema.step]
    moved = np.abs(graphs.step_features - whole(clean, "test").step_features)[:, read]
    assert np.nanmean(moved) < 0.02
    np.testing.assert_array_equal(graphs.reward, whole(clean, "test").reward)


def test_a_fit_on_a_wild_price_trades_as_well_as_one_without():
    options = TASKS["trading"] | {"features": ["hint"]}
    clean = on_file("trading", trending(), **options)
    wild = changed(changed(trending(), "price", 1500, 1e6), "hint", 700, 1e6)
    data = on_file("trading", wild, "wild.csv", **options)
    earned = [profit(fitted(d, 40, width=8, learning_rate=0.03, regression=10), d) for d in (clean, data)]
    assert earned[1] > 0.9 * earned[0] > 0.9 * report_of(fitted(clean, 1), clean).rewards["momentum"].sum() > 0


def test_a_real_spike_is_sold_into_and_paid(battery):
    row = 24 * 35 + 15
    frame = changed(hourly(40), "price", row, 9000)
    data = on_file("battery", frame, known=["forecast"])
    spike = schedule(data, battery.policy.choose, "test").set_index("time").loc[frame.time[row]]
    assert (spike.price, spike.action) == (9000, "discharge")
    assert spike.reward == pytest.approx(0.95 * 9000)


def test_a_known_column_may_give_the_prices_away(battery):
    frame = changed(hourly(40), "price", 24 * 35 + 9, 9000).assign(auction=lambda frame: frame.price)
    data = on_file("battery", frame, known=["auction"])
    graphs = whole(data, "test")
    assert profit(battery, data) > 0.98 * path_rewards(graphs, best_paths(graphs)).sum()


@pytest.mark.parametrize("gap", [range(24), range(8, 14)])
def test_battery_days_with_long_gaps_cost_no_more_than_not_having_the_column(battery, gap):
    frame = hourly(120)
    weekend = np.arange(len(frame)) // 24 % 7 >= 5
    frame["price"] += np.where(weekend, 10 * np.cos(np.arange(len(frame)) % 24 / 2), 0)
    frame["auction"] = frame.price
    holed = changed(frame, "auction", [24 * day + hour for day in range(90, 120) for hour in gap], np.nan)
    without = profit(battery, on_file("battery", frame))
    assert profit(battery, on_file("battery", holed, known=["auction"])) >= without


def test_short_gaps_in_a_forecast_keep_most_of_its_worth(battery):
    frame = hourly(80).assign(auction=lambda frame: frame.price)
    holed = changed(frame, "auction", np.random.default_rng(0).random(len(frame)) < 0.2, np.nan)
    none = profit(battery, on_file("battery", frame))
    full = profit(battery, on_file("battery", frame, known=["auction"]))
    assert profit(battery, on_file("battery", holed, known=["auction"])) > (none + full) / 2 > none


def test_gaps_in_a_traders_feature_cost_no_more_than_not_having_it():
    frame = trending()
    options = TASKS["trading"] | {"features": ["hint"]}
    model = fitted(on_file("trading", frame, **options), 40, width=8, learning_rate=0.03, regression=10)
    plain = on_file("trading", frame, "plain.csv", **TASKS["trading"])
    without = profit(fitted(plain, 40, width=8, learning_rate=0.03, regression=10), plain)
    holed = changed(frame, "hint", np.random.default_rng(0).random(len(frame)) < 0.6, np.nan)
    assert profit(model, on_file("trading", holed, **options)) > without > 0


@pytest.mark.parametrize("task", TASKS)
def test_a_large_price_keeps_its_cents(task):
    frame = hourly(4).assign(price=lambda frame: (frame.price + 1299000).round(2))
    frame.loc[30, "price"] = 1299097.82
    frame.to_csv("prices.csv", index=False)
    options = [f"--data.{name}={value}" for name, value in TASKS[task].items()]
    options += ["--data.path=prices.csv", "--data.price=price", "--out=out.csv"]
    assert main(["predict", f"--pretrained=oass-{task}", *options]) == 0
    assert pd.read_csv("out.csv", dtype=str).set_index("time").price[frame.time[30]] == "1299097.82"


@pytest.mark.parametrize("task", TASKS)
def test_choices_do_not_depend_on_the_reward_scale(task):
    model = dagplan.OASS.load_from_checkpoint(f"oass-{task}").eval()
    graphs = whole(on_file(task, hourly(12), **TASKS[task]))
    before = model.policy.choose(graphs).edges
    model.policy.observer.reward_scale.mul_(32)
    np.testing.assert_array_equal(model.policy.choose(graphs).edges, before)


@pytest.mark.parametrize(("task", "given"), [("battery", ["volume"]), ("trading", ["forecast", "volume"])])
def test_only_the_users_columns_have_units(task, given):
    data = on_file(task, hourly(12), known=["forecast"], features=["volume"], **TASKS[task])
    schema = data.graphs("all").schema
    assert sorted(set(schema.names) - set(data.task.own_columns(schema))) == given


def test_the_zoos_battery_is_fine_tuned_at_another_size(no_drawings, capsys):
    hourly(60).to_csv("prices.csv", index=False)
    options = ["--pretrained=oass-battery", "--data.path=prices.csv", "--data.price=price", "--data.known=[forecast]"]
    options += ["--trainer.max_steps=5", "--trainer.limit_val_batches=0", "--logger=none"]
    rewards = []
    for size in (1, 25):
        battery = [f"--data.capacity={4 * size}", f"--data.power={size}"]
        assert main(["fit", *options, *battery, f"--run_dir=run{size}"]) == 0
        rewards.append(json.loads(Path(f"run{size}/metrics.json").read_text())["reward"])
    assert rewards[1] == pytest.approx(25 * rewards[0], rel=0.01)
    assert "far from" not in "".join(capsys.readouterr())
