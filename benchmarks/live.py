"""Live decisions with the zoo's models: their latency on one thread, and the bias of the expected reward to go.

Every decision of each episode is timed once, after a first one that loads the compiled code. Each must equal the
choice that `plan` or `predict` makes with all the data at hand.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import harness
import lightning as L
import numpy as np
import onnxruntime
import pyarrow as pa
import torch

import dagplan
from dagplan.core.catalogue import ZOO, read_card

GENERATED = {"oass-routing": 200, "vpn-routing": 100, "oass-network": 100, "oass-battery": 50}  # test graphs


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


def on_streaming(model: dagplan.Method, data: dagplan.TaskDataModule, watch: Stopwatch, onnx_watch: Stopwatch) -> None:
    """Play every test trace. `next_action` and ONNX Runtime must both choose as `predict` does."""
    trainer = L.Trainer(accelerator="cpu", logger=False, enable_checkpointing=False, enable_progress_bar=False)
    schedules = pa.concat_tables(trainer.predict(model, data)).to_pandas().groupby("graph")["action"]
    with tempfile.TemporaryDirectory() as folder:
        card = model.to_onnx(Path(folder, "model.onnx"))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(Path(folder, "model.onnx"), options)

    def by_onnx(state: dict[str, float], step: int) -> float:
        fields = [state[name] for name in card["inputs"]["state"]["names"]]
        (scores,) = session.run(None, {"state": np.float32([fields]), "step": np.float32([step])})
        return card["outputs"]["scores"]["names"][scores[0].argmax()]

    player = data.task.problem()
    traces = {trace.name: trace for trace in data.task.series}
    for name, actions in schedules:
        timeline = dagplan.Timeline.of([traces[name].seconds], [traces[name].columns])
        state = player.begin({name: np.array([value]) for name, value in player.start.items()}, timeline, None)
        for step, action in enumerate(actions):
            visible = {name: values.item() for name, values in state.items() if name not in player.hidden}
            assert watch(partial(model.next_action, player, visible, step=step)).action == action
            assert onnx_watch(partial(by_onnx, visible, step)) == action
            state, _ = player.step(state, np.array([action]), timeline)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trips", type=Path, default=harness.HERE.parents[1] / "shared/data/la-trips")
    parser.add_argument("--traces", type=Path, help="a folder of bandwidth traces; by default they are generated")
    parser.add_argument("--video", type=Path, help="a folder of chunk sizes")
    parser.add_argument("--streaming", default="oass-streaming", help="the model that plays them")
    parser.add_argument("--cpu", action="store_true", help="time by the CPU clock, for a machine that is busy")
    parser.add_argument("--all", action="store_true", help="some models of generated tasks too")
    options = parser.parse_args()
    torch.set_num_threads(1)
    clock = time.thread_time if options.cpu else time.perf_counter

    jobs = []
    if options.trips.exists():
        trips = list(dagplan.read_dags(options.trips))
        for split in ("val", "test"):
            jobs.append((f"la-trips, {split}", "oass-la-trips", [dag for dag in trips if dag.split == split]))
    for name, count in GENERATED.items() if options.all else ():
        settings = {"test_graphs": count, "split": "test"}
        data = dagplan.TaskDataModule(read_card(ZOO / name)["task"], **settings)
        jobs.append(("generated", name, dagplan.load_pretrained(name).read(data)))

    rows = []
    for data, name, dags in jobs:
        watch = Stopwatch(clock)
        estimates = on_graphs(dagplan.load_pretrained(name), dags, watch)
        rows.append([f"`{name}`", data, *watch.cells(), *estimates])
    files = {"path": options.traces, "video": options.video}
    watches = {"`oass-streaming`": Stopwatch(clock), "The same in ONNX Runtime": Stopwatch(clock)}
    traces = dagplan.TaskDataModule("streaming", split="test", **files)
    on_streaming(dagplan.load_pretrained(options.streaming), traces, *watches.values())
    origin = "generated" if options.traces is None else f"{options.traces.name}, test"
    rows += [[name, origin, *watch.cells(), *"----"] for name, watch in watches.items()]
    header = ["Model", "Data", "Decisions", "Median, ms", "99th percentile, ms"]
    print(harness.table([*header, "Expected at the start", "Then paid", "Bias there", "At all nodes"], rows))


if __name__ == "__main__":
    main()
