"""Time a whole trading step, loading included: `Trainer.fit` beside the `oass` package's trainer, on one thread.

Both train a 3-layer LSTM of width 16 on the same windows of 240 steps and 49 inputs, 32 at a time.
"""

import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import fitting
import harness
import lightning as L
import numpy as np

import dagplan

WINDOWS, STEPS, INPUTS = 1024, 240, 49
WARM_UP = 20
PEER = "`oass` package"


class Clock(L.Callback):
    def __init__(self) -> None:
        self.times: list[float] = []

    def on_train_batch_end(self, *args: Any) -> None:
        self.times.append(time.process_time())


def time_ours(path: Path, steps: int, lookahead: bool) -> float:
    """The median CPU time from the end of one step to the end of the next."""
    model = dagplan.OASS(width=16, encoder_options={"layers": 3, "lookahead": lookahead})
    data = dagplan.TaskDataModule("trading", path=str(path), val_share=0, test_share=0)
    clock = Clock()
    L.Trainer(max_steps=WARM_UP + steps, callbacks=[clock], accelerator="cpu", **fitting.QUIET).fit(model, data)
    return float(np.median(np.diff(clock.times[WARM_UP:])))


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--steps", type=int, default=50, help="how many to time in each round")
    parser.add_argument("--rounds", type=int, default=7, help="how often the sides take turns")
    args = parser.parse_args()
    fitting.silence()
    rng = np.random.default_rng(0)
    inputs = rng.standard_normal((WINDOWS, STEPS, INPUTS), dtype=np.float32)
    price = 100 * np.exp(0.001 * rng.standard_normal((WINDOWS, STEPS)).cumsum(axis=1))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "windows.npz")
        np.savez(path, input_data=inputs, buy_price=price, sell_price=price)

        def time_peer(part: str) -> float:
            given = {"part": part, "steps": args.steps, "inputs": inputs, "price": price}
            return harness.run_peer(args.peers, "oass_trading.py", **given)["seconds"]

        sides = {
            "Its network alone": partial(time_peer, "network"),
            PEER: partial(time_peer, "step"),
            "dagplan": partial(time_ours, path, args.steps, lookahead=True),
            "dagplan without the lookahead": partial(time_ours, path, args.steps, lookahead=False),
        }
        rounds = harness.paired(sides, args.rounds)
    rows = [[PEER, f"{1000 * rounds.median(PEER):.1f}", "1"]]
    for side in sides:
        if side != PEER:
            rows.append([side, f"{1000 * rounds.median(side):.1f}", rounds.ratio(PEER, side, ".2f")])
    print(harness.table(["A step of", "CPU ms", "Times faster"], rows))


if __name__ == "__main__":
    main()
