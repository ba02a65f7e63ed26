"""The GPU kernels at 1,024 graphs a batch, in wall time and in paired rounds.

The first table is the loss and its gradient, by the kernels and by copying to the CPU. The aim is 20 times faster.
The second is a whole training step beside the network alone, on a batch that is already on the device. The aim is at
most 1.5 times as long. With no GPU it runs a tiny form on the CPU, whose ratios mean nothing.
"""

import argparse
import copy
import logging
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle, islice
from typing import Any
from unittest import mock

import harness
import lightning as L
import numpy as np
import torch
from fitting import QUIET

import dagplan
from dagplan.core.packed import Packed
from dagplan.data.base import DataModule
from dagplan.graph.dag import to_batch, to_packed

ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda:0" if ON_GPU else "cpu")
LAYERED = {"240 layers of 3": (240, 3), "8 layers of 32": (8, 32)}
STORED = "routing, stored"  # The other tasks generate their graphs as they train.
TASKS = (STORED, "routing", "battery", "trading")
STORED_BATCHES = 64
READY_BATCHES = 4


def now() -> float:
    if ON_GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


def seconds_each(work: Callable[[], object], repeats: int) -> float:
    work()  # The first call compiles.
    start = now()
    for _ in range(repeats):
        work()
    return (now() - start) / repeats


def first_graphs(data: DataModule, count: int) -> Packed:
    return data.graphs("train").take(np.arange(count))


def layered(count: int, layers: int, width: int) -> dagplan.DAG:
    layer, tail, head = np.indices((layers, width, width)).reshape(3, -1)
    edges = np.stack([layer * width + tail, (layer + 1) * width + head])
    graphs = to_packed(dagplan.DAG(edges, edge_reward=np.zeros(len(layer)))).repeated(count)
    return to_batch(graphs.with_values(edge_reward=np.random.default_rng(0).normal(size=len(graphs.edge_reward))))


def loss_row(name: str, batch: dagplan.DAG, args: argparse.Namespace) -> list[str]:
    batch.to(DEVICE)
    logits = torch.randn(batch.num_edges, device=DEVICE, requires_grad=True)
    gradients = {}

    def side(kernels: bool) -> float:
        def work() -> None:
            gradients[kernels] = torch.autograd.grad(dagplan.oass_loss(logits, batch), logits)

        dagplan.use_gpu_kernels(kernels and ON_GPU)
        return seconds_each(work, args.steps)

    rounds = harness.paired({"copying": partial(side, False), "kernels": partial(side, True)}, args.rounds)
    torch.testing.assert_close(gradients[True], gradients[False], rtol=1e-4, atol=1e-4)
    times = [f"{1000 * rounds.median(side):.2f}" for side in rounds.seconds]
    return [name, f"{batch.num_edges:,}", *times, rounds.ratio("copying", "kernels")]


class Stopwatch(L.Callback):
    """Times the steps that follow a warm-up, and waits for the device only before and after them."""

    def __init__(self, warm_up: int) -> None:
        self.warm_up = warm_up
        self.times: list[float] = []

    def on_train_batch_end(self, trainer: L.Trainer, *args: Any) -> None:
        if trainer.global_step in (self.warm_up, trainer.max_steps):
            self.times.append(now())


def whole_step(model: dagplan.OASS, data: DataModule, steps: int) -> float:
    stopwatch = Stopwatch(warm_up=4 * data.num_workers + 2)  # It uses up the batches that workers make in advance.
    options = {"accelerator": DEVICE.type, "devices": 1, "limit_val_batches": 0, "log_every_n_steps": 0, **QUIET}
    L.Trainer(max_steps=stopwatch.warm_up + steps, callbacks=[stopwatch], **options).fit(model, data)
    start, end = stopwatch.times
    return (end - start) / steps


def step_with_batches_ready(model: dagplan.OASS, data: DataModule, steps: int) -> float:
    """With a loader that takes no time. Each step still copies its batch to the device."""
    real_loader = data.train_dataloader

    def ready() -> Iterator[dagplan.DAG]:
        return map(copy.copy, cycle(list(islice(real_loader(), READY_BATCHES))))

    with mock.patch.multiple(data, train_dataloader=ready, num_workers=min(data.num_workers, 1)):
        return whole_step(model, data, steps)


def network_alone(model: dagplan.OASS, data: DataModule, steps: int) -> float:
    """The encoder with its planning and the head, forwards and backwards, and the optimiser."""
    policy = model.policy.to(DEVICE)
    seen = policy.observe(first_graphs(data, data.train_batch_size))
    optimizer = torch.optim.AdamW(policy.parameters(), lr=0.0, fused=True)

    def work() -> None:
        optimizer.zero_grad()
        policy.head(policy.encoder(seen)).mean().backward()
        optimizer.step()

    return seconds_each(work, steps)


def data_for(task: str, args: argparse.Namespace) -> DataModule:
    loading = {"batch_size": args.graphs, "num_workers": args.workers}
    if task != STORED:
        return dagplan.TaskDataModule(task, train_graphs=args.graphs * 1000, **loading)
    routing = dagplan.TaskDataModule("routing")
    trips = first_graphs(routing, args.graphs).with_values(graph_name=None, node_name=None)
    view = routing.task.view
    stored = to_batch(trips.repeated(STORED_BATCHES * 5 // 4))  # A fifth are held out.
    return dagplan.GraphDataModule(stored, horizon=view.horizon, known=view.known, **loading)


def step_row(task: str, args: argparse.Namespace) -> list[str]:
    dagplan.use_gpu_kernels(ON_GPU)
    model = dagplan.OASS()
    data = data_for(task, args)
    sides = {"whole": whole_step, "ready": step_with_batches_ready, "network": network_alone}
    rounds = harness.paired({name: partial(side, model, data, args.steps) for name, side in sides.items()}, args.rounds)
    times = {side: f"{1000 * rounds.median(side):.1f}" for side in sides}
    whole = [times["whole"], rounds.ratio("whole", "network", ".2f")]
    ready = [times["ready"], rounds.ratio("ready", "network", ".2f")]
    return [task, times["network"], *whole, *ready]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--graphs", type=int, default=1024 if ON_GPU else 4, help="in a batch")
    parser.add_argument("--steps", type=int, default=120 if ON_GPU else 2, help="how many to time in each round")
    parser.add_argument("--rounds", type=int, default=5 if ON_GPU else 1)
    parser.add_argument("--workers", type=int, default=12 if ON_GPU else 0, help="of the loader")
    args = parser.parse_args()
    logging.disable(logging.INFO)
    warnings.simplefilter("ignore")
    L.seed_everything(0)
    print(f"{args.graphs:,} graphs a batch, on {torch.cuda.get_device_name() if ON_GPU else 'the CPU alone'}\n")

    batches = {"routing": to_batch(first_graphs(dagplan.TaskDataModule("routing"), args.graphs))}
    batches |= {name: layered(args.graphs, *shape) for name, shape in LAYERED.items()}
    rows = [loss_row(name, batch, args) for name, batch in batches.items()]
    print(harness.table(["Loss", "Edges", "Copying to the CPU, ms", "Kernels, ms", "Times faster"], rows), end="\n\n")

    header = ["Step", "Network alone, ms", "Whole, ms", "Times as long", "Batches ready, ms", "Times as long"]
    print(harness.table(header, [step_row(task, args) for task in TASKS]))


if __name__ == "__main__":
    main()
