"""A generated network of 100,000 links with 50 million readings: heap, the size of a trip's DAG, and trips a second.

The trips usually take 20 minutes. Heap is as in scale.py, so this too runs on Linux only.
"""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

import fitting
import harness
import lightning as L
import numpy as np
import scale

import dagplan
from dagplan.roads.generate import generate_city, write_city
from dagplan.roads.network import City
from dagplan.roads.search import NOWHERE, Rule, Tree, search
from dagplan.roads.usual import LEVEL, fit_usual

TRIP_SECONDS = 1200
SIDE = 165  # junctions, for 100,000 links


def city_of(side: int, days: int, step: float, trips: int) -> tuple[City, np.ndarray, np.ndarray]:
    """A city with 20-minute trips; the usual cost [L] of its links; and that of each trip."""
    city = generate_city(side=side, days=days, trips=trips, step=step)
    roads = city.links.roads
    costs = fit_usual(city.links, city.readings, city.readings.feed.time.min() + 86400).traits[LEVEL]
    tree = Tree.of(roads)
    destinations = []
    totals = []
    for stamp, origin, _, _ in city.trips.journeys.each():
        search(roads, city.readings.feed, Rule.GIVEN, costs, costs, origin, NOWHERE, 0.0, tree, stamp)
        destinations.append(np.abs(tree.cost - TRIP_SECONDS).argmin())
        totals.append(tree.cost[destinations[-1]])
    journeys = city.trips.journeys._replace(destination=np.array(destinations, dtype=np.int32))
    return replace(city, trips=replace(city.trips, journeys=journeys)), costs, np.array(totals)


def predict_speed(folder: Path, model: Path, max_links: int) -> list[str]:
    """The size of the DAGs, and trips a second once the tables are read."""
    loaded = dagplan.load_pretrained(model)
    data = dagplan.TaskDataModule("network", path=folder, max_links=max_links)
    data.open("predict", loaded.spec)
    graphs = data.graphs("all")
    edges = np.diff(graphs.take(np.arange(0, len(graphs), 4)).edge_ptr)
    trainer = L.Trainer(accelerator="cpu", **fitting.QUIET)
    start = time.process_time()
    trainer.predict(loaded, data)
    return [f"{edges.mean():.0f}", f"{edges.max():,}", f"{len(graphs) / (time.process_time() - start):,.0f}"]


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--days", type=int, default=11, help="of half-hourly readings; 11 give 50 million")
    args = parser.parse_args()
    fitting.silence()
    rows = []
    runs = tempfile.TemporaryDirectory()
    model = Path(runs.name, "run/best.ckpt")  # trained on the first city, and new to the others
    for side, days, step, trips in ((SIDE, args.days, 1800, 2000), (SIDE // 2, 3, 1800, 500), (2 * SIDE, 3, 7200, 500)):
        with tempfile.TemporaryDirectory() as home:
            folder = Path(home, "city")
            city, costs, totals = city_of(side, days, step, trips)
            write_city(city, folder)
            origins, destinations, _ = city.trips.journeys.take(np.arange(0, trips, 4))
            source, target = city.links.roads[:2]
            size = [f"{len(city.links):,}", f"{len(city.readings.feed.time):,}"]
            del city

            if side == SIDE:
                options = [f"--data.path={folder}", f"--data.cache_dir={home}", "--trainer.enable_progress_bar=false"]
                fit = ["--config=oass-network", "--trainer.max_steps=300", f"--run_dir={model.parent}", "--logger=none"]
                commands = {
                    "`fit`, 300 steps": scale.measure(*options, *fit),
                    "`predict`": scale.measure(
                        *options, f"--pretrained={model}", f"--out={home}/o.csv", name="predict"
                    ),
                }
                usage = [[name, f"{seconds:.0f}", f"{heap:.2f}"] for name, (seconds, heap) in commands.items()]
                print(harness.table(["Command", "CPU s", "Peak heap, GB"], usage), flush=True)
                print(f"Checkpoint: {model.stat().st_size / 1e6:.0f} MB")

            given = {"origins": origins, "destinations": destinations, "limits": 1.001 * totals[::4]}
            network = {"source": source, "target": target, "costs": costs}
            peer = harness.run_peer(args.peers, "road_peers.py", task="routes", **network, **given)
            theirs = [f"{len(origins) / peer[name]:,.0f}" for name in ("whole", "limited")]
            for max_links in (300, 600, 1200) if side == SIDE // 2 else (600,):
                rows.append([*size, max_links, *predict_speed(folder, model, max_links), *theirs])
    header = ["Links", "Readings", "`max_links`", "Edges, mean", "most", "`predict`, trips a second"]
    print(harness.table([*header, "SciPy", "SciPy, told how far to search"], rows))


if __name__ == "__main__":
    main()
