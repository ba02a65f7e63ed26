"""The Los Angeles trips with costs along one driven path a trip, beside training on every cost.

The training and validation trips lose their other costs. The test trips keep theirs, to measure regret.
"""

import tempfile
from collections import defaultdict
from pathlib import Path

import fitting
import harness
import numpy as np
import pandas as pd

from dagplan.core.paths import best_paths, follow
from dagplan.tables.read import read_tables


def driven(trips: Path, driver: str, seed: int) -> pd.DataFrame:
    """The edges table, where a driver took the usual route, or turned at random."""
    graphs = read_tables(trips).graphs
    if driver == "usual":
        paths = best_paths(graphs, -graphs.edge_features[:, graphs.schema.names.index("usual_minutes")])
    else:
        paths = follow(graphs, np.random.default_rng(seed).random(len(graphs.target)))
    taken = pd.MultiIndex.from_arrays(
        [graphs.graph_names().take(paths.graph).to_pylist(), graphs.edge_row[paths.edges]]
    )
    table = pd.read_csv(next(trips.glob("edges.*")), dtype={"graph": str})
    edges = pd.MultiIndex.from_arrays([table["graph"], table.groupby("graph").cumcount()])
    return table.assign(cost=table["cost"].where(edges.isin(taken) | (table["split"] == "test")))


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--trips", type=Path, default=fitting.SHARED_DATA / "la-trips")
    parser.add_argument("--seeds", type=int, nargs="+", default=fitting.SEEDS)
    parser.add_argument("--drivers", nargs="+", choices=("all", "usual", "random"), default=("all", "usual", "random"))
    args = parser.parse_args()
    rows = []
    for driver in args.drivers:
        found = defaultdict(list)
        for seed in args.seeds:
            with tempfile.TemporaryDirectory() as folder:
                source = [f"--data.path={args.trips}"]
                share = 1.0
                if driver != "all":
                    table = driven(args.trips, driver, seed)
                    table.to_parquet(Path(folder, "edges.parquet"))
                    source = [f"--data.path={folder}", "--data.partial=true"]
                    share = table.query("split == 'train'")["cost"].notna().mean()
                run = fitting.fit("--config=oass-la-trips", *source, f"--seed_everything={seed}")
            found["model"].append(run.metrics["relative_regret"])
            found["replanning"].append(run.metrics["baseline_relative_regret"]["replanning"])
            found["seconds"].append(run.seconds)
        each = ", ".join(f"{100 * value:.2f}" for value in found["model"])
        regrets = [fitting.percent(found["model"]), each, fitting.percent(found["replanning"])]
        rows.append([driver, f"{share:.1%}", *regrets, harness.spread(found["seconds"], ".0f")])
    print(harness.table(["Costs along", "Observed", "OASS, %", "By seed", "`replanning`, %", "CPU s"], rows))


if __name__ == "__main__":
    main()
