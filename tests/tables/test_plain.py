"""The quick reader of large CSV files gives what the general one does, or hands the file over to it."""

import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from dagplan import InputError
from dagplan.tables import delimited, labels
from dagplan.tables.read import read_tables
from dagplan.tables.solve import solve_file

HEADER = "graph,source,target,cost,km"
ROWS = [f"{g},{u},{u + 1},{u}.{g}5,{g}" for g in (3, 1) for u in range(8)]
ODD_ROWS = [
    *(f"1,{node},8,1,2" for node in ("07", "-7", "+7", "7.0", " 7", '"7"', "é", "", 2**31, 10**15, 10**20, "a b")),
    *(f"1,0,8,{cost},2" for cost in ("-0", "-1.5", "1e3", ".5", "5.", "-", "", "nan", "inf", '"1,5"', "$2", "1.2.3")),
    *(f"1,0,8,{cost},2" for cost in (0.1 + 0.2, "123456789.123456", "0.000000000000000000001", 10**16 + 1)),
    *(f"1,0,8,1,{km}" for km in ("", " ", '"a,b"', '"a""b"', '"a\nb"', '"a', 'a"b', '"a"b', "a\tb", "a\rb", "\0")),
    *("", ",,,,", "1,0,8,1", "1,0,8,1,2,3", "1,8,0,1,2", ",0,8,1,2", "01,0,8,1,2", "one,0,8,1,2"),
]


@pytest.fixture
def read_both_ways(monkeypatch, tmp_path):
    """Reads the bytes in small blocks, without the quick reader and with it."""
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 100)

    def read(data, name="edges.csv"):
        (tmp_path / name).write_bytes(data)
        for least in (1 << 30, 0):
            monkeypatch.setattr(delimited, "PLAIN_FROM_BYTES", least)
            yield outcome(tmp_path / name)

    return read


@pytest.fixture
def quick_only(monkeypatch):
    monkeypatch.setattr(delimited, "PLAIN_FROM_BYTES", 0)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 2000)
    monkeypatch.delattr(delimited.CsvSheet, "batches")


def outcome(path):
    try:
        tables = read_tables(path)
    except InputError as error:
        return str(error)
    graphs = tables.graphs
    arrays = (graphs.edge_index, graphs.edge_row, graphs.edge_reward, graphs.edge_features)
    return [array.tobytes() for array in arrays], graphs.node_name, graphs.graph_name, graphs.schema, tables.notes


@pytest.mark.parametrize("place", [0, 9, len(ROWS)])
def test_an_odd_row_is_read_or_refused_alike(read_both_ways, place):
    for odd in ODD_ROWS:
        lines = [HEADER, *ROWS[:place], odd, *ROWS[place:]]
        general, quick = read_both_ways("\n".join(lines).encode())
        assert quick == general, odd


def test_whole_files_are_read_or_refused_alike(read_both_ways):
    text = "\n".join([HEADER, *ROWS, ""])
    files = {
        "windows.csv": text.replace("\n", "\r\n").encode("utf-8-sig") + b"\r\n\r\n",
        "mac.csv": text.replace("\n", "\r").encode(),
        "titled.csv": f"Trips\n\n{text}".encode(),
        "tabs.tsv": text.replace(",", "\t").encode(),
        "thousands.csv": text.replace(",", ";").replace("5;", "50;").encode(),
        "latin.csv": (text * 20 + "1,0,8,1,é").encode("latin-1"),
        "long.csv": (text + "1,0,8,1," + "a" * 300).encode(),
        "bare.csv": HEADER.encode(),
        "whole.csv.gz": gzip.compress(text.encode()),
        "cut.csv.gz": gzip.compress(text.encode() * 20)[:-12],
    }
    for name, data in files.items():
        general, quick = read_both_ways(data, name)
        assert quick == general, name


@pytest.mark.usefixtures("quick_only")
@pytest.mark.parametrize("spell", ["{}", "{}000000007", '"junction {}"'])
@pytest.mark.parametrize("most_digits", [15, 20])
def test_ids_and_numbers_come_back_as_written(tmp_path, spell, most_digits):
    rng = np.random.default_rng(0)
    nodes = [spell.format(node) for node in 1 + rng.permutation(201)]
    costs = []
    for size in rng.integers(2, most_digits + 1, 200):
        digits = "".join(map(str, rng.integers(10, size=size)))
        point = rng.integers(1, size)
        costs.append(f"{rng.choice(['', '-'])}{digits[:point]}.{digits[point:]}")
    lines = [f"5,{nodes[i]},{nodes[i + 1]},{costs[i]}\r\n" for i in rng.permutation(200)]
    (tmp_path / "edges.csv").write_text("".join(["graph,source,target,cost\r\n", *lines]), newline="")
    solve_file(tmp_path / "edges.csv", tmp_path / "path.parquet")
    path = pd.read_parquet(tmp_path / "path.parquet")
    assert path["node"].tolist() == [node.strip('"') for node in nodes]
    assert path["cost"].tolist() == [0, *map(float, costs)]


@pytest.mark.usefixtures("quick_only")
def test_a_wide_table_in_several_blocks(tmp_path):
    features = np.random.default_rng(0).integers(-9, 99, (12, 300)) / 2
    edges = pd.DataFrame({"graph": np.arange(12) // 4, "source": range(12), "target": range(1, 13), "cost": 1})
    edges.join(pd.DataFrame(features).add_prefix("f")).to_csv(tmp_path / "edges.csv", index=False)
    np.testing.assert_array_equal(read_tables(tmp_path / "edges.csv").graphs.edge_features, features)


def test_labels_in_a_table_too_large_for_the_cache():
    codes = np.random.default_rng(0).integers(300_000, size=500_000)
    texts = pa.array(codes * 997).cast(pa.large_string())  # of up to 9 bytes
    np.testing.assert_array_equal(labels.Labels().number(texts, add=True), pd.factorize(codes)[0])
