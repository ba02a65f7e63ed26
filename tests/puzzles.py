"""Small problems, their series, and a replay that shares no code with dagplan's."""

import itertools

import numpy as np
import pandas as pd

import dagplan


class Servers(dagplan.Problem):
    actions = (-1, 0, 1)
    start = {"servers": 2}
    steps = 6
    past = ("load",)
    known = ("usual",)
    most = 5  # servers

    def allowed(self, state, action):
        return (state["servers"] + action >= 1) & (state["servers"] + action <= self.most)

    def step(self, state, action, row):
        servers = state["servers"] + action
        cost = servers + 8 * np.maximum(row["load"] - servers, 0) + 1.5 * np.maximum(action, 0)
        return {"servers": servers}, -cost


class Shop(dagplan.Problem):
    """The next state depends on unseen data, and wear that nobody sees raises the cost."""

    actions = {"wait": 0, "some": 3, "many": 6}
    start = {"stock": 2.0, "wear": 0}
    steps = 5
    past = ("load",)
    hidden = ("wear", "fee")

    def step(self, state, action, row):
        sold = np.minimum(state["stock"] + action, row["load"])
        stock = state["stock"] + action - sold
        reward = 3 * sold - action - 0.3 * stock - (action > 0) * (row["fee"] + 0.1 * state["wear"])
        return {"stock": stock, "wear": state["wear"] + (action > 0)}, reward


class Store(dagplan.Problem):
    actions = {"sell": -1, "hold": 0, "buy": 1}
    start = {"charge": 0.0}
    steps = 8
    current = ("load",)
    known = ("usual",)
    continuing = True

    def step(self, state, action, row):
        charge = np.clip(0.98 * state["charge"] + 0.7 * action, 0, 2)
        return {"charge": charge}, (0.98 * state["charge"] - charge) * row["load"]


def loads(rows=240, seed=0):
    rng = np.random.default_rng(seed)
    usual = 3 + 1.5 * np.sin(np.arange(rows) * 2 * np.pi / 6)
    load = np.maximum(usual + np.convolve(rng.normal(0, 0.35, rows + 2), np.ones(3), "valid"), 0)
    time = pd.date_range("2024-01-01", periods=rows, freq="h")
    return pd.DataFrame(
        {"time": time, "load": load.round(3), "usual": usual.round(3), "fee": rng.random(rows).round(3)}
    )


def replay(problem, actions, rows):
    """The rewards and states of one action after another from `start`, or None if one is not allowed."""
    state = {name: np.array([value]) for name, value in problem.start.items()}
    rewards = []
    states = []
    for action, row in zip(actions, rows, strict=True):
        action = np.array([problem.actions[action] if isinstance(action, str) else action])
        if not problem.allowed(state, action)[0]:
            return None
        state, reward = problem.step(state, action, {name: np.array([value]) for name, value in row.items()})
        rewards.append(reward[0])
        states.append({name: values[0] for name, values in state.items()})
    return np.array(rewards), states


def enumerated_optimum(problem, rows):
    runs = (replay(problem, actions, rows) for actions in itertools.product(problem.actions, repeat=len(rows)))
    return max(run[0].sum() for run in runs if run is not None)


def changed(base, **attributes):
    """An instance of a subclass."""
    return type(base.__name__, (base,), attributes)()
