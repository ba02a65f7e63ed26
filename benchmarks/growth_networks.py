"""How a road network's time grows with ten times the links, the readings and the trips: CPU time, less the imports."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import tenfold
from pyarrow import csv

import dagplan

START = pd.Timestamp("2025-03-03").as_unit("s")
DAYS = 10


def town(links: int, readings: int, trips: int) -> dict[str, pd.DataFrame]:
    """Ring roads and spokes, with a fleet's log in no order. Trips are to one of the nearest few hundred junctions."""
    rng = np.random.default_rng(0)
    spokes = round(np.sqrt(links / 4))
    junction = np.arange(spokes**2)
    around = junction - junction % spokes + (junction + 1) % spokes
    one_end = np.append(junction, junction[:-spokes])
    other_end = np.append(around, junction[spokes:])
    source = np.append(one_end, other_end)
    target = np.append(other_end, one_end)
    free = rng.uniform(20, 60, len(source)).round()

    link = rng.integers(len(source), size=readings)
    time = rng.integers(DAYS * 86400, size=readings)
    rush = np.exp(-(((time % 86400 / 3600 - 8) / 2) ** 2))
    seconds = (free[link] * (1 + rush) * rng.lognormal(0, 0.2, readings)).round()

    ring, spoke = rng.integers(spokes, size=(2, trips))
    goal_ring = np.clip(ring + rng.integers(-8, 9, trips), 0, spokes - 1)
    goal_spoke = (spoke + rng.integers(1, 9, trips)) % spokes
    departure = START + pd.to_timedelta(rng.integers(DAYS * 86400, size=trips), "s")
    return {
        "links": pd.DataFrame({"link": range(len(source)), "source": source, "target": target, "free_seconds": free}),
        "readings": pd.DataFrame({"time": START + pd.to_timedelta(time, "s"), "link": link, "seconds": seconds}),
        "trips": pd.DataFrame(
            {"origin": ring * spokes + spoke, "destination": goal_ring * spokes + goal_spoke, "time": departure}
        ),
    }


def jobs(scratch: str, links: int = 2000, readings: int = 300_000, trips: int = 100) -> tenfold.Jobs:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    frames = town(links, readings, trips)
    for name, frame in frames.items():
        csv.write_csv(pa.table(frame), folder / f"{name}.csv")
    options = (f"--data.path={folder}", f"--data.cache_dir={scratch}")
    return tenfold.stages("oass-network", options, partial(dagplan.TaskDataModule, "network", path=frames))


def shapes(scratch: str) -> dict[str, tenfold.Shape]:
    return {
        "links": (40_000, lambda links: jobs(scratch, links=links, readings=5 * links)),
        "readings": (1_000_000, lambda readings: jobs(scratch, readings=readings)),
        "trips": (1200, lambda trips: jobs(scratch, readings=50_000, trips=trips)),
    }


if __name__ == "__main__":
    tenfold.main(__doc__, shapes)
