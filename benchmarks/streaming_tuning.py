"""Tune PPO for streaming_race.py on the validation traces: one setting at a time, keeping whatever does better."""

import statistics
import tempfile
from collections.abc import Callable
from functools import cache

import fitting
import harness
from peers import ppo_streaming
from peers.ppo_streaming import Settings
from streaming_course import PUBLISHED, Course, Point, Stopwatch, time_to, unpacked

START = Settings(128, 512, 3, 0.003, 0.9, 0.8, 0.02, 64, False, -20.0, 10.0)
GRID = {
    "learning_rate": (0.001, 0.003, 0.01),
    "reward_floor": (-5.0, -20.0, -100.0, -1000.0),
    "gamma": (0.8, 0.9, 0.97),
    "gae_lambda": (0.5, 0.8, 0.95),
    "players": (64, 128, 256, 512),
    "minibatch": (256, 512, 2048),
    "epochs": (1, 2, 3, 6),
    "entropy": (0.0, 0.02, 0.1),
    "shared": (False, True),
    "width": (32, 64, 128),
    "decay_seconds": (1.0, 10.0),
}
QUICK_SECONDS = 5.0
LONG_SECONDS = 15.0
AIMS = ("quickest", "best")


def search(cost: Callable[[Settings], float]) -> Settings:
    @cache
    def shown_cost(settings: Settings) -> float:
        found = cost(settings)
        print(f"{found:.3f}", *settings, flush=True)
        return found

    best = START
    for name, values in GRID.items():
        best = min((best._replace(**{name: value}) for value in values), key=shown_cost)
    return best


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--aims", nargs="+", default=AIMS, choices=AIMS)
    options = parser.parse_args()
    fitting.silence()
    with tempfile.TemporaryDirectory() as scratch:
        course = Course(unpacked(scratch))

        def curve(settings: Settings, seed: int, limit: float, goal: float) -> list[Point]:
            return ppo_streaming.learn(settings, seed, Stopwatch(course, "val", limit, goal))

        def seconds_to_goal(settings: Settings) -> float:
            curves = [curve(settings, seed, QUICK_SECONDS, PUBLISHED) for seed in fitting.SEEDS]
            return statistics.fmean(min(time_to(PUBLISHED, each), QUICK_SECONDS) for each in curves)

        def late_loss(settings: Settings) -> float:
            points = curve(settings, 0, LONG_SECONDS, float("inf"))
            return -statistics.fmean(point.score for point in points if point.seconds > LONG_SECONDS / 2)

        curve(START, 0, 0, 0)  # This loads the kernels.
        costs = {"quickest": seconds_to_goal, "best": late_loss}
        for aim in options.aims:
            print(aim, search(costs[aim]))


if __name__ == "__main__":
    main()
