"""Time VPN's batched planner beside a recursive one on the same networks: depth 3, 256 roots, one thread.

Both start from the same encoded roots, and their values must agree.
"""

import sys
from functools import partial
from typing import Any

import harness
import torch
from peers.exchange import median_seconds

import dagplan
from dagplan.collect.game import first_situations
from dagplan.collect.graphs import to_mazes
from dagplan.vpn.dag_policy import nodes_with
from dagplan.vpn.learning import search

sys.path.append(str(harness.HERE.parent / "tests"))
import recursion
from peeking import shaken

ROOTS, BRANCHING = 256, (4, 4, 4)


def network_and_roots(task: str) -> tuple[Any, Any]:
    model: Any = dagplan.load_pretrained("vpn-collect") if task == "collect" else dagplan.VPN()
    data = dagplan.TaskDataModule(task, train_graphs=ROOTS)
    if task != "collect":  # Random weights take as long as trained ones.
        model.adapt(data)
        shaken(model)
    network, graphs = model.policy.network, data.training_sample()
    if task == "collect":
        mazes = to_mazes(graphs)
        return network, network.encode(network.encode.survey(mazes), first_situations(mazes))
    seen = model.policy.observe(graphs)
    return network, network.encode(seen, nodes_with(seen, 2)[:ROOTS], len(BRANCHING))


def batched(network: Any, roots: Any) -> torch.Tensor:
    return torch.cat([levels[0].q for levels in search(network, roots, BRANCHING, 1.0)])


@torch.inference_mode()
def main() -> None:
    harness.parser(__doc__).parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    rows = []
    for task in ("routing", "collect"):
        network, roots = network_and_roots(task)
        ours = median_seconds(partial(batched, network, roots))
        rows.append([task, f"{1000 * ours:.1f}"])
        for successors in (recursion.one_action_at_a_time, recursion.one_state_at_a_time):
            recursive = partial(recursion.root_values, roots, successors(network, 1.0), BRANCHING)
            torch.testing.assert_close(batched(network, roots), recursive(), rtol=1e-3, atol=1e-3)
            theirs = median_seconds(recursive, least=1)
            rows[-1] += [f"{1000 * theirs:,.0f}", f"{theirs / ours:,.0f}x"]
    header = ["Task", "Batched, ms", "Recursive, ms", "Ratio", "Recursive with a state's actions batched, ms", "Ratio"]
    print(harness.table(header, rows))


if __name__ == "__main__":
    main()
