"""Score the zoo's Collect models on unseen mazes: in other settings, and at each depth of plan.

Every figure is a mean score and its standard error. Differences are taken maze by maze.
"""

import time
from collections.abc import Iterator
from functools import cache, partial

import harness
import numpy as np
import torch

import dagplan
from dagplan.collect import players
from dagplan.collect.game import play
from dagplan.collect.graphs import to_mazes
from dagplan.collect.mazes import Mazes
from dagplan.collect.task import Collect
from dagplan.core.catalogue import find_checkpoint
from dagplan.tasks.generated import Generated

FORMS = {"deterministic": "vpn-collect", "stochastic": "vpn-collect-stochastic"}
SETTINGS = {"8 goals": {}, "5 goals": {"goals": 5}, "2 opened walls": {"openings": 2}}
DEPTHS, USUAL_DEPTH = (1, 2, 3, 5), 3


def batches(task: Collect) -> Iterator[Mazes]:
    """The mazes that `dagplan test` plays."""
    split = Generated(task, "test", task.test_graphs)
    for positions in np.array_split(np.arange(len(split)), -(-len(split) // 1000)):
        yield to_mazes(split.take(positions))


def rule_scores(task: Collect) -> dict[str, np.ndarray]:
    rules = {"Nearest goal": players.nearest_goal, "Random": players.at_random}
    rules = rules if task.stochastic else {"Exact optimum": players.optimal} | rules
    return {
        name: np.concatenate([play(mazes, rule(mazes), task.stochastic).scores for mazes in batches(task)])
        for name, rule in rules.items()
    }


@cache
def model_scores(name: str, task: Collect, depth: int) -> tuple[np.ndarray, float]:
    """Each maze's score, and the CPU seconds that a maze takes."""
    model, start = dagplan.VPN.load_from_checkpoint(find_checkpoint(name), depth=depth), time.process_time()
    scores = np.concatenate([model.play(mazes, task.stochastic)[0].scores for mazes in batches(task)])
    return scores, (time.process_time() - start) / len(scores)


def mean(scores: np.ndarray, sign: str = "") -> str:
    return f"{scores.mean():{sign}.3f} ± {scores.std(ddof=1) / np.sqrt(len(scores)):.3f}"


def settings_table(name: str, tasks: list[Collect]) -> str:
    columns = [{"VPN": model_scores(name, task, USUAL_DEPTH)[0]} | rule_scores(task) for task in tasks]
    return harness.table(["Player", *SETTINGS], [[row, *(mean(c[row]) for c in columns)] for row in columns[0]])


def depth_table(name: str, task: Collect, depths: list[int]) -> str:
    rows, shallowest = [], model_scores(name, task, depths[0])[0]
    for depth in depths:
        scores, seconds = model_scores(name, task, depth)
        rows.append([depth, mean(scores), mean(scores - shallowest, "+"), f"{1000 * seconds:.1f}"])
    return harness.table(["Depth", "Score", f"Gain over depth {depths[0]}", "CPU ms a maze"], rows)


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=list(FORMS))
    parser.add_argument("--depths", nargs="+", type=int, default=DEPTHS)
    parser.add_argument("--mazes", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0, help="chooses the mazes, as --data.seed does")
    args = parser.parse_args()
    torch.set_num_threads(1)
    for form in args.forms:
        task = partial(Collect, seed=args.seed, test_graphs=args.mazes, stochastic=form == "stochastic")
        tasks = [task(**setting) for setting in SETTINGS.values()]
        print(f"{FORMS[form]}\n\n{settings_table(FORMS[form], tasks)}\n", flush=True)
        print(f"{depth_table(FORMS[form], tasks[0], args.depths)}\n", flush=True)


if __name__ == "__main__":
    main()
