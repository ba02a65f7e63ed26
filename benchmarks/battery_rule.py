"""Hourly re-planning at its best: on a blend of all that dagplan reads, with its decay tuned, before the test days."""

import itertools
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from dagplan.core.paths import best_paths, path_rewards
from dagplan.prices.battery import Battery

PRICE = "Real price"
TRAINING_HOURS = 473 * 24
DECAYS = (0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 1.0)


def blend(frame: pd.DataFrame, forecasts: list[str], robust: bool) -> np.ndarray:
    """Least squares on the forecasts and on earlier days. If `robust`, it is reweighted so that spikes count less."""
    price = frame[PRICE]
    earlier = pd.concat([price.shift(24 * days) for days in range(1, 57)], axis=1)
    inputs = [earlier.iloc[:, 0], earlier.iloc[:, :7].mean(axis=1), earlier.iloc[:, 6::7].mean(axis=1)]
    for name in forecasts:
        inputs += [frame[name], (price - frame[name]).shift(24)]
    design = np.column_stack([np.ones(len(price)), *inputs])
    rows = np.flatnonzero(~np.isnan(design[:TRAINING_HOURS]).any(axis=1))
    given = design[rows]
    wanted = price.to_numpy()[rows]
    weight = np.ones(len(rows))
    for _ in range(20 if robust else 1):
        slopes = np.linalg.lstsq(given * weight[:, None], wanted * weight)[0]
        miss = np.abs(wanted - given @ slopes)
        weight = 1 / np.sqrt(np.maximum(miss, np.median(miss)))
    return design @ slopes


def share(task: Battery, splits: tuple[str, ...], decay: float) -> float:
    earned = 0.0
    possible = 0.0
    dataset = task.load()
    for split in splits:
        days = dataset.splits[split]
        graphs = days.take(np.arange(len(days)))
        earned += path_rewards(graphs, task.replan(graphs, decay)).sum()
        possible += path_rewards(graphs, best_paths(graphs)).sum()
    return earned / possible


def tuned_share(path: Path, forecasts: list[str]) -> float:
    """The share of the hindsight profit on the test days."""
    frame = pd.read_csv(path)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "prices.csv")
        blends = {"plain": blend(frame, forecasts, robust=False), "robust": blend(frame, forecasts, robust=True)}
        frame.assign(**blends).to_csv(file, index=False)
        tasks = [Battery(path=str(file), price=PRICE, known=(name,)) for name in blends]
        task, decay = max(itertools.product(tasks, DECAYS), key=lambda way: share(way[0], ("train", "val"), way[1]))
        return share(task, ("test",), decay)
