"""Route choice at horizon 2, on the Los Angeles trips and on generated ones: each model beside the simple rules."""

from collections import defaultdict
from pathlib import Path

import fitting
import harness
import numpy as np

import dagplan
from dagplan.core.packed import Packed
from dagplan.core.paths import best_paths
from dagplan.core.replan import replan

MODELS = {
    "oass": ("**OASS**", "oass"),
    "gatv2": ("OASS with `GATv2Conv`", "oass", "--model.encoder_options.conv=GATv2Conv"),
    "transformer": ("OASS with `TransformerConv`", "oass", "--model.encoder_options.conv=TransformerConv"),
    "local": ("OASS without the lookahead", "oass", "--model.encoder_options.lookahead=false"),
    "vpn": ("**VPN**, from experience alone", "vpn"),
}


def rules_of_thumb(graphs: Packed) -> dict[str, float]:
    """The relative regret of rules that learn nothing."""
    columns = dict(zip(graphs.schema.names, graphs.edge_features.T, strict=True))
    usual, live = -columns["usual_minutes"], -columns["live_minutes"]
    paths = {
        "The usual route": best_paths(graphs, usual),
        "Re-planning on the live times in view": replan(graphs, np.stack([usual, live, live]), 2),
        "The same, looking one edge less far": replan(graphs, np.stack([usual, live, live]), 1),
        "Every live time (outside the view)": best_paths(graphs, live),
    }
    return {name: fitting.regret(graphs, path) for name, path in paths.items()}


def compare(models: list[str], trips: Path | None) -> str:
    """With no `trips`, each seed generates its own."""
    regrets, seconds = defaultdict(list), defaultdict(list)
    for seed in fitting.SEEDS:
        data = dagplan.GraphDataModule(trips) if trips else dagplan.TaskDataModule("routing", seed=seed)
        source = [f"--data.path={trips}", *fitting.TRIPS] if trips else [f"--data.seed={seed}"]
        for name, config, *options in map(MODELS.get, models):
            config += "" if trips else "-routing"
            run = fitting.fit(f"--config={config}", *source, *options, f"--seed_everything={seed}")
            regrets[name].append(run.metrics["relative_regret"])
            seconds[name].append(run.seconds)
        found = {f"Baseline `{name}`": value for name, value in run.metrics["baseline_relative_regret"].items()}
        test = data.graphs("test")
        for name, value in (found | rules_of_thumb(test.take(np.arange(len(test))))).items():
            regrets[name].append(value)
    rows = [
        [
            name,
            fitting.percent(found if len(set(found)) > 1 else found[:1]),
            harness.spread(seconds[name] or [0], ".0f"),
        ]
        for name, found in sorted(regrets.items(), key=lambda item: np.mean(item[1]))
    ]
    return harness.table(["Policy", "Relative regret, %", "CPU s"], [["The optimum", 0, 0], *rows])


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--trips", type=Path, default=fitting.SHARED_DATA / "la-trips")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--only", choices=["real", "generated"])
    args = parser.parse_args()
    if args.trips.exists() and args.only != "generated":
        print("Los Angeles trips\n", compare(args.models, args.trips), sep="\n", flush=True)
    if args.only != "real":
        models = [name for name in args.models if name not in ("gatv2", "transformer")]
        print("\nGenerated trips\n", compare(models, None), sep="\n")


if __name__ == "__main__":
    main()
