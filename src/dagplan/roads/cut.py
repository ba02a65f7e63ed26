"""Cutting a trip's DAG out of the network, by usual costs alone.

The junctions that lie on a tolerable route are ranked by how far along the trip they are. A link that leads further
along stays within one copy of them, and a link that steps back leads into the next copy. So the DAG holds every
route among those junctions with at most `detours` steps back.
"""

import heapq
from typing import NamedTuple

import numpy as np

from dagplan.core.jit import kernel
from dagplan.roads.network import Feed, Roads
from dagplan.roads.search import Rule, Tree, search


class Limits(NamedTuple):
    stretch: float  # a link is kept if the best route by way of it usually costs at most this many times the best
    detours: int  # the most steps back
    max_links: int  # that enter the kept junctions, though those of the usual route are always kept


class Cut(NamedTuple):
    """One trip's DAG. Node 0 is the origin, the last node is the destination, and every edge leads to a later node."""

    junction: np.ndarray  # [N]
    source: np.ndarray  # [E] nodes
    target: np.ndarray  # [E]
    link: np.ndarray  # [E]
    ahead: np.ndarray  # [E] the usual seconds from the departure to the start of the link


class Cutter:
    """Cuts any number of trips, each in a time that goes with the junctions within its reach."""

    def __init__(self, roads: Roads, feed: Feed, limits: Limits) -> None:
        self.roads = roads
        self.feed = feed
        self.limits = limits
        self.forward = Tree.of(roads)
        self.backward = Tree.of(roads)
        self.stamp = 0

    def __call__(self, costs: np.ndarray, seconds: np.ndarray, origin: int, goal: int) -> Cut:
        """`costs` and `seconds` [L] are the usual ones, and some route must lead from `origin` to `goal`."""
        self.stamp += 1
        forward = self.forward
        backward = self.backward
        search(self.roads, self.feed, Rule.GIVEN, costs, seconds, origin, goal, 0.0, forward, self.stamp)
        most = self.limits.stretch * forward.cost[goal] * (1 + 1e-6)
        count, links = _corridor(
            self.roads, costs, origin, goal, most, self.limits.max_links, forward, backward, self.stamp
        )
        junctions = backward.spare[:count]

        # By the cost to go alone, every way around a jam would begin with a step back.
        along = 0.5 * forward.cost[junctions] - backward.cost[junctions]
        along[junctions == origin] = -np.inf
        along[junctions == goal] = np.inf
        junctions = junctions[along.argsort(kind="stable")]
        backward.spare[junctions] = np.arange(count)

        copies = self.limits.detours + 1
        edges = np.empty((3, copies * links), dtype=np.int32)
        count = _link_copies(self.roads, costs, junctions, copies, most, forward, backward, self.stamp, edges)
        source, target, link = edges[:, :count]
        junction = np.concatenate([junctions[:-1]] * copies + [junctions[-1:]])
        return Cut(junction, source, target, link, forward.seconds[junction[source]])


@kernel
def _link_copies(
    roads: Roads,
    costs: np.ndarray,
    junctions: np.ndarray,
    copies: int,
    most: float,
    forward: Tree,
    backward: Tree,
    stamp: int,
    edges: np.ndarray,
) -> int:
    """Fill `edges` [3, *] with sources, targets and links, and return their count. `junctions` are in rank order."""
    rank = backward.spare
    size = len(junctions) - 1  # of a copy; all the copies share the destination
    reached = np.zeros(copies * size + 1, dtype=np.bool_)
    reached[0] = True
    count = 0
    for node in range(copies * size):
        if not reached[node]:
            continue
        u = junctions[node % size]
        for position in range(roads.out_ptr[u], roads.out_ptr[u + 1]):
            link = roads.out_links[position]
            v = roads.target[link]
            if backward.mark[v] != -stamp or rank[v] == 0 or v == u:
                continue
            copy = node // size + (rank[v] < rank[u])
            if copy == copies or forward.cost[u] + costs[link] + backward.cost[v] > most:
                continue
            target = copies * size if rank[v] == size else copy * size + rank[v]
            reached[target] = True
            edges[0, count] = node
            edges[1, count] = target
            edges[2, count] = link
            count += 1
    return count


@kernel
def _corridor(
    roads: Roads,
    costs: np.ndarray,
    origin: int,
    goal: int,
    most: float,
    max_links: int,
    forward: Tree,
    backward: Tree,
    stamp: int,
) -> tuple[int, int]:
    """Find the junctions on routes that cost up to `most`, best first, by an A* search back from the goal.

    It fills `backward`, lists them in its spare array, and returns how many there are and how many links enter them.
    Those that `forward` did not settle are entered in it as being as far as the goal, which is the least they can be.
    """
    backward.mark[goal] = stamp
    backward.cost[goal] = 0.0
    waiting = [(0.0, np.int32(goal))]
    count = 0
    links = 0
    while waiting:
        _, v = heapq.heappop(waiting)
        if backward.mark[v] == -stamp:
            continue
        entering = roads.in_ptr[v + 1] - roads.in_ptr[v]
        if links + entering > max_links and backward.mark[origin] == -stamp:
            break
        links += entering
        backward.mark[v] = -stamp
        backward.spare[count] = v
        count += 1
        for link in roads.in_links[roads.in_ptr[v] : roads.in_ptr[v + 1]]:
            u = roads.source[link]
            to_go = backward.cost[v] + costs[link]
            if backward.mark[u] == -stamp or (backward.mark[u] == stamp and to_go >= backward.cost[u]):
                continue
            if forward.mark[u] != -stamp:
                forward.cost[u] = forward.cost[goal]
                forward.seconds[u] = forward.seconds[goal]
            if forward.cost[u] + to_go <= most:
                backward.mark[u] = stamp
                backward.cost[u] = to_go
                # Among equally good junctions the one nearer the origin goes first, or ties would fill a whole grid.
                heapq.heappush(waiting, (forward.cost[u] * (1 + 1e-9) + to_go, u))
    return count, links
