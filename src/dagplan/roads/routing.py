"""Generated road trips: usual travel times are known, live ones are seen nearby, and the real ones come later."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dagplan.core.build import RawGraphs, pack
from dagplan.core.errors import check_range
from dagplan.core.jit import kernel
from dagplan.core.packed import Packed
from dagplan.core.schema import Schema, numeric
from dagplan.core.view import Horizon, View
from dagplan.tasks.base import Task

SCHEMA = Schema(edge=numeric("length_km", "usual_minutes", "live_minutes"), sense="cost")
LINKS = 4  # roads out of a junction, at most, besides the one that keeps the next junction reachable
WINDOW = 16  # how many junctions further along the trip a road may lead


@dataclass(frozen=True, kw_only=True)
class Routing(Task):
    """Road-like DAGs of varied size, shape and scale, from empty to jammed, with congestion correlated in space.

    Args:
        horizon: How many edges ahead live travel times are visible.
        min_nodes: Junctions in the smallest trip.
        max_nodes: Junctions in the largest trip.
    """

    horizon: Horizon = 2
    min_nodes: int = 12
    max_nodes: int = 60

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(2, 100_000, min_nodes=self.min_nodes)
        check_range(self.min_nodes, 100_000, max_nodes=self.max_nodes)

    @property
    def view(self) -> View:
        return View(self.horizon, ("length_km", "usual_minutes"))

    def generate(self, generators: Sequence[np.random.Generator]) -> Packed:
        nodes = [int(rng.integers(self.min_nodes, self.max_nodes + 1)) for rng in generators]
        trips = [_trip(rng, size) for rng, size in zip(generators, nodes, strict=True)]
        links = np.concatenate(trips)
        source, target = links[:, :2].T.astype(np.int32)
        edges = [len(trip) for trip in trips]
        return pack(RawGraphs(nodes, edges, source, target, SCHEMA, -links[:, 5], edge_features=links[:, 2:5]))


@kernel
def _field(rng: np.random.Generator, x: np.ndarray, y: np.ndarray, reach: float) -> np.ndarray:
    """A smooth random function of place with unit variance, which changes over about `reach`."""
    values = np.zeros(len(x))
    for _ in range(6):
        along = rng.normal() / reach
        across = rng.normal() / reach
        phase = 2 * np.pi * rng.random()
        for i in range(len(x)):
            values[i] += np.cos(along * x[i] + across * y[i] + phase) / np.sqrt(3.0)
    return values


@kernel
def _junctions(rng: np.random.Generator, nodes: int, breadth: float) -> tuple[np.ndarray, np.ndarray]:
    """[N] x and y, from west to east in a band of this breadth. The trip starts and ends in the band's middle."""
    x = np.zeros(nodes)
    y = np.zeros(nodes)
    for u in range(1, nodes):
        x[u] = x[u - 1] + (0.1 + 1.8 * rng.random()) / breadth
        y[u] = breadth * (rng.random() - 0.5)
    y[-1] = 0.0
    return x, y


@kernel
def _trip(rng: np.random.Generator, nodes: int) -> np.ndarray:
    """[E, 6] source, target, length, usual minutes, live minutes and real minutes."""
    breadth = 1.5 + 2.5 * rng.random()  # in junction spacings, which are the unit of place
    spacing_km = 0.3 * 6 ** rng.random()
    limit_kmh = 50.0 + 60.0 * rng.random()
    noise = 0.5 * rng.random()  # of a live reading
    wobble = 0.02 + 0.2 * rng.random()  # of a road's length and speed
    x, y = _junctions(rng, nodes, breadth)
    # Congestion is the log of the delay over the time on a free road.
    habit = _field(rng, x, y, 2.0)
    today = _field(rng, x, y, 1.0)
    change = _field(rng, x, y, 1.0)
    rush = 3.0 * rng.random() - 2.5

    links = np.empty((nodes * (LINKS + 1), 6))
    entered = np.zeros(nodes, dtype=np.bool_)
    count = 0
    for u in range(nodes - 1):
        distances = np.empty(min(WINDOW, nodes - 1 - u))  # to the junctions ahead; infinite once a road leads there
        for i in range(len(distances)):
            distances[i] = np.hypot(x[u + 1 + i] - x[u], y[u + 1 + i] - y[u])
        for link in range(LINKS + 1):
            if link < LINKS:
                i = int(distances.argmin())
            elif not entered[u + 1]:
                i = 0
            else:
                continue
            if distances[i] == np.inf:
                continue
            if 1 < link < LINKS and rng.random() < 0.2:  # Some junctions have fewer roads.
                continue
            v = u + 1 + i
            length = spacing_km * distances[i] * (1.0 + wobble * rng.random())
            distances[i] = np.inf
            entered[v] = True

            free = length * 60.0 / (limit_kmh * (1.0 + wobble * rng.random()))
            usual = rush + 0.25 * (habit[u] + habit[v])
            jam = usual + 0.55 * (today[u] + today[v])
            # Jams ease towards the usual, and one link's reading is noisy, so its neighbours' readings help.
            later = 0.8 * jam + 0.2 * usual + 0.12 * (change[u] + change[v])
            links[count, 0] = u
            links[count, 1] = v
            links[count, 2] = length
            links[count, 3] = free * (1.0 + np.exp(usual))
            links[count, 4] = free * (1.0 + np.exp(jam + noise * rng.normal()))
            links[count, 5] = free * (1.0 + np.exp(later + 0.1 * rng.normal()))
            count += 1
    return links[:count]
