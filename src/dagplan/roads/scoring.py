"""Scoring routes: each is driven with the clock running, beside the best on the whole network."""

from collections.abc import Mapping

import numpy as np

from dagplan.core.jit import kernel
from dagplan.core.packed import Packed
from dagplan.core.recurrences import Topology
from dagplan.evaluation.partial import Measures
from dagplan.roads.memory import Habits
from dagplan.roads.network import Feed, Journeys, Routes, paid_at
from dagplan.roads.optimum import best_routes
from dagplan.roads.search import Rule, drive, shortest_routes
from dagplan.roads.usual import slot_of


def simple_routes(habits: Habits, trips: np.ndarray, live: bool) -> dict[str, Routes]:
    """The rules that learn nothing. Each is Dijkstra's search on the whole network."""
    city = habits.city
    roads = city.links.roads
    feed = city.readings.feed
    journeys = city.trips.journeys.take(trips)
    local = city.readings.zone.local(journeys.departure)
    usual = [habits[source].cost[slot_of(time)] for source, time in zip(habits.source[trips], local, strict=True)]
    routes = {}
    free = city.links.free_seconds.astype(np.float32)
    if not np.isnan(free).any():
        routes["free_flow"] = shortest_routes(roads, feed, Rule.GIVEN, [free] * len(trips), journeys)
    routes["usual"] = shortest_routes(roads, feed, Rule.GIVEN, usual, journeys)
    if live:
        routes["latest"] = shortest_routes(roads, feed, Rule.LATEST, usual, journeys)
    return routes


def score_routes(
    habits: Habits, trips: np.ndarray, graphs: Packed, routes: Mapping[str, Routes]
) -> tuple[Measures, Routes]:
    """Each policy's "reward" [G] in the user's unit, and the optimum's; and the optimum's routes.

    A trip is not scored, and has NaN for every policy, if one of them takes a link that has no reading at all.
    """
    city = habits.city
    feed = city.readings.feed
    journeys = city.trips.journeys.take(trips)
    best, proven = best_routes(city.links.roads, city.readings, journeys)
    costs = {name: route_costs(feed, taken, journeys) for name, taken in {**routes, "optimum": best}.items()}
    costs["optimum"] = np.min(list(costs.values()), axis=0)  # A search that stopped at its limit can be beaten.

    in_cut = _best_in_cut(graphs.topology, graphs.edge_row, feed, journeys.departure)
    in_cut = np.minimum(in_cut, costs["model"])
    in_cut = np.where(_holds(graphs.topology, graphs.edge_row, best), costs["optimum"], in_cut)

    unscored = np.isnan(costs["optimum"])
    scale = city.readings.scale
    measures = {name: {"reward": np.where(unscored, np.nan, -scale * cost)} for name, cost in costs.items()}
    measures["optimum"] |= {"cut": np.where(unscored, np.nan, -scale * in_cut), "proven": proven}
    return measures, best


def route_costs(feed: Feed, routes: Routes, journeys: Journeys) -> np.ndarray:
    """[T] in the feed's unit."""
    paid, _ = drive(feed, routes, journeys.departure)
    return np.bincount(routes.trip, paid, minlength=len(journeys.departure)).astype(np.float64)


@kernel
def _holds(topology: Topology, links: np.ndarray, routes: Routes) -> np.ndarray:
    """[G] whether each DAG, whose edges are `links` [E], holds its trip's route."""
    offsets, target, roots = topology
    held = np.ones(len(roots), dtype=np.bool_)
    for trip, node in enumerate(roots):
        for link in routes.links[routes.ptr[trip] : routes.ptr[trip + 1]]:
            edge = offsets[node]
            while edge < offsets[node + 1] and links[edge] != link:
                edge += 1
            if edge == offsets[node + 1]:
                held[trip] = False
                break
            node = target[edge]
    return held


@kernel
def _best_in_cut(topology: Topology, links: np.ndarray, feed: Feed, departures: np.ndarray) -> np.ndarray:
    """[G] the cost of driving each DAG by the cheapest way to every node. Like Dijkstra's, it may miss a better."""
    offsets, target, roots = topology
    cost = np.full(len(offsets) - 1, np.inf)
    seconds = np.zeros(len(cost))
    totals = np.empty(len(roots))
    for trip, node in enumerate(roots):
        cost[node] = 0.0
        while offsets[node] < offsets[node + 1]:  # Only the destination, which comes last, has no edge.
            for edge in range(offsets[node], offsets[node + 1]):
                reading = paid_at(feed.ptr, feed.time, links[edge], departures[trip] + seconds[node])
                if reading >= 0 and cost[node] + feed.cost[reading] < cost[target[edge]]:
                    cost[target[edge]] = cost[node] + feed.cost[reading]
                    seconds[target[edge]] = seconds[node] + feed.seconds[reading]
            node += 1
        totals[trip] = cost[node]
    return totals
