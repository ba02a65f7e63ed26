"""Preparing a large CSV file and training on it: CPU time and peak heap memory, at two sizes. Linux only.

Heap is the process's anonymous memory, sampled every 20 ms. Pages of the memory-mapped cache are the system's to drop.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import harness
import numpy as np
import pyarrow as pa
import pyarrow.csv

from dagplan.roads.routing import Routing
from dagplan.tasks.generated import Generated


def write_trips(path: Path, edges: int) -> None:
    """The same 5,000 generated trips over and over, under new ids."""
    trips = Generated(Routing(), "train", 5000).take(np.arange(5000))
    graph = np.arange(len(trips)).repeat(np.diff(trips.edge_ptr))
    columns = dict(zip(trips.schema.names, trips.edge_features.T.astype(float).round(3), strict=True))
    table = pa.table({"graph": graph, "source": trips.source, "target": trips.target, **columns})
    table = table.append_column("cost", pa.array(-trips.edge_reward.round(3)))
    with pyarrow.csv.CSVWriter(path, table.schema) as writer:
        for copy in range(-(-edges // len(table))):
            writer.write_table(table.set_column(0, "graph", pa.array(graph + copy * len(trips))))


def measure(*options: object, name: str = "fit") -> tuple[float, float]:
    """CPU seconds and peak heap in GB of one dagplan command."""
    command = [sys.executable, "-m", "dagplan", name, *map(str, options)]
    process = subprocess.Popen(command, env=os.environ | harness.ONE_THREAD, stdout=subprocess.DEVNULL)
    peak = 0
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        status = Path(f"/proc/{process.pid}/status").read_text()
        peak = max(peak, sum(map(int, re.findall(r"(?:RssAnon|RssShmem|VmSwap):\s+(\d+)", status))))
        time.sleep(0.02)
    if ended[1]:
        raise SystemExit(f"dagplan {name} failed.")
    return ended[2].ru_utime + ended[2].ru_stime, peak * 1024 / 1e9


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--edges", type=int, default=50_000_000)
    largest, rows = parser.parse_args().edges, []
    for edges in (largest // 10, largest):
        with tempfile.TemporaryDirectory() as folder:
            write_trips(path := Path(folder, "edges.csv"), edges)
            options = [f"--data.path={path}", f"--data.cache_dir={folder}/cache", f"--run_dir={folder}/run"]
            options += ["--config=oass", "--data.horizon=2", "--data.known=[length_km, usual_minutes]", "--logger=none"]
            seconds, heap = measure(*options, "--trainer.max_epochs=1", "--trainer.enable_progress_bar=false")
            rows.append([f"{edges:,}", f"{path.stat().st_size / 1e9:.2f}", f"{seconds:.0f}", f"{heap:.2f}"])
    print(harness.table(["Edges", "CSV, GB", "CPU s to prepare, train one epoch and test", "Peak heap, GB"], rows))


if __name__ == "__main__":
    main()
