"""What is wrong with a problem is said in its own terms."""

import numpy as np
import pytest

import dagplan
from puzzles import Servers, Shop, changed, loads


def returning(state, reward):
    return {"step": lambda self, s, a, row: (state(s), reward(row))}


def load(row):
    return row["load"]


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        (returning(dict, lambda row: row["load"][:, None]), "reward has shape"),
        (returning(lambda s: {"servers": s["servers"][:1]}, load), "field 'servers' has shape"),
        (returning(lambda s: {**s, "fans": 1}, load), "not in start: fans"),
        (returning(lambda s: {}, load), "leaves out: servers"),
        (returning(dict, lambda row: row["load"] * np.nan), "nan for the reward, with the action -1 in the state"),
        (returning(lambda s: {"servers": np.inf}, load), "inf for servers"),
        (returning(dict, lambda row: row["fee"]), "column 'fee', which is not in past"),
        (returning(lambda s: s["server"], load), "field 'server', which is not in start"),
        ({"step": lambda self, s, a, row: -row["load"]}, "the next state and the reward"),
        ({"allowed": lambda self, s, a: (a > 0) & (s["servers"] < 4)}, r"no action in the state \(servers=4\)"),
        ({"allowed": lambda self, s, a: a + 1}, "true or false"),
        ({"actions": ("up", "down")}, "finite numbers"),
        ({"actions": range(1000)}, "between 1 and 256"),
        ({"steps": 0}, "steps must be"),
        ({"steps": 1000}, "needs 1,000 rows"),
        ({"start": {"servers": None}}, "finite number"),
        ({"known": ("load",)}, "named twice"),
        ({"past": "laod"}, "Did you mean 'load'"),
        ({"merge": {"server": 1}}, "Did you mean 'servers'"),
        ({"merge": {"servers": -1}}, "at least 0"),
    ],
)
def test_a_faulty_problem_is_refused(attributes, message):
    with pytest.raises(dagplan.InputError, match=message):
        dagplan.ProblemDataModule(changed(Servers, **attributes), loads()).setup("fit")


def test_a_mask_may_not_show_a_hidden_field():
    problem = changed(Shop, allowed=lambda self, state, action: (action == 0) | (state["wear"] < 2))
    with pytest.raises(dagplan.InputError, match="'wear', which is not a visible state field"):
        dagplan.ProblemDataModule(problem, loads()).setup("fit")


def test_a_class_is_not_an_instance():
    with pytest.raises(dagplan.InputError, match="instance"):
        dagplan.ProblemDataModule(Servers, loads())
