"""Putting the states of one step into bins, so that their number stays bounded."""

from typing import NamedTuple

import numpy as np

from dagplan.core.jit import kernel
from dagplan.problems.simulator import State

PRECISION = 2.0**-36  # values that differ by less than this share of their field's size are rounding errors
COARSER = 0.8  # the share of a field's bins that is kept when there are still too many states


class Bins(NamedTuple):
    """What became of N states."""

    node: np.ndarray  # [N] each one's bin; bins are counted through the episodes in order
    member: np.ndarray  # [bins] the state that stands for each


class Merger:
    """Merges step after step of E episodes.

    States stay apart if they differ in a field with no stated width, or fall in different bins of one that has. Where
    that leaves an episode more than `most_exact` states, each field's range is cut into equal bins, as many as leave
    at most `most`. So no width has to be tuned to a problem's units.

    Args:
        widths: The stated ones, by field.
        seeds: [E] They shift the bins anew at each step.
    """

    def __init__(self, widths: dict[str, float], seeds: np.ndarray, most: int, most_exact: int) -> None:
        self.widths = widths
        self.seeds = seeds
        self.most = most
        self.most_exact = most_exact
        self.cuts = np.full(len(seeds), np.inf)  # bins across a field's range, at the latest step
        self.merged = np.zeros(len(seeds), dtype=bool)  # whether states that differ have shared a bin

    def __call__(self, state: State, episode: np.ndarray, step: int, merit: np.ndarray | None = None) -> Bins:
        """Each bin keeps its member of highest `merit` [N], or else one at random. `episode` [N] is sorted."""
        binned = [name for name in state if self.widths.get(name) != np.inf]
        values = np.empty((len(binned), len(episode)))
        for field, name in enumerate(binned):
            values[field] = state[name]
        widths = np.array([self.widths.get(name, 0.0) for name in binned], dtype=np.float64)
        ptr = np.searchsorted(episode, np.arange(len(self.seeds) + 1))
        node, count = _bin(values, widths, ptr, self.seeds, step, self.cuts, self.most, self.most_exact)
        if merit is None:
            return Bins(node, _best_members(node, count, _lots(ptr, self.seeds, step)))
        bins = Bins(node, _best_members(node, count, merit))
        if not self.merged.all():
            self._note_merges(state, episode, bins)
        return bins

    def _note_merges(self, state: State, episode: np.ndarray, bins: Bins) -> None:
        stand_in = bins.member[bins.node]
        for values in state.values():
            values = values.astype(np.float64)
            differs = np.abs(values - values[stand_in]) > 4 * PRECISION * np.abs(values).max()
            self.merged[episode[differs]] = True


@kernel
def _mix(key: np.uint64, value: int) -> np.uint64:
    """SplitMix64's finaliser: a hash of `value`, carried on from `key`."""
    z = key + np.uint64(value) + np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@kernel
def _lots(ptr: np.ndarray, seeds: np.ndarray, step: int) -> np.ndarray:
    """[N] uniform numbers, which do not depend on what other episodes are in the batch."""
    lots = np.empty(ptr[-1])
    for episode in range(len(seeds)):
        key = _mix(seeds[episode], step)
        for i in range(ptr[episode], ptr[episode + 1]):
            lots[i] = _mix(key, i - ptr[episode]) / 2.0**64
    return lots


@kernel
def _best_members(node: np.ndarray, count: int, merit: np.ndarray) -> np.ndarray:
    member = np.full(count, -1)
    for i in range(len(node)):
        if member[node[i]] < 0 or merit[i] > merit[member[node[i]]]:
            member[node[i]] = i
    return member


@kernel
def _bin(
    values: np.ndarray,
    stated: np.ndarray,
    ptr: np.ndarray,
    seeds: np.ndarray,
    step: int,
    cuts: np.ndarray,
    most: int,
    most_exact: int,
) -> tuple[np.ndarray, int]:
    """[N] the bin of each column of `values` [fields, N], and the number of bins. `cuts` is updated."""
    node = np.empty(values.shape[1], dtype=np.int64)
    total = 0
    for episode in range(len(seeds)):
        own = values[:, ptr[episode] : ptr[episode + 1]]
        if not own.shape[1]:
            continue
        numbers = node[ptr[episode] : ptr[episode + 1]]
        key = _mix(~seeds[episode], step)
        room = most_exact if cuts[episode] == np.inf else most
        count = _number(_keys(own, stated, np.inf, key), room, numbers)
        tried = min(cuts[episode] / COARSER, most - 1.0)
        while count > room:
            room = most
            cuts[episode] = tried
            count = _number(_keys(own, stated, tried, key), room, numbers)
            tried *= COARSER
        numbers += total
        total += count
    return node, total


@kernel
def _keys(values: np.ndarray, stated: np.ndarray, cuts: float, key: np.uint64) -> np.ndarray:
    """[N] a 64-bit hash of each state's bins, with at most about `cuts` bins across each field."""
    keys = np.zeros(values.shape[1], dtype=np.uint64)
    for field in range(len(values)):
        low = values[field].min()
        high = values[field].max()
        width = max(stated[field], (high - low) / cuts, PRECISION * max(abs(low), abs(high)))
        if high > low:
            shift = 0.01 + 0.98 * _mix(key, field) / 2.0**64
            for i in range(len(keys)):
                keys[i] = _mix(keys[i], int((values[field, i] - low) / width + shift))
    return keys


@kernel
def _number(keys: np.ndarray, room: int, numbers: np.ndarray) -> int:
    """Number the distinct keys as they come, and count them. It gives up at one more than `room`."""
    size = 4
    while size < 2 * min(room + 1, len(keys)):
        size *= 2
    first = np.full(size, -1)  # an open-addressed table of each key's first position
    count = 0
    for i in range(len(keys)):
        slot = np.int64(keys[i] & np.uint64(size - 1))
        while first[slot] >= 0 and keys[first[slot]] != keys[i]:
            slot = (slot + 1) & (size - 1)
        if first[slot] >= 0:
            numbers[i] = numbers[first[slot]]
            continue
        first[slot] = i
        numbers[i] = count
        count += 1
        if count > room:
            break
    return count
