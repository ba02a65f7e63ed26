"""Numbering texts in order of first appearance, a batch at a time.

Arrow's dictionary encoding cannot be continued across batches or kept apart by graph, and it waits for memory at
each text of a large graph.
"""

import numpy as np
import pyarrow as pa

from dagplan.core.jit import fused_part, kernel
from dagplan.tables.text import text_array, text_buffers
from dagplan.tables.words import WORD, word_at

_BLOCK = 1 << 16
_CACHED_SLOTS = 1 << 19  # A larger table does not stay in the processor's caches.
_FETCHED = 512  # texts whose labels are brought into the cache together
_MIX = np.uint64(0x9E3779B97F4A7C15)
_HASHED = np.uint64(0xFF << 56)  # marks the key of a text too long to be its own key


class Labels:
    """Distinct (scope, text) pairs. The same text in another scope, such as another graph, is another label."""

    def __init__(self) -> None:
        self._count = 0
        self._slots = np.zeros((2, 2), dtype=np.uint64)  # open addressing: the key, then scope << 32 | number + 1
        self._offsets = np.zeros(1, dtype=np.int64)
        self._bytes = np.zeros(0, dtype=np.uint8)

    def __len__(self) -> int:
        return self._count

    @property
    def texts(self) -> pa.Array:
        return text_array(self._offsets[: self._count + 1], self._bytes)

    def number(self, texts: pa.Array | pa.ChunkedArray, scope: np.ndarray | None = None, *, add: bool) -> np.ndarray:
        """[len(texts)] int32. `texts` is large_string with no nulls. An unknown label is added, or else gets -1."""
        numbers = np.empty(len(texts), dtype=np.int32)
        if scope is None:
            scope = np.zeros(len(texts), dtype=np.int32)
        scope = np.require(scope, np.int32, ["C", "W"])
        chunks = texts.chunks if isinstance(texts, pa.ChunkedArray) else [texts]
        done = 0
        for chunk in chunks:
            for first in range(0, len(chunk), _BLOCK):
                block = chunk.slice(first, _BLOCK)
                rows = slice(done, done + len(block))
                self._number_block(block, scope[rows], add, numbers[rows])
                done += len(block)
        return numbers

    def _number_block(self, texts: pa.Array, scope: np.ndarray, add: bool, numbers: np.ndarray) -> None:
        offsets, data = text_buffers(texts)
        if add:
            self._reserve(len(offsets), len(data))
        self._count = _number(offsets, data, scope, self._slots, self._offsets, self._bytes, self._count, add, numbers)

    def _reserve(self, more_labels: int, more_bytes: int) -> None:
        size = self._offsets[self._count] + more_bytes
        if size > len(self._bytes):
            self._bytes = np.pad(self._bytes, (0, size))
        needed = 2 * (self._count + more_labels)  # The table stays at most half full.
        if needed > len(self._slots):
            slots = np.zeros((1 << needed.bit_length(), 2), dtype=np.uint64)
            _rehash(self._slots, slots)
            self._slots = slots
            self._offsets = np.pad(self._offsets, (0, len(slots) // 2 + 1 - len(self._offsets)))


@kernel
def _home(key: np.uint64, scope: np.uint64) -> np.uint64:
    mixed = (key + scope * _MIX) * _MIX
    return ((mixed ^ (mixed >> np.uint64(32))) * _MIX) >> np.uint64(24)


@kernel
def _rehash(old: np.ndarray, slots: np.ndarray) -> None:
    mask = np.uint64(len(slots) - 1)
    for i in range(len(old)):
        if old[i, 1]:
            at = _home(old[i, 0], old[i, 1] >> np.uint64(32)) & mask
            while slots[at, 1]:
                at = (at + np.uint64(1)) & mask
            slots[at, 0] = old[i, 0]
            slots[at, 1] = old[i, 1]


@fused_part
def _key(data: np.ndarray, first: int, size: int) -> np.uint64:
    """A text of under 8 bytes is its own key, and a longer one is hashed."""
    key = np.uint64(size)
    if size < WORD:
        for at in range(np.uint64(first), np.uint64(first + size)):
            key = key << np.uint64(8) | np.uint64(data[at])
        return key
    for at in range(first, first + size - WORD, WORD):
        key = (key ^ word_at(data, at)) * _MIX
        key ^= key >> np.uint64(32)
    return (key ^ word_at(data, first + size - WORD)) * _MIX >> np.uint64(8) | _HASHED


@fused_part
def _same(data: np.ndarray, first: int, others: np.ndarray, other: int, size: int) -> bool:
    """Whether two texts of this size, which is at least a word, are equal."""
    same = word_at(data, first + size - WORD) == word_at(others, other + size - WORD)
    for done in range(0, size - WORD, WORD):
        same &= word_at(data, first + done) == word_at(others, other + done)
    return same


@fused_part
def _probe(slots: np.ndarray, key: np.uint64, scope: np.uint64, at: np.uint64) -> tuple[np.uint64, int]:
    """The first slot from `at` that has this key and scope, with its number, or else the first empty one, with -1."""
    mask = np.uint64(len(slots) - 1)
    at &= mask
    while slots[at, 1] and not (slots[at, 0] == key and slots[at, 1] >> np.uint64(32) == scope):
        at = (at + np.uint64(1)) & mask
    return at, np.int64(slots[at, 1] & np.uint64(0xFFFFFFFF)) - 1  # type: ignore[return-value]


@kernel
def _fetch(
    keys: np.ndarray,
    scopes: np.ndarray,
    slots: np.ndarray,
    known_offsets: np.ndarray,
    known: np.ndarray,
    out: np.ndarray,
) -> None:
    """Bring into the cache what finding these keys will read. `out` is written only so that the reads are made.

    Each loop reads what the one before has located, with nothing to wait for, so its cache misses overlap.
    """
    mask = np.uint64(len(slots) - 1)
    for i in range(len(keys)):
        out[i] = slots[_home(keys[i], np.uint64(scopes[i])) & mask, 1] != 0
    for i in range(len(keys)):
        scope = np.uint64(scopes[i])
        _, number = _probe(slots, keys[i], scope, _home(keys[i], scope))
        out[i] = number if keys[i] >= _HASHED else -1
    for i in range(len(keys)):
        if out[i] >= 0:
            out[i] = known[known_offsets[out[i]]] & known[known_offsets[out[i] + 1] - 1]


@kernel
def _number(
    offsets: np.ndarray,
    data: np.ndarray,
    scopes: np.ndarray,
    slots: np.ndarray,
    known_offsets: np.ndarray,
    known: np.ndarray,
    count: int,
    add: bool,
    numbers: np.ndarray,
) -> int:
    keys = np.empty(len(numbers), dtype=np.uint64)
    for i in range(len(keys)):
        keys[i] = _key(data, offsets[i], offsets[i + 1] - offsets[i])

    for i in range(len(keys)):
        if len(slots) > _CACHED_SLOTS and i % _FETCHED == 0:
            ahead = slice(i, i + _FETCHED)
            _fetch(keys[ahead], scopes[ahead], slots, known_offsets, known, numbers[ahead])
        key = keys[i]
        scope = np.uint64(scopes[i])
        size = offsets[i + 1] - offsets[i]
        at, number = _probe(slots, key, scope, _home(key, scope))
        while number >= 0 and size >= WORD:
            first = known_offsets[number]
            if known_offsets[number + 1] - first == size and _same(data, offsets[i], known, first, size):
                break
            at, number = _probe(slots, key, scope, at + np.uint64(1))
        if number < 0 and add:
            number = count
            first = known_offsets[number]
            count += 1
            slots[at, 0] = key
            slots[at, 1] = scope << np.uint64(32) | np.uint64(count)
            known_offsets[count] = first + size
            for j in range(size):
                known[first + j] = data[offsets[i] + j]
        numbers[i] = number
    return count
