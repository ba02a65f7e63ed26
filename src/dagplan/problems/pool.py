"""The episodes to train on: the real ones and, where those are few, others simulated from the forecast."""

from dataclasses import replace

import numpy as np

from dagplan.problems.episodes import Episodes
from dagplan.problems.fitted import WORK, Fitted
from dagplan.problems.history import History, Spans
from dagplan.problems.lookahead import Lookahead, Outlook
from dagplan.problems.simulator import take

MOST_SIMULATED = 8  # for each real episode
ENOUGH_DECISIONS = 100_000  # with this many, none are simulated
MOST_DECISIONS = 400_000  # whose lookahead is kept; from more, episodes are taken at even intervals
CHUNK_DECISIONS = 1500  # whose lookahead is worked out together
BATCH_NODES = 16_000
MOST_BATCH = 64


class Pool:
    """Episode number n is member n % len(pool), merged by lots of its own."""

    def __init__(self, history: History, real: Spans, fitted: Fitted, lookahead: Lookahead | None) -> None:
        steps = fitted.outline.steps
        self.history = history
        self.fitted = fitted
        self.lookahead = lookahead if fitted.figures.plans else None
        self.real = real if self.lookahead is None else real.spaced(MOST_DECISIONS // steps)
        self.simulated = 0
        if lookahead is not None and fitted.forecast is not None and fitted.outline.uncertain:
            decisions = len(self.real.first) * steps
            per_stage = lookahead.lattice.size * len(fitted.outline.actions) * len(fitted.forecast.later_shocks)
            affordable = min(WORK // (per_stage * lookahead.horizon), ENOUGH_DECISIONS)
            self.simulated = int(np.clip(affordable // decisions - 1, 0, MOST_SIMULATED))
        self._chunk = max(1, CHUNK_DECISIONS // steps)
        self._outlooks: dict[int, Outlook] = {}

    def __len__(self) -> int:
        return len(self.real.first) * (1 + self.simulated)

    @property
    def batch_size(self) -> int:
        nodes = self.fitted.figures.nodes
        if self.lookahead is not None and not self.fitted.outline.sees_its_row:
            nodes *= 2  # Each of their edges is run on many scenarios.
        return int(np.clip(round(BATCH_NODES / nodes), 2, MOST_BATCH))

    def spans(self, numbers: np.ndarray) -> Spans:
        return self.real.take(numbers % len(self.real.first))

    def episodes(self, numbers: np.ndarray, real: bool = False) -> Episodes:
        """With `real`, a simulated episode gives way to the one that it was made from."""
        episodes = self.history.episodes(self.spans(numbers), numbers.astype(np.uint64), training=True)
        member = numbers % len(self)
        made_up = np.flatnonzero(member >= len(self.real.first))
        if len(made_up) and not real and self.fitted.forecast is not None:
            donors = self.history.episodes(self.spans(_scattered(member[made_up])), episodes.seeds[made_up])
            episodes.rows[made_up] = self.fitted.forecast.simulate(episodes.take(made_up), donors).rows
        if not self.fitted.outline.continuing:
            return episodes
        count = len(next(iter(self.fitted.starts.values()), [0]))
        return replace(episodes, start=take(self.fitted.starts, _scattered(numbers) % count))

    def outlook(self, numbers: np.ndarray) -> Outlook | None:
        """For every decision of these episodes, in the order of `Episodes.seen`."""
        if self.lookahead is None:
            return None
        steps = self.fitted.outline.steps
        parts = []
        for chunk, place in zip(*np.divmod(numbers % len(self), self._chunk), strict=True):
            if chunk not in self._outlooks:
                members = np.arange(chunk * self._chunk, min((chunk + 1) * self._chunk, len(self)))
                self._outlooks[chunk] = self.lookahead.outlook(self.episodes(members).seen(0, steps))
            whole = self._outlooks[chunk]
            own = slice(place, None, len(whole.step) // steps)
            parts.append((whole.rows[own], whole.values[own], whole.step[own]))
        rows, values, step = (np.concatenate(np.stack(arrays, axis=1)) for arrays in zip(*parts, strict=True))
        return Outlook(rows, whole.weights, values, step)


def _scattered(numbers: np.ndarray) -> np.ndarray:
    """A fixed random number for each."""
    return np.array([np.random.default_rng(number).integers(2**31) for number in numbers])
