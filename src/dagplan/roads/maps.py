"""Routes on the map or, where the links have no coordinates, on a schematic one."""

from collections.abc import Mapping

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from dagplan.evaluation.plots import colours, label
from dagplan.roads.network import Links

MOST_LINKS = 20_000  # in the background
PIVOTS = 16  # junctions from which a schematic map measures the others


def draw_routes(
    figure: Figure, links: Links, title: str, cut: np.ndarray, routes: Mapping[str, tuple[np.ndarray, str]]
) -> None:
    """A map for each of `routes`, which gives its links and a caption, over the network and the links of the `cut`."""
    ends = np.column_stack([links.roads.source, links.roads.target])
    drawn = np.concatenate([cut, *(route for route, _ in routes.values())])
    places = links.places
    if places is None or np.isnan(places[ends[drawn]]).all():
        places = _schematic(ends[drawn], links.roads.junctions)
    segments = places[ends]  # [L, 2 ends, 2]
    shown = segments[drawn].reshape(-1, 2) if len(drawn) else np.zeros((1, 2))
    low = np.nanmin(shown, axis=0)
    high = np.nanmax(shown, axis=0)
    middle = (low + high) / 2
    reach = 0.55 * (high - low).max() or 1.0
    near = (np.abs(segments - middle) <= reach).all(axis=2).any(axis=1)

    figure.suptitle(f"Trip {label(title, 60)}")
    colour = colours(list(routes))
    for axes, (name, (route, caption)) in zip(figure.subplots(1, len(routes)), routes.items(), strict=True):
        axes.add_collection(LineCollection(list(segments[near][:MOST_LINKS]), colors="#e4e4e4", lw=0.6))
        axes.add_collection(LineCollection(list(segments[cut]), colors="#b0b0b0", lw=0.9))
        axes.add_collection(LineCollection(list(segments[route]), colors=colour[name], lw=2.6))
        if len(route):
            axes.scatter(*segments[route[0], 0], marker="o", color="black", zorder=3)
            axes.scatter(*segments[route[-1], 1], marker="*", s=120, color="black", zorder=3)
        axes.set_title(f"{name}: {caption}", color=colour[name])
        axes.set(xlim=middle[0] + [-reach, reach], ylim=middle[1] + [-reach, reach], aspect="equal")
        axes.set_axis_off()


def _schematic(ends: np.ndarray, junctions: int) -> np.ndarray:
    """[J, 2] places for the junctions of these links [*, 2], and NaN for the others, by classical scaling of hops."""
    shown, local = np.unique(ends, return_inverse=True)
    local = local.reshape(-1, 2)
    places = np.full((junctions, 2), np.nan)
    if len(shown) < 2:
        return places
    pivots = np.linspace(0, len(shown) - 1, PIVOTS).astype(int)
    hops = np.full((len(shown), PIVOTS), float(len(shown)))
    hops[pivots, np.arange(PIVOTS)] = 0
    before = np.zeros_like(hops)
    while not np.array_equal(before, hops):
        before = hops.copy()
        np.minimum.at(hops, local.ravel(), hops[local[:, ::-1].ravel()] + 1)
    squares = hops**2 - (hops**2).mean(axis=0)
    axes, sizes, _ = np.linalg.svd(squares - squares.mean(axis=1, keepdims=True), full_matrices=False)
    places[shown] = axes[:, :2] * np.sqrt(sizes[:2])
    return places
