"""What one live decision sees of a table. Only a stretch of bounded length is read, however long the history is."""

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from dagplan.core.errors import InputError, check_choice, listing
from dagplan.problems.episodes import Episodes, Seen, window_of
from dagplan.problems.fitted import Fitted
from dagplan.problems.outline import Outline
from dagplan.problems.seasons import season_lags, with_seasons


def seen_at(fitted: Fitted, table: Any, row: int | None, step: int) -> Seen:
    """The view of the decision at position `row` of the table, as `predict` would have it."""
    outline = fitted.outline
    if outline.columns == outline.hidden:
        return Seen(np.zeros((1, window_of(outline), 0)), np.zeros((1, outline.steps, 0)), np.array([step]))

    length = _length(table, outline)
    row = _checked_row(row, length, outline)
    kept = window_of(outline) - 1 + step  # rows before this one, back to the window of the episode's first decision
    spare = kept if outline.continuing else 0  # in place of those that have gaps
    lag = max((season_lags(season, outline.steps).max() for season in fitted.seasons), default=0)
    before = kept + spare + int(lag)
    rows = with_seasons(_stretch(table, outline, row, before, length), fitted.seasons, outline.steps)

    history = rows[lag:before]
    if outline.continuing:  # A row with a gap passes with no decision.
        whole = history[~np.isnan(history[:, : len(outline.columns)]).any(axis=1)]
        history = np.concatenate([np.full_like(history, np.nan), whole])[-kept:]
    ahead = rows[before:]
    if outline.known:
        ahead[length - row :] = np.nan
    episode = Episodes(outline, {}, np.array([step + 1]), np.concatenate([history, ahead])[None], np.zeros(1))
    return _filled(fitted, episode, step, length - row).seen(step, step + 1)


def _length(table: Any, outline: Outline) -> int:
    visible = outline.columns[len(outline.hidden) :]
    names = getattr(table, "column_names", None) or (table.keys() if hasattr(table, "keys") else None)
    if names is None:
        raise InputError(f"Give rows: a frame, or a mapping from names to columns, with {listing(visible)}.")
    for name in visible:
        check_choice("column", name, list(map(str, names)))
    shapes = {len(table[name]) if hasattr(table[name], "__len__") else None for name in visible}
    length = shapes.pop()
    if shapes or length is None:
        raise InputError(f"The columns {listing(visible)} must each have one cell for each row. Leave unseen ones NaN.")
    if "time" in names and length > 1:
        ends = np.concatenate([_cells(table["time"], 0, 1), _cells(table["time"], length - 1, length)])
        if ends.dtype.kind in "Miuf" and ends[0] > ends[1]:
            raise InputError("The rows must be oldest first, but column 'time' goes back. Sort them.")
    return length


def _checked_row(row: int | None, length: int, outline: Outline) -> int:
    """A row of which nothing can be seen yet need not be in the table."""
    last = length - 1 if outline.current or outline.known else length
    if not isinstance(row, Integral) or not -length <= row <= last:
        raise InputError(f"Give row, the position in rows of the one to decide: from 0 to {last:,}, not {row!r}.")
    return int(row + length if row < 0 else row)


def _stretch(table: Any, outline: Outline, row: int, before: int, length: int) -> np.ndarray:
    """[before + steps, columns] around `row`, with NaN for what is out of view or outside the table."""
    rows = np.full((before + outline.steps, len(outline.columns)), np.nan)
    rows[:, : len(outline.hidden)] = 0.0  # They are never read, and must not count as gaps.
    first = max(row - before, 0)
    for names, reach in ((outline.past, 0), (outline.current, 1), (outline.known, outline.steps)):
        for name in names:
            try:
                cells = _cells(table[name], first, min(row + reach, length)).astype(np.float64)
            except TypeError, ValueError:
                raise InputError(f"Column {name!r} must hold numbers.") from None
            if cells.ndim != 1 or np.isinf(cells).any():
                raise InputError(f"Column {name!r} must have one finite number, or NaN, in each row.")
            begin = before - (row - first)
            rows[begin : begin + len(cells), outline.columns.index(name)] = cells
    return rows


def _cells(column: Any, first: int, end: int) -> np.ndarray:
    return np.asarray(getattr(column, "iloc", column)[first:end])


def _filled(fitted: Fitted, episode: Episodes, step: int, rows_left: int) -> Episodes:
    """With the gaps of the episode so far forecast, and those ahead in known columns at their usual value."""
    outline = fitted.outline
    if fitted.forecast is None:
        return episode
    now = episode.first + step
    own = episode.rows[0, now, len(outline.hidden) + len(outline.past) : len(outline.columns)]
    # This row's past columns are always empty, and forecasting them would be work for nothing.
    so_far = replace(episode, length=np.array([step + np.isnan(own).any()]))
    episode = fitted.forecast.filled(so_far)
    if not outline.continuing:
        columns = slice(len(outline.uncertain), len(outline.columns))
        known = episode.rows[0, now : now + min(rows_left, outline.steps - step), columns]
        np.copyto(known, fitted.forecast.centre[columns], where=np.isnan(known))
    return episode
