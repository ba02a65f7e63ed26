"""Traces and a video for when the user gives none."""

from collections.abc import Mapping, Sequence

import numpy as np

from dagplan import Series
from dagplan.streaming.files import SPLITS
from dagplan.streaming.player import MOST_CHUNKS
from dagplan.streaming.rules import CHUNK_SECONDS

TRACE_SECONDS = 400


def generate_traces(counts: Mapping[str, int], bitrates: Sequence[float], seed: int) -> list[Series]:
    """So many in each split. Each depends on the seed, its split and its position alone."""
    seconds = np.arange(TRACE_SECONDS, dtype=np.float64)
    traces = []
    for split, count in counts.items():
        for number in range(count):
            rate = _rates(np.random.default_rng([seed, SPLITS.index(split), number]), bitrates)
            traces.append(Series(f"{split}-{number}", {"rate": rate}, seconds, split=split))
    return traces


def _rates(rng: np.random.Generator, bitrates: Sequence[float]) -> np.ndarray:
    """Mbit/s in each second: a level within the bitrates' range, spells above and below it, and noise."""
    level = rng.uniform(np.log(2.5 * bitrates[0]), np.log(max(1.2 * bitrates[-1], 3 * bitrates[0])))
    unrest = rng.uniform(0.1, 0.7)
    spell = np.cumsum(rng.random(TRACE_SECONDS) < 1 / rng.uniform(8, 40))
    shifts = rng.normal(0, unrest, spell[-1] + 1)
    return np.exp(level + shifts[spell] + rng.normal(0, unrest / 2, TRACE_SECONDS))


def generate_video(bitrates: Sequence[float]) -> np.ndarray:
    """[bitrates, chunks] sizes in Mbit. A busy scene is larger at every bitrate."""
    rng = np.random.default_rng(0)
    scenes = rng.lognormal(0, 0.08, MOST_CHUNKS)
    return CHUNK_SECONDS * np.outer(bitrates, scenes) * rng.lognormal(0, 0.03, (len(bitrates), MOST_CHUNKS))
