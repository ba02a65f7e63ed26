"""Large CSV files as programs write them, split and converted in one pass, several times quicker than by Arrow.

It takes only what the general reader would read in the same way and with no complaint, and raises `NotPlain` at
anything else. So it words no fault: the general reader starts again, and does that.
"""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pyarrow as pa

from dagplan.core.jit import fused_part, kernel
from dagplan.tables.text import null_if_empty, text_array, trimmed
from dagplan.tables.words import PADDING, WORD, digits_at, put_word, text_size_at, word_at

UNREAD, TEXT, WHOLE, DECIMAL = range(4)  # how a column is read
_FINE = -1
_ONE = np.uint64(1)  # Unsigned positions spare numba its test for negative ones.
_RETURN, _NEWLINE, _QUOTE, _MINUS, _POINT, _ZERO = b'\r\n"-.0'
_MOST_DIGITS = 15  # A float64 holds them exactly, so one division gives the nearest number.
_NARROW_BELOW = 10**8  # Ids that start below this are likely to stay in an int32.
_TENS = 10 ** np.arange(_MOST_DIGITS + 1)


class NotPlain(Exception):
    """The file is for the general reader."""


class PlainReader:
    """Turns blocks of whole lines into batches.

    Args:
        width: The cells in a row.
        columns: Those in a batch.
        ids: Columns that come as integers, if the first block has only whole numbers, spelt as Python would.
        numbers: Columns that come as float64, if the first block has a finite number in every cell.
    """

    def __init__(
        self, separator: str, width: int, columns: Sequence[int], ids: Collection[int], numbers: Collection[int]
    ) -> None:
        self._separator = ord(separator)
        self._columns = columns
        self._numbers = set(numbers)
        self._kinds = np.full(width, UNREAD, dtype=np.int8)
        self._kinds[list(columns)] = TEXT
        self._kinds[list(numbers)] = DECIMAL
        self._kinds[list(ids)] = WHOLE
        self._wide: set[int] = set()  # the ids that need int64
        self._scratch = np.empty(0, dtype=np.int64)
        self._first = True

    def __call__(self, block: np.ndarray) -> list[pa.Array]:
        if block.max() > 127:
            _check_utf8(block)
        converted, places, sizes = self._cells(block)
        arrays = {}
        for column, values in zip(np.flatnonzero(self._kinds >= WHOLE).tolist(), converted, strict=True):
            arrays[column] = self._converted(column, values)
        for slot, column in enumerate(np.flatnonzero(self._kinds == TEXT).tolist()):
            arrays[column] = _texts(block, places[slot], sizes[slot])
            if column in self._numbers:
                arrays[column] = self._as_numbers(column, arrays[column])
        if all(cells.null_count for cells in arrays.values()):  # A row may be empty.
            raise NotPlain
        self._first = False
        return [arrays[column] for column in self._columns]

    def _cells(self, block: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """What `_split` fills. A column that cannot be converted there is taken as text."""
        lines = _count_lines(block)
        while True:
            numbers = np.count_nonzero(self._kinds >= WHOLE)
            read = np.count_nonzero(self._kinds)
            if len(self._scratch) < read * lines:  # Fresh memory for each block would cost more than filling it.
                self._scratch = np.empty(2 * read * lines, dtype=np.int64)
            converted, spans = np.split(self._scratch[: read * lines].reshape(read, lines), [numbers])
            places, sizes = spans.view(np.int32).reshape(2, read - numbers, lines)
            stuck = _split(block, self._separator, self._kinds, converted, converted.view(np.float64), places, sizes)
            if stuck == _FINE:
                return converted, places, sizes
            if self._kinds[stuck] != DECIMAL and not (self._kinds[stuck] == WHOLE and self._first):
                raise NotPlain
            self._kinds[stuck] = TEXT

    def _converted(self, column: int, values: np.ndarray) -> pa.Array:
        """A copy of a row of the scratch space."""
        if self._kinds[column] == DECIMAL:
            return pa.array(values.view(np.float64).copy())
        if self._first and values.max() >= _NARROW_BELOW:
            self._wide.add(column)
        if column in self._wide:
            return pa.array(values.copy())
        if values.max() > np.iinfo(np.int32).max:
            raise NotPlain
        return pa.array(values.astype(np.int32))

    def _as_numbers(self, column: int, cells: pa.Array) -> pa.Array:
        """Arrow converts those with many digits or an exponent."""
        try:
            cells[:64].cast(pa.float64())  # A cast that fails is slow, so fail early.
            numbers = cells.cast(pa.float64())
            if np.isfinite(numbers.to_numpy(zero_copy_only=False)).all():
                return numbers
        except pa.ArrowInvalid:
            pass
        if not self._first:
            raise NotPlain
        self._numbers.remove(column)
        return cells


def blocks(stream: pa.NativeFile, size: int) -> Iterator[np.ndarray]:
    """Whole lines as bytes, followed by `PADDING` zeros. Each block overwrites the one before."""
    buffer = bytearray(size + 1 + PADDING)
    data = np.frombuffer(buffer, dtype=np.uint8)
    rest = b""
    while True:
        buffer[: len(rest)] = rest
        filled = len(rest) + stream.readinto(data[len(rest) : size])
        if filled == len(rest):
            if filled == size:
                raise NotPlain
            end = len(rest.rstrip(b"\r\n"))
            filled = end
        else:
            end = buffer.rfind(b"\n", 0, filled)
            while end > 0 and buffer[end - 1] in b"\r\n":  # Empty lines may close the file.
                end -= 1
            if end <= 0:
                rest = bytes(buffer[:filled])
                continue
        rest = bytes(buffer[end:filled]).lstrip(b"\r\n")
        if end == 0:
            return
        buffer[end : end + 1 + PADDING] = b"\n" + bytes(PADDING)
        yield data[: end + 1 + PADDING]


def _texts(block: np.ndarray, places: np.ndarray, sizes: np.ndarray) -> pa.Array:
    offsets = _offsets(sizes)
    cells = text_array(offsets, _gather(block, places, offsets))
    if not sizes.all():
        cells = null_if_empty(cells)
    return trimmed(cells)


def _check_utf8(block: np.ndarray) -> None:
    try:
        str(block.data, "utf-8")
    except UnicodeError:
        raise NotPlain from None


@kernel
def _offsets(sizes: np.ndarray) -> np.ndarray:
    """numpy's running sum is slow where it must widen the type."""
    offsets = np.zeros(len(sizes) + 1, dtype=np.int64)
    total = 0
    for row in range(len(sizes)):
        total += sizes[row]
        offsets[row + 1] = total
    return offsets


@kernel
def _count_lines(block: np.ndarray) -> int:
    lines = np.int32(0)
    for at in range(len(block)):
        lines = np.int32(lines + (block[at] == _NEWLINE))  # Narrow sums are vectorised more widely.
    return lines  # type: ignore[return-value]


@kernel
def _split(
    block: np.ndarray,
    separator: int,
    kinds: np.ndarray,
    wholes: np.ndarray,
    decimals: np.ndarray,
    places: np.ndarray,
    sizes: np.ndarray,
) -> int:
    """Fill `wholes` and `decimals`, two views of one [columns of numbers, lines] array, and where the texts are.

    Returns `_FINE`, or the column of a cell that is not of its kind or is not followed as it should be.
    """
    at = 0
    for line in range(wholes.shape[1]):
        numbers = np.uint64(0)
        texts = np.uint64(0)
        for column in range(len(kinds)):
            kind = kinds[column]
            if kind == WHOLE:
                at, fits, wholes[numbers, line] = _whole(block, at)
                numbers += _ONE
            elif kind == DECIMAL:
                at, fits, decimals[numbers, line] = _decimal(block, at)
                numbers += _ONE
            elif kind == TEXT:
                at, fits, places[texts, line], sizes[texts, line] = _text(block, at, separator)
                texts += _ONE
            else:
                at, fits, _, _ = _text(block, at, separator)

            closer = separator
            if column == len(kinds) - 1:
                closer = _NEWLINE
                if block[np.uint64(at)] == _RETURN:
                    at += 1
            if not fits or block[np.uint64(at)] != closer:
                return column
            at += 1
    return _FINE


@fused_part
def _digits(block: np.ndarray, at: int) -> tuple[int, int]:
    """How many digits stand here, up to two words of them, and their value."""
    count, value = digits_at(block, at)
    if count == WORD:
        more, rest = digits_at(block, at + WORD)
        return count + more, value * _TENS[np.uint64(more)] + rest
    return count, value


@fused_part
def _whole(block: np.ndarray, at: int) -> tuple[int, bool, int]:
    """Where the cell ends, whether it fits, and its value. As an id, 007 is not 7."""
    count, value = _digits(block, at)
    return at + count, (count == 1) | ((count > 1) & (block[np.uint64(at)] != _ZERO)), value


@fused_part
def _decimal(block: np.ndarray, at: int) -> tuple[int, bool, float]:
    negative = block[np.uint64(at)] == _MINUS
    at += negative
    count, value = _digits(block, at)
    at += count
    places = 0
    if block[np.uint64(at)] == _POINT:
        places, fraction = _digits(block, at + 1)
        at += 1 + places
        if count + places > _MOST_DIGITS:
            return at, False, 0.0
        value = value * _TENS[np.uint64(places)] + fraction
    sign = -1.0 if negative else 1.0
    return at, 0 < count <= _MOST_DIGITS, sign * value / _TENS[np.uint64(places)]


@fused_part
def _text(block: np.ndarray, at: int, separator: int) -> tuple[int, bool, int, int]:
    """Where the cell ends, whether it fits, and the place and size of its text. It may be in quotes, but hold none."""
    if block[np.uint64(at)] != _QUOTE:
        size = text_size_at(block, at, separator)
        return at + size, True, at, size
    size = text_size_at(block, at + 1, _QUOTE)
    return at + size + 2, block[np.uint64(at + size + 1)] == _QUOTE, at + 1, size


@kernel
def _gather(block: np.ndarray, places: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The texts end to end. Whole words are copied, and the next text overwrites the excess."""
    data = np.empty(offsets[-1] + WORD, dtype=np.uint8)
    for row in range(len(places)):
        for done in range(0, offsets[row + 1] - offsets[row], WORD):
            put_word(data, offsets[row] + done, word_at(block, places[row] + done))
    return data
