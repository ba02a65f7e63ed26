"""A battery pretrained on two markets and fine-tuned on the third, beside one trained on the third alone.

Each row's file holds only its training days, 20 days to validate on, and the market's last 182 days, which test.
"""

import tempfile
from pathlib import Path

import fitting
import harness
from battery import FORECASTS, MARKETS, fit, prices, share

TRAIN_DAYS, VAL_DAYS, TEST_DAYS = (0, 10, 50, 200, 526), 20, 182


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--market", choices=MARKETS, default="BE", help="the one left out of pretraining")
    market = parser.parse_args().market
    header, *lines = prices(market).read_text().splitlines(keepends=True)
    with tempfile.TemporaryDirectory() as folder:
        (others := Path(folder, "others")).mkdir()
        for other in set(MARKETS) - {market}:
            (others / f"{other}.csv").symlink_to(prices(other))
        models = {seed: f"--pretrained={fit(others, seed, FORECASTS).checkpoint}" for seed in fitting.SEEDS}
        rows, path = [], Path(folder, "left-out.csv")
        for train in TRAIN_DAYS:
            days = train + VAL_DAYS + TEST_DAYS
            path.write_text("".join([header, *lines[-24 * days :]]))
            options = FORECASTS, f"--data.val_share={VAL_DAYS / days}", f"--data.test_share={TEST_DAYS / days}"
            if train:
                tuned = [fit(path, seed, model, *options).metrics for seed, model in models.items()]
                alone = fitting.percent(share(fit(path, seed, *options).metrics) for seed in fitting.SEEDS)
            else:
                tuned, alone = [fitting.score("test", m, f"--data.path={path}", *options) for m in models.values()], ""
            rows.append([train, fitting.percent(map(share, tuned)), alone])
    print(harness.table([f"Training days of {market}", "Pretrained", "From scratch"], rows))


if __name__ == "__main__":
    main()
