"""Tables that could be read without a fault and still give a wrong answer."""

import re
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from dagplan.core.errors import InputError
from dagplan.core.schema import Column, Schema
from dagplan.tables import assemble, merged
from dagplan.tables.read import read_tables
from dagplan.tables.solve import solve_file
from samples import trips

CHAIN = "source,target,cost\ndepot,bridge,1\nbridge,port,2\n"


def table(name, rows):
    """An edges table from rows such as "x a b 1": the label, the source, the target and the cost."""
    return pd.DataFrame([row.split() for row in rows.split(",")], columns=[name, "source", "target", "cost"])


def optimum(tmp_path, frame, **options):
    frame.to_csv(tmp_path / "edges.csv", index=False)
    return solve_file(tmp_path, tmp_path / "paths.csv", **options).optimum


def write(folder, files):
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder


@pytest.mark.parametrize("name", ["trip_id", "day", "Fahrt", "x"])
def test_two_trips_are_not_one_graph(tmp_path, name):
    frame = table(name, "1 a b 1, 1 b c 9, 2 a b 9, 2 b c 1")
    for read in (read_tables, lambda frame: optimum(tmp_path, frame)):
        with pytest.raises(InputError, match=f"column '{name}' seems to tell several graphs apart"):
            read(frame)
    assert optimum(tmp_path, frame, columns={"graph": name}) == 10
    assert optimum(tmp_path, frame, columns={"graph": ""}) == 2
    assert optimum(tmp_path, frame, where={name: 2}) == 10


MANY = trips(30)
MERGED = {
    "in blocks": MANY,
    "shuffled": MANY.sample(frac=1, random_state=0),
    "sorted by edge": MANY.sort_values(["source", "target"]),
    "with parallel edges of their own": pd.concat([MANY, MANY]).sort_values("graph"),
    "with no node in common": MANY.assign(source=MANY.graph + MANY.source, target=MANY.graph + MANY.target),
    "that cross": table("graph", "1 a b 1, 1 b c 1, 1 a c 1, 2 x b 1, 2 b y 1, 2 x y 1"),
    "by date": table("graph", "2024-01-01 a b 1, 2024-01-02 a b 9, 2024-01-01 b c 9, 2024-01-02 b c 1"),
}


@pytest.mark.parametrize("shape", MERGED)
def test_many_graphs_under_any_name(shape):
    with pytest.raises(InputError, match="column 'q' seems"):
        read_tables(MERGED[shape].rename(columns={"graph": "q"}))


@pytest.mark.parametrize("shape", ["in blocks", "shuffled"])
@pytest.mark.parametrize("rows", [15, 200])
def test_graphs_that_the_first_rows_do_not_hold(monkeypatch, shape, rows):
    monkeypatch.setattr(merged, "SAMPLE_ROWS", rows if shape == "in blocks" else 5 * rows)
    with pytest.raises(InputError, match="column 'q' seems"):
        read_tables(MERGED[shape].rename(columns={"graph": "q"}))


@pytest.mark.parametrize(
    ("name", "rows", "cost"),
    [
        ("mode", "bus a b 1, bus b c 9, rail a b 9, rail b c 1", 2),
        ("Verkehrsmittel", "bus a b 1, rail a b 9, bus b c 9, rail b c 1", 2),
        ("x", "main a b 2, main b c 2, ferry a b 1", 3),
        ("edge_id", "1 a b 1, 2 a b 9, 3 b c 9, 4 b c 1", 2),
        ("day", "1 a b 1, 1 a b 2, 1 b c 1, 2 c d 1, 2 d e 1", 4),
        ("departure_date", "2024-01-01 a b 2, 2024-01-02 a b 1, 2024-01-03 b c 1, 2024-01-04 b c 5", 2),
        ("phase", "1 a b 1, 1 b c 1, 1 a c 3, 2 c d 1, 2 d e 1, 2 c e 1", 3),
        ("x", "high a b 1, high b d 1, low a c 2, low c d 2", 2),
    ],
)
def test_one_graph_may_have_parallel_edges(tmp_path, name, rows, cost):
    assert optimum(tmp_path, table(name, rows)) == cost


@pytest.mark.parametrize("seed", range(12))
def test_attributes_of_a_multigraph_are_no_alarm(seed):
    rng = np.random.default_rng(seed)
    source = rng.integers(0, 12, size=[40, 400][seed % 2])
    frame = pd.DataFrame({"source": source, "target": source + rng.integers(1, 3, len(source)), "cost": 1})
    for labels in (2, 3, 10, 1000):
        frame[f"x{labels}"] = rng.integers(0, labels, len(frame))
    assert len(read_tables(frame).graphs) == 1


def test_a_column_that_is_called_a_feature_is_one():
    frame = table("x", "1 a b 1, 1 b c 9, 2 a b 9, 2 b c 1")
    assert read_tables(frame, categorical=["x"]).graphs.schema.names == ["x"]


def test_where_chooses_graphs_in_every_table(tmp_path):
    files = {
        "edges.csv": "graph,city,source,target,cost\ng,Leeds,a,b,1\nh,York,a,b,2\n",
        "nodes.csv": "graph,node,cost\ng,b,10\nh,b,20\n",
        "graphs.csv": "graph,rain\ng,1\nh,2\n",
    }
    graphs = read_tables(write(tmp_path, files), where={"City": "york"}).graphs
    assert (graphs.node_reward.sum(), graphs.graph_features.tolist(), graphs.schema.names) == (-20, [[2]], ["rain"])
    with pytest.raises(InputError, match="no column 'rain', which the option where names"):
        read_tables(tmp_path, where={"rain": 1})


@pytest.mark.parametrize(
    "name",
    ["nodes (1).csv", "node.csv", "Nodes_v2.xlsx", "my-nodes.tsv", "nodes.csv.zip", "nodes.old.csv", "graphs copy.csv"],
)
def test_a_table_under_a_near_name_is_not_passed_over(tmp_path, name):
    with pytest.raises(InputError, match=re.escape(f"{name} looks like the")):
        read_tables(write(tmp_path, {"edges.csv": CHAIN, name: "node,cost\nbridge,10\n"}))


def test_a_codec_may_be_in_the_name_and_other_files_may_stand_by(tmp_path):
    write(tmp_path, {"edges.csv": CHAIN, "nodes.png": "", "graph_paths.csv": "", "nodes (1).csv": ""})
    pd.DataFrame({"node": ["bridge"], "cost": [10]}).to_parquet(tmp_path / "nodes.snappy.parquet")
    solved = solve_file(tmp_path, tmp_path / "paths.csv")
    assert (solved.optimum, len(solved.notes)) == (13, 1)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"edges.csv": CHAIN + "DEPOT,port,1\n"}, "lines 2, 4: 'depot' and 'DEPOT' look like one node"),
        ({"edges.csv": CHAIN + "depot,Bridge,1\n"}, "'bridge' and 'Bridge' look like one node"),
        ({"edges.csv": CHAIN + "depot,bridge\u200b,1\n"}, "look like one node"),
        ({"edges.csv": "graph,source,target,cost\nKöln,a,b,1\nKo\u0308ln.,b,c,1\n"}, "look like one"),
        ({"edges.csv": "source,target,cost\n1,2.0,1\n2,3.0,1\n"}, "'2' and '2.0' look like one node"),
        ({"edges.csv": "graph,source,target,cost\nMon,a,b,1\nmon,b,c,1\n"}, "'Mon' and graph 'mon' look like one"),
        (
            {"edges.csv": "graph,source,target,cost\ng,a,hub,1\n", "nodes.csv": "node,cost\na,1\nHUB,5\n"},
            "'HUB' is in no edge, but the edges have it in another spelling",
        ),
        ({"edges.csv": CHAIN, "nodes.csv": "node,is_end\nbridge,1\n"}, "{end: 'is_end'}"),
        ({"edges.csv": CHAIN, "nodes.csv": "node,node_cost\nbridge,1\n"}, "{cost: 'node_cost'}"),
    ],
)
def test_a_second_spelling_is_refused(tmp_path, files, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read_tables(write(tmp_path, files))


def test_letter_case_can_tell_nodes_apart(tmp_path):
    inner = table("x", "1 s a 1, 1 a t 9, 1 s A 9, 1 A t 1")
    assert optimum(tmp_path, inner) == 10
    write(tmp_path, {"nodes.csv": "node\na\nA\n"})
    assert optimum(tmp_path, table("x", "1 a t 5, 1 A t 3")) == 3


def with_column(cells):
    return pd.DataFrame({"source": range(len(cells)), "target": range(1, len(cells) + 1), "cost": 1, "date": cells})


DAYS = pd.to_datetime(["2024-01-02", "2024-01-03"] * 2)


@pytest.mark.parametrize(
    "cells",
    [
        *(DAYS.strftime(spelling) for spelling in ("%F", "%d/%m/%Y", "%b %d, %Y", "%Y-%m", "%G-W%V", "%F 08:30")),
        *(DAYS, DAYS.date, pd.Categorical(DAYS), [20240102, 20240103], [45293, 45294], ["2024-01-02", "unknown", None]),
    ],
)
def test_dates_are_not_labels(cells):
    tables = read_tables(with_column(cells))
    assert (tables.graphs.schema.names, tables.feature_names(["date"])) == ([], [])
    assert "holds dates" in tables.notes[0]


@pytest.mark.parametrize(
    "labels", [["1.2.10", "1.3.11"], ["Mon", "Tue"], ["May", "June"], ["A-1-2", "B-1-2"], ["1:2", "1:3"]]
)
def test_other_labels_are_not_dates(labels):
    assert read_tables(with_column(labels)).graphs.schema.edge == (Column("date", tuple(sorted(labels))),)


def test_a_time_of_day_is_a_number():
    for cells, features in (
        (["8:30 AM", "1:15 pm", None], None),
        (["2024-01-02 08:30", "2025-03-04T13:15:00Z", "NA"], ["date"]),
    ):
        graphs = read_tables(with_column(cells), features=features).graphs
        again = read_tables(with_column(cells), like=graphs.schema).graphs
        np.testing.assert_array_equal(
            [graphs.edge_features[:, 0], again.edge_features[:, 0]], [[8.5, 13.25, np.nan]] * 2
        )


def test_a_model_that_has_dates_as_labels_or_numbers_still_reads_them():
    labels = Schema((Column("date", ("2023-12-31", "2024-01-02")),))
    assert read_tables(with_column(["2023-12-31", "2024-01-02"]), trained=labels).graphs.schema.edge == labels.edge
    assert read_tables(with_column(["2024-01-02"]), like=labels).graphs.schema.edge == (
        Column("date", ("2024-01-02",)),
    )
    assert read_tables(with_column([20240102]), like=Schema((Column("date"),))).graphs.edge_features.tolist() == [
        [20240102]
    ]


def test_large_numbers_are_handed_over_exactly():
    values = [1_700_000_001, 1299097.82]
    with mock.patch.object(assemble, "pack", wraps=assemble.pack) as pack:
        read_tables(with_column(list(map(str, values))))
    assert pack.call_args.args[0].edge_features[:, 0].tolist() == values


def test_ten_thousand_labels_take_one_column():
    cells = [f"r{i % 10_000}" for i in range(30_000)]
    graphs = read_tables(with_column(cells)).graphs
    assert np.array(graphs.schema.edge[0].categories)[graphs.edge_features.astype(int)].tolist() == [[c] for c in cells]
