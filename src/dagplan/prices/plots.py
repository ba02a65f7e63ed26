"""The drawings of the price tasks."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dagplan.core.packed import Packed
from dagplan.core.paths import Paths
from dagplan.evaluation.plots import colours, label
from dagplan.prices.columns import BOUGHT, CLOSE, PRICE
from dagplan.prices.trellis import held_after
from dagplan.series.graphs import column, edge_steps, step_rewards

TICKS = 5
BESIDE: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}  # for a legend
BUYING: dict[str, Any] = {"marker": "^", "color": "#009e73"}
SELLING: dict[str, Any] = {"marker": "v", "color": "#c00000"}
CLOSING: dict[str, Any] = {"marker": "x", "color": "#444444"}


def draw_schedule(
    figure: Figure,
    graph: Packed,
    paths: Mapping[str, Paths],
    actions: np.ndarray,
    holding: str,
    amounts: Callable[[np.ndarray], np.ndarray],
) -> None:
    """One day or window: the price with the model's trades, what is held, and every policy's profit so far."""
    figure.set_size_inches(11, 7)
    top, middle, bottom = figure.subplots(3, sharex=True, height_ratios=(3, 2, 3))
    colour = colours(list(paths))
    taken = paths["model"].edges
    steps = edge_steps(graph)[taken]

    _draw_trades(top, column(graph, "step", PRICE), steps, column(graph, "edge", BOUGHT)[taken], actions)
    top.set(ylabel="price", title=label(graph.graph_names()[0].as_py(), 60))

    held = {name: amounts(held_after(graph)[paths[name].edges]) for name in ("model", "optimum")}
    middle.fill_between(steps, held["optimum"], step="post", color=colour["optimum"], alpha=0.2, lw=0, label="optimum")
    middle.step(steps, held["model"], where="post", color=colour["model"], lw=2, label="model")
    middle.set(ylabel=holding)
    middle.legend(**BESIDE)

    for name, path in paths.items():
        profit = np.cumsum(step_rewards(graph, path))
        bottom.plot(steps, profit, color=colour[name], lw=_width(name), label=f"{name}: {profit[-1]:.4g}")
    bottom.set(ylabel="profit so far")
    bottom.legend(**BESIDE)
    if graph.node_name is None:
        bottom.set(xlabel="step")
    else:
        ticks = np.unique(np.linspace(0, len(steps) - 1, TICKS).astype(int))
        stamps = graph.node_names(graph.edge_index[0, taken[ticks]]).to_pylist()
        bottom.set_xticks(steps[ticks], [label(stamp, 30) for stamp in stamps], fontsize=8)


def _draw_trades(axes: Axes, price: np.ndarray, steps: np.ndarray, bought: np.ndarray, actions: np.ndarray) -> None:
    axes.plot(price, color="#444444", lw=1)
    for name in dict.fromkeys(actions[bought != 0]):
        trades = actions == name
        if name == CLOSE:
            style = CLOSING
        elif bought[trades][0] > 0:
            style = BUYING
        else:
            style = SELLING
        axes.scatter(steps[trades], price[steps[trades]], zorder=3, label=name, **style)
    if bought.any():
        axes.legend(**BESIDE)


def _width(policy: str) -> int:
    return 2 if policy == "model" else 1


def draw_profits(figure: Figure, rewards: Mapping[str, np.ndarray], period: str) -> None:
    """Cumulative profit over a split. The optimum dwarfs the gaps between policies, so those have a panel too."""
    left, right = figure.subplots(1, 2, sharex=True)
    shown = [name for name in rewards if name != "random"]
    colour = colours(shown)
    for name in shown:
        style = {"color": colour[name], "lw": _width(name)}
        left.plot(np.cumsum(np.append(0, rewards[name])), label=name, **style)
        if name not in ("model", "optimum"):
            right.plot(np.cumsum(np.append(0, rewards["model"] - rewards[name])), **style)
    right.axhline(0, color="#bbbbbb", lw=1, zorder=0)
    left.set(xlabel=f"{period}s, oldest first", ylabel="cumulative profit")
    right.set(xlabel=f"{period}s, oldest first", ylabel="the model's lead over each baseline")
    left.legend()
