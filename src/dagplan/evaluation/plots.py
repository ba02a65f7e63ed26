"""The drawings that suit any graph. Each draws on a figure that it is given, with no pyplot state."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from matplotlib.transforms import offset_copy

from dagplan.core.errors import printable
from dagplan.core.packed import Packed
from dagplan.core.paths import Paths, path_rewards
from dagplan.core.recurrences import optimum

COLOURS = {"model": "#d55e00", "optimum": "#0072b2"}
OTHER_COLOURS = ("#009e73", "#cc79a7", "#e6a800", "#777777", "#56b4e9")
VALIDATION = {"color": COLOURS["model"], "marker": "."}
MOST_EDGES = 2000  # past this, only the two paths are drawn, and only their first edges
MOST_LABELS = 30


def colours(policies: Sequence[str]) -> dict[str, str]:
    others = [name for name in policies if name not in COLOURS]
    return COLOURS | {name: OTHER_COLOURS[i % len(OTHER_COLOURS)] for i, name in enumerate(others)}


def label(text: object, most: int = 24) -> str:
    """The user's text, short, and safe from being read as a formula."""
    shown = printable(text)
    return (shown if len(shown) <= most else shown[: most - 1] + "…").replace("$", r"\$")


def _fix_margins(figure: Figure, **margins: float) -> None:
    """A layout engine would lay out every label once more, which doubles the time that a drawing takes."""
    figure.set_layout_engine(None)
    figure.subplots_adjust(**margins)


def draw_paths(figure: Figure, graph: Packed, paths: Mapping[str, Paths]) -> None:
    """The model's path above the optimal one, each over the graph."""
    shown = {name: paths[name].edges[: MOST_EDGES // 2] for name in COLOURS}
    whole = len(graph.target) <= MOST_EDGES
    edges = np.arange(len(graph.target)) if whole else np.union1d(*shown.values())
    place = _layout(graph, edges)
    _fix_margins(figure, left=0.01, right=0.99, bottom=0.01, top=0.87, hspace=0.16)
    figure.suptitle(f"Graph {label(graph.graph_names()[0].as_py(), 60)}" + ("" if whole else " (paths only)"))
    for axes, (name, taken) in zip(figure.subplots(2, 1, sharex=True), shown.items(), strict=True):
        for drawn, colour, width in ((edges, "#d0d0d0", 0.6), (taken, COLOURS[name], 2.2)):
            own = drawn[graph.edge_row[drawn] >= 0]
            axes.add_collection(LineCollection(list(place[graph.edge_index[:, own].T]), colors=colour, lw=width))
        axes.scatter(*place[_own_nodes(graph, edges)].T, s=8, color="#909090", zorder=2)
        nodes = _own_nodes(graph, taken)
        axes.scatter(*place[nodes].T, s=26, color=COLOURS[name], zorder=3)
        if len(nodes) <= MOST_LABELS:
            above = offset_copy(axes.transData, figure, y=6, units="points")
            for point, text in zip(place[nodes], graph.node_names(nodes).to_pylist(), strict=True):
                axes.text(*point, label(text, 12), transform=above, fontsize=7, ha="center")
        total = graph.schema.sign * path_rewards(graph, paths[name])[0]
        axes.set_title(f"{name}: {graph.schema.sense} {total:.5g}", color=COLOURS[name], y=1)
        axes.margins(0.02, 0.12)
        axes.set_axis_off()


def _own_nodes(graph: Packed, edges: np.ndarray) -> np.ndarray:
    nodes = np.union1d(graph.edge_index[:, edges], [0])
    return nodes[graph.node_row[nodes] >= 0]


def _layout(graph: Packed, edges: np.ndarray) -> np.ndarray:
    """[N, 2] across, the most edges still to go; down, near the nodes that lead to it."""
    offsets, target, _ = graph.topology
    place = np.zeros((len(offsets) - 1, 2))
    place[:, 0] = -optimum(offsets, target, np.ones(len(target)), 1.0)
    tails, heads = graph.edge_index[:, edges]
    nodes = np.unique(heads)
    for depth in np.unique(place[nodes, 0]):
        layer = nodes[place[nodes, 0] == depth]
        pull = [place[tails[heads == node], 1].mean() for node in layer]
        # Without the sway, the edges that skip a layer of one node would lie on top of each other.
        place[layer[np.argsort(pull)], 1] = np.arange(len(layer)) - (len(layer) - 1) / 2 + 0.3 * np.sin(2.4 * depth)
    return place


def draw_regrets(figure: Figure, rewards: Mapping[str, np.ndarray]) -> None:
    """For each policy, the share of graphs on which it loses more than a given amount."""
    _fix_margins(figure, left=0.07, right=0.98, bottom=0.12, top=0.97)
    axes = figure.subplots()
    colour = colours(list(rewards))
    shares = np.linspace(0, 1, 201)
    for name in [name for name in rewards if name not in ("optimum", "random")]:
        axes.plot(np.quantile(rewards["optimum"] - rewards[name], 1 - shares), shares, color=colour[name], label=name)
    axes.set(xlabel="regret", ylabel="graphs with more regret than this")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend()


def draw_curves(figure: Figure, history: Sequence[Mapping[str, float]], sense: str) -> None:
    """Path reward and regret over training, from the rows that `PathRewardLogger` keeps."""
    _fix_margins(figure, left=0.09, right=0.98, bottom=0.12, top=0.95, wspace=0.25)
    left, right = figure.subplots(1, 2)
    sign = -1 if sense == "cost" else 1

    def series(key: str) -> np.ndarray:
        return np.array([(row["step"], row[key]) for row in history if key in row]).reshape(-1, 2).T

    keys = dict.fromkeys(key for row in history for key in row)
    # The random rule is so far off that it would flatten the others.
    lines = {key.removeprefix("val/baseline_"): key for key in keys if key.startswith("val/baseline_")}
    lines = {name: key for name, key in lines.items() if name != "random"}
    split = "val" if any(key.startswith("val/") for key in keys) else "train"
    lines |= {name: key for name, key in (("optimum", f"{split}/optimum"), ("model", f"{split}/reward")) if key in keys}
    colour = colours(list(lines))
    for name, key in lines.items():
        steps, values = series(key)
        left.plot(steps, sign * values, ".-" if name == "model" else "--", color=colour[name], label=name)
    left.set(xlabel="step", ylabel=f"mean path {sense} ({split})")
    # With no optimum, or with too few rewards observed, there is no regret.
    shown = next((name for name in ("regret", "estimate_error") if f"{split}/{name}" in keys), "loss")
    for part, name, style in (("train", "training batch", {"color": "#bbbbbb"}), ("val", "validation", VALIDATION)):
        if f"{part}/{shown}" in keys:
            right.plot(*series(f"{part}/{shown}"), label=name, **style)
    right.set(xlabel="step", ylabel=f"mean {shown}", ylim=(0, None))
    for axes in (left, right):
        if axes.lines:
            axes.legend()
