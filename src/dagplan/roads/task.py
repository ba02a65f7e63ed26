"""The `network` task: trips across one road network."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pyarrow as pa

from dagplan.core.errors import InputError, check_range, listing
from dagplan.core.packed import Packed
from dagplan.core.paths import Paths, best_paths
from dagplan.core.schema import SPLITS, Column, Schema
from dagplan.core.sources import Dataset, Graphs
from dagplan.core.spec import Spec
from dagplan.core.view import View
from dagplan.evaluation.partial import with_coverage
from dagplan.evaluation.report import Results
from dagplan.graph.dag import DAG, to_dag
from dagplan.roads.columns import CHANGE, COLUMNS, USUAL
from dagplan.roads.cut import Limits
from dagplan.roads.generate import generate_city
from dagplan.roads.graphs import LIVE, TripGraphs, routes_of, timely
from dagplan.roads.links import labels_of
from dagplan.roads.memory import Habits, for_training, recall, remember, unit_of
from dagplan.roads.network import MAX_ROWS, City, Routes
from dagplan.roads.read import DRAWN_TRIPS, read_city
from dagplan.roads.scoring import route_costs, score_routes, simple_routes
from dagplan.roads.search import drive
from dagplan.roads.sheets import Choices
from dagplan.roads.solve import routes_table
from dagplan.tables.labels import Labels
from dagplan.tasks.base import MOST_LISTED_NODES, BaseTask, Chooser, Need

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_GENERATED_READINGS = 100_000_000


@dataclass
class _Loaded:
    """What the task last loaded. Scoring needs the whole network, and a trip's DAG holds only a part."""

    city: City
    every_feature: bool  # whether it was read with all its features, and not with a model's alone
    scoring: bool  # whether it was checked for training and scoring, and not for planning alone
    habits: Habits = field(init=False)

    @cached_property
    def trip_numbers(self) -> Labels:
        return labels_of(self.city.trips.names)

    def trips_of(self, graphs: Packed) -> np.ndarray:
        """[G] positions among the city's trips."""
        return self.trip_numbers.number(graphs.graph_names(), add=False)


@dataclass(frozen=True, kw_only=True, eq=False)
class Network(BaseTask):
    """Trips across a road network, from its links and their readings over time.

    Args:
        path: A folder with links.*, readings.* and, optionally, trips.*. Without it a city is generated.
        live: Whether a trip sees the latest readings. Without them it goes by usual times.
        columns: Our column names mapped to yours, such as {source: from, seconds: duration}.
        features: The other columns to take; by default, all.
        categorical: Columns of numbers that are really labels.
        date_format: How times are spelt, as for strptime, where the tables do not show it.
        encoding: That of text files that are not UTF-8, such as cp1252.
        stretch: A trip's DAG keeps the links of routes that usually cost up to this many times the best.
        detours: How many times a route may step back from its destination.
        max_links: The most links in a trip's DAG, which has at most (detours + 1) times as many edges.
        trips: How many trips to draw where there is no trips table.
        test_graphs: Test on so many of the test trips at most.
        seed: Chooses the drawn trips, and the generated city.
        side: Junctions along the side of a generated city.
        days: Of generated readings.
        cities: How many to generate. Several differ in scale, in traffic and in how densely they are read.
        cache_dir: Where a large table's rows are held while they are sorted.
    """

    path: str | None = None  # From Python it may also map "links", "readings" and "trips" to frames or a graph.
    live: bool = True
    columns: Mapping[str, str] | None = None
    features: Sequence[str] | None = None
    categorical: Sequence[str] | None = None
    date_format: str | None = None
    encoding: str | None = None
    stretch: float = 3.0
    detours: int = 1
    max_links: int = 600
    trips: int = DRAWN_TRIPS
    test_graphs: int | None = None
    seed: int = 0
    side: int = 10
    days: int = 14
    cities: int = 1
    cache_dir: str | None = None

    encoder: ClassVar[str] = "roads"
    free_reward_unit: ClassVar[bool] = True  # Links may be of any length, and the encoder reads ratios.
    file_options: ClassVar[tuple[str, ...]] = ("columns", "features", "categorical", "date_format", "encoding")

    def __post_init__(self) -> None:
        check_range(1, 100, stretch=self.stretch)
        check_range(0, 8, detours=self.detours)
        check_range(1, 1_000_000, max_links=self.max_links)
        check_range(1, MAX_ROWS, trips=self.trips, test_graphs=self.test_graphs)
        check_range(0, seed=self.seed)
        check_range(2, side=self.side)
        check_range(1, days=self.days, cities=self.cities)
        if self.cities * 4 * self.side**2 * self.days * 288 > MOST_GENERATED_READINGS:
            raise InputError(f"side, days and cities ask for more than {MOST_GENERATED_READINGS:,} generated readings.")

    def settings(self) -> dict[str, Any]:
        options = super().settings()
        del options["cache_dir"]
        if not isinstance(self.path, str | os.PathLike | None):
            options["path"] = "frames in memory"  # With no path, a later command would generate a city unasked.
        return options

    @classmethod
    def still_apply(cls, stored: Mapping[str, Any], stated: Collection[str], fine_tuning: bool) -> dict[str, Any]:
        if fine_tuning and "path" in stated:
            return {name: value for name, value in stored.items() if name not in cls.file_options}
        return dict(stored)

    # Graphs

    @property
    def loaded(self) -> _Loaded:
        return vars(self)["_loaded"]

    def load(self) -> Dataset:
        return self.load_for(Need())

    def can_reuse(self, dataset: Dataset, loaded_for: Need, need: Need) -> bool:
        if need.stage != "predict" and not self.loaded.scoring:
            return False
        if _learns(loaded_for) or _learns(need):
            return _learns(loaded_for) and _learns(need)
        return loaded_for.model is need.model

    def load_for(self, need: Need) -> Dataset:
        city = self._city(need)
        memory: dict[str, np.ndarray] = {}
        notes = [*city.notes]
        if need.model is None or _learns(need):
            habits = for_training(city)
            if self.path is not None:  # A generated city is made again from its seed.
                memory = remember(habits)
        else:
            habits, recalled = recall(city, need.model.memory)
            notes += recalled
        self.loaded.habits = habits

        limits = Limits(float(self.stretch), self.detours, self.max_links)
        every = TripGraphs(habits, np.arange(len(city.trips)), limits, self.live)
        names = [name.lower() for name in every.schema.names]
        if len(set(names)) < len(names):
            clash = max(names, key=names.count)
            raise InputError(
                f"The network has a column {clash!r} twice, or dagplan derives one of that name. Rename it."
            )
        train, val, test = (np.flatnonzero(city.trips.split == split) for split in range(len(SPLITS)))
        splits: dict[str, Graphs] = {
            "all": every,
            "train": replace(every, positions=train, training=_learns(need)),
            "val": replace(every, positions=val),
            "test": replace(every, positions=test[: self.test_graphs]),
        }
        if self.path is None:
            splits["predict"] = splits["test"]
        notes.insert(1, f"{len(city.links):,} links, with {len(city.readings.feed.time):,} readings.")
        return Dataset(splits, View("all"), tuple(notes), endless=True, memory=memory)

    def _city(self, need: Need) -> City:
        """Read it, unless it was read before with the features that are needed now."""
        like = None if need.model is None or _learns(need) else _features_by_table(need.model.schema)
        scoring = need.stage != "predict"
        if "_loaded" in vars(self) and (self.loaded.scoring or not scoring):
            city = self.loaded.city
            have = {"links": city.links.columns, "readings": city.readings.columns, "trips": city.trips.columns}
            if self.loaded.every_feature if like is None else _kinds(like) == _kinds(have):
                return city
        if self.path is None:
            city = generate_city(self.seed, self.side, self.days, self.trips, self.cities)
        else:
            features = None if self.features is None else _names(self.features)
            categorical = _names(self.categorical or ())
            choices = Choices(self.columns or {}, features, categorical, self.date_format, self.encoding, scoring, like)
            unit = unit_of(need.model.memory) if need.model is not None and not scoring else None
            city = read_city(self.path, choices, trips=self.trips, seed=self.seed, unit=unit, cache_dir=self.cache_dir)
        vars(self)["_loaded"] = _Loaded(city, like is None, scoring)
        return city

    def describe(self) -> list[str]:
        city = self.loaded.city
        seen = "the readings from before it departs" if self.live else "no live reading"
        lines = [f"View: a trip sees each link's usual time, and {seen}"]
        for kind, part in (("known", city.links), ("live", city.readings), ("per-trip", city.trips)):
            if part.columns:
                lines.append(f"  {kind} features: {listing([column.name for column in part.columns])}")
        return lines

    def check_held_out(self, graphs: Graphs, split: str, model: Spec) -> None:
        if self.loaded.habits.recipes:  # The usual costs are not the model's own.
            return
        trips = self.loaded.city.trips
        early = np.sum(trips.time[trips.split == SPLITS.index(split)] < model.memory["until"][0])
        if early:
            raise InputError(
                f"{early:,} trips of the {split} split depart before the model's training days end, so it has seen "
                "their costs. Give later trips, or score every trip all the same with --data.split all."
            )

    def own_columns(self, schema: Schema) -> list[str]:
        return [column.name for column in COLUMNS]

    # Scores

    def evaluate(self, policy: Chooser, graphs: Packed) -> Results:
        habits = self.loaded.habits
        trips = self.loaded.trips_of(graphs)
        usual, change = (graphs.edge_features[:, graphs.schema.names.index(name)] for name in (USUAL, CHANGE))
        estimates = {"model": policy.expected_rewards(graphs), "usual": -usual, "replanning": -(usual + change)}
        routes = {"model": routes_of(graphs, policy.choose(graphs))}
        routes |= simple_routes(habits, trips, self.live)
        routes["replanning"] = routes_of(graphs, best_paths(graphs, estimates["replanning"]))
        measures, routes["optimum"] = score_routes(habits, trips, graphs, routes)
        measures = with_coverage(measures, graphs, estimates, habits.city.readings.scale)

        def own(trip: int) -> dict[str, Routes]:
            return {name: taken.of_trip(trip) for name, taken in routes.items()}

        return Results(measures, own)

    def summarise(self, measures: Mapping[str, np.ndarray]) -> dict[str, float]:
        """Of the optimum alone: what the cut costs as a relative regret, and the share of trips where it is proven."""
        if "cut" not in measures:
            return {}
        optimum = np.nansum(measures["reward"])
        cut = np.nansum(measures["cut"]) / optimum - 1 if optimum else np.nan
        return {"cut_cost": float(cut), "proven": float(measures["proven"].mean())}

    def remarks(self, statistics: Mapping[str, Mapping[str, float]]) -> list[str]:
        figures = statistics["optimum"]
        lines = [
            f"The optimum is the best route on the whole network. Cutting DAGs from it cost {figures['cut_cost']:.2%}."
        ]
        if figures["proven"] < 1:
            lines.append(f"On {1 - figures['proven']:.2%} of the trips it is the best found within the search's limit.")
        return lines

    # Output

    def table(self, graphs: Packed, paths: Paths) -> pa.Table:
        """A link's cost is left empty unless a reading observed it."""
        city = self.loaded.city
        trips = self.loaded.trips_of(graphs)
        routes = routes_of(graphs, paths)
        paid, delay = drive(city.readings.feed, routes, city.trips.time[trips])
        return routes_table(city, trips, routes, np.where(timely(delay), paid, np.nan))

    def dag(self, graph: Packed) -> DAG:
        """An edge's position is its link's row in the links table."""
        return to_dag(graph.with_values(edge_row=self.loaded.city.links.row[graph.edge_row].astype(np.int32)))

    def route(self, graph: Packed, path: Any) -> list[str]:
        city = self.loaded.city
        origin = city.trips.journeys.origin[self.loaded.trips_of(graph)]
        junctions = np.append(origin, city.links.roads.target[path.links])
        names = city.links.junction_names.take(junctions[:MOST_LISTED_NODES]).to_pylist()
        if len(junctions) > MOST_LISTED_NODES:
            names.append("…")
        return names

    def draw(self, figure: Figure, graph: Packed, paths: Mapping[str, Any]) -> None:
        from dagplan.roads.maps import draw_routes

        city = self.loaded.city
        journeys = city.trips.journeys.take(self.loaded.trips_of(graph))
        shown = {}
        for name in ("model", "usual", "optimum"):
            cost = city.readings.scale * route_costs(city.readings.feed, paths[name], journeys)[0]
            shown[name] = (paths[name].links, f"{cost:.5g} {city.readings.unit.removesuffix('cost')}")
        draw_routes(figure, city.links, graph.graph_names()[0].as_py(), np.unique(graph.edge_row), shown)


def _learns(need: Need) -> bool:
    """Whether the usual times are to be fitted, and not recalled."""
    return need.stage == "fit" or need.model is None


def _names(names: Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


def _features_by_table(schema: Schema) -> dict[str, list[Column]]:
    derived = [column.name for column in COLUMNS]
    if not set(derived) <= set(schema.names):
        raise InputError("The model was not trained on a road network. Use oass-network, or train one.")
    own = [column for column in schema.edge if column.name not in derived]
    live = [replace(column, name=column.name.removeprefix(LIVE)) for column in own if column.name.startswith(LIVE)]
    known = [column for column in own if not column.name.startswith(LIVE)]
    return {"links": known, "readings": live, "trips": list(schema.graph)}


def _kinds(features: Mapping[str, Sequence[Column]]) -> set[tuple[str, str, bool]]:
    return {(table, column.name, column.categories is None) for table in features for column in features[table]}
