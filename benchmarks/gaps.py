"""The routing models on the Los Angeles test trips, with a share of the live readings blanked.

Readings go either cell by cell, or for every link that leaves some of the sensors. Each figure is over three draws.
"""

from dataclasses import replace
from pathlib import Path

import fitting
import harness
import numpy as np

import dagplan
from dagplan.core.packed import Packed
from dagplan.core.paths import best_paths

MODELS = ("oass-la-trips", "oass-routing", "vpn-routing")
SHARES = (0, 0.2, 0.4, 0.6, 0.8, 1)


def blanked(graphs: Packed, share: float, by_sensor: bool, seed: int) -> Packed:
    units = np.arange(len(graphs.source))
    if by_sensor:
        sensors = graphs.node_names(graphs.edge_index[0]).dictionary_encode()
        units = sensors.indices.fill_null(0).to_numpy()
    gone = np.random.default_rng(seed).random(units.max() + 1) < share
    features = graphs.edge_features.copy()
    features[gone[units], graphs.schema.names.index("live_minutes")] = np.nan
    return replace(graphs, edge_features=features)


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--trips", type=Path, default=fitting.SHARED_DATA / "la-trips")
    args = parser.parse_args()
    if not args.trips.exists():
        return print(f"Skipped: there is no {args.trips}.")
    test = dagplan.GraphDataModule(args.trips).graphs("test")
    graphs = test.take(np.arange(len(test)))
    rows = []
    for name in MODELS:
        policy = dagplan.load_pretrained(name).policy
        for by_sensor in (False, True):
            cells = []
            for share in SHARES:
                seeds = fitting.SEEDS if 0 < share < 1 else [0]
                with policy.deciding():
                    paths = [policy.choose(blanked(graphs, share, by_sensor, seed)) for seed in seeds]
                cells.append(fitting.percent(fitting.regret(graphs, path) for path in paths))
            rows.append([f"`{name}`", "by sensor" if by_sensor else "cell by cell", *cells])
    print(harness.table(["Model", "Blanked", *(f"{share:.0%}" for share in SHARES)], rows))
    usual = best_paths(graphs, -graphs.edge_features[:, graphs.schema.names.index("usual_minutes")])
    print(f"The usual route: {fitting.percent([fitting.regret(graphs, usual)])}")


if __name__ == "__main__":
    main()
