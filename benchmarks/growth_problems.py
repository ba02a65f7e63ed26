"""How a problem's time grows with ten times the steps, the states and the rows: CPU time, less the imports."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import tenfold

import dagplan

DECISIONS = 20  # that `next_action` is asked for
EPISODES = 12


class Depot(dagplan.Problem):
    """Order stock before the demand is seen. Demand is in whole units, so the states are `capacity` + 1."""

    actions = (0, 1, 3, 8)
    start = {"stock": 0}
    steps = 24
    past = ("demand",)
    known = ("price",)
    capacity = 12

    def step(self, state, action, row):
        stock = np.minimum(state["stock"] + action * self.capacity // 11, self.capacity)
        sold = np.minimum(stock, np.round(row["demand"] * self.capacity / 12).astype(int))
        reward = 3 * sold - row["price"] * (stock - state["stock"]) - 0.1 * stock
        return {"stock": stock - sold}, reward


class Tank(dagplan.Problem):
    """Heat a tank that cools and never resets, at a price that is seen in time."""

    actions = (0.0, 1.0, 2.0)
    start = {"heat": 5.0}
    steps = 24
    current = ("demand", "price")
    continuing = True

    def step(self, state, action, row):
        heat = 0.97 * state["heat"] + 2 * action - row["demand"]
        return {"heat": np.clip(heat, 0, 20)}, -row["price"] * action - 4 * np.maximum(-heat, 0)


def series(rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    daily = np.sin(2 * np.pi * np.arange(rows) / 24)
    spells = np.convolve(rng.normal(0, 0.15, rows + 7), np.ones(8), "valid")
    demand = 2 * np.exp(0.4 * daily + spells)
    price = 1 + 0.3 * daily + 0.1 * rng.standard_t(3, rows)
    return pd.DataFrame({"demand": demand, "price": price}).round(3)


def jobs(scratch: str, base: type[dagplan.Problem], rows: int, **attributes: int) -> tenfold.Jobs:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    frame = series(rows)
    frame.to_csv(folder / "series.csv", index=False)
    problem = type("Sized", (base,), attributes)()
    source = folder / f"{folder.name}.py"
    source.write_text(f"from growth_problems import *\nSized = type('Sized', ({base.__name__},), {attributes})\n")
    options = (f"--data.task={source}:Sized", f"--data.path={folder / 'series.csv'}")

    def decide(model: dagplan.OASS) -> None:
        for step in np.linspace(0, problem.steps - 1, DECISIONS).astype(int).tolist():
            model.next_action(problem, problem.start, frame, row=rows - problem.steps + step, step=step)

    return tenfold.stages("oass", options, partial(dagplan.ProblemDataModule, problem, frame), decide)


def shapes(scratch: str) -> dict[str, tenfold.Shape]:
    return {
        "steps": (100, lambda steps: jobs(scratch, Depot, EPISODES * steps, steps=steps)),
        "states": (24, lambda states: jobs(scratch, Depot, 4800, capacity=states)),
        "rows, in episodes": (6000, partial(jobs, scratch, Depot)),
        "rows, with no reset": (480, partial(jobs, scratch, Tank)),
    }


if __name__ == "__main__":
    tenfold.main(__doc__, shapes)
