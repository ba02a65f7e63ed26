"""Reports and schedules, against enumeration and replays."""

from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import dagplan
from puzzles import Servers, Shop, Store, changed, enumerated_optimum, loads, replay
from samples import trainer


@cache
def trained(kind, method=dagplan.OASS):
    model = method()
    trainer(2).fit(model, dagplan.ProblemDataModule(kind(), loads(), batch_size=4))
    return model


def report(model, problem, table, **options):
    trainer(1).test(model, dagplan.ProblemDataModule(problem, table, **options), verbose=False)
    return model.report


def schedule(model, problem, table, **options):
    parts = trainer(1).predict(model, dagplan.ProblemDataModule(problem, table, **options))
    return pa.concat_tables(parts).to_pandas()


@pytest.mark.parametrize("kind", [Servers, Shop])
def test_the_optimum_equals_enumeration(kind):
    table = loads(3 * kind.steps, seed=1)
    scores = report(trained(kind), kind(), table, split="all")
    rows = table.to_dict("records")
    expected = [enumerated_optimum(kind(), rows[i : i + kind.steps]) for i in range(0, len(rows), kind.steps)]
    assert scores.rewards["optimum"] == pytest.approx(expected, abs=1e-9)
    assert not scores.bound
    assert scores.baselines == ["random", "constant", "replanning"]


def test_with_merged_states_the_optimum_is_called_a_bound_and_really_runs():
    problem = changed(Shop, merge={"stock": 20.0, "wear": np.inf})
    table = loads(4 * Shop.steps, seed=1)
    scores = report(trained(Shop), problem, table, split="all")
    assert scores.summary()["optimum_is_bound"]
    assert all((scores.rewards["optimum"] >= rewards).all() for rewards in scores.rewards.values())
    (example,) = scores.first
    actions = np.array(list(Shop.actions))[example.paths["optimum"].action].tolist()
    rewards, _ = replay(problem, actions, table.to_dict("records")[: Shop.steps])
    assert rewards.sum() == pytest.approx(scores.rewards["optimum"][0])


@pytest.mark.parametrize("method", [dagplan.OASS, dagplan.VPN])
@pytest.mark.parametrize("kind", [Servers, Shop, Store])
def test_a_schedule_replayed_earns_what_the_report_says(kind, method):
    table = loads()
    model = trained(kind, method)
    planned = schedule(model, kind(), table, split="test")
    fields = [name for name in kind.start if name not in kind.hidden]
    assert list(planned) == ["graph", "step", "row", "time", "action", *fields, "reward"]
    totals = []
    for _, episode in planned.groupby("graph", sort=False):
        rewards, states = replay(kind(), episode["action"].tolist(), table.iloc[episode["row"]].to_dict("records"))
        assert episode["reward"].tolist() == rewards.tolist()
        assert episode[fields[0]].tolist() == [state[fields[0]] for state in states]
        totals.append(rewards.sum())
    assert report(model, kind(), table).rewards["model"] == pytest.approx(totals, abs=1e-9)
    assert len(totals) == {Servers: 10, Shop: 12, Store: 1}[kind]


@pytest.mark.parametrize("kind", [Servers, Store])
def test_the_future_changes_no_earlier_decision(kind):
    table = loads()
    other = table.copy()
    other.loc[100 + bool(kind.current) :, "load"] *= 3
    one, two = (schedule(trained(kind), kind(), each)["action"] for each in (table, other))
    assert one[:101].equals(two[:101])
    assert not one.equals(two)


def test_a_split_column_is_obeyed_and_episodes_start_at_its_first_row():
    table = loads().assign(split=np.repeat(["train", "val", "test"], [200, 21, 19]))
    planned = schedule(trained(Servers), Servers(), table, split="test")
    assert planned["row"].tolist() == list(range(221, 239))
    assert schedule(trained(Servers), Servers(), table[:15])["step"].tolist() == [*range(6), *range(6), *range(3)]


def test_a_gap_is_never_scored_and_tomorrow_is_planned_without_rewards():
    table = loads(36)
    table.loc[[8, *range(30, 36)], "load"] = np.nan
    assert len(report(trained(Servers), Servers(), table, split="all").rewards["model"]) == 4
    planned = schedule(trained(Servers), Servers(), table)
    assert np.flatnonzero(planned["reward"].isna()).tolist() == [*range(8, 12), *range(30, 36)]
    assert planned["servers"][30:].max() >= 4  # The usual load reaches 4.3.

    planned = schedule(trained(Store), Store(), table)
    assert 8 not in planned["row"].tolist()
    assert report(trained(Store), Store(), table, split="all").rewards["model"] == pytest.approx(
        planned["reward"].sum()
    )


def test_a_folder_holds_several_series_that_need_no_time_column(tmp_path):
    for name, rows in (("north", 50), ("south", 70)):
        loads(rows, seed=rows).drop(columns="time").to_csv(tmp_path / f"{name}.csv", index=False)
    together = schedule(trained(Store), Store(), tmp_path)
    alone = [schedule(trained(Store), Store(), tmp_path / f"{name}.csv") for name in ("north", "south")]
    assert together["graph"].str[:5].value_counts().to_dict() == {"north": 50, "south": 70}
    pd.testing.assert_frame_equal(
        together.drop(columns="graph"), pd.concat(alone, ignore_index=True).drop(columns="graph")
    )


def test_the_users_rules_and_forecasters_are_scored():
    def follow(state, recent, ahead):
        return np.sign(np.ceil(ahead["usual"][:, 0]) - state["servers"])

    def usual(recent, ahead):
        return {"load": ahead["usual"]}

    problem = changed(Servers, rules=lambda self: {"follow": follow}, forecasters=lambda self: {"usual": usual})
    table = loads(12)
    table["load"] = table["usual"]
    scores = report(trained(Servers), problem, table, split="all")
    assert scores.rewards["usual"] == pytest.approx(scores.rewards["optimum"])  # The forecast is perfect.
    rewards, _ = replay(problem, [1, 1, 1, -1, -1, -1], table.to_dict("records")[:6])
    assert scores.rewards["follow"][0] == pytest.approx(rewards.sum())


@pytest.mark.parametrize("method", [dagplan.OASS, dagplan.VPN])
@pytest.mark.parametrize("kind", [Servers, Shop, Store])
def test_check_view_passes(kind, method):
    assert dagplan.check_view(trained(kind, method), dagplan.ProblemDataModule(kind(), loads())) is None


def test_check_view_finds_a_step_that_mixes_episodes():
    def step(self, state, action, row):
        return Servers.step(self, state, action, {"load": np.roll(row["load"], 1)})

    with pytest.raises(dagplan.InputError, match="other entries"):
        dagplan.check_view(trained(Servers), dagplan.ProblemDataModule(changed(Servers, step=step), loads()))


def test_check_view_finds_a_column_derived_from_the_future(monkeypatch):
    def with_tomorrow(rows, seasons, steps):
        return np.hstack([rows, np.roll(rows[:, seasons[:, 0]], -1, axis=0)])

    model = trained(Servers)
    assert len(model.policy.fitted.seasons)
    monkeypatch.setattr("dagplan.problems.history.with_seasons", with_tomorrow)
    with pytest.raises(dagplan.InputError, match="'load' in its own row or later"):
        dagplan.check_view(model, dagplan.ProblemDataModule(Servers(), loads()))


def test_a_problem_that_does_not_fit_the_model_is_refused():
    with pytest.raises(dagplan.InputError, match=r"trained with actions = \(-1, 0, 1\)"):
        report(trained(Servers), changed(Servers, actions=(-2, 0, 2)), loads())


def test_a_column_in_other_units_is_refused():
    table = loads()
    with pytest.raises(dagplan.InputError, match="'load' looks to be in other units"):
        schedule(trained(Servers), Servers(), table.assign(load=1000 * table["load"]))


def test_a_coming_gap_is_not_foreseen():
    table = loads(60)
    gappy = table.copy()
    gappy.loc[40:42, "load"] = np.nan
    views = []
    for each in (table, gappy):
        bench = dagplan.ProblemDataModule(Store(), each).task.bench(trained(Store).spec)
        views.append(bench.episodes(bench.stretches["all"]).seen(0, 40))
    np.testing.assert_array_equal(views[0].ahead, views[1].ahead)
