"""From files to written paths: the cases, the published values, and the guards on output."""

import csv
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

from dagplan.cli import main
from dagplan.core.errors import InputError
from dagplan.tables import assemble
from dagplan.tables.solve import solve_file
from dagplan.tables.write import check_output, write_tables

CASES = Path(__file__).parents[1] / "cases"
PSPLIB = Path(__file__).parents[3] / "shared/data/psplib-j30"


@pytest.mark.parametrize(
    ("case", "nodes", "sense", "value"),
    [
        ("worked-example", ["2", "0", "3", "4", "6"], "reward", 12),
        ("start-anywhere", ["0", "3", "4", "6"], "reward", 13),
        ("dead-end", ["depot", "bridge", "port"], "cost", 7),
        ("parallel-edges", ["a", "b", "c"], "cost", 3),
        ("awkward-ids", ["007", "7", "NA", "München Ost", "'=1+1"], "reward", 10),
        ("spreadsheet-export", ["Köln", "Bonn", "Mainz"], "cost", 3.75),
    ],
)
def test_case(tmp_path, case, nodes, sense, value):
    solved = solve_file(CASES / case, tmp_path / "paths.csv")
    rows = list(csv.DictReader((tmp_path / "paths.csv").read_text("utf-8").splitlines()))
    assert (solved.graphs, solved.sense, solved.optimum) == (1, sense, value)
    assert [row["node"] for row in rows] == nodes
    assert sum(float(row[sense]) for row in rows) == value


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("cycle", "lines 4, 5, 6: Graph 'loop' has a cycle: a, b, c"),
        ("empty-reward", "edges.csv, line 3, column 'reward'"),
        ("unreachable-end", "no path leads from a to d"),
    ],
)
def test_refused_case_leaves_the_old_output(tmp_path, monkeypatch, case, message):
    monkeypatch.setattr(assemble, "PART_CELLS", 1)
    out = tmp_path / "paths.csv"
    out.write_text("old")
    with pytest.raises(InputError, match=message):
        solve_file(CASES / case, out)
    assert (list(tmp_path.iterdir()), out.read_text()) == ([out], "old")


@pytest.mark.parametrize("rows_at_once", [1, 1000])
def test_top_paths_have_a_rank(tmp_path, monkeypatch, capsys, rows_at_once):
    monkeypatch.setattr("dagplan.tables.solve.ROWS_AT_ONCE", rows_at_once)
    (tmp_path / "edges.csv").write_text("graph,source,target,cost\ng,a,b,5\ng,a,b,2\ng,a,b,7\nh,a,c,4\n")
    assert main(["solve", str(tmp_path), "--top", "2"]) == 0
    printed = capsys.readouterr()
    assert printed.out.split() == [
        "graph,rank,step,node,edge,cost",
        *("g,1,0,a,,0", "g,1,1,b,1,2", "g,2,0,a,,0", "g,2,1,b,0,5"),
        *("h,1,0,a,,0", "h,1,1,c,0,4"),
    ]
    assert "mean best cost 3" in printed.err
    assert main(["solve", str(tmp_path), "--top", "0"]) == 2


def test_printed_paths_and_no_torch():
    code = "import sys, dagplan.tables.solve as s; s.solve_file(sys.argv[1]); print('torch' in sys.modules)"
    run = subprocess.run([sys.executable, "-c", code, CASES / "parallel-edges"], capture_output=True, text=True)
    assert run.stdout.split() == ["graph,step,node,edge,cost", "0,0,a,,0", "0,1,b,1,2", "0,2,c,2,1", "False"]


@pytest.mark.skipif(not PSPLIB.exists(), reason="needs the PSPLIB data")
def test_published_critical_paths(tmp_path, monkeypatch):
    monkeypatch.setattr(assemble, "PART_CELLS", 20_000)
    assert solve_file(PSPLIB, tmp_path / "paths.parquet").graphs == 480
    found = pd.read_parquet(tmp_path / "paths.parquet").groupby("graph").reward.sum()
    assert found.to_dict() == pd.read_csv(PSPLIB / "expected.csv", index_col="graph").optimum.to_dict()


@pytest.mark.parametrize("name", ["out.csv", "out.TSV", "out.csv.gz", "out.parquet"])
def test_tables_come_back_from_every_format(tmp_path, name):
    table = pa.table({"id": ["007", 'a,"b"', "two\nlines", "a\tb", "-5"], "value": [0.1 + 0.2, -1e300, 0, 1, 2]})
    write_tables([table, table], out := tmp_path / name)
    options = {"sep": "\t" if "TSV" in name else ",", "dtype": {"id": str}}
    frame = pd.read_parquet(out) if "parquet" in name else pd.read_csv(out, **options)
    assert frame.to_dict("list") == pa.concat_tables([table, table]).to_pydict()


def test_text_stays_text(capsys):
    write_tables([pa.table({"=id": ["=1+1", "+x", "-x", "@x", "\t=1", "-1.5", "a;=1", "\x1b[2J", "é"]})], None)
    lines = ["'=id", "'=1+1", "'+x", "'-x", "'@x", r"'\t=1", "-1.5", '"a;=1"', r"\x1b[2J", "é"]
    assert capsys.readouterr().out.splitlines() == lines


def test_output_never_touches_the_input(tmp_path):
    data = tmp_path / "data"
    data.mkdir()
    (data / "edges.csv").write_text("source,target,cost\na,b,1\n")
    (tmp_path / "soft.csv").symlink_to(data / "edges.csv")
    (tmp_path / "hard.csv").hardlink_to(data / "edges.csv")
    (tmp_path / "dangling.csv").symlink_to(data / "nodes.csv")
    (tmp_path / "alias").symlink_to(data)
    for source in (data, data / "edges.csv"):
        for out in ("data/edges.csv", "soft.csv", "hard.csv", "alias/../data/edges.csv"):
            with pytest.raises(InputError, match="would overwrite the input"):
                solve_file(source, tmp_path / out)
    for out in ("data/Nodes.csv", "alias/edges.parquet", "dangling.csv"):
        with pytest.raises(InputError, match="would be read as"):
            check_output(tmp_path / out, [data])
    for out, message in (("data", "not a file"), ("paths.xlsx", "must end in"), ("hard.csv/paths.csv", "Cannot write")):
        with pytest.raises(InputError, match=message):
            solve_file(data, tmp_path / out)
    assert solve_file(data, data / "paths.csv").optimum == 1
