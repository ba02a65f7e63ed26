"""The .npz layout of the `oass` package: windows that are already cut."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from dagplan.core.errors import InputError, listing, printable

ARRAYS = ("input_data", "buy_price", "sell_price")
RUN = 16  # prices in a row that two windows must share to count as overlapping


def read_archive(path: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The inputs [windows, steps, features], the asks [windows, steps] and the bids. Nothing is unpickled."""
    title = printable(path)
    try:
        with Path(path).expanduser().open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            found = {name: np.asarray(archive[name]) for name in ARRAYS if name in archive}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"Cannot read {title} as arrays of numbers: {printable(error)}") from None
    lacking = [name for name in ARRAYS if name not in found or found[name].dtype.kind not in "biuf"]
    if lacking:
        raise InputError(f"{title} has no array of numbers named {listing(lacking)}.")
    inputs = found["input_data"]
    ask = found["buy_price"].astype(np.float64)
    bid = found["sell_price"].astype(np.float64)
    if inputs.ndim != 3 or not inputs.shape[:2] == ask.shape == bid.shape or not ask.size:
        shapes = ", ".join(f"{name} {list(values.shape)}" for name, values in found.items())
        raise InputError(f"{title} needs inputs [windows, steps, features] and prices [windows, steps], not {shapes}.")
    faults = {
        "a price is not finite": ~np.isfinite(ask + bid),
        "sell_price is above buy_price": bid > ask,
        "an input is infinite": np.isinf(inputs).any(axis=2),
    }
    for problem, faulty in faults.items():
        if faulty.any():
            window, step = np.argwhere(faulty)[0]
            raise InputError(f"{title}, window {window}, step {step}: {problem}.")
    return inputs, ask, bid


def overlapping(windows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Which of `windows` [G, T] slide into one of `others`."""
    shared = _repeats(windows, others)
    # Their neighbours may reach into the others by less than a run.
    return shared | (_repeats(windows, windows[shared]) & np.isin(windows[:, [0, -1]], others).any(axis=1))


def _repeats(windows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Which of `windows` [G, T] hold a run of moving prices that one of `others` holds too, as sliding windows do."""
    run = min(RUN, windows.shape[1])
    # A price that hardly moves repeats itself by chance.
    moves = np.cumsum(np.diff(windows, prepend=windows[:, :1]) != 0, axis=1)
    moving = moves[:, run - 1 :] - moves[:, : windows.shape[1] - run + 1] >= run // 2
    return (np.isin(_hashes(windows, run), _hashes(others, run)) & moving).any(axis=1)


def _hashes(prices: np.ndarray, run: int) -> np.ndarray:
    """[G, T - run + 1] a hash of each run of prices."""
    bits = np.ascontiguousarray(prices).view(np.uint64)
    mixed = bits ^ (bits >> np.uint64(32))
    count = prices.shape[1] - run + 1
    hashes = np.zeros((len(prices), count), dtype=np.uint64)
    for k in range(run):
        hashes = hashes * np.uint64(0x9E3779B97F4A7C15) + mixed[:, k : k + count]
    return hashes
