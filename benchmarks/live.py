"""Live decisions with the zoo's models: their latency on one thread, and the bias of the expected reward to go.

Every decision of each episode is timed once, after a first one that loads the compiled code. Each must equal the
choice that `plan` makes on the whole graph.
"""

import argparse
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import harness
import numpy as np
import torch

import dagplan
from dagplan.core.catalogue import ZOO, read_card


class Stopwatch:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.clock = clock
        self.seconds: list[float] = []

    def __call__(self, decide: Callable[[], Any]) -> Any:
        if not self.seconds:
            decide()
        start = self.clock()
        decision = decide()
        self.seconds.append(self.clock() - start)
        return decision

    def cells(self) -> list[str]:
        median, tail = 1000 * np.percentile(self.seconds, [50, 99])
        return [f"{len(self.seconds):,}", f"{median:.2f}", f"{tail:.2f}"]


def on_graphs(model: dagplan.Method, dags: Sequence[dagplan.DAG], watch: Stopwatch) -> list[str]:
    """The mean reward to go as expected and as then earned: at the first decision with an estimate, and at all."""
    first = []
    every = []
    for dag in dags:
        (path,) = model.plan(dag)
        rewards = dag.edge_reward + dag.node_reward[dag.edge_index[1]]
        position = 0
        at = None
        steps = []
        for edge in path.edges:
            decision = watch(partial(model.next_edge, dag, at))
            assert decision.edge == edge
            taken = (dag.edge_index[0] == position) & (dag.edge_row == edge)
            steps.append((decision.expected_reward, rewards[taken].item()))
            position = int(dag.edge_index[1, taken])
            at = decision.node
        expected, paid = np.array(steps, dtype=np.float64).T
        pairs = np.column_stack([expected, paid[::-1].cumsum()[::-1]])[~np.isnan(expected)]
        first.append(pairs[0])
        every.extend(pairs)
    sign = dags[0].schema.sign
    return [*(f"{sign * mean:.4g}" for mean in np.mean(first, axis=0)), bias(np.array(first)), bias(np.array(every))]


def bias(pairs: np.ndarray) -> str:
    """Of the size of the expected total, over that of the real one."""
    expected, earned = pairs.sum(axis=0)
    return f"{expected / earned - 1:+.1%}"


def on_streaming(model: dagplan.Method, traces: int, watch: Stopwatch) -> None:
    task = dagplan.TaskDataModule("streaming", train_graphs=0, val_graphs=0, test_graphs=traces).task
    player = task.problem()
    for trace in task.series:
        timeline = dagplan.Timeline.of([trace.seconds], [trace.columns])
        state = player.begin({name: np.array([value]) for name, value in player.start.items()}, timeline, None)
        for step in range(player.steps):
            visible = {name: values.item() for name, values in state.items() if name not in player.hidden}
            decision = watch(partial(model.next_action, player, visible, step=step))
            state, _ = player.step(state, np.array([decision.number]), timeline)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trips", type=Path, default=harness.HERE.parents[1] / "shared/data/la-trips")
    parser.add_argument("--cpu", action="store_true", help="time by the CPU clock, for a machine that is busy")
    parser.add_argument("--all", action="store_true", help="the models of generated tasks too; it takes some minutes")
    options = parser.parse_args()
    torch.set_num_threads(1)
    clock = time.thread_time if options.cpu else time.perf_counter

    jobs = []
    if options.trips.exists():
        trips = list(dagplan.read_dags(options.trips))
        for split in ("val", "test"):
            jobs.append((f"la-trips, {split}", "oass-la-trips", [dag for dag in trips if dag.split == split]))
    counts = {"oass-routing": 300, "vpn-routing": 300, "oass-network": 100, "oass-execution": 10, "oass-trading": 3}
    for name, count in counts.items() if options.all else ():
        settings = read_card(ZOO / name)["recipe"]["data"] | {"test_graphs": count, "split": "test"}
        jobs.append(("generated", name, dagplan.load_pretrained(name).read(dagplan.TaskDataModule(**settings))))
    if options.all:
        days = dagplan.TaskDataModule("battery", test_graphs=100, split="test")
        jobs.append(("generated", "oass-battery", dagplan.load_pretrained("oass-battery").read(days)))

    rows = []
    for data, name, dags in jobs:
        watch = Stopwatch(clock)
        estimates = on_graphs(dagplan.load_pretrained(name), dags, watch)
        rows.append([f"`{name}`", data, *watch.cells(), *estimates])
    watch = Stopwatch(clock)
    on_streaming(dagplan.load_pretrained("oass-streaming"), 100, watch)
    rows.append(["`oass-streaming`", "generated", *watch.cells(), *"----"])
    header = ["Model", "Data", "Decisions", "Median, ms", "99th percentile, ms"]
    print(harness.table([*header, "Expected at the start", "Then paid or earned", "Bias there", "At all nodes"], rows))


if __name__ == "__main__":
    main()
