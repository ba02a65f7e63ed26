"""Arrow's arrays of text: their buffers, and one spelling for what reads the same."""

import unicodedata
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

TEXT = pa.large_string()
_SPACE = ord(" ")


def text_buffers(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The [n + 1] offsets, from 0, and the bytes of a large_string array."""
    _, offset_buffer, data_buffer = texts.buffers()
    offsets = np.frombuffer(offset_buffer, dtype=np.int64, count=len(texts) + 1, offset=8 * texts.offset)
    data = np.frombuffer(data_buffer or b"", dtype=np.uint8)[offsets[0] : offsets[-1]]
    if offsets[0]:
        offsets = offsets - offsets[0]
    # numba would compile once more for each mix of writeable and read-only arrays.
    offsets.flags.writeable = False
    data.flags.writeable = False
    return offsets, data


def text_array(offsets: np.ndarray, data: np.ndarray, valid: np.ndarray | None = None) -> pa.Array:
    """The large_string array over these buffers, with no copy. `valid` is Arrow's bitmap."""
    bitmap = None if valid is None else pa.py_buffer(valid)
    return pa.Array.from_buffers(TEXT, len(offsets) - 1, [bitmap, pa.py_buffer(offsets), pa.py_buffer(data)])


def matches(texts: pa.Array, pattern: str) -> np.ndarray:
    """[len(texts)] bool: where the regular expression is found. It is not found in a null."""
    return np.asarray(pc.match_substring_regex(texts, pattern).fill_null(False))


def join(*parts: pa.Array | str, between: str = "") -> pa.Array:
    """The parts end to end, row by row. A string stands for itself in every row."""
    arguments = [pa.scalar(part, TEXT) if isinstance(part, str) else part for part in (*parts, between)]
    return pc.binary_join_element_wise(*arguments)


def as_text(cells: pa.Array) -> pa.Array:
    """Cells as text. A whole number is spelt one way, whether its column holds integers or floats."""
    if not pa.types.is_floating(cells.type):
        return cells.cast(TEXT)
    whole = pc.and_(pc.equal(cells, pc.floor(cells)), pc.less(pc.abs(cells), 2.0**63))
    return pc.if_else(whole, cells.cast(pa.int64(), safe=False).cast(TEXT), cells.cast(TEXT))


def unusual_bytes(cells: pa.Array) -> np.ndarray:
    """The bytes that are spaces, control characters or not ASCII. Most columns have none, and need no more work."""
    _, data = text_buffers(cells)
    signed = data.view(np.int8)  # What is not ASCII is negative.
    if signed.min(initial=_SPACE + 1) > _SPACE:
        return signed[:0]
    return signed[signed <= _SPACE]


def trimmed(cells: pa.Array) -> pa.Array:
    """The cells without the spaces around them, and null where nothing else is left."""
    if not len(unusual_bytes(cells)):
        return cells
    # After a space, Arrow takes a quote for part of the cell.
    if pc.any(pc.starts_with(cells, ' "')).as_py():
        cells = pc.replace_substring_regex(cells, r'^ "([^"]*)"\s*$', r"\1")
    return null_if_empty(pc.utf8_trim_whitespace(cells))


def null_if_empty(cells: pa.Array) -> pa.Array:
    empty = pc.equal(cells, "")
    return pc.if_else(empty, None, cells) if empty.true_count else cells


def normalised(names: pa.Array, form: Literal["NFC", "NFKC"] = "NFC") -> pa.Array:
    """One spelling for ids that differ only in how accents or spaces are encoded, which nobody can see."""
    foreign = pc.invert(pc.string_is_ascii(names))
    if not pc.any(foreign).as_py():
        return names
    plain = [unicodedata.normalize(form, name).replace("\xa0", " ") for name in names.filter(foreign).to_pylist()]
    return pc.replace_with_mask(names, foreign, pa.array(plain, TEXT))


def spelt(cell: object) -> str:
    """A Python value as text, with a whole number spelt one way."""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return str(cell)


def single_spaced(name: str) -> str:
    return " ".join(name.split())
