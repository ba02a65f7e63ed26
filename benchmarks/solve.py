"""The exact best path beside rustworkx, on one thread: from shuffled edge arrays, and from CSV files."""

import argparse
import compileall
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import harness
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import torch
from peers.exchange import median_seconds

import dagplan

GRAPHS = 10_000


def shuffled_dag(rng: np.random.Generator, edges: int, degree: int = 5) -> tuple[np.ndarray, np.ndarray]:
    """Each node leads to the next and to a few of the 200 after it. Node numbers and rows are in random order."""
    nodes = edges // degree + 1
    source = np.arange(nodes - 1).repeat(degree)
    step = np.where(np.arange(edges) % degree, rng.integers(1, 200, edges), 1)
    pairs = rng.permutation(nodes)[np.stack([source, np.minimum(source + step, nodes - 1)])]
    order = rng.permutation(edges)
    return pairs[:, order], (step * rng.uniform(0.1, 1, edges)).round(4)[order]


def edges_table(rng: np.random.Generator, graphs: int, edges: int) -> pd.DataFrame:
    pairs, reward = map(np.hstack, zip(*(shuffled_dag(rng, edges // graphs) for _ in range(graphs)), strict=True))
    graph = np.arange(graphs).repeat(edges // graphs)
    return pd.DataFrame({"graph": graph, "source": pairs[0], "target": pairs[1], "reward": reward})


def as_export(edges: pd.DataFrame, rng: np.random.Generator) -> pa.Table:
    """The same graphs with text ids, costs, and features that neither side needs."""
    columns = {}
    for name, prefix in (("graph", "trip_"), ("source", "node_"), ("target", "node_")):
        columns[name] = pc.binary_join_element_wise(prefix, pa.array(edges[name]).cast(pa.string()), "")
    columns["cost"] = -edges["reward"]
    columns["km"] = rng.random(len(edges)).round(3)
    columns["lanes"] = rng.integers(1, 5, len(edges))
    return pa.table(columns)


def files(rng: np.random.Generator, edges: int) -> Iterator[tuple[str, pd.DataFrame, pa.Table]]:
    """Each job's name, its edges, and the table that the two sides are given."""
    one = edges_table(rng, 1, edges)
    yield f"`dagplan solve`, a CSV of {edges:,} edges in one graph", one, pa.table(one)
    yield "One graph, with text ids, costs and two features", one, as_export(one, rng)
    many = edges_table(rng, GRAPHS, edges)
    yield f"{GRAPHS:,} graphs", many, pa.table(many)
    yield f"{GRAPHS:,} graphs, with text ids, costs and two features", many, as_export(many, rng)
    yield f"{GRAPHS:,} graphs, their rows interleaved", many, pa.table(many).take(rng.permutation(len(many)))


def rewards_along(edges: pd.DataFrame, paths: pd.DataFrame) -> pd.Series:
    """What each graph's path collects, from its nodes alone: the best edge from each to the next."""
    nodes = edges["target"].max() + edges["source"].max() + 1
    following = np.full((edges["graph"].max() + 1, nodes), -1)
    following[paths["graph"], paths["node"]] = paths.groupby("graph")["node"].shift(-1, fill_value=-1)
    taken = edges[following[edges["graph"], edges["source"]] == edges["target"]]
    return taken.groupby(["graph", "source"])["reward"].max().groupby("graph").sum()


def read_paths(file: Path) -> pd.DataFrame:
    paths = pd.read_csv(file, dtype={"graph": str, "node": str})
    for name in ("graph", "node"):
        paths[name] = paths[name].str.lstrip("tripnode_").astype(int)
    return paths


def from_arrays(rng: np.random.Generator, args: argparse.Namespace) -> harness.Rounds:
    edges = edges_table(rng, 1, 1_000_000)
    pairs = np.stack([edges["source"], edges["target"]])
    reward = edges["reward"].to_numpy()

    def solve() -> float:
        return dagplan.solve(dagplan.DAG(pairs, edge_reward=reward))[0].reward

    def time_peer() -> float:
        peer = harness.run_peer(args.peers, "rustworkx_paths.py", edges=pairs, reward=reward)
        np.testing.assert_allclose(rewards_along(edges, pd.DataFrame({"graph": 0, "node": peer["path"]})), solve())
        return peer["seconds"]

    return harness.paired({"ours": partial(median_seconds, solve), "peer": time_peer}, args.rounds)


def from_file(edges: pd.DataFrame, table: pa.Table, args: argparse.Namespace) -> harness.Rounds:
    with tempfile.TemporaryDirectory() as folder:
        file, ours, theirs = (Path(folder, name) for name in ("trips.csv", "ours.csv", "theirs.csv"))
        pyarrow.csv.write_csv(table, file)
        commands = {
            "ours": [sys.executable, "-m", "dagplan", "solve", file, "--out", ours],
            "peer": [args.peers, harness.HERE / "peers/rustworkx_paths.py", "--csv", file, theirs],
        }
        harness.process_seconds(*commands["ours"])  # compiles the kernels
        sides = {side: partial(harness.process_seconds, *words) for side, words in commands.items()}
        rounds = harness.paired(sides, args.rounds)
        best = rewards_along(edges, read_paths(theirs))
        paths = read_paths(ours)
    paid = paths["reward"] if "reward" in paths else -paths["cost"]
    np.testing.assert_allclose(paid.groupby(paths["graph"]).sum(), best)
    np.testing.assert_allclose(rewards_along(edges, paths), best)
    return rounds


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--edges", type=int, default=10_000_000, help="in each file")
    parser.add_argument("--rounds", type=int, default=3, help="how often the two take turns")
    args = parser.parse_args()
    torch.set_num_threads(1)
    compileall.compile_dir(Path(dagplan.__file__).parent, quiet=1)  # as installing does, and did for the peer
    rng = np.random.default_rng(0)
    jobs = {"Best path from 1 million shuffled edges, ordering included": from_arrays(rng, args)}
    for job, edges, table in files(rng, args.edges):
        jobs[job] = from_file(edges, table, args)
    rows = []
    for job, rounds in jobs.items():
        rows.append([job, f"{rounds.median('ours'):.3g}", f"{rounds.median('peer'):.3g}", rounds.ratio("peer", "ours")])
    print(harness.table(["Job", "dagplan, s", "rustworkx (and pandas), s", "Ratio"], rows))


if __name__ == "__main__":
    main()
