"""Decisions in problems."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
import torch

import dagplan
from dagplan.problems.live_rows import seen_at
from puzzles import Servers, Shop, Store, changed, loads
from samples import trainer


def shaken(method, problem, **options):
    """A model whose every input matters, which a few steps of training would not bring about."""
    model = method()
    trainer(1).fit(model, dagplan.ProblemDataModule(problem, loads(), batch_size=4, **options))
    with torch.no_grad():
        for weights in model.parameters():
            weights.add_(0.2 * torch.randn_like(weights))
    return model.eval()


@pytest.fixture(scope="module")
def servers():
    return shaken(dagplan.OASS, Servers())


def visible(problem, table, row):
    """The table as it stands when that row is decided."""
    rows = table[["time", *problem.past, *problem.current, *problem.known]].copy()
    rows.loc[row:, list(problem.past)] = np.nan
    rows.loc[row + 1 :, list(problem.current)] = np.nan
    return rows[: row + problem.steps] if problem.known else rows[:row]


@pytest.mark.parametrize(
    ("method", "kind"), [(dagplan.OASS, Servers), (dagplan.OASS, Shop), (dagplan.OASS, Store), (dagplan.VPN, Servers)]
)
def test_threads_with_only_the_visible_rows_make_predicts_choices(method, kind):
    problem = kind()
    model = shaken(method, problem)
    table = loads(150, seed=1)
    table.loc[[100, 109, 110], "load"] = np.nan
    schedule = pa.concat_tables(trainer().predict(model, dagplan.ProblemDataModule(problem, table))).to_pylist()
    fields = [name for name in problem.start if name not in problem.hidden]

    def decide(at):
        before = problem.start if schedule[at]["step"] == 0 else schedule[at - 1]
        row = schedule[at]["row"]
        state = {name: before[name] for name in fields}
        return model.next_action(problem, state, visible(problem, table, row), row=row, step=schedule[at]["step"])

    # A continuing problem's `predict` leaves a gap's row out of the known ones ahead too, which nobody can do live.
    chosen = [*range(8), *range(108 if problem.continuing else 98, 122)]
    with ThreadPoolExecutor(4) as pool:
        decisions = list(pool.map(decide, chosen))
    assert [decision.action for decision in decisions] == [schedule[at]["action"] for at in chosen]
    assert len({decision.action for decision in decisions}) > 1


def test_a_long_history_is_not_read(servers):
    class Endless:
        """A column of a billion rows, which fails if many are asked for."""

        def __len__(self):
            return 10**9

        def __getitem__(self, rows):
            assert rows.stop - rows.start < 300
            return 3 + np.sin(np.arange(rows.start, rows.stop))

    decision = servers.next_action(Servers(), {"servers": 1}, {"load": Endless(), "usual": Endless()}, row=-6, step=0)
    assert list(decision.probabilities) == [0, 1]
    assert sum(decision.probabilities.values()) == pytest.approx(1)


def test_the_expected_cost_is_near_what_is_then_paid():
    problem = Servers()
    model = dagplan.OASS()
    trainer(1).fit(model, dagplan.ProblemDataModule(problem, loads(1200), batch_size=4))
    table = loads(600, seed=1)
    schedule = pa.concat_tables(trainer().predict(model, dagplan.ProblemDataModule(problem, table))).to_pandas()
    expected = [model.next_action(problem, problem.start, table, row=row, step=0) for row in range(0, 600, 6)]
    assert np.mean([each.expected_cost for each in expected]) == pytest.approx(-6 * schedule["reward"].mean(), rel=0.1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"problem": changed(Servers, steps=7)}, "does not fit the model"),
        ({"state": {}}, "lacks: .*servers"),
        ({"state": {"servers": np.nan}}, "finite number"),
        ({"state": {"servers": [1, 2]}}, "one number"),
        ({"state": {"servers": 1e6}}, "'servers' looks to be in other units"),
        ({"rows": None}, "Give rows"),
        ({"rows": loads().drop(columns="usual")}, "usual"),
        ({"rows": loads()[::-1]}, "oldest first"),
        ({"rows": loads().assign(load="high")}, "must hold numbers"),
        ({"rows": loads().assign(load=60 * loads()["load"])}, "'load' looks to be in other units"),
        ({"row": 240}, "Give row"),
        ({"step": None}, "Give step"),
        ({"step": 6}, "Give step"),
    ],
)
def test_bad_input_is_refused_by_name(servers, change, message):
    arguments = {"problem": Servers(), "state": {"servers": 2}, "rows": loads(), "row": 60, "step": 0}
    with pytest.raises(dagplan.InputError, match=message):
        servers.next_action(**(arguments | change))


def test_the_units_check_can_be_turned_off(servers, monkeypatch):
    monkeypatch.setattr(servers, "check_units", False)
    rows = loads().assign(load=60 * loads()["load"])
    assert servers.next_action(Servers(), {"servers": 2}, rows, row=60, step=0).action in (-1, 0, 1)


def test_only_a_policy_with_no_lookahead_is_exported_and_it_reads_rows_too(servers):
    with pytest.raises(dagplan.InputError, match="lookahead 0"):
        servers.to_onnx("model.onnx")
    onnxruntime = pytest.importorskip("onnxruntime")
    model = shaken(dagplan.OASS, Servers(), lookahead=0)
    assert list(model.to_onnx("model.onnx")["inputs"]) == ["state", "step", "recent", "ahead"]
    seen = seen_at(model.policy.fitted, loads(), 20, 2)
    inputs = {name: np.float32(values) for name, values in (seen._asdict() | {"state": [[3]]}).items()}
    (scores,) = onnxruntime.InferenceSession("model.onnx").run(None, inputs)
    decision = model.next_action(Servers(), {"servers": 3}, loads(), row=20, step=2)
    assert torch.tensor(scores[0]).softmax(0).tolist() == pytest.approx(list(decision.probabilities.values()), abs=1e-5)
