"""How a driver and a peer script hand each other values. Both environments import this, so it needs only numpy."""

import json
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np


def save(path: Path, values: Mapping[str, Any]) -> None:
    """Write an .npz file: the arrays as they are, and everything else as JSON."""
    arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    others = {name: value for name, value in values.items() if name not in arrays}
    with path.open("wb") as file:
        np.savez(file, _json=json.dumps(others), **arrays)


def load(path: Path) -> dict[str, Any]:
    with np.load(path) as file:
        arrays = dict(file)
    return json.loads(arrays.pop("_json").item()) | arrays


def serve(job: Callable[..., Mapping[str, Any]]) -> None:
    """The last line of a peer script: call `job` with the driver's keywords, and hand back what it returns."""
    inputs, outputs = map(Path, sys.argv[1:])
    save(outputs, job(**load(inputs)))


def median_seconds(call: Callable[[], object], budget: float = 1.0, least: int = 5) -> float:
    """The median CPU time of `call`, after one call to warm up, over `budget` seconds and at least `least` calls."""
    call()
    times: list[float] = []
    deadline = time.process_time() + budget
    while len(times) < least or time.process_time() < deadline:
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return float(np.median(times))
