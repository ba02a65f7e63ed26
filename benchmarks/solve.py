"""The exact best path beside rustworkx, on one thread: from shuffled edge arrays, and from a CSV file."""

import sys
import tempfile
from pathlib import Path

import harness
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import torch
from peers.exchange import median_seconds

import dagplan

ROUNDS = 2  # The two take turns, and each keeps its best time.


def shuffled_dag(rng: np.random.Generator, edges: int, degree: int = 5) -> tuple[np.ndarray, np.ndarray]:
    """Each node leads to the next and to a few of the 200 after it. Node numbers and rows are in random order."""
    nodes = edges // degree + 1
    source = np.arange(nodes - 1).repeat(degree)
    step = np.where(np.arange(edges) % degree, rng.integers(1, 200, edges), 1)
    pairs = rng.permutation(nodes)[np.stack([source, np.minimum(source + step, nodes - 1)])]
    order = rng.permutation(edges)
    return pairs[:, order], (step * rng.uniform(0.1, 1, edges)).round(4)[order]


def from_arrays(python: Path, rng: np.random.Generator) -> tuple[float, float]:
    edges, reward = shuffled_dag(rng, 1_000_000)

    def solve() -> float:
        return dagplan.solve(dagplan.DAG(edges, edge_reward=reward))[0].reward

    times = []
    for _ in range(ROUNDS):
        peer = harness.run_peer(python, "rustworkx_paths.py", edges=edges, reward=reward)
        np.testing.assert_allclose(solve(), peer["optimum"])
        times.append((median_seconds(solve), peer["seconds"]))
    return tuple(np.min(times, axis=0))


def from_file(python: Path, rng: np.random.Generator, graphs: int, edges: int = 10_000_000) -> tuple[float, float]:
    pairs, reward = map(np.hstack, zip(*(shuffled_dag(rng, edges // graphs) for _ in range(graphs)), strict=True))
    table = {"graph": np.arange(graphs).repeat(edges // graphs), "source": pairs[0], "target": pairs[1]}
    with tempfile.TemporaryDirectory() as folder:
        file, ours, theirs = (Path(folder, name) for name in ("trips.csv", "ours.csv", "theirs.csv"))
        pyarrow.csv.write_csv(pa.table(table | {"reward": reward}), file)
        harness.process_seconds(sys.executable, "-m", "dagplan", "solve", harness.TINY)  # compiles the kernels
        commands = [
            [sys.executable, "-m", "dagplan", "solve", file, "--out", ours],
            [python, harness.HERE / "peers/rustworkx_paths.py", "--csv", file, theirs],
        ]
        seconds, peer = np.min([[harness.process_seconds(*words) for words in commands] for _ in range(ROUNDS)], axis=0)
        found = pd.read_csv(ours).groupby("graph")["reward"].sum()
        np.testing.assert_allclose(found, pd.read_csv(theirs).groupby("graph")["optimum"].first())
    return seconds, peer


def main() -> None:
    python, rng = harness.parser(__doc__).parse_args().peers, np.random.default_rng(0)
    torch.set_num_threads(1)
    times = {
        "Best path from 1 million shuffled edges, ordering included": from_arrays(python, rng),
        "`dagplan solve`, a CSV of 10 million edges in one graph": from_file(python, rng, 1),
        "The same in 10,000 graphs": from_file(python, rng, 10_000),
    }
    rows = [[job, f"{ours:.3g}", f"{peer:.3g}", f"{peer / ours:.1f}x"] for job, (ours, peer) in times.items()]
    print(harness.table(["Job", "dagplan, s", "rustworkx (and pandas), s", "Ratio"], rows))


if __name__ == "__main__":
    main()
