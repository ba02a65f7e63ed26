"""Small road networks as frames, and a plain simulator to check the compiled one against."""

import networkx as nx
import numpy as np
import pandas as pd

START = pd.Timestamp("2024-03-04")  # a Monday


def at(seconds):
    return START + pd.to_timedelta(seconds, unit="s")


def triangle(**changes):
    """From a to c, directly in 100 s or by way of b in 60 s."""
    links = pd.DataFrame({"link": ["ab", "bc", "ac"], "source": list("aba"), "target": list("bcc")})
    readings = pd.DataFrame({"time": at(np.repeat([0, 600], 3)), "link": ["ab", "bc", "ac"] * 2})
    readings["seconds"] = [30, 30, 100] * 2
    trips = pd.DataFrame({"origin": ["a"], "destination": ["c"], "time": [at(10)]})
    return {"links": links, "readings": readings, "trips": trips} | changes


def tangle(seed, junctions=6, links=16, trips=6):
    """A ring with random chords, some of them parallel, whose costs jump wildly between irregular readings."""
    rng = np.random.default_rng(seed)
    source = np.append(np.arange(junctions), rng.integers(junctions, size=links - junctions))
    target = np.append(np.roll(np.arange(junctions), 1), rng.integers(junctions, size=links - junctions))
    readings = pd.DataFrame({"link": np.arange(links).repeat(12), "time": at(rng.integers(600, size=links * 12))})
    readings["seconds"] = rng.integers(1, 120, size=len(readings))
    readings["cost"] = rng.integers(0, 20, size=len(readings))
    readings.loc[0, "time"] = at(600)
    journeys = pd.DataFrame(rng.integers(junctions, size=(trips, 2)), columns=["origin", "destination"])
    return {
        "links": pd.DataFrame({"link": np.arange(links), "source": source, "target": target}),
        "readings": readings.drop_duplicates(["link", "time"]).sample(frac=1, random_state=seed),
        "trips": journeys.assign(time=at(rng.integers(500, size=trips))),
    }


class Driver:
    def __init__(self, tables):
        self.graph = nx.MultiDiGraph()
        for link in tables["links"].itertuples():
            self.graph.add_edge(link.source, link.target, key=str(link.link))
        readings = tables["readings"].sort_values("time")
        readings = readings.assign(clock=(readings["time"] - START).dt.total_seconds())
        paid = "cost" if "cost" in readings else "seconds"
        self.readings = {
            str(link): own[["clock", "seconds", paid]].to_numpy() for link, own in readings.groupby("link")
        }

    def drive(self, links, departure):
        """What a route costs."""
        clock = (departure - START).total_seconds()
        total = 0.0
        for link in links:
            own = self.readings[link]
            later = own[own[:, 0] >= clock]
            _, seconds, cost = later[0] if len(later) else own[-1]
            clock += seconds
            total += cost
        return total

    def best(self, trip):
        """By trying every route that passes no junction twice."""
        routes = nx.all_simple_edge_paths(self.graph, trip.origin, trip.destination)
        return min(self.drive([link for _, _, link in route], trip.time) for route in routes)


def routes(table):
    """Each trip's links, from the rows of a paths file."""
    return {str(trip): [str(link) for link in rows["link"][1:]] for trip, rows in table.groupby("graph", sort=False)}
