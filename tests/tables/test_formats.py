"""Parquet folders, typed columns, workbooks and encodings."""

import os
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dagplan.core.errors import InputError
from dagplan.core.paths import best_paths, path_rewards
from dagplan.tables import delimited, read
from dagplan.tables.prices import read_prices
from dagplan.tables.read import read_tables
from dagplan.tables.solve import solve_file

CHAIN = {"source": ["a", "b"], "target": ["b", "c"], "cost": [1.0, 2.5]}


def costs(source, **options):
    graphs = read_tables(source, **options).graphs
    return dict(zip(graphs.graph_names().to_pylist(), -path_rewards(graphs, best_paths(graphs)), strict=True))


def write_part(folder, name, **columns):
    folder.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), folder / name)
    (folder / f".{name}.crc").write_bytes(b"crc")


@pytest.mark.parametrize("name", ["edges.parquet", "edges", "."])
def test_a_parquet_folder_is_one_table(tmp_path, name):
    for part in (10, 2):
        write_part(tmp_path / name, f"part-{part}.snappy.parquet", graph=[part] * 2, **CHAIN | {"cost": [part, 1]})
    write_part(tmp_path / name / "_temporary", "part-0.parquet", graph=[0] * 2, **CHAIN)
    (tmp_path / name / "_SUCCESS").touch()
    assert list(costs(tmp_path).items()) == list(costs(tmp_path / name).items()) == [("2", 3), ("10", 11)]
    with pytest.raises(InputError, match="would be read as a part"):
        solve_file(tmp_path, tmp_path / name / "paths.parquet")


def test_partitions_are_columns_and_count_in_the_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(read, "CACHED_FROM_BYTES", 0)
    for graph in ("007", "a%2Fb"):
        write_part(tmp_path / f"split=val/graph={graph}", "part-0.parquet", **CHAIN)
    assert costs(tmp_path) == {"007": 3.5, "a/b": 3.5}
    (tmp_path / "split=val").rename(tmp_path / "split=test")
    assert read_tables(tmp_path).split.tolist() == [2, 2]


def test_ids_match_across_decimal_scales(tmp_path):
    source = pa.array([Decimal(0), Decimal(20), Decimal("2.5")], pa.decimal128(38, 18))
    pq.write_table(pa.table({"source": source, "target": [20, 2.5, 3], "cost": [1, 2, 4]}), tmp_path / "edges.parquet")
    (tmp_path / "nodes.csv").write_text("node,cost\n0,10\n")
    assert costs(tmp_path) == {"0": 17}


def test_bytes_serve_as_ids_or_text_and_are_otherwise_left_out(tmp_path):
    ids = [b"\xff\x00", b"\xfe\x01", b"ok"]
    table = pa.table(CHAIN | {"source": ids[:2], "target": ids[1:], "shape": ids[:2], "road": [b"main", b"lane"]})
    pq.write_table(table, tmp_path / "edges.parquet")
    tables = read_tables(tmp_path)
    assert (costs(table), tables.graphs.schema.names) == ({"0": 3.5}, ["road"])
    assert "'shape', which holds bytes" in tables.notes[0]


def test_lists_of_numbers_are_features(tmp_path):
    frame = pd.DataFrame(CHAIN | {"emb": [np.array([1.5, 2, 3]), None], "stops": [[1], [2, 3]]})
    frame.to_parquet(tmp_path / "edges.parquet")
    for source in (frame, tmp_path):
        tables = read_tables(source)
        assert tables.graphs.schema.names == tables.feature_names(["EMB"]) == ["emb_0", "emb_1", "emb_2"]
        np.testing.assert_array_equal(tables.graphs.edge_features, [[1.5, 2, 3], [np.nan] * 3])
        assert read_tables(source, features=["emb"]).graphs.schema == tables.graphs.schema
        assert len(tables.notes) == len(read_tables(source, like=tables.graphs.schema).notes) == 1


def test_a_late_list_of_another_length_is_refused():
    frame = pd.DataFrame(
        {"source": range(2000), "target": range(1, 2001), "cost": 1, "emb": [[1.0, 2.0]] * 1999 + [[1.0]]}
    )
    with pytest.raises(InputError, match="'emb' has lists of 2 numbers, and others"):
        read_tables(frame)


def test_a_workbook_holds_the_tables_as_sheets(tmp_path):
    with pd.ExcelWriter(tmp_path / "trip.xlsx") as book:
        pd.DataFrame({"About": ["Made up"]}).to_excel(book, sheet_name="Read me")
        edges = pd.DataFrame({"source": ["007", 7], "target": [7, "c"], "cost": [1.234, 2]})
        edges.to_excel(book, sheet_name="Links", index=False, startrow=2, startcol=1)
        pd.DataFrame({"node": [7], "cost": [10]}).to_excel(book, sheet_name="Nodes", index=False)
    assert costs(tmp_path / "trip.xlsx") == {"0": pytest.approx(13.234)}
    pd.DataFrame(CHAIN | {"cost": [1, "x"]}).to_excel(tmp_path / "edges.xlsx", index=False)
    with pytest.raises(InputError, match="sheet 'Sheet1', row 3, column 'cost'"):
        read_tables(tmp_path)


def test_a_table_is_not_taken_from_one_of_several_sheets(tmp_path):
    with pd.ExcelWriter(tmp_path / "trips.xlsx") as book:
        for day in ("Monday", "Tuesday"):
            pd.DataFrame(CHAIN).to_excel(book, sheet_name=day, index=False)
    with pytest.raises(InputError, match="several sheets with these columns: Monday, Tuesday"):
        read_tables(tmp_path / "trips.xlsx")


def test_prices_from_a_workbook(tmp_path):
    hours = pd.date_range("2024-01-01", periods=48, freq="h")
    for time in ({"time": hours}, {"date": hours.date, "hour": hours.time}):
        pd.DataFrame(time | {"price": range(48)}).to_excel(tmp_path / "prices.xlsx", index=False)
        table = read_prices(tmp_path / "prices.xlsx", ["price"])
        assert (table.time.tolist(), table.values["price"].tolist()) == (list(hours), list(range(48)))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_another_encoding_is_an_option(tmp_path, encoding):
    path = tmp_path / "edges.csv"
    path.write_text("Straßen\nsource;target;cost\nKöln;Bonn;1,5\n;\nBonn;Münster;2\n", encoding)
    assert read_tables(path, encoding=encoding).graphs.node_name.to_pylist() == ["Köln", "Bonn", "Münster"]
    assert solve_file(path, tmp_path / "paths.csv", encoding=encoding).optimum == 3.5
    for wrong, message in (("ascii", "is not ascii text. .* option encoding"), ("hex", "Unknown encoding")):
        with pytest.raises(InputError, match=message):
            read_tables(path, encoding=wrong)


def test_a_blank_row_of_another_width_loses_no_row(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 100)
    lines = [f"{i},{i + 1},{i}" for i in range(100)]
    (tmp_path / "edges.csv").write_text(
        "\n".join(["source,target,cost", *lines[:9], ",,", *lines[9:70], " ,", *lines[70:]])
    )
    assert read_tables(tmp_path).graphs.edge_reward.tolist() == [-i for i in range(100)]


FORKS = """
import os, sys
from dagplan.tables.prices import read_prices
import dagplan.tables.delimited, pandas  # Arrow would import pandas in each child.
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
statuses = set()
for _ in range(int(sys.argv[2])):
    child = os.fork()
    if not child:
        read_prices(sys.argv[1], ["price"])
        sys.exit(7)
    statuses.add(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
print(statuses)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_processes_that_read_and_exit_at_once_keep_their_status(tmp_path):
    (tmp_path / "prices.csv").write_text("date,price\n2024-01-01,1\n \n2024-01-02,2\n")
    run = subprocess.run([sys.executable, "-c", FORKS, tmp_path / "prices.csv", "12"], capture_output=True, text=True)
    assert run.stdout.strip() == "{7}"
