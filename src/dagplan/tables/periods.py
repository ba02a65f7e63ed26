"""Series whose rows are periods that fill the day, as in a power market. Times are int64 seconds, oldest first."""

import numpy as np

_DAY = 86400
_LONGEST = 3600  # Rows that are further apart have others missing between them.
_STEADY = 4  # equal gaps in a row make a spacing


def _steady(gaps: np.ndarray) -> np.ndarray:
    """The positions of the gaps that are a spacing of the rows, and not a hole or a stray row."""
    run = np.cumsum(np.diff(gaps, prepend=0) != 0)
    return np.flatnonzero((np.bincount(run)[run] >= _STEADY) & (gaps > 0) & (gaps <= _LONGEST))


def lengths(time: np.ndarray) -> np.ndarray:
    """[T] how long each row lasts from its time: the spacing of the rows around it, or 0 if there is none."""
    gaps = np.diff(time)
    forward = gaps[gaps > 0]
    if not len(forward):
        return np.zeros_like(time)
    steady = _steady(gaps)
    if not len(steady):
        return np.full_like(time, forward.min())
    latest = np.maximum(steady.searchsorted(np.arange(len(time)), "right") - 1, 0)
    spacing = gaps[steady[latest]]
    until_next = np.append(gaps, 0)
    return np.where(until_next > 0, np.minimum(spacing, until_next), spacing)


def starts_from_ends(time: np.ndarray) -> np.ndarray:
    return time - lengths(-time[::-1])[::-1]


def begins_a_step_late(time: np.ndarray) -> bool:
    """Whether the first time is one step past midnight, as where times are the ends of periods."""
    return len(time) > 1 and 0 < time[0] % _DAY == time[1] - time[0] <= _LONGEST


def ends_at_midnight(time: np.ndarray) -> bool:
    return time[-1] % _DAY == 0


def at_one_spacing(time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cut long periods into the file's shortest. Gives the row that each comes from, and its seconds into that row."""
    lasting = lengths(time)
    gaps = np.diff(time)
    spacings = gaps[_steady(gaps)]
    step = spacings.min(initial=_LONGEST)
    pieces = np.ones(len(time), dtype=np.int64)
    if len(spacings) and not (lasting % step).any():
        pieces = lasting // step
    rows = np.repeat(np.arange(len(time)), pieces)
    first_piece = np.cumsum(pieces) - pieces
    return rows, (np.arange(len(rows)) - first_piece[rows]) * step
