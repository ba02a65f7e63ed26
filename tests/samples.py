"""Small inputs, and a Trainer for them."""

from pathlib import Path

import lightning as L
import numpy as np
import pandas as pd

CASES = Path(__file__).parent / "cases"


def trips(count, seed=0, nodes=8):
    """An edges table. `length` and `road` are meant to be known, and `live` to be local."""
    rng, rows = np.random.default_rng(seed), []
    for graph in range(count):
        size = nodes + graph % 3
        for source in range(size - 1):
            for target in range(source + 1, min(source + 4, size)):
                length, jam, road = (target - source) * rng.uniform(0.8, 1.2), rng.exponential(), rng.integers(2)
                cost = length * (1 + jam + road / 2) + rng.uniform(0, 0.1)
                rows.append((f"g{graph}", f"n{source}", f"n{target}", cost, length, jam, ("main", "lane")[road]))
    return pd.DataFrame(rows, columns=["graph", "source", "target", "cost", "length", "live", "road"])


def trainer(steps=1, **options):
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    plain = {"accelerator": "cpu", "limit_val_batches": 0, "num_sanity_val_steps": 0}
    return L.Trainer(max_steps=steps, **(quiet | plain | options))
