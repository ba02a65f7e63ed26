"""From episodes to layered DAGs: every action in every state, a step at a time."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from dagplan.problems.episodes import Episodes
from dagplan.problems.merging import Bins, Merger
from dagplan.problems.simulator import Simulator, State, take

MOST_STATES = 4096  # in one step of one episode, for the hindsight optimum; more are merged
MERGED_STATES = 512  # what is kept from then on
HINDSIGHT_NODES = 20_000_000  # in one episode, so a very long one keeps fewer states a step
HINDSIGHT_EDGES = 1_000_000  # in one step of the episodes that are searched together
FINER = 4  # the hindsight search has this many bins for each stated one
TRAINING_NODES = 6000  # in one episode


class Layer(NamedTuple):
    """One step's N nodes, sorted by episode, and their M out-edges, sorted by source."""

    state: State  # [N]
    episode: np.ndarray  # [N]
    mask: np.ndarray  # [N, A] the actions that have an edge
    source: np.ndarray  # [M]
    action: np.ndarray  # [M]
    reward: np.ndarray  # [M]
    after: State  # [M] where each edge really leads
    bins: Bins  # of `after`: the nodes of the next step


class Unrolled(NamedTuple):
    """A batch of episodes as one DAG, whose N nodes are sorted by step and then by episode. The ends are left out."""

    state: State  # [N]
    episode: np.ndarray  # [N]
    step: np.ndarray  # [N]
    mask: np.ndarray  # [N, A] the actions that have an edge; the M edges are in this order
    source: np.ndarray  # [M]
    target: np.ndarray  # [M]; N after the last step
    reward: np.ndarray  # [M]
    after: State  # [M] where each edge really leads, in the fields that were asked for


def training_states(simulator: Simulator) -> int:
    """The most states that training keeps in one step of an episode."""
    most = min(max(TRAINING_NODES // simulator.outline.steps, 32), 256)
    return 2 * most if simulator.problem.merge else most


def layers(simulator: Simulator, episodes: Episodes, merger: Merger, keep_best: bool = False) -> Iterator[Layer]:
    """A bin's node is a random member, which keeps values nearly unbiased, or the one that has earned most so far."""
    state = episodes.start
    episode = np.arange(len(episodes))
    earned = np.zeros(len(episodes))
    for step in range(episodes.longest):
        mask = simulator.allowed(state, len(episode))
        source, action = mask.nonzero()
        edge_episode = episode[source]
        after, reward = simulator.step(take(state, source), action, episodes.row(edge_episode, step))
        merit = earned[source] + reward if keep_best else None
        bins = merger(after, edge_episode, step, merit)
        yield Layer(state, episode, mask, source, action, reward, after, bins)
        state = take(after, bins.member)
        episode = edge_episode[bins.member]
        if merit is not None:
            earned = merit[bins.member]


def unroll(simulator: Simulator, episodes: Episodes, traced: tuple[str, ...] = ()) -> Unrolled:
    """The training DAG of episodes that are equally long. `traced` names the fields of `Unrolled.after`."""
    most = training_states(simulator)
    merger = Merger(dict(simulator.problem.merge or {}), episodes.seeds, most, most)
    parts = []
    first = 0
    for step, layer in enumerate(layers(simulator, episodes, merger)):
        count = len(layer.episode)
        after = {name: layer.after[name] for name in traced}
        source = layer.source + first
        first += count
        target = layer.bins.node + first
        parts.append(
            Unrolled(layer.state, layer.episode, np.full(count, step), layer.mask, source, target, layer.reward, after)
        )
    parts[-1].target.fill(first)
    return Unrolled(*(joined(column) for column in zip(*parts, strict=True)))


def joined(parts: Sequence[Any]) -> Any:
    """Arrays, or states, end to end."""
    if isinstance(parts[0], dict):
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return np.concatenate(parts)


class Hindsight(NamedTuple):
    actions: np.ndarray  # [E, T]
    exact: np.ndarray  # [E] whether no schedule does better; otherwise states were merged


def hindsight(simulator: Simulator, episodes: Episodes, most: int = MOST_STATES) -> Hindsight:
    """The best schedules that can be found with every row in view. Each really runs, merged or not."""
    most_exact = min(most, max(HINDSIGHT_NODES // episodes.longest, 32))
    together = max(1, HINDSIGHT_EDGES // (most_exact * len(simulator.actions)))
    widths = {name: width / FINER for name, width in (simulator.problem.merge or {}).items()}
    found = Hindsight(np.zeros((len(episodes), episodes.longest), dtype=np.int64), np.zeros(len(episodes), dtype=bool))
    for length in np.unique(episodes.length):
        alike = np.flatnonzero(episodes.length == length)
        for part in np.array_split(alike, -(-len(alike) // together)):
            merger = Merger(widths, np.zeros(len(part), dtype=np.uint64), min(MERGED_STATES, most_exact), most_exact)
            found.actions[part, :length] = _best_schedules(simulator, episodes.take(part), merger)
            found.exact[part] = ~merger.merged
    return found


def _best_schedules(simulator: Simulator, episodes: Episodes, merger: Merger) -> np.ndarray:
    earned = np.zeros(len(episodes))
    trail = []
    for layer in layers(simulator, episodes, merger, keep_best=True):
        kept = layer.bins.member
        parent = layer.source[kept]
        earned = earned[parent] + layer.reward[kept]
        episode = layer.episode[parent]
        trail.append((parent.astype(np.int32), layer.action[kept].astype(np.uint8)))
    best_first = np.lexsort((-earned, episode))
    node = best_first[np.searchsorted(episode, np.arange(len(episodes)))]
    actions = np.empty((len(episodes), len(trail)), dtype=np.int64)
    for step in reversed(range(len(trail))):
        parent, action = trail[step]
        actions[:, step] = action[node]
        node = parent[node]
    return actions
