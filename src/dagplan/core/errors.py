"""The one error type for a user's mistake, and functions that word it."""

import difflib
from collections.abc import Iterable, Sequence
from numbers import Real


class InputError(ValueError):
    """Bad data or a bad option. The command line shows the message alone, with no traceback."""


def printable(text: object) -> str:
    """The user's text with control characters escaped, so that it stays text in a terminal or a plot."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def listing(names: Sequence[object], most: int = 12) -> str:
    """Names joined by commas, cut short after `most`."""
    shown = ", ".join(printable(name) for name in names[:most])
    if len(names) <= most:
        return shown
    return f"{shown} and {len(names) - most:,} more"


def suggestion(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest of `choices`, or lists them when none is near."""
    by_lower = {choice.lower(): choice for choice in choices}
    if not by_lower:
        return "There are none."
    nearest = difflib.get_close_matches(name.lower(), by_lower, n=1)
    if nearest:
        return f"Did you mean {by_lower[nearest[0]]!r}?"
    return f"Choose from: {listing(list(by_lower.values()))}."


def check_choice(what: str, name: str, choices: Iterable[str]) -> None:
    """Refuse a `name` that is not among `choices`."""
    choices = list(choices)
    if name not in choices:
        raise InputError(f"Unknown {what} {name!r}. {suggestion(str(name), choices)}")


def check_range(least: float, most: float = float("inf"), /, **options: float | None) -> None:
    """Refuse any option that is set and lies outside [least, most]."""
    for name, value in options.items():
        if value is None:
            continue
        if not isinstance(value, (float, int, Real)):
            raise InputError(f"{name} must be a number, not {type(value).__name__}.")
        if not least <= value <= most:
            bounds = f"at least {least:,}" if most == float("inf") else f"between {least:,} and {most:,}"
            raise InputError(f"{name} must be {bounds}, not {value}.")
