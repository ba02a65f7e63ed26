"""Numbering texts in order of first appearance, a batch at a time.

Arrow's dictionary encoding cannot be continued across batches or kept apart by graph, and numbering ids is the
largest cost in reading a large graph.
"""

import numpy as np
import pyarrow as pa

from dagplan.core.jit import kernel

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
        scope = np.zeros(len(texts), dtype=np.int32) if scope is None else np.require(scope, np.int32, ["C", "W"])
        done = 0
        for chunk in texts.chunks if isinstance(texts, pa.ChunkedArray) else [texts]:
            for first in range(0, len(chunk), _BLOCK):
                offsets, data = text_buffers(chunk.slice(first, _BLOCK))
                rows = slice(done, done := done + len(offsets) - 1)
                if add:
                    self._reserve(len(offsets), len(data))
                known = self._slots, self._offsets, self._bytes, self._count
                self._count = _number(offsets, data, scope[rows], *known, add, numbers[rows])
        return numbers

    def _reserve(self, labels: int, size: int) -> None:
        labels, size = self._count + labels, self._offsets[self._count] + size
        if size > len(self._bytes):
            self._bytes = np.pad(self._bytes, (0, size))
        if 2 * labels > len(self._slots):
            slots = np.zeros((1 << (2 * labels).bit_length(), 2), dtype=np.uint64)
            _rehash(self._slots, slots)
            self._slots, self._offsets = slots, np.pad(self._offsets, (0, len(slots) // 2 + 1 - len(self._offsets)))


def text_buffers(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The [n + 1] offsets, from 0, and the bytes of a large_string array."""
    _, offsets, data = texts.buffers()
    ends = np.frombuffer(offsets, dtype=np.int64, count=len(texts) + 1, offset=8 * texts.offset)
    content = np.frombuffer(data or b"", dtype=np.uint8)[ends[0] : ends[-1]]
    ends = ends - ends[0] if ends[0] else ends
    ends.flags.writeable = content.flags.writeable = False  # numba would compile once more for each mix.
    return ends, content


def text_array(offsets: np.ndarray, data: np.ndarray, valid: np.ndarray | None = None) -> pa.Array:
    """The large_string array over these buffers, with no copy. `valid` is Arrow's bitmap."""
    buffers = [None if part is None else pa.py_buffer(part) for part in (valid, offsets, data)]
    return pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers)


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
            slots[at, 0], slots[at, 1] = old[i, 0], old[i, 1]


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
    keys = np.empty(len(numbers), dtype=np.uint64)
    for i in range(len(numbers)):
        size = offsets[i + 1] - offsets[i]
        key, factor = np.uint64(size), np.uint64(256) if size < 8 else _MIX
        for j in range(np.uint64(offsets[i]), np.uint64(offsets[i + 1])):
            key = key * factor + np.uint64(data[j])
        keys[i] = key if size < 8 else key | _HASHED

    mask = np.uint64(len(slots) - 1)
    for i, key in enumerate(keys):
        scope = np.uint64(scopes[i])
        at = _home(key, scope) & mask
        number = -1
        while slots[at, 1]:
            if slots[at, 0] == key and slots[at, 1] >> np.uint64(32) == scope:
                number = int(np.int64(slots[at, 1] & np.uint64(0xFFFFFFFF))) - 1
                if key < _HASHED:
                    break
                first, size = known_offsets[number], offsets[i + 1] - offsets[i]
                same = known_offsets[number + 1] - first == size
                for j in range(size if same else 0):
                    same &= known[first + j] == data[offsets[i] + j]
                if same:
                    break
                number = -1
            at = (at + np.uint64(1)) & mask
        if number < 0 and add:
            number, first, size = count, known_offsets[count], offsets[i + 1] - offsets[i]
            count += 1
            slots[at, 0], slots[at, 1] = key, scope << np.uint64(32) | np.uint64(count)
            known_offsets[count] = first + size
            for j in range(size):
                known[first + j] = data[offsets[i] + j]
        numbers[i] = number
    return count
