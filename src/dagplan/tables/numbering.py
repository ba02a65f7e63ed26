"""Numbering the ids in a run of graphs, within each graph and in order of first appearance."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dagplan.core.jit import kernel
from dagplan.tables.labels import Labels
from dagplan.tables.text import TEXT, as_text, normalised

_SPARSEST = 4  # Whole numbers index a table if their range is at most this many times the cells.


class Numbered(NamedTuple):
    """The distinct ids of a run of graphs, by graph."""

    counts: np.ndarray  # [G]
    names: pa.Array  # [N] text, or whole numbers if every column holds those
    numbers: list[np.ndarray]  # for each column, the number of each cell's id within its graph


class _Codes(NamedTuple):
    """The cells of all the columns end to end, each as a small number that stands for its spelling."""

    codes: np.ndarray  # [cells] int32
    size: int  # one more than the highest code may be
    spell: Callable[[np.ndarray], pa.Array]
    meaning: np.ndarray = np.zeros(0, dtype=np.int32)  # [size], the same for two spellings of one id; empty if none


def number_ids(columns: Sequence[pa.ChunkedArray], pointers: Sequence[np.ndarray]) -> Numbered:
    """Graph g has rows `pointers[c][g]` to `pointers[c][g + 1]` of column c, which has no empty cell."""
    chunks = [chunk for column in columns for chunk in column.chunks if len(chunk)]
    if all(pa.types.is_signed_integer(column.type) for column in columns):
        codes, size, spell, meaning = _whole_codes([chunk.to_numpy() for chunk in chunks])
    else:
        codes, size, spell, meaning = _text_codes(pa.chunked_array(map(as_text, chunks), TEXT))

    firsts = np.cumsum([0, *map(len, columns)])
    bounds = np.array(pointers) + firsts[:-1, None]
    counts = np.empty(bounds.shape[1] - 1, dtype=np.int64)
    spellings = np.empty_like(codes)
    _number(codes, bounds, meaning, np.zeros(size, dtype=np.int32), counts, spellings)
    return Numbered(counts, spell(spellings[: counts.sum()]), np.split(codes, firsts[1:-1]))


def _whole_codes(chunks: list[np.ndarray]) -> _Codes:
    low = min(int(chunk.min()) for chunk in chunks)
    size = max(int(chunk.max()) for chunk in chunks) - low + 1
    if size > _SPARSEST * sum(map(len, chunks)):
        encoded = pc.dictionary_encode(np.concatenate(chunks, dtype=np.int64))
        return _Codes(encoded.indices.to_numpy().copy(), len(encoded.dictionary), encoded.dictionary.take)
    # Only the low 32 bits are kept, which is enough for the differences.
    codes = np.concatenate(chunks, dtype=np.int32, casting="unsafe")
    if low:
        codes -= np.int64(low).astype(np.int32)
    return _Codes(codes, size, lambda found: pa.array(found + np.int64(low)))


def _text_codes(cells: pa.ChunkedArray) -> _Codes:
    labels = Labels()
    codes = labels.number(cells, add=True)
    texts = labels.texts
    plain = normalised(texts)
    if plain is texts:
        return _Codes(codes, len(texts), texts.take)
    return _Codes(codes, len(texts), texts.take, Labels().number(plain, add=True))


@kernel
def _number(
    codes: np.ndarray,
    bounds: np.ndarray,
    meaning: np.ndarray,
    seen: np.ndarray,
    counts: np.ndarray,
    spellings: np.ndarray,
) -> None:
    """Overwrite `codes` with their numbers. Fill `counts` [G], and `spellings` with the first code of each id.

    `seen` comes as zeros. It holds how many ids had been found once each was last found, in this graph or an earlier.
    """
    found = 0
    for g in range(len(counts)):
        earlier = found
        for column in range(len(bounds)):
            for cell in range(np.uint64(bounds[column, g]), np.uint64(bounds[column, g + 1])):
                code = codes[cell]
                key = np.uint32(meaning[code] if len(meaning) else code)
                if seen[key] <= earlier:
                    spellings[found] = code
                    found += 1
                    seen[key] = found
                codes[cell] = seen[key] - earlier - 1
        counts[g] = found - earlier
