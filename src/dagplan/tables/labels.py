"""Numbering texts in order of first appearance, a batch at a time.

Arrow's dictionary encoding cannot be continued across batches or kept apart by graph, and numbering ids is the
largest cost in reading a large graph.
"""

import numpy as np
import pyarrow as pa

from dagplan.core.jit import kernel
from dagplan.tables.text import text_array, text_buffers

_BLOCK = 1 << 16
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


@kernel
def _keys(offsets: np.ndarray, data: np.ndarray) -> np.ndarray:
    """A text of under 8 bytes is its own key, and a longer one is hashed."""
    keys = np.empty(len(offsets) - 1, dtype=np.uint64)
    for i in range(len(keys)):
        size = offsets[i + 1] - offsets[i]
        key = np.uint64(size)
        factor = np.uint64(256) if size < 8 else _MIX
        for j in range(np.uint64(offsets[i]), np.uint64(offsets[i + 1])):
            key = key * factor + np.uint64(data[j])
        keys[i] = key if size < 8 else key | _HASHED
    return keys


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
    # Keys come first, in a loop of their own, so that the processor can overlap the cache misses of the second.
    keys = _keys(offsets, data)
    mask = np.uint64(len(slots) - 1)
    for i, key in enumerate(keys):
        scope = np.uint64(scopes[i])
        at = _home(key, scope) & mask
        size = offsets[i + 1] - offsets[i]
        number = -1
        while slots[at, 1]:
            if slots[at, 0] == key and slots[at, 1] >> np.uint64(32) == scope:
                number = int(np.int64(slots[at, 1] & np.uint64(0xFFFFFFFF))) - 1
                if key < _HASHED:
                    break
                first = known_offsets[number]
                same = known_offsets[number + 1] - first == size
                if same:
                    for j in range(size):
                        same &= known[first + j] == data[offsets[i] + j]
                if same:
                    break
                number = -1
            at = (at + np.uint64(1)) & mask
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
