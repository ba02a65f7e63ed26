"""A video player that chooses each chunk's bitrate, with the rules of Pensieve's simulator (Mao et al., 2017)."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from dagplan import Problem, Timeline
from dagplan.streaming.rules import CHUNK_SECONDS, REMEMBERED, buffer_rule, robust_mpc

PAYLOAD = 0.95  # the share of a trace's rate that carries video
ROUND_TRIP = 0.08  # seconds
FULL_BUFFER = 60.0  # seconds
NAP = 0.5  # a full player waits in multiples of this many seconds
MOST_CHUNKS = 48
DELAYS = 4  # how many recent ones the player remembers
GAIN_SPREAD = 0.3  # of the log of the factor by which a training trace is scaled

State = Mapping[str, np.ndarray]


class VideoPlayer(Problem):
    """A chunk pays its bitrate, less `stall_penalty` for each second of stall, less the change in bitrate.

    Args:
        bitrates: [A] in Mbit/s, rising.
        sizes: [A, chunks] in Mbit.
        stall_penalty: What a second of stall costs.
    """

    clock = "clock"
    hidden = ("rate", "clock", "gain", "log_buffer")

    def __init__(self, bitrates: Sequence[float], sizes: np.ndarray, stall_penalty: float) -> None:
        self.actions = tuple(float(bitrate) for bitrate in bitrates)
        self.bitrates = np.array(self.actions)
        self.sizes = sizes[:, :MOST_CHUNKS]
        self.stall_penalty = stall_penalty
        self.steps = self.sizes.shape[1] - 1
        self.start = {
            "buffer": 0.0,  # seconds
            **{f"throughput_{age}": 0.0 for age in range(1, REMEMBERED + 1)},  # Mbit/s, the latest first
            **{f"delay_{age}": 0.0 for age in range(1, DELAYS + 1)},  # seconds
            "bitrate": 0.0,  # of the last chunk
            "chunk": 0,  # chunks fetched
            "mean_throughput": 0.0,  # geometric, over all chunks so far
            "least_throughput": 0.0,
            "volatility": 0.0,  # the mean size of a change in the log of the throughput
            "next_size": 0.0,  # the next chunk's size over its nominal one, averaged over the bitrates
            "later_size": 0.0,  # the same for the three chunks after it
            "clock": 0.0,  # seconds into the trace
            "gain": 1.0,
            "log_buffer": 0.0,
        }
        # A second of buffer matters more when there are few, so its bins have a relative width.
        self.merge = dict.fromkeys(self.start, math.inf) | {"bitrate": 0.0, "log_buffer": 0.25}
        relative = (self.sizes / (CHUNK_SECONDS * self.bitrates[:, None])).mean(axis=0)
        self.relative_size = np.append(relative, np.ones(4))
        self.later_size = np.convolve(self.relative_size[1:], np.ones(3) / 3, mode="valid")

    def begin(self, state: State, timeline: Timeline, rng: np.random.Generator | None) -> State:
        """The first chunk has the second bitrate, and is not scored. Training varies the traces' start and scale."""
        if rng is not None:
            clock = rng.uniform(0, timeline.duration)
            state = {**state, "clock": clock, "gain": rng.lognormal(0, GAIN_SPREAD, len(clock))}
        after, _ = self.step(state, np.full(len(state["clock"]), self.bitrates[1]), timeline)
        first = after["throughput_1"]
        remembered = {f"throughput_{age}": first for age in range(2, REMEMBERED + 1)}
        delays = {f"delay_{age}": after["delay_1"] for age in range(2, DELAYS + 1)}
        summary = {"mean_throughput": first, "least_throughput": first, "volatility": np.zeros_like(first)}
        return {**after, **remembered, **delays, **summary}

    def step(self, state: State, action: np.ndarray, row: Timeline) -> tuple[State, np.ndarray]:
        size = self.sizes[np.searchsorted(self.bitrates, action), state["chunk"]]
        arrival = row.time_of("rate", row.total("rate", state["clock"]) + size / (PAYLOAD * state["gain"]))
        delay = arrival - state["clock"] + ROUND_TRIP
        stall = np.maximum(delay - state["buffer"], 0)
        buffer = np.maximum(state["buffer"] - delay, 0) + CHUNK_SECONDS
        wait = NAP * np.ceil(np.maximum(buffer - FULL_BUFFER, 0) / NAP)
        chunk = state["chunk"] + 1
        after = {
            "chunk": chunk,
            "buffer": buffer - wait,
            "bitrate": action,
            **_remember(state, size / delay, delay),
            "next_size": self.relative_size[chunk],
            "later_size": self.later_size[chunk],
            "clock": arrival + wait,
            "gain": state["gain"],
            "log_buffer": np.log(buffer - wait),
        }
        return after, action - self.stall_penalty * stall - np.abs(action - state["bitrate"])

    def rules(self) -> dict[str, Callable[..., np.ndarray]]:
        return {
            "buffer_rule": lambda state, recent, ahead: buffer_rule(state, self.bitrates),
            "robust_mpc": lambda state, recent, ahead: robust_mpc(state, self.bitrates, self.sizes, self.stall_penalty),
        }


def _remember(state: State, throughput: np.ndarray, delay: np.ndarray) -> dict[str, np.ndarray]:
    """The fields that describe past chunks, after one more."""
    memory = {"throughput_1": throughput, "delay_1": delay}
    for age in range(1, REMEMBERED):
        memory[f"throughput_{age + 1}"] = state[f"throughput_{age}"]
    for age in range(1, DELAYS):
        memory[f"delay_{age + 1}"] = state[f"delay_{age}"]
    share = 1 / (state["chunk"] + 1)
    logged = np.log(throughput)
    mean = np.log(np.maximum(state["mean_throughput"], 1e-9))
    change = np.abs(logged - np.log(np.maximum(state["throughput_1"], 1e-9)))
    memory["mean_throughput"] = np.exp(mean + share * (logged - mean))
    memory["least_throughput"] = np.minimum(state["least_throughput"], throughput)
    memory["volatility"] = state["volatility"] + (change - state["volatility"]) / np.maximum(state["chunk"], 1)
    return memory
