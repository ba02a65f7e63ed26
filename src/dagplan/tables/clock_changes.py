"""When clocks are put back or forward, by the time zone database. Files do not say which zone they keep."""

from collections import Counter
from datetime import timedelta
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

import numpy as np

from dagplan.tables.stamps import EPOCH, HOUR

_NIGHT = (2, 1, 3, 0, 23)  # the hours at which clocks are changed


@cache
def _zones() -> list[ZoneInfo]:
    return [ZoneInfo(name) for name in available_timezones()]


@cache
def _changes(hour: int) -> Counter[str]:
    """In how many zones this hour, counted from 1970 on the wall clock, is "repeated", and in how many "skipped"."""
    moment = EPOCH + timedelta(hours=hour, minutes=30)
    changes: Counter[str] = Counter()
    for zone in _zones():
        first = moment.replace(tzinfo=zone).timestamp()
        second = moment.replace(tzinfo=zone, fold=1).timestamp()
        if first != second:
            changes["repeated" if first < second else "skipped"] += 1
    return changes


def changed_hour(midnight: int, change: str) -> int | None:
    """The hour of this day that is "repeated", or "skipped", in the most zones. None if it has none in any."""
    zones = {hour: _changes(midnight // HOUR + hour)[change] for hour in _NIGHT}
    hour = max(zones, key=zones.__getitem__)
    return hour if zones[hour] else None


def second_pass(wall: np.ndarray) -> np.ndarray:
    """[T] bool: which of these times, oldest first, lie in the second of two hours that a clock change names alike."""
    second = np.zeros(len(wall), dtype=bool)
    hour = wall // HOUR
    if (np.diff(hour) < 0).any():  # In a shuffled file nothing tells the two hours apart.
        return second
    for repeated in np.unique(hour[1:][np.diff(wall) <= 0]).tolist():
        first, last = hour.searchsorted([repeated, repeated + 1])
        steps = np.diff(wall[first:last])
        # An hour may also be named by its end.
        if _changes(repeated)["repeated"] or _changes(repeated - 1)["repeated"]:
            if (steps < 0).any():
                second[first + 1 : last] = np.cumsum(steps < 0) > 0
            else:
                second[first + 1 : last] = steps == 0
        elif (steps == 0).any():  # The file will be refused, so spare the search.
            break
    return second
