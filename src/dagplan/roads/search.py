"""Dijkstra's search over the whole network, and driving a route with the clock running."""

import heapq
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from dagplan.core.jit import kernel
from dagplan.roads.network import TIMELY, Feed, Journeys, Roads, Routes, first_from, paid_at

NOWHERE = -1


class Rule(IntEnum):
    """What a search takes a link to cost."""

    GIVEN = 0  # a number for each link
    LATEST = 1  # its last reading before the departure or, with none in the last hour, the given number
    PAID = 2  # the reading that is paid on getting there; a link with no reading at all is closed


class Tree(NamedTuple):
    """What a search has found of each of J junctions.

    An entry holds only where `mark` is the search's own stamp. So one tree serves many searches without being
    cleared, and a search takes time for the junctions that it reaches and none for the others.
    """

    mark: np.ndarray  # [J] the stamp once reached, and minus the stamp once settled
    cost: np.ndarray  # [J] from the start
    seconds: np.ndarray  # [J] from the start
    via: np.ndarray  # [J] the link that leads here
    spare: np.ndarray  # [J] room for a number about each junction

    @staticmethod
    def of(roads: Roads) -> Tree:
        size = roads.junctions
        return Tree(*(np.zeros(size, kind) for kind in (np.int32, np.float64, np.float64, np.int32, np.int32)))


@kernel
def search(
    roads: Roads,
    feed: Feed,
    rule: Rule,
    costs: np.ndarray,
    seconds: np.ndarray,
    start: int,
    goal: int,
    departure: float,
    tree: Tree,
    stamp: int,
) -> None:
    """Grow `tree` from `start` until it has settled `goal`.

    `costs` and `seconds` [L] are the given numbers, as float32.
    """
    tree.mark[start] = stamp
    tree.cost[start] = 0.0
    tree.seconds[start] = 0.0
    tree.via[start] = NOWHERE
    waiting = [(0.0, np.int32(start))]
    while waiting:
        so_far, u = heapq.heappop(waiting)
        if tree.mark[u] == -stamp:
            continue
        tree.mark[u] = -stamp
        if u == goal:
            break
        for position in range(roads.out_ptr[u], roads.out_ptr[u + 1]):
            link = roads.out_links[position]
            v = roads.target[link]
            if tree.mark[v] == -stamp:
                continue
            cost = costs[link]
            taken = seconds[link]
            if rule == Rule.LATEST:
                reading = first_from(feed.ptr, feed.time, link, departure) - 1
                if reading >= feed.ptr[link] and departure - feed.time[reading] <= TIMELY:
                    cost = feed.cost[reading]
            elif rule == Rule.PAID:
                reading = paid_at(feed.ptr, feed.time, link, departure + tree.seconds[u])
                if reading < 0:
                    continue
                cost = feed.cost[reading]
                taken = feed.seconds[reading]
            if tree.mark[v] != stamp or so_far + cost < tree.cost[v]:
                tree.mark[v] = stamp
                tree.cost[v] = so_far + cost
                tree.seconds[v] = tree.seconds[u] + taken
                tree.via[v] = link
                heapq.heappush(waiting, (so_far + cost, v))


@kernel
def route_to(roads: Roads, tree: Tree, goal: int, stamp: int) -> np.ndarray:
    """The links from the tree's start to `goal`; none if the search did not get there."""
    links = []
    while tree.mark[goal] == -stamp and tree.via[goal] != NOWHERE:
        links.append(tree.via[goal])
        goal = roads.source[tree.via[goal]]
    return np.array(links[::-1], dtype=np.int32)


def shortest_routes(roads: Roads, feed: Feed, rule: Rule, costs: Sequence[np.ndarray], journeys: Journeys) -> Routes:
    """Dijkstra's route for each trip, given its `costs` [L]. A trip that has none gets no links."""
    tree = Tree.of(roads)
    routes = []
    for (stamp, origin, goal, departure), given in zip(journeys.each(), costs, strict=True):
        search(roads, feed, rule, given, given, origin, goal, departure, tree, stamp)
        routes.append(route_to(roads, tree, goal, stamp))
    return joined(routes)


def joined(routes: list[np.ndarray]) -> Routes:
    return Routes(np.cumsum([0, *map(len, routes)]), np.concatenate([np.zeros(0, np.int32), *routes]))


@kernel
def drive(feed: Feed, routes: Routes, departures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What each of `routes.links` costs with the clock running, and the seconds from getting there to that reading.

    Both are NaN from the first link that has no reading at all.
    """
    paid = np.full(len(routes.links), np.nan)
    delay = np.full(len(routes.links), np.nan)
    for trip, departure in enumerate(departures):
        seconds = 0.0
        for step in range(routes.ptr[trip], routes.ptr[trip + 1]):
            reading = paid_at(feed.ptr, feed.time, routes.links[step], departure + seconds)
            if reading < 0:
                break
            paid[step] = feed.cost[reading]
            delay[step] = feed.time[reading] - (departure + seconds)
            seconds += feed.seconds[reading]
    return paid, delay


@kernel
def reachable(roads: Roads, start: int, most: int) -> np.ndarray:
    """Up to `most` junctions that `start` leads to, itself first and then by the number of links on the way."""
    found = [np.int32(start)]
    seen = {np.int32(start)}
    done = 0
    while done < len(found) < most:
        u = found[done]
        done += 1
        for link in roads.out_links[roads.out_ptr[u] : roads.out_ptr[u + 1]]:
            if roads.target[link] not in seen:
                seen.add(roads.target[link])
                found.append(roads.target[link])
    return np.array(found[:most])
