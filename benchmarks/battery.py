"""A battery on three electricity markets: its share of the hindsight profit over each file's last 182 days."""

from pathlib import Path
from typing import Any

import battery_rule
import fitting
import harness
import numpy as np

MARKETS = ("BE", "DE", "PJM")
KNOWN = ["DNN Ensemble", "LEAR Ensemble"]
PRICE = f"--data.price={battery_rule.PRICE}"
FORECASTS = f"--data.known=[{', '.join(KNOWN)}]"
UNTRAINED = "--model.learning_rate=0", "--trainer.max_steps=1"
NAMES = {
    "seven_day_mean": "Plan once on the last seven days' mean",
    "plan_once": "Plan once on the DNN forecast",
    "replanning": "Baseline `replanning`",
}


def prices(market: str) -> Path:
    if not (path := fitting.SHARED_DATA / "electricity" / f"Forecasts_{market}_DNN_LEAR_ensembles.csv").exists():
        raise SystemExit(f"There is no {path}. docs/results/battery.md says where it comes from.")
    return path


def share(metrics: dict[str, Any], policy: str = "model") -> float:
    return metrics["statistics"][policy]["share_of_hindsight"]


def fit(path: Path, seed: int, *options: str) -> fitting.Fit:
    return fitting.fit("--config=oass-battery", f"--data.path={path}", PRICE, f"--seed_everything={seed}", *options)


def main() -> None:
    harness.parser(__doc__).parse_args()
    for title, options in (("With the forecasts", [FORECASTS]), ("Without forecasts", [])):
        fits = [[fit(prices(market), seed, *options) for seed in fitting.SEEDS] for market in MARKETS]
        first = [runs[0].metrics for runs in fits]
        rows = [["Hindsight profit a day", *(f"{metrics['optimum']:.2f}" for metrics in first), "", ""]]
        for policy in filter(first[0]["statistics"].__contains__, NAMES):
            shares = [share(metrics, policy) for metrics in first]
            rows.append([NAMES[policy], *(fitting.percent([s]) for s in (*shares, np.mean(shares))), ""])
        tuned = [battery_rule.tuned_share(prices(market), KNOWN if options else []) for market in MARKETS]
        rows.append(["Re-planning on a fitted blend", *(fitting.percent([s]) for s in (*tuned, np.mean(tuned))), ""])
        untrained = [share(fit(prices(market), 0, *options, *UNTRAINED).metrics) for market in MARKETS]
        rows.append(["dagplan, untrained", *(fitting.percent([s]) for s in (*untrained, np.mean(untrained))), ""])
        ours = np.array([[share(run.metrics) for run in runs] for runs in fits])
        seconds = harness.spread((run.seconds for runs in fits for run in runs), ".0f")
        rows.append(["dagplan", *map(fitting.percent, (*ours, ours.mean(axis=0))), seconds])
        print(f"\n{title}\n", harness.table(["Policy", *MARKETS, "Mean", "CPU s"], rows), sep="\n", flush=True)


if __name__ == "__main__":
    main()
