"""The best route in hindsight, with the clock running.

Dijkstra's search is not enough. A link's cost jumps from one reading to the next, so a trip that gets there later
may leave sooner. Its route is therefore only the first candidate. A bound on what is still to pay is then worked
out backwards from the destination, and every route that the bound leaves open is tried. No route waits, or passes a
junction twice.
"""

import heapq

import numpy as np

from dagplan.core.jit import kernel
from dagplan.roads.network import Feed, Journeys, Readings, Roads, Routes, paid_at
from dagplan.roads.search import Rule, Tree, joined, route_to, search

MOST_STEPS = 200_000  # links tried for one trip; past this the best route found so far stands, unproven
SLOWEST = 3.0  # where the cost is not the time, routes are tried that take up to this many times the candidate's


def best_routes(roads: Roads, readings: Readings, journeys: Journeys) -> tuple[Routes, np.ndarray]:
    """The routes, and [T] whether each is proven best. A trip gets none if every route has a link with no reading."""
    forward = Tree.of(roads)
    backward = Tree.of(roads)
    unused = np.zeros(len(roads.source), np.float32)
    feed = readings.feed
    routes = []
    proven = np.ones(len(journeys.origin), dtype=bool)
    for stamp, origin, goal, departure in journeys.each():
        search(roads, feed, Rule.PAID, unused, unused, origin, goal, departure, forward, stamp)
        route = route_to(roads, forward, goal, stamp)
        if len(route):
            cost = forward.cost[goal]
            seconds = forward.seconds[goal] * (1.0 if readings.timed else SLOWEST)
            _bound(roads, feed, readings.timed, goal, departure, seconds, cost, backward, stamp)
            route, proven[stamp - 1] = _try_routes(roads, feed, route, cost, departure, backward, stamp)
        routes.append(route)
    return joined(routes), proven


@kernel
def _bound(
    roads: Roads,
    feed: Feed,
    timed: bool,
    goal: int,
    departure: float,
    seconds: float,
    cost: float,
    tree: Tree,
    stamp: int,
) -> None:
    """Set `tree.cost` so that a trip that has paid more than `cost - tree.cost[u]` at u cannot beat `cost`."""
    tree.mark[goal] = stamp
    tree.cost[goal] = 0.0
    waiting = [(0.0, np.int32(goal))]
    while waiting:
        to_pay, v = heapq.heappop(waiting)
        if tree.mark[v] == -stamp:
            continue
        tree.mark[v] = -stamp
        for link in roads.in_links[roads.in_ptr[v] : roads.in_ptr[v + 1]]:
            u = roads.source[link]
            if tree.mark[u] == -stamp or feed.ptr[link] == feed.ptr[link + 1]:
                continue
            least = np.inf
            opens = -np.inf  # A reading is paid by those who come after the one before it.
            for reading in range(paid_at(feed.ptr, feed.time, link, departure), feed.ptr[link + 1]):
                closes = feed.time[reading] - departure
                if reading == feed.ptr[link + 1] - 1:
                    closes = np.inf
                needed = to_pay + feed.cost[reading]
                if not timed:
                    least = min(least, needed)
                elif seconds - needed > opens:
                    least = min(least, max(needed, seconds - closes))
                if closes >= seconds:
                    break
                opens = closes
            if least <= cost and (tree.mark[u] != stamp or least < tree.cost[u]):
                tree.mark[u] = stamp
                tree.cost[u] = least
                heapq.heappush(waiting, (least, u))


@kernel
def _try_routes(
    roads: Roads, feed: Feed, best: np.ndarray, cost: float, departure: float, bound: Tree, stamp: int
) -> tuple[np.ndarray, bool]:
    """Depth first. Returns the best route, and whether every open one was tried."""
    origin = roads.source[best[0]]
    goal = roads.target[best[-1]]
    to_beat = cost * (1 - 1e-9)
    # Junctions on the route in hand are taken out of the bound's tree, and put back on the way out.
    bound.mark[origin] = 0
    route = [(np.int32(-1), origin, 0.0, 0.0)]  # the link, the junction that it leads to, and the cost and time so far
    untried = [roads.out_ptr[origin]]
    for _ in range(MOST_STEPS):
        _, u, paid, seconds = route[-1]
        if untried[-1] == roads.out_ptr[u + 1]:
            bound.mark[u] = -stamp
            route.pop()
            untried.pop()
            if not route:
                return best, True
            continue
        link = roads.out_links[untried[-1]]
        untried[-1] += 1
        v = roads.target[link]
        if bound.mark[v] != -stamp:
            continue
        reading = paid_at(feed.ptr, feed.time, link, departure + seconds)
        if reading < 0:
            continue
        paid += feed.cost[reading]
        if paid >= to_beat or paid + bound.cost[v] > cost:
            continue
        if v == goal:
            best = np.array([step[0] for step in route[1:]] + [link], dtype=np.int32)
            to_beat = paid * (1 - 1e-9)
        else:
            bound.mark[v] = 0
            route.append((link, v, paid, seconds + feed.seconds[reading]))
            untried.append(roads.out_ptr[v])
    return best, False
