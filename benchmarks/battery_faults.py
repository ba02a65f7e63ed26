"""The zoo's battery on damaged files: its share of the hindsight profit over each market's last 182 days."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import fitting
import harness
import numpy as np
import pandas as pd
from battery import FORECASTS, KNOWN, MARKETS, PRICE, prices, share

LAST_VALIDATION_DAY = 545


def damaged(clean: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    yield "Clean", clean
    for value in (1e6, -999):
        frame = clean.copy()
        frame.loc[24 * LAST_VALIDATION_DAY + 9, "Real price"] = value
        yield f"A price of {value:,.0f} on the day before the test", frame
    draws = np.random.default_rng(0).random(len(clean))
    for unit, chance in (("hours", draws), ("days", draws[::24].repeat(24))):
        for missing in (0.2, 0.5, 0.8):
            frame = clean.copy()
            frame.loc[chance < missing, KNOWN] = np.nan
            yield f"No forecasts in {missing:.0%} of the {unit}", frame


def score(path: Path, *options: str) -> str:
    metrics = fitting.score("test", "--pretrained=oass-battery", f"--data.path={path}", PRICE, *options)
    return fitting.percent([share(metrics)])


def main() -> None:
    harness.parser(__doc__).parse_args()
    rows: dict[str, list[str]] = {}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "prices.csv")
        for market in MARKETS:
            for name, frame in damaged(pd.read_csv(prices(market))):
                frame.to_csv(path, index=False)
                rows.setdefault(name, []).append(score(path, FORECASTS))
            rows.setdefault("No forecast columns", []).append(score(prices(market)))
    print(harness.table(["File", *MARKETS], [[name, *shares] for name, shares in rows.items()]))


if __name__ == "__main__":
    main()
