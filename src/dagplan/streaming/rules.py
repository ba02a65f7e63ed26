"""The two usual rules for choosing a bitrate. Both see only the player's visible state."""

from collections.abc import Mapping

import numba
import numpy as np

CHUNK_SECONDS = 4.0
RESERVOIR = 5.0  # seconds of buffer below which the buffer rule takes the lowest bitrate
CUSHION = 10.0  # further seconds over which it rises to the highest
HORIZON = 5  # chunks that RobustMPC plans, and that its forecast and its error look back over
REMEMBERED = 2 * HORIZON  # throughputs that it needs for both


def buffer_rule(state: Mapping[str, np.ndarray], bitrates: np.ndarray) -> np.ndarray:
    """BBA (Huang et al., 2014): the bitrate rises with the buffer."""
    top = len(bitrates) - 1
    level = np.floor(top * (state["buffer"] - RESERVOIR) / CUSHION)
    return bitrates[np.clip(level, 0, top).astype(int)]


def robust_mpc(state: Mapping[str, np.ndarray], bitrates: np.ndarray, sizes: np.ndarray, penalty: float) -> np.ndarray:
    """RobustMPC (Yin et al., 2015): the first of the best five bitrates, on a cautious forecast of the throughput."""
    throughput = _cautious_throughput(state)
    levels = _best_first_levels(state["chunk"], state["buffer"], state["bitrate"], throughput, bitrates, sizes, penalty)
    return bitrates[levels]


def _cautious_throughput(state: Mapping[str, np.ndarray]) -> np.ndarray:
    """The harmonic mean of the last five, over 1 + the largest relative error of the last five such means."""
    past = np.stack([state[f"throughput_{age}"] for age in range(1, REMEMBERED + 1)], axis=1)
    past[np.arange(REMEMBERED) >= state["chunk"][:, None]] = np.nan
    windows = np.lib.stride_tricks.sliding_window_view(1 / past, HORIZON, axis=1)
    with np.errstate(invalid="ignore"):  # Early on, some windows are empty.
        means = np.isfinite(windows).sum(axis=2) / np.nansum(windows, axis=2)
    errors = np.abs(means[:, 1:] / past[:, :HORIZON] - 1)
    return means[:, 0] / (1 + np.nan_to_num(errors).max(axis=1))


@numba.njit(nogil=True)
def _best_first_levels(
    chunk: np.ndarray,
    buffer: np.ndarray,
    bitrate: np.ndarray,
    throughput: np.ndarray,
    bitrates: np.ndarray,
    sizes: np.ndarray,
    penalty: float,
) -> np.ndarray:
    """[N] by depth-first search, which leaves a branch once even the top bitrate could not make up its loss."""
    chosen = np.zeros(len(chunk), dtype=np.int64)
    level = np.zeros(HORIZON, dtype=np.int64)
    earned = np.zeros(HORIZON + 1)
    buffers = np.zeros(HORIZON + 1)
    rates = np.zeros(HORIZON + 1)
    for i in range(len(chunk)):
        horizon = min(HORIZON, sizes.shape[1] - chunk[i])
        buffers[0] = buffer[i]
        rates[0] = bitrate[i]
        best = -np.inf
        depth = 0
        level[0] = len(bitrates)
        while depth >= 0:
            level[depth] -= 1
            if level[depth] < 0:
                depth -= 1
                continue
            rate = bitrates[level[depth]]
            delay = sizes[level[depth], chunk[i] + depth] / throughput[i]
            total = earned[depth] + rate - penalty * max(delay - buffers[depth], 0.0) - abs(rate - rates[depth])
            if total + (horizon - depth - 1) * bitrates[-1] <= best:
                continue
            if depth == horizon - 1:
                best = total
                chosen[i] = level[0]
                continue
            depth += 1
            earned[depth] = total
            buffers[depth] = max(buffers[depth - 1] - delay, 0.0) + CHUNK_SECONDS
            rates[depth] = rate
            level[depth] = len(bitrates)
    return chosen
