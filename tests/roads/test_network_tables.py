"""Reading a network, and its best routes."""

import subprocess
import sys
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import dagplan
from cities import Driver, at, routes, tangle, triangle
from dagplan.cli import main
from dagplan.roads import optimum
from dagplan.roads.read import read_city
from dagplan.roads.scoring import route_costs
from dagplan.roads.search import Rule, shortest_routes
from dagplan.roads.sheets import Choices


def solved(tables, **options):
    return dagplan.solve_network(tables, **options).to_pandas()


def changed(table, **columns):
    """The triangle with other cells in one table; None drops a column."""
    tables = triangle()
    tables[table] = tables[table].assign(**columns).drop(columns=[name for name in columns if columns[name] is None])
    return tables


@pytest.mark.parametrize("priced", [False, True])
def test_the_best_route_is_that_of_enumeration_where_dijkstra_misses_it(priced, monkeypatch):
    monkeypatch.setattr(optimum, "SLOWEST", 1000.0)
    missed = 0
    for seed in range(12):
        tables = tangle(seed)
        if not priced:
            del tables["readings"]["cost"]
        driver = Driver(tables)
        best = [driver.best(trip) for trip in tables["trips"].itertuples()]
        table = solved(tables)
        assert list(map(driver.drive, routes(table).values(), tables["trips"]["time"], strict=False)) == best
        assert table.groupby("graph", sort=False)["cost"].sum().tolist() == best

        city = read_city(tables, Choices())
        unused = [np.zeros(len(city.links), np.float32)] * len(best)
        greedy = shortest_routes(city.links.roads, city.readings.feed, Rule.PAID, unused, city.trips.journeys)
        missed += np.sum(route_costs(city.readings.feed, greedy, city.trips.journeys) > best)
    assert missed > 0


def test_readings_are_sorted_by_link_time_and_cost(monkeypatch):
    monkeypatch.setattr("dagplan.roads.readings.SORTED_TOGETHER", 20)
    rng = np.random.default_rng(0)
    second, link, cost, seconds = rng.integers(1, 4, (4, 50)) - [[0], [1], [0], [0]]
    names = np.array(["ab", "bc", "ac"])[link]
    readings = pd.DataFrame({"time": at(second), "link": names, "cost": cost, "seconds": seconds})
    feed = read_city(triangle(readings=readings), Choices()).readings.feed
    found = zip(np.arange(3).repeat(np.diff(feed.ptr)), feed.time % 60, feed.cost, feed.seconds, strict=True)
    assert list(found) == sorted(zip(link, second, cost, seconds, strict=True))


def test_solve_reads_a_folder_without_torch():
    Path("city").mkdir()
    for name, frame in triangle().items():
        frame.rename(columns={"seconds": "taken"}).to_csv(f"city/{name}.csv", index=False, sep=";")
    script = "import sys; from dagplan.cli import main; main(sys.argv[1:]); assert 'torch' not in sys.modules"
    command = [sys.executable, "-c", script, "solve", "city", "--columns", "{seconds: taken}"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["graph,step,node,edge,link,cost", "0,0,a,,,0", "0,1,b,0,ab,30", "0,2,c,1,bc,30"]
    assert "best cost 60" in done.stderr
    for table in ("trips.csv", "readings.parquet"):
        assert main(["solve", "city", "--columns", "{seconds: taken}", "--out", f"city/{table}"]) == 2


def test_minutes_stay_minutes_and_run_the_clock():
    tables = changed("readings", seconds=None, minutes=[11, 1, 20, 1, 3, 20])
    tables["trips"]["time"] = at(0)
    assert solved(tables)["cost"].tolist() == [0, 11, 3]


def test_a_two_way_road_shares_its_readings_unless_they_name_a_direction():
    tables = changed("links", two_way=["yes", "yes", "no"])
    tables["trips"] = tables["trips"].assign(origin="c", destination="a")
    assert solved(tables)[["node", "edge", "cost"]].fillna(-1).to_numpy().tolist()[1:] == [["b", 1, 30], ["a", 0, 30]]
    tables["readings"] = pd.DataFrame({"source": list("cbba"), "target": list("bacb"), "seconds": [5, 7, 50, 70]})
    tables["readings"]["time"] = at(600)
    assert solved(tables)["cost"].tolist() == [0, 5, 7]


def test_an_empty_reading_is_a_gap_and_a_link_with_none_is_closed():
    assert routes(solved(changed("readings", seconds=[30, None, 100] * 2))) == {"0": ["ac"]}


def test_times_are_compared_in_utc_and_hours_are_local():
    readings = triangle()["readings"].assign(seconds=[30, 30, 100, 500, 500, 100])
    readings["time"] = ["2024-10-27 02:30+02:00"] * 3 + ["2024-10-27 02:10+01:00"] * 3
    trips = pd.DataFrame({"origin": "a", "destination": "c", "time": ["2024-10-27T00:20Z", "2024-10-27T00:40Z"]})
    tables = triangle(readings=readings, trips=trips)
    assert routes(solved(tables)) == {"0": ["ab", "bc"], "1": ["ac"]}
    zone = read_city(tables, Choices()).readings.zone
    noons = pd.to_datetime(["2024-10-26 12:00", "2024-10-28 12:00"]).to_numpy("datetime64[s]").astype(float)
    assert (zone.local(noons) - noons).tolist() == [7200, 3600]


def test_an_osmnx_graph_serves_as_the_links():
    graph = nx.MultiDiGraph(crs="epsg:4326")
    graph.add_nodes_from((node, {"x": 10.0 + node / 100, "y": 60.0}) for node in (1, 2, 3))
    road = {"osmid": [7, 8], "geometry": object(), "name": "High Street", "lanes": "2;3", "speed_kph": 36.0}
    graph.add_edge(1, 2, length=300.0, highway=["primary", "trunk"], **road)
    graph.add_edge(1, 2, length=500.0, highway="service", **road)
    graph.add_edge(2, 3, length=100.0, highway="service", speed_kph=18.0)
    readings = pd.DataFrame({"time": at(60), "link": ["1-2-0", "1-2-1", "2-3-0"], "seconds": [90, 60, 20]})
    tables = {"links": graph, "readings": readings, "trips": triangle()["trips"].assign(origin=1, destination=3)}
    assert routes(solved(tables)) == {"0": ["1-2-1", "2-3-0"]}
    links = read_city(tables, Choices()).links
    assert sorted(column.name for column in links.columns) == ["highway", "length", "speed_kph"]
    assert links.free_seconds == pytest.approx([30, 50, 20])
    assert np.diff(links.places[:, 0]) == pytest.approx([0.005, 0.005])

    tables["readings"] = readings.drop(columns="link").assign(source=[1, 1, 2], target=[2, 2, 3])
    with pytest.raises(dagplan.InputError, match="several links"):
        solved(tables)


def test_drawn_trips_have_routes_and_are_split_by_day():
    readings = pd.DataFrame(
        {"time": at(np.arange(10).repeat(3) * 86400), "link": ["ab", "bc", "ac"] * 10, "seconds": 9}
    )
    trips = read_city(triangle(readings=readings, trips=None), Choices(), trips=300).trips
    assert set(zip(*trips.journeys[:2], strict=True)) == {(0, 1), (0, 2), (1, 2)}
    day = (trips.time - trips.time.min()) // 86400
    assert [set(day[trips.split == split]) for split in range(3)] == [set(range(7)), {7}, {8, 9}]


OVERLAPPING = pd.DataFrame({"origin": "a", "destination": "c", "time": at([9, 5]), "split": ["train", "test"]})


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        (changed("trips", origin="c", destination="a"), "row 0, column 'destination': 'a' has no route to it from 'c'"),
        (changed("trips", origin="z"), "column 'origin': 'z' is not a junction"),
        (changed("trips", time="2024-03-04"), "has no time of day"),
        (changed("trips", time="2024-03-04 00:00+01:00"), "only one states how far its times are from UTC"),
        (triangle(trips=OVERLAPPING), "row 1.*row 0. The splits overlap in time"),
        (changed("readings", link=["ab", "ba"] * 3), "row 1, column 'link': 'ba' is not a link"),
        (changed("readings", link=None, source="c", target="a"), "has no link to it from this source"),
        (changed("readings", seconds=None, duration=3), "no known unit.*duration"),
        (changed("readings", minutes=3), "both a seconds and a minutes column"),
        (changed("readings", seconds=[1, 1, -1] * 2), "row 2, column 'seconds': '-1' is negative"),
        (changed("readings", time=["2024-03-04 00:00"] * 5 + ["soon"]), "row 5, column 'time': 'soon' is not a date"),
        (changed("links", link=["ab", "bc", "ab"]), "'ab' is a duplicate"),
        (changed("links", link=None), "the links table has no link column"),
        (triangle(readings=None), "no readings table"),
        ("nowhere", "nowhere is not a folder"),
    ],
)
def test_refusals(tables, message):
    with pytest.raises(dagplan.InputError, match=message):
        read_city(tables, Choices())


def test_solve_refuses_a_trip_that_no_reading_can_price():
    with pytest.raises(dagplan.InputError, match="departs after the last reading"):
        solved(changed("trips", time=at(601)))
    with pytest.raises(dagplan.InputError, match="no route on links that have readings"):
        solved(changed("readings", seconds=[30, None, None] * 2))
