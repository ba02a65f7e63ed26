"""Problems on the defaults of `--config oass`, beside LightGBM with dynamic programming: relative regret in %."""

import itertools
import tempfile
from pathlib import Path

import fitting
import harness
import numpy as np
import pandas as pd

STATED = harness.HERE / "stated.py"
FILES = {
    "Servers": fitting.SHARED_DATA / "taxi-load/load.csv",
    "Generator": fitting.SHARED_DATA / "electricity/Forecasts_DE_DNN_LEAR_ensembles.csv",
}
COLUMNS = {"Servers": ["load", "usual"], "Generator": ["Real price", "DNN Ensemble", "LEAR Ensemble"]}
DAYS = {"Servers": [126, 20, 55], "Generator": [473, 73, 182]}  # to train, validate and test on
BASELINES = {"constant": "The best constant action", "replanning": "`replanning`, which is the untrained model"}


def fit(problem: str, path: Path, seed: int) -> fitting.Fit:
    return fitting.fit(
        "--config=oass", f"--data.task={STATED}:{problem}", f"--data.path={path}", f"--seed_everything={seed}"
    )


def own_rows(fits: list[fitting.Fit]) -> list[list[str]]:
    regrets = fits[0].metrics["baseline_relative_regret"]
    rows = [[title, fitting.percent([regrets[name]]), ""] for name, title in BASELINES.items()]
    seconds = harness.spread((run.seconds for run in fits), ".0f")
    return [*rows, ["dagplan", fitting.percent(run.metrics["relative_regret"] for run in fits), seconds]]


def on_real_data(problem: str, peers: Path) -> list[list[str]]:
    path = FILES[problem]
    if not path.exists():
        raise SystemExit(f"There is no {path}. docs/results/problems.md says where it comes from.")
    fits = [fit(problem, path, seed) for seed in fitting.SEEDS]
    series = pd.read_csv(path)[COLUMNS[problem]].to_numpy()
    theirs = [
        harness.cached_peer(peers, "lightgbm_dp.py", problem=problem, series=series, days=DAYS[problem], seed=seed)
        for seed in fitting.SEEDS
    ]
    # The peer has its own rules and its own hindsight search, so this checks ours.
    assert np.isclose(theirs[0]["optimum"], fits[0].metrics["optimum"])
    seconds = harness.spread((run["seconds"] for run in theirs), ".0f")
    titles = {"point": "LightGBM, then DP at each step", "spread": "The same, over quantiles of its errors"}
    rows = [[title, fitting.percent(run[name] for run in theirs), seconds] for name, title in titles.items()]
    return rows + own_rows(fits)


def spiky_prices(rows: int = 200_000) -> pd.DataFrame:
    """Five-minute prices around an hourly day-ahead price. Spikes come in spells, mostly when that price is high."""
    rng = np.random.default_rng(0)

    def fading(rate: float, shocks: np.ndarray) -> np.ndarray:
        return np.array(list(itertools.accumulate(shocks, lambda level, shock: rate * level + shock)))

    row = np.arange(rows)
    daily = 0.3 * np.sin(2 * np.pi * row / 288) + 0.15 * np.sin(4 * np.pi * row / 288 + 1)
    day_ahead = 35 * np.exp(daily + fading(0.9995, rng.normal(0, 0.008, rows)))[row // 12 * 12]
    strain = fading(0.97, rng.normal(0, 0.25, rows))
    spiking = rng.random(rows) < 0.002 * np.exp(1.2 * strain) * (day_ahead / 35) ** 2
    spikes = fading(0.6, spiking * rng.lognormal(5, 1, rows))
    price = day_ahead * (1 + 0.12 * strain + 0.08 * rng.standard_t(3, rows)) + spikes
    return pd.DataFrame({"price": price, "day_ahead": day_ahead}).round(2)


def on_spiky_prices() -> list[list[str]]:
    """One seed, since this is mainly a test of time."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "prices.csv")
        spiky_prices().to_csv(path, index=False)
        run = fit("Battery", path, 0)
        options = (f"--pretrained={run.checkpoint}", f"--data.task={STATED}:Battery", f"--out={scratch}/schedule.csv")
        seconds = fitting.command("predict", *options)
    return [*own_rows([run]), ["`predict` on all 200,000 rows", "", f"{seconds:.0f}"]]


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--problems", nargs="+", default=[*FILES, "Battery"], choices=[*FILES, "Battery"])
    options = parser.parse_args()
    for problem in options.problems:
        rows = on_spiky_prices() if problem == "Battery" else on_real_data(problem, options.peers)
        print(f"\n{problem}\n", harness.table(["Policy", "Regret, %", "CPU s"], rows), sep="\n", flush=True)


if __name__ == "__main__":
    main()
