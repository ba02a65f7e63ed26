"""Routing on the Aarhus network: OASS and VPN beside LightGBM and the simple rules, from all the readings and from 2%.

Every figure is the relative regret on the test trips, driven with the clock running on all the readings, against the
best route on the whole network.
"""

import shutil
import tempfile
from collections import defaultdict
from pathlib import Path

import fitting
import harness
import numpy as np
import pyarrow.parquet as pq

from dagplan.roads.columns import COLUMNS, Moment, link_columns
from dagplan.roads.graphs import TripGraphs
from dagplan.roads.network import City, Routes
from dagplan.roads.optimum import best_routes
from dagplan.roads.read import read_city
from dagplan.roads.scoring import route_costs
from dagplan.roads.search import NOWHERE, Rule, Tree, search, shortest_routes
from dagplan.roads.sheets import Choices
from dagplan.roads.task import Network
from dagplan.roads.usual import slot_of

CONFIG = "--config=oass-network"
NAMES = [column.name for column in COLUMNS]
FEW = ("latest reading", "second latest reading", "third latest reading", "mean of 20 minutes", "mean of an hour")


def regret(city: City, trips: np.ndarray, costs: list[np.ndarray]) -> float:
    """Of Dijkstra's routes on each trip's own `costs` [L]."""
    roads = city.links.roads
    feed = city.readings.feed
    journeys = city.trips.journeys.take(trips)
    routes = shortest_routes(roads, feed, Rule.GIVEN, [each.astype(np.float32) for each in costs], journeys)
    best: Routes = best_routes(roads, city.readings, journeys)[0]
    return route_costs(feed, routes, journeys).sum() / route_costs(feed, best, journeys).sum() - 1


def every_link(graphs: TripGraphs) -> np.ndarray:
    """[trips, L, *] the model's own columns for every link of the network, and then the hour."""
    city = graphs.habits.city
    roads = city.links.roads
    feed = city.readings.feed
    tree = Tree.of(roads)
    links = np.arange(len(city.links), dtype=np.int32)
    around = np.zeros((roads.junctions, 2))
    tables = []
    for trip, (stamp, origin, _, departure) in zip(
        graphs.positions, city.trips.journeys.take(graphs.positions).each(), strict=True
    ):
        usual = graphs.habits[graphs.habits.source[trip]]
        costs = usual.cost[slot_of(departure)]
        search(roads, feed, Rule.GIVEN, costs, costs, origin, NOWHERE, departure, tree, stamp)
        ahead = tree.seconds[roads.source]
        columns = link_columns(roads, feed, usual, links, ahead, Moment(departure, 0.0, departure), around)
        tables.append(np.column_stack([columns, city.links.features, np.full(len(links), departure % 86400)]))
    return np.array(tables, dtype=np.float32)


def observed(graphs: TripGraphs) -> tuple[np.ndarray, np.ndarray]:
    """The columns of each link of each trip's DAG that was observed, and its cost over its usual one."""
    packed = graphs.take(np.arange(len(graphs)))
    trip = np.arange(len(packed)).repeat(np.diff(packed.edge_ptr))
    _, edges = np.unique(trip * 2**32 + packed.edge_row, return_index=True)
    edges = edges[~np.isnan(packed.edge_reward[edges])]
    hour = graphs.habits.city.trips.time[graphs.positions][trip[edges]] % 86400
    columns = np.column_stack([packed.edge_features[edges], hour]).astype(np.float32)
    return columns, -packed.edge_reward[edges] / columns[:, 0]


def lightgbm(folder: Path, python: Path, seeds: list[int]) -> dict[str, list[tuple[float, float]]]:
    splits = Network(path=str(folder)).load().splits
    city = splits["all"].habits.city
    train, target = observed(splits["train"])
    val, val_target = observed(splits["val"])
    rows = every_link(splits["test"])
    few = [NAMES.index(name) for name in (*FEW, "time ahead")] + [-1]
    recipes = {
        "Dijkstra on LightGBM: recent readings, the hour and how far ahead": ("l2", few),
        "Dijkstra on LightGBM: all the model's columns, gamma loss": ("gamma", slice(None)),
    }
    found = defaultdict(list)
    for name, (objective, kept) in recipes.items():
        tables = {"train": train[:, kept], "val": val[:, kept], "rows": rows.reshape(-1, rows.shape[2])[:, kept]}
        for seed in seeds:
            options = {"target": target, "val_target": val_target, "objective": objective, "seed": seed}
            peer = harness.run_peer(python, "road_peers.py", task="forecast", **tables, **options)
            costs = np.maximum(peer["forecast"], 0.05).reshape(rows.shape[:2]) * rows[:, :, 0]
            found[name].append((regret(city, splits["test"].positions, list(costs)), peer["seconds"]))
    return found


def trained(folder: Path, seeds: list[int], name: str, *options: str) -> dict[str, list[tuple[float, float]]]:
    found = defaultdict(list)
    for seed in seeds:
        run = fitting.fit(f"--data.path={folder}", *options, f"--seed_everything={seed}")
        found[name].append((run.metrics["relative_regret"], run.seconds))
    for rule, value in run.metrics["baseline_relative_regret"].items():
        found[f"Baseline `{rule}`"] = [(value, 0.0)]
    found["The best route in the trip's DAG"] = [(run.metrics["statistics"]["optimum"]["cut_cost"], 0.0)]
    print(f"Optimum: {-run.metrics['optimum']:.1f} s; {run.metrics['observed_share']:.1%} observed")
    return found


def transferred(folder: Path, seeds: list[int]) -> dict[str, list[tuple[float, float]]]:
    zoo = "--pretrained=oass-network"
    found = trained(folder, seeds, "The zoo's model, fine-tuned for 200 steps", CONFIG, zoo, "--trainer.max_steps=200")
    found["The zoo's model, as it is"] = [(fitting.score("test", zoo, f"--data.path={folder}")["relative_regret"], 0.0)]
    return found


def sparse(folder: Path, seeds: list[int]) -> dict[str, list[tuple[float, float]]]:
    """Each seed keeps its own random 2% of the readings. Neither training nor the test sees a live one."""
    readings = pq.read_table(folder / "readings.parquet")
    city = read_city(folder, Choices())
    test = np.flatnonzero(city.trips.split == 2)
    found = defaultdict(list)
    for seed in seeds:
        with tempfile.TemporaryDirectory() as few:
            for name in ("links.csv", "trips.csv"):
                shutil.copy(folder / name, few)
            kept = np.random.default_rng(seed).random(len(readings)) < 0.02
            pq.write_table(readings.filter(kept), Path(few, "readings.parquet"))
            options = ["--data.live=false", "--trainer.max_steps=50"]  # With no news, only the usual times are fitted.
            run = fitting.fit(CONFIG, f"--data.path={few}", *options, f"--seed_everything={seed}")
            feed = read_city(few, Choices()).readings.feed
        scores = fitting.score("test", f"--pretrained={run.checkpoint}", f"--data.path={folder}")
        found["**OASS**"].append((scores["relative_regret"], run.seconds))
        found["Baseline `usual`"].append((scores["baseline_relative_regret"]["usual"], 0.0))

        earlier = feed.time < city.trips.time[city.trips.split > 0].min() // 86400 * 86400
        link = np.arange(len(city.links)).repeat(np.diff(feed.ptr))[earlier]
        counts = np.bincount(link, minlength=len(city.links))
        means = np.bincount(link, feed.cost[earlier], len(counts)) / np.maximum(counts, 1)
        means = np.where(counts > 0, means, city.links.free_seconds)
        found["Each link's mean"].append((regret(city, test, [means] * len(test)), 0.0))
    return found


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--path", type=Path, default=fitting.SHARED_DATA / "aarhus")
    parser.add_argument("--seeds", type=int, nargs="+", default=fitting.SEEDS)
    parts = {
        "oass": lambda: trained(args.path, args.seeds, "**OASS**", CONFIG),
        "untrained": lambda: trained(
            args.path, [0], "Untrained", CONFIG, "--model.learning_rate=0", "--trainer.max_steps=1"
        ),
        "regression": lambda: trained(
            args.path, args.seeds, "OASS, mostly regression", CONFIG, "--model.regression=100"
        ),
        "vpn": lambda: trained(args.path, args.seeds, "**VPN**", "--config=vpn-network"),
        "lightgbm": lambda: lightgbm(args.path, args.peers, args.seeds),
        "zoo": lambda: transferred(args.path, args.seeds),
        "sparse": lambda: sparse(args.path, args.seeds),
    }
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    args = parser.parse_args()
    if not args.path.exists():
        raise SystemExit(f"There is no network at {args.path}. Name one with --path.")
    for part in args.parts:
        rows = []
        for name, runs in parts[part]().items():
            regrets, seconds = zip(*runs, strict=True)
            each = ", ".join(f"{100 * value:.2f}" for value in regrets)
            rows.append([name, fitting.percent(regrets), each, harness.spread(seconds, ".0f")])
        print(part, harness.table(["Policy", "Relative regret, %", "By seed", "CPU s"], rows), "", sep="\n", flush=True)


if __name__ == "__main__":
    main()
