"""The loss and its gradient for logits on a device: copying to the CPU kernels, beside the sweeps written in torch."""

import argparse
import os
import statistics
import time

import harness
import numpy as np
import torch
from torch_geometric.data import Batch

import dagplan
from dagplan.sweeps.backends import in_torch

SHAPES = {"long and thin": (32, 240, 3), "very long": (4, 5000, 3), "wide": (8, 8, 128), "very wide": (16, 4, 512)}


def layered(count: int, layers: int, width: int) -> Batch:
    layer, tail, head = np.indices((layers, width, width)).reshape(3, -1)
    edges = np.stack([layer * width + tail, (layer + 1) * width + head])
    return Batch.from_data_list([dagplan.DAG(edges, edge_reward=torch.randn(len(layer))) for _ in range(count)])


def timed(way: str, batch: Batch, logits: torch.Tensor) -> tuple[float, torch.Tensor]:
    """The median wall time of ten calls. As in training, the graphs' shapes and rewards start on the CPU."""
    os.environ["DAGPLAN_SWEEPS"] = way
    in_torch.cache_clear()
    times = []
    for _ in range(11):
        start = time.perf_counter()
        (gradient,) = torch.autograd.grad(dagplan.oass_loss(logits, batch), logits)
        gradient[0].item()  # This waits for the device.
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:]), gradient


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    device, rows = torch.device(parser.parse_args().device), []
    for name, shape in SHAPES.items():
        batch = layered(*shape)
        logits = torch.randn(batch.num_edges, device=device, requires_grad=True)
        (copied, expected), (kept, gradient) = (timed(way, batch, logits) for way in ("kernels", "torch"))
        torch.testing.assert_close(gradient, expected, atol=1e-4, rtol=1e-4)
        size = "{} graphs, {} layers of {}".format(*shape)
        rows.append([f"{name}: {size}", f"{batch.num_edges:,}", f"{1000 * copied:.1f}", f"{1000 * kept:.1f}"])
    print(f"Device: {torch.cuda.get_device_name(device) if device.type == 'cuda' else device}\n")
    print(harness.table(["Batch", "Edges", "`kernels`, ms", "`torch`, ms"], rows))


if __name__ == "__main__":
    main()
