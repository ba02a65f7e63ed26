"""The default recipe on the same trips with their costs multiplied by 0.001, 1 and 1,000."""

import tempfile
from pathlib import Path

import fitting
import harness
import pandas as pd


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--trips", type=Path, default=fitting.SHARED_DATA / "la-trips/edges.csv.gz")
    if not (trips := parser.parse_args().trips).exists():
        return print(f"Skipped: there is no {trips}.")
    edges, rows = pd.read_csv(trips), []
    with tempfile.TemporaryDirectory() as folder:
        for factor in (0.001, 1, 1000):
            edges.assign(cost=edges["cost"] * factor).to_csv(path := Path(folder, f"{factor}.csv"), index=False)
            options = ["--config=oass", f"--data.path={path}", *fitting.TRIPS]
            runs = [fitting.fit(*options, f"--seed_everything={seed}") for seed in fitting.SEEDS]
            rows.append([f"{factor:,}", fitting.percent(run.metrics["relative_regret"] for run in runs)])
    print(harness.table(["Costs multiplied by", "Relative regret, %"], rows))


if __name__ == "__main__":
    main()
