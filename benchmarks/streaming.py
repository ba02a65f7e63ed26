"""Adaptive streaming on ABRBench's four test sets and on Pensieve's, with a model trained for each benchmark."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import fitting
import harness
from streaming_course import unpacked

SETS = {"abrbench-3g": ("FCC-18", "Oboe", "Puffer-21", "Puffer-22"), "pensieve": ("for each chunk",)}
DECISIONS = 47
RULES = {"constant": "The best constant bitrate", "buffer_rule": "Buffer rule", "robust_mpc": "RobustMPC"}
UNTRAINED = ("--model.learning_rate=0", "--trainer.max_steps=1", "--trainer.limit_val_batches=0")


def scores(metrics: dict[str, Any], benchmark: str, policy: str = "model") -> list[float]:
    """As the field reports them: an episode's reward on ABRBench, and a chunk's on Pensieve's traces."""
    if benchmark == "pensieve":
        rewards = metrics["baselines"] | {"model": metrics["reward"], "optimum": metrics["optimum"]}
        return [rewards[policy] / DECISIONS]
    return [metrics["statistics"][policy][f"reward_{name}"] for name in SETS[benchmark]]


def row(title: str, runs: list[list[float]], seconds: str = "") -> list[str]:
    style = ".3f" if len(runs[0]) == 1 else ".2f"
    return [title, *(harness.spread(column, style) for column in zip(*runs, strict=True)), seconds]


def measure(folder: Path, benchmark: str, config: str, keep: Path | None) -> str:
    data = (f"--data.path={folder / benchmark}", f"--data.video={folder / 'video'}")
    fits = []
    for seed in fitting.SEEDS:
        fits.append(fitting.fit(f"--config={config}", *data, f"--seed_everything={seed}"))
        print(f"seed {seed}:", *(f"{score:.3f}" for score in scores(fits[-1].metrics, benchmark)), flush=True)
        if keep is not None:
            shutil.copytree(fits[-1].checkpoint.parent, keep / f"{config}-{benchmark}-{seed}")
    first = fits[0].metrics
    rows = [row(title, [scores(first, benchmark, name)]) for name, title in RULES.items()]
    untrained = fitting.fit(f"--config={config}", *data, *UNTRAINED)
    rows.append(row(f"`{config}`, untrained", [scores(untrained.metrics, benchmark)]))
    seconds = harness.spread((fit.seconds for fit in fits), ".0f")
    rows.append(row(f"`{config}`", [scores(fit.metrics, benchmark) for fit in fits], seconds))
    if config.startswith("vpn"):
        shallow = [fitting.score("test", f"--pretrained={fit.checkpoint}", "--model.depth=1") for fit in fits]
        rows.append(row(f"`{config}` at depth 1", [scores(metrics, benchmark) for metrics in shallow]))
    rows.append(row("Hindsight, at least", [scores(first, benchmark, "optimum")]))
    return harness.table(["Policy", *SETS[benchmark], "CPU s"], rows)


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--config", default="oass-streaming", choices=["oass-streaming", "vpn-streaming"])
    parser.add_argument("--benchmarks", nargs="+", default=list(SETS), choices=list(SETS))
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the runs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = unpacked(scratch)
        for benchmark in options.benchmarks:
            table = measure(folder, benchmark, options.config, options.keep)
            print(f"\n{benchmark}\n", table, sep="\n", flush=True)


if __name__ == "__main__":
    main()
