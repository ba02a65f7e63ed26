"""Price files for the tests, and short runs on them."""

import lightning as L
import numpy as np
import pandas as pd
import pyarrow as pa

import dagplan
from dagplan.core.paths import best_paths
from samples import trainer


def hourly(days, seed=0):
    """A daily wave with a lasting error, a forecast of it, and a column that gives the next price away."""
    rng, time = np.random.default_rng(seed), pd.date_range("2024-01-01", periods=24 * days, freq="h")
    wave = 50 + 15 * np.sin(time.hour.to_numpy() / 2)
    price = (wave + 12 * pd.Series(rng.normal(size=len(time))).ewm(alpha=0.2).mean()).round(2)
    columns = {"price": price, "forecast": wave.round(2), "volume": rng.integers(1, 99, len(time))}
    return pd.DataFrame({"time": time.strftime("%d.%m.%Y %H:%M"), **columns, "next": price.shift(-1)})


def on_file(task, frame, path="prices.csv", **options):
    frame.to_csv(path, index=False)
    return dagplan.TaskDataModule(task, path=path, **({} if "bid" in options else {"price": "price"}) | options)


def whole(data, split="all"):
    return data.graphs(split).take(np.arange(len(data.graphs(split))))


def schedule(data, choose=best_paths, split="predict"):
    """What `predict` would write for the paths that `choose` gives."""
    graphs = whole(data, split)
    return pa.Table.to_pandas(data.task.table(graphs, choose(graphs)))


def fitted(data, steps, **options):
    L.seed_everything(0, verbose=False)
    model = dagplan.OASS(**options)
    trainer(steps).fit(model, data)
    return model.eval()


def report_of(model, data):
    trainer().test(model, data, verbose=False)
    return model.report
