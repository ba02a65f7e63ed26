"""Trading and order execution: dagplan beside the `oass` package and the baselines.

`signal` compares them on generated prices, the package getting three times dagplan's CPU time; `tune` chooses the
package's settings, on other windows; `walk` trades a random walk; `markets` reports EURUSD and GOOGL.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import fitting
import harness
import kalman
import numpy as np
import torch

import dagplan
from dagplan.core.packed import Packed
from dagplan.core.paths import Paths, best_paths, follow, path_rewards
from dagplan.core.registry import TASKS
from dagplan.prices.columns import BOUGHT, HELD, PRICE
from dagplan.prices.trellis import held_after
from dagplan.prices.windows import WindowTask
from dagplan.series.graphs import column, edge_steps

UNITS = {"trading": 1e4, "execution": 1e2}  # to basis points of the first price, which is 100
TRAIN, TUNE, TEST = range(3)  # streams of windows
PEER_WINDOWS = {"trading": 25_600, "execution": 51_200}  # at least as many as dagplan trains on
TEST_WINDOWS, WALK_WINDOWS = 5_000, 1_000
PEER_TIME = 3
TUNING_SEED = 100
CHOICES = [
    dict(zip(("lr", "decay", "batch", "layers"), values, strict=True))
    for values in ((0.003, 0, 32, 3), (0.01, 1, 128, 3), (0.03, 1, 256, 3), (0.01, 1, 128, 1))
]
# The best of `tune` with the tutorial's network, and with any.
PEERS = {"`oass` package, the tutorial's 3 layers": CHOICES[2], "`oass` package, 1 layer": CHOICES[3]}
MARKETS = {"EURUSD": "FOREX_EURUSD_1H_ASK.csv", "GOOGL": "STOCKS_GOOGL.csv"}
INFORMED, OURS = "Kalman filter that knows the generator", "dagplan"

Chooser = Callable[[kalman.Windows], Paths]


def features(task: WindowTask, stream: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """What dagplan's network reads [G, T, inputs], and the prices [G, T]."""
    inputs, prices = [], []
    for graphs, *_ in kalman.windows(task, stream, count):
        read = [not c.raw for c in graphs.schema.step]
        left = np.tile(np.linspace(1, 0, task.window, dtype=np.float32), len(graphs))
        inputs.append(np.column_stack([graphs.step_features[:, read].astype(np.float32), left]))
        prices.append(column(graphs, "step", PRICE))
    return np.concatenate(inputs).reshape(count, task.window, -1), np.concatenate(prices).reshape(count, -1)


def peer_policies(python: Path, name: str, seed: int, runs: list[dict], stream: int, count: int) -> list[Chooser]:
    """Each takes the chunks of `stream` in order. They are scored by dagplan's rules, head and tail included."""
    task = TASKS[name](seed=seed)
    (inputs, price), (held_out, _) = features(task, TRAIN, PEER_WINDOWS[name]), features(task, stream, count)
    centre, size = inputs[:1000].mean(axis=(0, 1), dtype=float), inputs[:1000].std(axis=(0, 1), dtype=float)
    for values in (inputs, held_out):
        values -= centre
        values /= np.where(size > 0, size, 1)
    rules = {"task": name, "seed": seed} | {key: getattr(task, key, None) for key in ("fee", "ramp", "lots")}
    runs = [rules | run for run in runs]
    trained = harness.run_peer(python, "oass_trading.py", runs=runs, inputs=inputs, price=price, held_out=held_out)

    def policy(moves: np.ndarray) -> Chooser:
        chunks = iter(np.split(moves, range(kalman.CHUNK, count, kalman.CHUNK)))
        return lambda chunk: _wanted(name, chunk.graphs, next(chunks))

    return [policy(moves) for moves in trained["moves"]]


def _wanted(name: str, graphs: Packed, moves: np.ndarray) -> Paths:
    """In trading the package numbers the positions from 0, and a move names the next one."""
    held = column(graphs, "node", HELD)[graphs.edge_index[0]].astype(int) + (name == "trading")
    made = held_after(graphs) + 1 if name == "trading" else column(graphs, "edge", BOUGHT)
    return follow(graphs, -np.abs(made - moves.reshape(-1, moves.shape[2])[edge_steps(graphs), held]))


@torch.no_grad()
def rewards(
    name: str, task: WindowTask, policies: dict[str, Chooser], stream: int, count: int
) -> dict[str, np.ndarray]:
    """[2, G] basis points for each policy and baseline: its reward, and its expected shortfall."""
    found, table = defaultdict(list), kalman.shortfalls(task) if task.signal else np.zeros((1, len(kalman.BELIEFS)))
    for chunk in kalman.windows(task, stream, count):
        graphs, losses = chunk.graphs, kalman.losses(table, chunk)
        chosen = task.baselines(graphs) | {policy: choose(chunk) for policy, choose in policies.items()}
        if task.signal:
            chosen |= {INFORMED: follow(graphs, -losses), "optimum": best_paths(graphs)}
        for policy, paths in chosen.items():
            lost = np.add.reduceat(losses[paths.edges], paths.ptr[:-1])
            found[policy].append([UNITS[name] * path_rewards(graphs, paths), 1e4 * lost])
    return {policy: np.hstack(parts) for policy, parts in found.items()}


def fit(name: str, seed: int, *options: str) -> tuple[float, Chooser]:
    run = fitting.fit(f"--config=oass-{name}", f"--seed_everything={seed}", f"--data.seed={seed}", *options)
    model = dagplan.load_pretrained(run.checkpoint)
    return run.seconds, lambda chunk: model.policy.choose(chunk.graphs)


def error(values: np.ndarray) -> str:
    return f"{values.mean():+.2f} ± {values.std() / np.sqrt(values.size):.2f}"


def signal(python: Path, names: Iterable[str]) -> None:
    for name in names:
        runs, seconds = [], []
        for seed in fitting.SEEDS:
            spent, ours = fit(name, seed)
            settings = [choice | {"seconds": PEER_TIME * spent} for choice in PEERS.values()]
            theirs = peer_policies(python, name, seed, settings, TEST, TEST_WINDOWS)
            policies = dict(zip(PEERS, theirs, strict=True)) | {OURS: ours}
            runs.append(rewards(name, TASKS[name](seed=seed), policies, TEST, TEST_WINDOWS))
            seconds.append(spent)
        scores = {policy: np.stack([run[policy] for run in runs], axis=1) for policy in runs[0]}
        times = dict.fromkeys(PEERS, harness.spread(PEER_TIME * np.array(seconds), ".0f"))
        times[OURS] = harness.spread(seconds, ".0f")
        rows = [[p, *map(harness.spread, s.mean(axis=2)), times.get(p, "")] for p, s in scores.items()]
        rows[-1][2] = ""  # The optimum sees ahead.
        print(f"\n{name}\n", harness.table(["Policy", "Reward", "Expected shortfall", "CPU s"], rows), sep="\n")
        leads = {peer: scores[OURS] - scores[peer] for peer in PEERS}
        rows = [[peer, error(lead[0]), error(-lead[1])] for peer, lead in leads.items()]
        print("", harness.table(["dagplan's lead over", "Reward", "Expected"], rows), sep="\n", flush=True)


def tune(python: Path, names: Iterable[str]) -> None:
    for name in names:
        spent, ours = fit(name, TUNING_SEED)
        runs = [choice | {"seconds": PEER_TIME * spent} for choice in CHOICES]
        policies = dict(zip(map(str, CHOICES), peer_policies(python, name, TUNING_SEED, runs, TUNE, 1000), strict=True))
        policies[f"{OURS}, {spent:.0f} CPU s"] = ours
        scores = rewards(name, TASKS[name](seed=TUNING_SEED), policies, TUNE, 1000)
        rows = [[policy, f"{scores[policy][1].mean():.2f}"] for policy in policies]
        print(f"\n{name}\n", harness.table(["Settings", "Expected shortfall"], rows), sep="\n", flush=True)


def walk(python: Path, names: Iterable[str]) -> None:
    rows = []
    for name in names:
        runs = []
        for seed in fitting.SEEDS:
            policies = {OURS: fit(name, seed, "--data.signal=0")[1]}
            runs.append(rewards(name, TASKS[name](seed=seed, signal=0), policies, TEST, WALK_WINDOWS))
        rows += [[name, policy, error(np.hstack([run[policy][0] for run in runs]))] for policy in runs[0]]
    print(harness.table(["Task", "Policy", "Reward ± standard error"], rows), flush=True)


def markets(python: Path, names: Iterable[str]) -> None:
    for name, (market, file) in itertools.product(names, MARKETS.items()):
        if not (path := fitting.SHARED_DATA / "markets" / file).exists():
            print(f"Skipped: there is no {path}")
            continue
        options = f"--config=oass-{name}", f"--data.path={path}", "--data.price=Close"
        fits = [fitting.fit(*options, f"--seed_everything={seed}") for seed in fitting.SEEDS]
        figures = [_figures(run.metrics) for run in fits]
        keys = list(figures[0]["model"])
        rows = [[OURS, *(harness.spread((f["model"][key] or 0 for f in figures), ".3g") for key in keys)]]
        rows += [[p, *(f"{f[key] or 0:.3g}" for key in keys)] for p, f in figures[0].items() if p != "model"]
        seconds = harness.spread((run.seconds for run in fits), ".0f")
        title = f"\n{name}, {market}: {fits[0].metrics['graphs']} test windows, {seconds} CPU s\n"
        print(title, harness.table(["Policy", *keys], rows), sep="\n", flush=True)


def _figures(metrics: dict[str, Any]) -> dict[str, dict[str, float | None]]:
    means = {"model": metrics["reward"], **metrics["baselines"], "optimum": metrics["optimum"]}
    return metrics.get("statistics") or {policy: {"reward": mean} for policy, mean in means.items()}


def main() -> None:
    parts = {part.__name__: part for part in (signal, tune, walk, markets)}
    parser = harness.parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=["signal", "walk", "markets"])
    parser.add_argument("--tasks", nargs="+", choices=UNITS, default=list(UNITS))
    args = parser.parse_args()
    for part in args.parts:
        parts[part](args.peers, args.tasks)


if __name__ == "__main__":
    main()
