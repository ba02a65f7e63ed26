"""Feature columns that hold dates or times. Those to come are all new, so they are never labels."""

import re
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dagplan.tables.cells import is_missing
from dagplan.tables.rows import Rows
from dagplan.tables.stamps import are_dates
from dagplan.tables.text import TEXT, as_text, matches

_SAMPLE_ROWS = 2048
_SAMPLE_TEXTS = 64
_CLOCK = r"(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:\.\d+)?))? ?(?P<half>[ap]\.?m)?"
_MONTH = (
    "(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|(nov|dec)(ember)?)"
)
_PERIOD = (  # a month, week or quarter, or a day with no year
    rf"^((19|20)\d\d([-/](0[1-9]|1[0-2])|[- ]?w\d\d|[- ]?q[1-4])|(q[1-4][- ]?|(0[1-9]|1[0-2])[-/])(19|20)\d\d"
    rf"|{_MONTH}[- ]\d{{1,4}}|\d{{1,4}}[- ]{_MONTH})$"
)
_COMPACT = r"^(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d$"
_DAY_COUNT = r"^(3[6-9]|4\d|5[0-4])\d{3}$"  # a spreadsheet's, from 1998 to 2050
_DATE_NAME = re.compile(r"date|datum|(\b|_)(day|dt)(\b|_)", re.IGNORECASE)

TimeKind = Literal["date", "moment", "clock"]


def time_kind(rows: Rows, column: int) -> TimeKind | None:
    """Whether a column's first cells are dates, dates with a time of day, times of day alone, or none of these."""
    sample = _sample(rows, column)
    texts = sample.filter(matches(sample, r"\d"))  # The rest may be words for "unknown".
    if not len(texts) or len(texts) < len(sample) / 2:
        return None
    if matches(texts, r"^[-+]?\d*[.,]?\d+$").all():
        is_date = matches(texts, f"{_COMPACT}|{_DAY_COUNT}").all() and _DATE_NAME.search(rows.sheet.names[column])
        return "date" if is_date else None
    if matches(texts, rf"^{_CLOCK}\.?$").mean() >= 0.9:
        return "clock"
    if (are_dates(texts) | matches(texts, _PERIOD)).mean() < 0.9:
        return None
    return "moment" if np.nan_to_num(_hours(texts)).any() else "date"


def _sample(rows: Rows, column: int) -> pa.Array:
    for cells in rows[column].chunks:
        if cells.null_count < len(cells):
            distinct = cells.drop_null()[:_SAMPLE_ROWS].unique()[:_SAMPLE_TEXTS]
            return pc.utf8_lower(as_text(distinct))
    return pa.array([], TEXT)


def read_hours(rows: Rows, column: int) -> np.ndarray:
    """[len(rows)] float64: the time of day in hours, NaN where it is missing. A date alone is at midnight."""
    encoded = pc.utf8_lower(rows.text(column).combine_chunks()).fill_null("nan").dictionary_encode()
    codes = encoded.indices.to_numpy()
    hours = _hours(encoded.dictionary)
    clockless = np.flatnonzero(np.isnan(hours) & ~is_missing(encoded.dictionary))
    faulty = clockless[~are_dates(encoded.dictionary.take(clockless))]
    rows.refuse(np.isin(codes, faulty), column, "is not a time of day")
    hours[clockless] = 0
    return hours[codes]


def _hours(texts: pa.Array) -> np.ndarray:
    parts = pc.extract_regex(texts, _CLOCK)
    hour, minute, second = (
        np.asarray(pc.utf8_lpad(parts.field(name), 1, "0").cast(pa.float64())) for name in ("hour", "minute", "second")
    )
    half = parts.field("half")
    hour = np.where(matches(half, "m"), hour % 12 + 12 * matches(half, "p"), hour)
    return np.where(parts.is_valid(), hour + minute / 60 + second / 3600, np.nan)
