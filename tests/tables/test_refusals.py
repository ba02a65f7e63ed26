"""Each fault in the user's tables gets one message that says where it is."""

import gzip
import re

import pandas as pd
import pytest

from dagplan.core import build
from dagplan.core.errors import InputError
from dagplan.core.schema import Column, Schema
from dagplan.tables import assemble, delimited, features
from dagplan.tables.read import read_tables

HEAD = "source,target,cost\n"
CHAIN = HEAD + "a,b,1\nb,c,2\n"
TWO = "graph,source,target,cost\ng,a,b,1\nh,a,b,2\n"
WIDE = "source,target,cost,speed\n"
LONG = (HEAD + "".join(f"{i},{i + 1},1\n" for i in range(3000))).encode()

FAULTS = [
    ("", {}, "edges.csv is empty"),
    (HEAD, {}, "edges.csv has no rows"),
    (CHAIN.encode("utf-16"), {}, "not UTF-8"),
    (LONG + "a,Köln,1\n".encode("latin-1"), {}, "not UTF-8"),
    ({"edges.csv.gz": gzip.compress(LONG)[:-500]}, {}, "edges.csv.gz cannot be read"),
    ({"edges.csv.gz": gzip.compress(LONG)[:-8] + bytes(8)}, {}, "edges.csv.gz cannot be read"),
    ({"edges.parquet": CHAIN}, {}, "edges.parquet cannot be read"),
    ({"edges.csv": CHAIN, "edges.tsv": CHAIN}, {}, "has both edges.csv and edges.tsv"),
    ({"edges.csv": CHAIN, "nodes.xlsx": "x"}, {}, "nodes.xlsx cannot be read"),
    ({"links.csv": CHAIN}, {}, "has no edges file"),
    (HEAD + "a,b,1\nb,c,2,5\n", {}, "line 3: 4 cells, where the header has 3"),
    (HEAD + "a,b,1,\nb,c,2,5\n", {}, "line 3: 4 cells, where the header has 3"),
    (HEAD + "a,b,1\n\nb,c\n", {}, "line 4: 2 cells"),
    (WIDE + 'a,b,1,"fast\nb,c,2,slow\n', {"features": ()}, "line 2: a quote is not closed"),
    ("Title\n\n" + HEAD + '"a\nz",b,1\n,,\n\nb,c,x\n', {}, "line 8, column 'cost': 'x' is not a number"),
    (TWO + "g,b,c,inf\n", {}, "line 4, graph 'g', column 'cost': 'inf' is not a cost"),
    (HEAD + "a,b,NaN\n", {"rewards": "if present"}, "line 2, column 'cost': 'NaN' is not a cost"),
    (HEAD + "a, ,1\n", {}, "line 2, column 'target': an empty cell needs an id"),
    (TWO + "g,b,c,1\nh,b,b,1\n", {}, "line 5: Graph 'h' has a self-loop at node b"),
    (HEAD + 'a,b,"1,234"\n', {}, "'1,234' is ambiguous"),
    ("source;target;cost\na;b;12\nb;c;1.234\n", {}, "line 3, column 'cost': '1.234' is ambiguous"),
    ("source;target;cost\na;b;1.5\nb;c;2,5\n", {}, "line 3, column 'cost': '2,5' has a decimal comma"),
    (WIDE + "a,b,1,5\nb,c,1,fast\nc,d,1,6\n", {}, "line 3, column 'speed': 'fast' is not a number"),
    (WIDE + "a,b,1,?\n" * 3 + "b,c,1,5\nb,c,1,6\n", {}, "line 2, column 'speed': '?' is not a number"),
    (WIDE + "a,b,1,1e39\n", {}, "line 2, column 'speed': '1e39' is infinite or past"),
    (WIDE + "a,b,1,\x1b[2J\nb,c,1,5\n", {}, r"'\x1b[2J' is not a number"),
    ("sorce,target,cost\na,b,1\n", {}, "no source column. Did you mean 'sorce'?"),
    ("source,target,costs\na,b,1\n", {}, "no reward or cost column. Did you mean 'costs'?"),
    ("graph_id,source,target,cost\ng,a,b,1\n", {}, "has a column 'graph_id' and no graph column"),
    ("source,target,cost,reward\na,b,1,2\n", {}, "both a reward and a cost column"),
    ("source,target,cost,COST\na,b,1,2\n", {}, "more than one column named 'cost'"),
    (WIDE + "a,b,1,5\n", {"features": ["sped"]}, "no feature column 'sped'. Did you mean 'speed'?"),
    (WIDE + "a,b,1,5\n", {"features": ["cost"]}, "has a meaning of its own"),
    (WIDE + "a,b,1,5\n", {"columns": {"cost": "sped"}}, "no column 'sped'. Did you mean 'speed'?"),
    (WIDE + "a,b,1,5\n", {"columns": {"grpah": "speed"}}, "Unknown name 'grpah' in columns. Did you mean 'graph'?"),
    ("from,target,cost\na,b,1\n", {"columns": {"from": "source"}}, "from our name to yours: {source: from}"),
    (WIDE + "a,b,1,5\n", {"like": Schema((Column("km"),))}, "lacks. Its other columns: speed"),
    (CHAIN, {"like": Schema(node=(Column("km"),))}, "node column km, and there is no nodes table"),
    (WIDE + "a,b,1,fast\n", {"like": Schema((Column("speed"),))}, "'fast' is not a number, as the model needs"),
    ("source,target,cost,split\na,b,1,tarin\n", {}, "'tarin' is not train, val or test"),
    ("source,target,cost,split\na,b,1,val\nb,c,1,test\n", {}, "line 3, column 'split': 'test' puts the graph in two"),
    ({"edges.csv": TWO, "graphs.csv": "graph,split\ng,val\n"}, {}, "graphs.csv: graph 'h' has no split"),
    ({"edges.csv": TWO, "graphs.csv": "graph,x\ng,1\nH,2\n"}, {}, "line 3, column 'graph': 'H' is not a graph"),
    (
        {"edges.csv": TWO, "graphs.csv": "graph,x\ng,1\nh,2\ng,3\n"},
        {},
        "line 4, graph 'g', column 'graph': 'g' is a dup",
    ),
    ({"edges.csv": TWO, "nodes.csv": "graph,node\nk,a\n"}, {}, "line 2, column 'graph': 'k' is not a graph"),
    ({"edges.csv": TWO, "nodes.csv": "node\na\nb\na\n"}, {}, "line 4, column 'node': 'a' is a duplicate"),
    ({"edges.csv": TWO, "nodes.csv": "node\nA\nB\n"}, {}, "Nor is any other node"),
    ({"edges.csv": CHAIN, "nodes.csv": "graph,node\ng,a\n"}, {}, "nodes.csv has a graph column, but"),
    ({"edges.csv": CHAIN, "nodes.csv": "node,cost\na,1\na,2\n"}, {}, "nodes.csv, line 3, column 'node': 'a' is a dup"),
    ({"edges.csv": CHAIN, "nodes.csv": "node,cost\nB,1\n"}, {}, "line 2, column 'node': 'B' is in no edge"),
    ({"edges.csv": CHAIN, "nodes.csv": "node,cost\nb,\n"}, {}, "nodes.csv, line 2, column 'cost': an empty cell"),
    ({"edges.csv": CHAIN, "nodes.csv": "node,end\nc,maybe\n"}, {}, "'maybe' is not 1 or 0"),
    ({"edges.csv": CHAIN, "nodes.csv": "node,end\nc,0\n"}, {}, "has no node marked end"),
]


@pytest.mark.parametrize(("files", "options", "message"), FAULTS, ids=[fault[2] for fault in FAULTS])
def test_fault(tmp_path, monkeypatch, files, options, message):
    monkeypatch.setattr(assemble, "PART_CELLS", 1)
    for name, content in (files if isinstance(files, dict) else {"edges.csv": files}).items():
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(InputError, match=re.escape(message)):
        read_tables(tmp_path, **options)


def test_faults_in_unused_columns_do_not_matter(tmp_path):
    (tmp_path / "edges.csv").write_text("source,target,cost,x,x\na,b,1,5,inf\nb,c,2,fast,1\n")
    assert read_tables(tmp_path, features=()).graphs.edge_reward.tolist() == [-1, -2]


def test_faults_in_frames():
    frame = pd.DataFrame({"source": ["a", "b"], "target": ["b", "c"], "cost": [1, None]})
    with pytest.raises(InputError, match="The edges frame, row 1, column 'cost': an empty cell"):
        read_tables(frame)
    with pytest.raises(InputError, match="Did you mean 'nodes'"):
        read_tables({"edges": frame, "node": frame})
    with pytest.raises(InputError, match="not list"):
        read_tables([1])


def test_a_graph_past_the_limit_is_refused_before_the_rest_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(build, "MAX_GRAPH_SIZE", 100)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 2000)
    (tmp_path / "edges.csv").write_bytes(LONG + b"ragged\n")
    with pytest.raises(InputError, match=r"has 2\d\d edges; the limit for one graph is 100"):
        read_tables(tmp_path)


def test_too_many_categories(tmp_path, monkeypatch):
    monkeypatch.setattr(features, "MAX_CATEGORIES", 1)
    (tmp_path / "edges.csv").write_text(WIDE + "a,b,1,x\nb,c,1,y\n")
    assert "more than 1 different labels" in read_tables(tmp_path).notes[0]
    with pytest.raises(InputError, match="cannot take column 'speed'"):
        read_tables(tmp_path, categorical=["speed"])
