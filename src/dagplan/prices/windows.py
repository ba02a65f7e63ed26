"""Tasks on windows of a fixed number of quotes: trading and order execution."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
import pyarrow as pa

from dagplan.core.errors import InputError, check_range, printable
from dagplan.core.packed import Packed, pointers, take_rows
from dagplan.core.schema import Schema
from dagplan.core.sources import Dataset, Graphs, Subset
from dagplan.core.view import View
from dagplan.prices.archive import overlapping, read_archive
from dagplan.prices.columns import PRICE
from dagplan.prices.task import PriceTask, price_steps, tamed, wild_note
from dagplan.prices.window_columns import CHANGE_IN, quote_columns, user_columns, wild_quotes
from dagplan.series.episodes import Episodes
from dagplan.series.features import HOUR, Columns, trailing_mean
from dagplan.tables.prices import PriceTable

INPUT = "input "  # before the number of a column of an .npz file
MAX_WINDOW = 10_000
SLIDES = 8  # training windows that cover each row of a file, so that an epoch is a few passes over it
WARM_UP = 100  # generated steps before each window, for the trailing features
VOLATILITY = 0.001  # of a generated step
PERSISTENCE = 0.95  # of the generated drift


@dataclass(frozen=True, kw_only=True)
class WindowTask(PriceTask):
    """Windows of quotes. `path` may also be an .npz file in the layout of the `oass` package.

    Args:
        bid: The column of prices at which you can sell; with `ask`, in place of `price`.
        ask: The column of prices at which you can buy.
        spread: The ask less the bid, as a share of the price, where there is only one price.
        fee: What a trade costs, as a share of its value.
        window: Time steps in a graph. An .npz file brings its own.
        signal: In generated prices, the size of a hidden drift beside that of the noise. At 0 they are a random walk.
    """

    bid: str | None = None
    ask: str | None = None
    spread: float = 0.0
    fee: float = 0.0
    window: int = 240
    signal: float = 0.2

    encoder: ClassVar[str] = "drift"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(0, 1, spread=self.spread, fee=self.fee)
        check_range(0, 10, signal=self.signal)
        check_range(2, MAX_WINDOW, window=self.window)
        if (self.bid is None) != (self.ask is None) or (self.bid is not None and self.price is not None):
            raise InputError("Name either price, or both bid and ask.")
        if self.spread and (self.bid is not None or self.archived):
            raise InputError("spread is for a single price; these quotes have a spread of their own.")
        if self.archived and self.named_columns:
            raise InputError("An .npz file has no columns to name: input_data, buy_price and sell_price are read.")

    @property
    def archived(self) -> bool:
        return self.path is not None and Path(self.path).suffix.lower() == ".npz"

    @property
    def price_columns(self) -> list[str]:
        return [name for name in (self.price, self.bid, self.ask) if name is not None]

    @property
    def history(self) -> int:
        """Steps at the start of a window that are only looked at."""
        return 0

    @property
    def view(self) -> View:
        example = self.generate([np.random.default_rng(0)])
        return View(0, tuple(self.known_columns(example.schema)))

    def describe(self) -> list[str]:
        if self.archived:
            return ["View: up to each step: input_data, buy_price, sell_price"]
        return super().describe()

    def cost(self, price: np.ndarray, half_spread: np.ndarray, side: np.ndarray | float) -> np.ndarray:
        """What buying (`side` 1) or selling (-1) one unit loses against the mid price."""
        return half_spread + self.fee * np.abs(price + side * half_spread)

    def columns(self, bid: np.ndarray, ask: np.ndarray, wild: np.ndarray, time: np.ndarray | None) -> Columns:
        """The step columns of quotes [T] or [T, windows]."""
        price = (bid + ask) / 2
        half_spread = (ask - bid) / 2 + self.spread / 2 * np.abs(price)
        return quote_columns(price, half_spread, self.cost(price, half_spread, 0.0), wild, time)

    def known_columns(self, schema: Schema) -> list[str]:
        return [*super().known_columns(schema), *(CHANGE_IN + name for name in self.known)]

    def own_columns(self, schema: Schema) -> list[str]:
        return [name for name in super().own_columns(schema) if not (self.archived and name.startswith(INPUT))]

    def walk(self, generators: Sequence[np.random.Generator]) -> np.ndarray:
        """[WARM_UP + window, windows] prices whose log moves by noise and by a slow, hidden drift."""
        noise, push = np.stack([rng.standard_normal((2, WARM_UP + self.window)) for rng in generators], axis=2)
        drift = trailing_mean(push, 1 / (1 - PERSISTENCE)) * np.sqrt((1 + PERSISTENCE) / (1 - PERSISTENCE))
        walk = np.cumsum(VOLATILITY * (noise + self.signal * drift) - VOLATILITY**2 / 2, axis=0)
        return 100 * np.exp(walk - walk[WARM_UP])

    def generate(self, generators: Sequence[np.random.Generator]) -> Packed:
        price = self.walk(generators)
        hours = np.arange(len(price))[:, None] + [rng.integers(7 * 24) for rng in generators]
        columns = self.columns(price, price, np.zeros(price.shape, bool), (HOUR * hours).astype("datetime64[s]"))
        columns = {name: values[WARM_UP:].T.ravel() for name, values in columns.items()}
        return self.build(price_steps(columns), np.full(len(generators), self.window))

    def load(self) -> Dataset:
        if self.path is None:
            return super().load()
        if self.archived:
            return self._load_archive(self.path)
        return self._load_table(self.path)

    def _load_table(self, path: str) -> Dataset:
        table = self.read(path)
        rows = self._priced_rows(table, path)
        wild = wild_quotes(np.mean(self._quotes(table), axis=0)[rows])
        every = self._windows(table, rows, wild)
        future = len(every.steps) - len(rows)
        splits = self._split_windows(every, len(every) - (future > 0), wild)

        notes = [f"{self.split_rule} A window is {self.window:,} of the {len(rows):,} prices.", *table.notes]
        if len(rows) < len(table.time):
            notes.append(f"{len(table.time) - len(rows):,} rows have no price and are left out.")
        if future:
            notes.append(f"The last {self.window - self.history - future:,} rows fill no window and are not scored.")
        if wild.any():
            notes.append(wild_note(table.stamps.take(rows[wild])))
        return self.dataset(splits | {"predict": every}, *notes)

    def _priced_rows(self, table: PriceTable, path: str) -> np.ndarray:
        bid, ask = self._quotes(table)
        crossed = bid > ask
        if crossed.any():
            raise InputError(f"{printable(path)}, line {table.lines[crossed.argmax()]}: the bid is above the ask.")
        rows = np.flatnonzero(~np.isnan(bid + ask))
        if len(rows) <= self.history:
            raise InputError(f"{printable(path)} has {len(rows):,} prices; the first {self.history:,} are history.")
        return rows

    def _quotes(self, table: PriceTable) -> tuple[np.ndarray, np.ndarray]:
        """The bid and the ask, which are one where there is a single price."""
        return table.values[self.price_columns[0]], table.values[self.price_columns[-1]]

    def _windows(self, table: PriceTable, rows: np.ndarray, wild: np.ndarray) -> Episodes:
        """Windows that follow each other over these rows, each one's history being the end of the last."""
        bid, ask = self._quotes(table)
        columns = self.columns(bid[rows], ask[rows], wild, table.time[rows])
        given = {name: table.values[name][rows] for name in (*self.known, *self.features)}
        derived, given = user_columns(given, self.known, columns[PRICE], wild)

        # The last window runs on into the unknown, so that its decisions stay the same as rows are added.
        starts = np.arange(0, len(rows) - self.history, self.window - self.history)
        future = int(starts[-1] + self.window - len(rows))
        steps = price_steps(_padded(columns | derived, future), _padded(given, future))
        stamps = pa.concat_arrays([table.stamps.take(rows), pa.nulls(future, table.stamps.type)])
        return Episodes(self.build, steps, stamps, starts, starts + self.window)

    def _split_windows(self, every: Episodes, count: int, wild: np.ndarray) -> dict[str, Graphs]:
        """The first `count` windows by time. Those for training slide, over the rows that are not `wild`."""
        by_time = self.split_by_time(count)
        wild_before = pointers(wild)
        has_wild = wild_before[every.stops[:count]] > wild_before[every.starts[:count]]
        chosen = tamed(by_time, has_wild)
        splits = {name: every.spanning(every.starts[at], every.stops[at]) for name, at in chosen.items()}

        end = every.stops[by_time["train"]].max(initial=0)
        rows = np.flatnonzero(~wild[:end])
        starts = np.arange(len(rows) - self.window, -1, -max(1, self.window // SLIDES))[::-1]
        if len(starts):
            steps = every.steps.take(rows)
            splits["train"] = Episodes(self.build, steps, take_rows(every.stamps, rows), starts, starts + self.window)
        return splits

    def _load_archive(self, path: str) -> Dataset:
        inputs, ask, bid = read_archive(path)
        count, steps = bid.shape
        check_range(2, MAX_WINDOW, window=steps)
        wild = np.stack([wild_quotes(price) for price in (bid + ask) / 2])
        columns = {name: values.T.ravel() for name, values in self.columns(bid.T, ask.T, wild.T, None).items()}
        columns |= {f"{INPUT}{i}": inputs[:, :, i].ravel() for i in range(inputs.shape[2])}
        starts = steps * np.arange(count)
        every = Episodes(self.build, price_steps(columns), None, starts, starts + steps)

        chosen = self.split_by_time(count)
        notes = [f"{self.split_rule} The windows are taken to be oldest first."]
        for name, later in (("val", ["test"]), ("train", ["val", "test"])):
            held_out = np.concatenate([chosen[split] for split in later])
            shared = overlapping(bid[chosen[name]], bid[held_out])
            if shared.any():
                notes.append(f"{shared.sum():,} {name} windows share prices with a later split and are left out.")
            chosen[name] = chosen[name][~shared]
        if wild.any():
            notes.append(wild_note(pa.array([f"window {w}, step {t}" for w, t in np.argwhere(wild)])))
        chosen = tamed(chosen, np.logical_or.reduce(wild, axis=1))
        splits: dict[str, Graphs] = {name: Subset(every, at) for name, at in chosen.items()}
        return self.dataset(splits | {"predict": every}, *notes)


def _padded(columns: Columns, rows: int) -> Columns:
    return {name: np.append(values, np.full(rows, np.nan)) for name, values in columns.items()}
