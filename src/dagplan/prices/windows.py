"""Tasks on windows of a fixed number of quotes: trading and order execution."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
import pyarrow as pa

from dagplan.core.errors import InputError, check_range, printable
from dagplan.core.packed import Packed
from dagplan.core.schema import Schema
from dagplan.core.sources import Dataset, Graphs, Subset
from dagplan.core.view import View
from dagplan.prices.archive import overlapping, read_archive
from dagplan.prices.columns import CHANGE, COST, HALF_SPREAD, PRICE, YEARS
from dagplan.prices.task import PriceTask, price_steps
from dagplan.series.episodes import Episodes
from dagplan.series.features import Columns, calendar, earlier, ratio, trailing_mean

CHANGE_IN = "change in "  # before the name of a user's column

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
        if self.archived and (self.price_columns or self.known or self.features):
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
        return View(0, tuple(self.known_columns(self.generate([np.random.default_rng(0)]).schema)))

    def describe(self) -> list[str]:
        return ["View: up to each step: input_data, buy_price, sell_price"] if self.archived else super().describe()

    def cost(self, price: np.ndarray, half_spread: np.ndarray, side: np.ndarray | float) -> np.ndarray:
        """What buying (`side` 1) or selling (-1) one unit loses against the mid price."""
        return half_spread + self.fee * np.abs(price + side * half_spread)

    def columns(self, bid: np.ndarray, ask: np.ndarray, time: np.ndarray | None) -> Columns:
        """The step columns of quotes [T] or [T, windows]. Each row depends on no later one, and on no unit."""
        price = (bid + ask) / 2
        half_spread = (ask - bid) / 2 + self.spread / 2 * np.abs(price)
        change = price - earlier(price)
        usual = np.sqrt(trailing_mean(change**2, 100))
        columns = {PRICE: price, HALF_SPREAD: half_spread, YEARS: np.full(price.shape, np.nan)}
        columns[CHANGE] = ratio(change, usual)
        columns |= {f"trend {n}": ratio(trailing_mean(change, n) * np.sqrt(2 * n), usual) for n in (4, 16, 64)}
        columns["recent volatility"] = ratio(np.sqrt(trailing_mean(change**2, 10)), usual)
        columns[COST] = ratio(self.cost(price, half_spread, 0.0), usual)
        if time is not None:
            seconds = time.astype(np.float64)
            columns[YEARS] = (seconds - earlier(seconds)) / (365.25 * 86400)
            columns |= calendar(time, 1)
        return columns

    def _derived(self, price: np.ndarray, users: Columns) -> Columns:
        """No network reads the level of the price, so a forecast of it says little until the two are compared."""
        moves = {CHANGE_IN + name: users[name] - earlier(users[name]) for name in sorted(users)}
        moves |= {
            f"next {name} less the price": np.append(users[name][1:], np.nan) - price for name in sorted(self.known)
        }
        return {name: ratio(move, np.sqrt(trailing_mean(move**2, 100))) for name, move in moves.items()}

    def known_columns(self, schema: Schema) -> list[str]:
        return [*super().known_columns(schema), *(CHANGE_IN + name for name in self.known)]

    def walk(self, generators: Sequence[np.random.Generator]) -> np.ndarray:
        """[WARM_UP + window, windows] prices whose log moves by noise and by a slow, hidden drift."""
        noise, push = np.stack([rng.standard_normal((2, WARM_UP + self.window)) for rng in generators], axis=2)
        drift = trailing_mean(push, 1 / (1 - PERSISTENCE)) * np.sqrt((1 + PERSISTENCE) / (1 - PERSISTENCE))
        walk = np.cumsum(VOLATILITY * (noise + self.signal * drift) - VOLATILITY**2 / 2, axis=0)
        return 100 * np.exp(walk - walk[WARM_UP])

    def generate(self, generators: Sequence[np.random.Generator]) -> Packed:
        price = self.walk(generators)
        hours = np.arange(len(price))[:, None] + [rng.integers(7 * 24) for rng in generators]
        columns = self.columns(price, price, (3600 * hours).astype("datetime64[s]"))
        columns = {name: values[WARM_UP:].T.ravel() for name, values in columns.items()}
        return self.build(price_steps(columns), np.full(len(generators), self.window))

    def load(self) -> Dataset:
        if self.path is None:
            return super().load()
        return self._load_archive(self.path) if self.archived else self._load_table(self.path)

    def _load_table(self, path: str) -> Dataset:
        """Scored windows follow each other, each one's history being the end of the last. Training windows slide."""
        table = self.read(path)
        bid, ask = (table.values[name] for name in (self.price_columns[0], self.price_columns[-1]))
        if (crossed := bid > ask).any():
            raise InputError(f"{printable(path)}, line {table.lines[crossed.argmax()]}: the bid is above the ask.")
        kept = np.flatnonzero(~np.isnan(bid + ask))
        if len(kept) <= self.history:
            raise InputError(f"{printable(path)} has {len(kept):,} prices; the first {self.history:,} are history.")

        # The last window runs on into the unknown, so that its decisions stay the same as rows are added.
        starts = np.arange(0, len(kept) - self.history, self.window - self.history)
        future = int(starts[-1] + self.window - len(kept))
        own = self.columns(bid[kept], ask[kept], table.time[kept])
        users = {name: table.values[name][kept] for name in (*self.known, *self.features)}
        own |= self._derived(own[PRICE], users)
        own, users = ({n: np.append(v, np.full(future, np.nan)) for n, v in part.items()} for part in (own, users))
        stamps = pa.concat_arrays([table.stamps.take(kept), pa.nulls(future, table.stamps.type)])
        every = Episodes(self.build, price_steps(own, users), stamps, starts, starts + self.window)

        chosen = {name: starts[at] for name, at in self.split_by_time(len(starts) - (future > 0)).items()}
        chosen["train"] = np.arange(chosen["train"].max(initial=-1), -1, -max(1, self.window // SLIDES))[::-1]
        splits = {name: every.spanning(at, at + self.window) for name, at in chosen.items()}
        notes = [f"{self.split_rule} A window is {self.window:,} of the {len(kept):,} prices."]
        if blank := len(bid) - len(kept):
            notes.append(f"{blank:,} rows have no price and are left out.")
        if future:
            notes.append(f"The last {self.window - self.history - future:,} rows fill no window and are not scored.")
        return self.dataset(splits | {"predict": every}, *notes)

    def _load_archive(self, path: str) -> Dataset:
        inputs, ask, bid = read_archive(path)
        count, steps = bid.shape
        check_range(2, MAX_WINDOW, window=steps)
        columns = {name: values.T.ravel() for name, values in self.columns(bid.T, ask.T, None).items()}
        columns |= {f"input {i}": inputs[:, :, i].ravel() for i in range(inputs.shape[2])}
        every = Episodes(
            self.build, price_steps(columns), None, steps * np.arange(count), steps * np.arange(1, count + 1)
        )
        chosen, notes = self.split_by_time(count), [f"{self.split_rule} The windows are taken to be oldest first."]
        for name, later in (("val", ["test"]), ("train", ["val", "test"])):
            held_out = np.concatenate([chosen[split] for split in later])
            if (shared := overlapping(bid[chosen[name]], bid[held_out])).any():
                notes.append(f"{shared.sum():,} {name} windows share prices with a later split and are left out.")
                chosen[name] = chosen[name][~shared]
        splits: dict[str, Graphs] = {name: Subset(every, at) for name, at in chosen.items()}
        return self.dataset(splits | {"predict": every}, *notes)
