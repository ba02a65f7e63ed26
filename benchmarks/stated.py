"""The problems that benchmarks/problems.py measures, as a user would state them."""

import sys
from pathlib import Path

import numpy as np

import dagplan

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import puzzles


class Servers(puzzles.Servers):
    """The tests' problem, at the size that docs/problems.md gives it."""

    actions = (-3, -2, -1, 0, 1, 2, 3)
    start = {"servers": 7}
    steps = 48
    most = 12


class Generator(dagplan.Problem):
    """An hour's running earns the price less 36, and a start costs 30. Each day begins with the generator off."""

    actions = {"off": 0, "on": 1}
    start = {"running": 0}
    steps = 24
    current = ("Real price",)
    known = ("DNN Ensemble", "LEAR Ensemble")

    def step(self, state, action, row):
        return {"running": action}, action * (row["Real price"] - 36) - 30 * (action > state["running"])


class Battery(dagplan.Problem):
    """2 MWh and 1 MW on five-minute prices. A tenth is lost each way, and a MWh sold costs 10 in wear."""

    actions = {"sell": -1, "hold": 0, "buy": 1}
    start = {"charge": 0.0}
    steps = 288
    current = ("price",)
    known = ("day_ahead",)
    continuing = True

    def step(self, state, action, row):
        charge = np.clip(state["charge"] + np.where(action > 0, 0.9, action / 0.9) / 12, 0, 2)
        stored = charge - state["charge"]
        return {"charge": charge}, -stored * np.where(stored > 0, row["price"] / 0.9, 0.9 * (row["price"] - 10))
