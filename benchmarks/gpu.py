"""The loss and its gradient for logits on a device, beside the same on the CPU: what the copies to the kernels cost."""

import argparse
import statistics
import time

import harness
import numpy as np
import torch
from torch_geometric.data import Batch

import dagplan

SHAPES = {"long and thin": (32, 240, 3), "very long": (4, 5000, 3), "wide": (8, 8, 128), "very wide": (16, 4, 512)}


def layered(count: int, layers: int, width: int) -> Batch:
    layer, tail, head = np.indices((layers, width, width)).reshape(3, -1)
    edges = np.stack([layer * width + tail, (layer + 1) * width + head])
    return Batch.from_data_list([dagplan.DAG(edges, edge_reward=torch.randn(len(layer))) for _ in range(count)])


def timed(batch: Batch, logits: torch.Tensor) -> tuple[float, torch.Tensor]:
    """The median wall time of ten calls, and the gradient. As in training, the graphs stay on the CPU."""
    logits = logits.detach().requires_grad_()
    times = []
    for _ in range(11):
        start = time.perf_counter()
        (gradient,) = torch.autograd.grad(dagplan.oass_loss(logits, batch), logits)
        gradient[0].item()  # This waits for the device.
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:]), gradient.cpu()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default=torch.accelerator.current_accelerator() or "cpu")
    device = torch.device(parser.parse_args().device)
    rows = []
    for name, shape in SHAPES.items():
        batch = layered(*shape)
        logits = torch.randn(batch.num_edges)
        on_cpu, expected = timed(batch, logits)
        on_device, gradient = timed(batch, logits.to(device))
        torch.testing.assert_close(gradient, expected)
        size = "{} graphs, {} layers of {}".format(*shape)
        rows.append([f"{name}: {size}", f"{batch.num_edges:,}", f"{1000 * on_cpu:.1f}", f"{1000 * on_device:.1f}"])
    print(harness.table(["Batch", "Edges", "Logits on the CPU, ms", f"Logits on `{device}`, ms"], rows))


if __name__ == "__main__":
    main()
