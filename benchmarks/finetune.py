"""Fine-tuning `oass-routing` on a few Los Angeles trips, beside training on those trips alone.

Each seed draws its own training trips and 20 to validate on. Both sides use their defaults.
"""

import tempfile
from collections import defaultdict
from pathlib import Path

import fitting
import harness
import numpy as np
import pandas as pd

SIZES = (10, 50, 200, 500, 2000)
WAYS = {"Fine-tuned": "--pretrained=oass-routing", "From scratch": "--config=oass"}
BASELINE = "Baseline `replanning`, fitted on the same trips"


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--trips", type=Path, default=fitting.SHARED_DATA / "la-trips/edges.csv.gz")
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES)
    args = parser.parse_args()
    if not args.trips.exists():
        return print(f"Skipped: there is no {args.trips}.")
    edges = pd.read_csv(args.trips)
    ids = edges.groupby("split")["graph"].unique()
    untuned = fitting.score("test", WAYS["Fine-tuned"], f"--data.path={args.trips}")["relative_regret"]
    rows = [[0, fitting.percent([untuned]), "", ""]]
    with tempfile.TemporaryDirectory() as folder:
        for size in args.sizes:
            regrets = defaultdict(list)
            for seed in fitting.SEEDS:
                rng = np.random.default_rng(seed)
                chosen = [*rng.permutation(ids["train"])[:size], *rng.permutation(ids["val"])[:20], *ids["test"]]
                edges[edges["graph"].isin(chosen)].to_parquet(path := Path(folder, "trips.parquet"), index=False)
                for name, start in WAYS.items():
                    run = fitting.fit(start, f"--data.path={path}", *fitting.TRIPS, f"--seed_everything={seed}")
                    regrets[name].append(run.metrics["relative_regret"])
                regrets[BASELINE].append(run.metrics["baseline_relative_regret"]["replanning"])
            rows.append([f"{size:,}", *map(fitting.percent, regrets.values())])
    print(harness.table(["Training trips", *WAYS, BASELINE], rows))


if __name__ == "__main__":
    main()
