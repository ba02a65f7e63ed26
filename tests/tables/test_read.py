"""Reading graph tables: spellings, columns, the nodes and graphs tables, and round trips."""

import csv
import gzip
import io
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dagplan.core.paths import best_paths, path_rewards
from dagplan.core.schema import Column, Schema
from dagplan.tables import assemble, labels, parquet, rows, typed
from dagplan.tables.read import read_tables

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)
CHAIN = "source,target,cost\na,b,1\nb,c,2\n"


@pytest.fixture
def read(tmp_path):
    def read(edges, nodes=None, graphs=None, **options):
        for name, text in {"edges": edges, "nodes": nodes, "graphs": graphs}.items():
            if text is not None:
                (tmp_path / f"{name}.csv").write_bytes(text.encode())
        return read_tables(tmp_path, **options)

    return read


def edges_of(graphs):
    """{graph: [(source, target, reward, *features)]} in the file's order, with categories as labels."""
    found = {}
    for g, name in enumerate(graphs.graph_names().to_pylist()):
        one = graphs.take([g])
        ids = one.node_name.to_pylist()
        found[name] = [
            (ids[one.source[e]], ids[one.target[e]], one.edge_reward[e], *cells(one, "edge", e))
            for e in np.argsort(one.edge_row)
            if one.edge_row[e] >= 0
        ]
    return found


def cells(graphs, level, row):
    pairs = zip(graphs.schema.columns(level), getattr(graphs, f"{level}_features")[row].tolist(), strict=True)
    pairs = sorted(pairs, key=lambda pair: pair[0].name.lower())
    return [None if v != v else v if c.categories is None else c.categories[int(v)] for c, v in pairs]


def optima(tables):
    return path_rewards(tables.graphs, best_paths(tables.graphs)).tolist()


ids = st.sampled_from(["007", "7", "7.0", "NA", "null", "a,b", 'say "x"', "a;b", "two\nlines", "Köln", "node", "=1"])
long_ids = st.text("ab", min_size=7, max_size=9)


@st.composite
def edge_rows(draw):
    names = draw(st.lists(ids | long_ids, min_size=2, max_size=6, unique=True))
    pair = st.lists(st.integers(0, len(names) - 1), min_size=2, max_size=2, unique=True).map(sorted)
    quarters = st.integers(-9000, 9000).map(lambda n: n / 4)
    row = st.tuples(
        st.sampled_from(["g", "01", "1", "a long name"]),
        pair,
        quarters,
        st.none() | quarters,
        st.sampled_from([None, "lane", "main road"]),
    )
    drawn = [("g", [0, 1], 0.5, 1.5, "lane"), *draw(st.lists(row, max_size=25))]
    return [(g, names[u], names[v], *rest) for g, (u, v), *rest in draw(st.permutations(drawn))]


def expected(table):
    found = {}
    for graph, *rest in table:
        found.setdefault(graph, []).append(tuple(rest))
    return found


HEADER = ["graph", "source", "target", "reward", "length", "road"]


@quick
@given(edge_rows(), st.permutations(range(6)), st.data())
def test_any_spelling_of_a_text_file_gives_its_rows_back(table, order, data):
    def pick(*options):
        return data.draw(st.sampled_from(options))

    separator, mark, newline = pick(*",;\t|"), pick(*".,"), pick("\n", "\r\n", "\r")
    case, pad, number = pick(str.lower, str.upper), pick("", " "), pick("{:.2f}", "{:,.2f}", "{:e}")
    swap = str.maketrans(".,", ",." if mark == "," else ".,")
    text = io.StringIO()
    text.write(pick("", "\ufeff") + pick("", f'"Big" trips, March{newline}{newline}', f"Trips{separator * 5}{newline}"))
    writer = csv.writer(
        text, delimiter=separator, lineterminator="\r\n", quoting=pick(csv.QUOTE_MINIMAL, csv.QUOTE_ALL)
    )
    writer.writerow([case(HEADER[i]) + pad for i in order])
    gap = pick("", newline, f"  {newline}", separator * 5 + newline, separator + newline)
    for row in table:
        spelt = [number.format(cell).translate(swap) if isinstance(cell, float) else cell or "" for cell in row]
        writer.writerow([pad + spelt[i] + pad for i in order])
        text.write(gap)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, pick("edges.csv", "EDGES.TSV", "edges.csv.gz"))
        content = text.getvalue().encode()
        path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
        assert list(edges_of(read_tables(folder).graphs).items()) == list(expected(table).items())


@quick
@given(edge_rows(), st.booleans(), st.integers(1, 9), st.integers(1, 60))
def test_frames_and_parquet_give_their_rows_back_in_batches_of_any_size(table, from_file, batch, part):
    frame = pd.DataFrame(table, columns=HEADER, index=np.arange(len(table))[::-1] ** 2)
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(typed, "BATCH_ROWS", batch),
        mock.patch.object(parquet, "BATCH_ROWS", batch),
        mock.patch.object(assemble, "PART_CELLS", part),
        mock.patch.object(rows, "HELD_BYTES", 500),
    ):
        frame.to_parquet(Path(folder, "edges.parquet"))
        graphs = read_tables(folder if from_file else frame, cache_dir=folder).graphs
    assert list(edges_of(graphs).items()) == list(expected(table).items())


@quick
@given(st.lists(st.lists(st.tuples(st.integers(0, 2), st.text("a\0é", max_size=10)), max_size=40), max_size=4))
def test_labels_number_as_a_dict_does(batches):
    ours, oracle = labels.Labels(), {}
    for batch in batches:
        texts, scope = pa.array([text for _, text in batch], pa.large_string()), [scope for scope, _ in batch]
        assert ours.number(texts, scope, add=False).tolist() == [oracle.get(pair, -1) for pair in batch]
        assert ours.number(texts, scope, add=True).tolist() == [oracle.setdefault(pair, len(oracle)) for pair in batch]
    assert ours.texts.to_pylist() == [text for _, text in oracle]


@pytest.mark.parametrize(
    ("separator", "spelt", "numbers"),
    [
        (",", ["1.234", "2"], [1.234, 2]),
        ("\t", ["1.234", "2"], [1.234, 2]),
        (";", ["1.234", "2.5"], [1.234, 2.5]),
        (";", ["1.234", "2,5"], [1234, 2.5]),
        (";", ["1,234", "0,125"], [1.234, 0.125]),
        (",", ['"1,234"', "2.5"], [1234, 2.5]),
        (";", ["1.234.567", "1\xa0234,5"], [1234567, 1234.5]),
        (",", ["$3.50", "(2.25)", "\u22121", "5%", "4-", "+1E2"], [3.5, -2.25, -1, 0.05, -4, 100]),
    ],
)
def test_numbers_as_people_write_them(read, separator, spelt, numbers):
    lines = [["source", "target", "reward"], *(["a", "b", cell] for cell in spelt)]
    assert read("\n".join(map(separator.join, lines))).graphs.edge_reward.tolist() == numbers


def test_another_column_settles_a_doubtful_mark_but_an_id_does_not(read):
    assert read("source;target;reward;x\n1.5;b;1,234;0,5\n", features=()).graphs.edge_reward.tolist() == [1.234]


@pytest.mark.parametrize(
    "text",
    [
        "source,target,cost,\na,b,1\nb,c,2\n",
        "source,target,cost\na,b,1,\nb,c,2,\n",
        'source, target, cost\n"a", "b", 1\n"b", "c", 2\n',
        "sep=;\nsource;target;cost\r\na;b;1\nb;c;2",
    ],
)
def test_untidy_files(read, text):
    assert edges_of(read(text).graphs) == {"0": [("a", "b", -1), ("b", "c", -2)]}


def test_ids_that_look_the_same_are_one_node(read):
    assert optima(read("source,target,cost\na,Köln Süd,1\nKo\u0308ln\xa0Süd,c,2\n")) == [-3]


def test_a_file_name_is_not_a_pattern(tmp_path):
    (tmp_path / "ab.csv").write_text("source,target,cost\nx,y,9\n")
    for name in ("a*.csv", "a[b].csv", 'it\'s "a".csv'):
        (tmp_path / name).write_text(CHAIN)
        assert optima(read_tables(tmp_path / name)) == [-3]


def test_what_is_taken_as_a_feature(read):
    lines = [
        f"{i},{i},{i},{i + 1},1,{['NA', 'EU'][i % 2]},{['NA', '2.5', ''][i % 3]},,t{i}x,{i > 0}" for i in range(30)
    ]
    tables = read("\n".join([",Unnamed: 0,source,target,cost,region,speed,blank,note,toll", *lines]))
    assert tables.graphs.schema == Schema(
        (Column("region", ("EU", "NA")), Column("speed"), Column("toll")), sense="cost"
    )
    np.testing.assert_array_equal(tables.graphs.edge_features[:2], [[1, np.nan, 0], [0, 2.5, 1]])
    assert [note.split("'")[1] for note in tables.notes] == ["", "Unnamed: 0", "blank", "note"]


def test_options_choose_rename_and_retype(read):
    text = "From,To,minutes,cost,km,lanes,junk\na,b,3,9,1.5,2.0,1\nb,c,4,9,2.5,2,x\n"
    columns = {"source": "from", "target": "to", "cost": "minutes", "length": "km"}
    tables = read(text, columns=columns, features=["LENGTH", "lanes"], categorical=["lanes"])
    assert tables.graphs.schema.edge == (Column("length"), Column("lanes", ("2",)))
    assert optima(tables) == [-7]


def test_an_unused_reward_never_becomes_a_feature(read):
    tables = read("graph,source,target,cost,reward\ng,a,b,1,5\n", graphs="graph,cost\ng,1\n", columns={"cost": "cost"})
    assert (tables.graphs.schema, len(tables.notes)) == (Schema(sense="cost"), 2)


def test_like_takes_the_columns_as_the_model_has_them(read):
    like = Schema((Column("Road", ("7", "x")), Column("speed")))
    tables = read("source,target,SPEED,extra,road\na,b,,1,7\n", like=like, rewards="optional")
    assert tables.graphs.schema == Schema((Column("Road", ("7",)), Column("speed")), sense=None)
    assert "'extra'" in tables.notes[0]


def test_predicting_needs_neither_rewards_nor_splits(read):
    tables = read("source,target,cost,split\na,b,1,new\nb,c,,new\n", rewards="optional")
    assert (tables.graphs.schema.sense, tables.split, tables.graphs.edge_reward.tolist()) == (None, None, [0, 0])
    assert read("source,target\na,b\n", rewards="if present").graphs.schema.sense is None
    assert read("source,target\na,b\n", rewards="optional", columns={"cost": "minutes"}).graphs.schema.sense is None
    assert optima(read(CHAIN, rewards="optional")) == [-3]


def test_notes_on_what_may_have_been_meant(read, tmp_path):
    assert "{cost: 'coast'}" in read(CHAIN, "node,coast\nb,1\n", features=()).notes[0]
    assert "Did not read the nodes table" in read_tables(tmp_path / "edges.csv").notes[0]


def test_node_rewards_and_edge_costs_combine(read):
    tables = read(CHAIN, "node,reward\nb,10\n")
    assert (optima(tables), tables.graphs.schema.sense) == ([7], "reward")


@pytest.mark.parametrize("part", [1, 1000])
def test_nodes_and_graphs_tables_in_any_order(read, monkeypatch, part):
    monkeypatch.setattr(assemble, "PART_CELLS", part)
    edges = "graph,source,target,reward\nh,a,b,1\ng,b,c,4\ng,a,b,2\nh,b,c,8\n"
    nodes = "graph,node,reward,end,size\ng,b,16,yes,1\nh,c,32,,2\ng,c,-99,FALSE,3\n"
    tables = read(edges, nodes, "Graph, March\ngraph,split,rain\ng,Train,0.5\nold,val,9\nh,test,1.5\n")
    assert (optima(tables), tables.split.tolist()) == ([41, 18], [2, 0])
    assert tables.graphs.graph_features.tolist() == [[1.5], [0.5]]
    np.testing.assert_array_equal(tables.graphs.node_features[:, 0], [np.nan, np.nan, 2, np.nan, 1])
    assert "ignored 1 row" in tables.notes[0]


def test_nodes_with_no_graph_column_serve_every_graph_that_mentions_them(read):
    tables = read("graph,source,target,cost\ng,a,b,1\nh,b,c,2\n", "node,cost\nc,40\nb,20\nz,-99\n")
    assert optima(tables) == [-21, -62]
    assert "line 4" in tables.notes[0]


def test_a_node_marked_start_and_end_is_a_path_by_itself(read):
    assert optima(read(CHAIN, "node,start,end\na,1,0\nc,0,1\nz,1,1\nq,0,0\n")) == [0]


def test_ids_match_across_types(tmp_path):
    edges = pd.DataFrame({"source": [1, 10**15], "target": [1e15, 3.0], "cost": [1, 2]})
    nodes = pd.DataFrame({"node": pd.Series(["1", 1e15, 3], dtype=object), "cost": [10, 20, 30]}).set_index("node")
    assert optima(read_tables({"edges": edges, "nodes": nodes})) == [-63]
    pq.write_table(
        pa.table({**edges, "tags": [[1], [2]], "kind": pd.Categorical(["7", "8"])}), tmp_path / "edges.parquet"
    )
    (tmp_path / "nodes.csv").write_text("node,cost\n3,5\n")
    tables = read_tables(tmp_path)
    assert (optima(tables), tables.graphs.schema.edge) == ([-8], (Column("kind", ("7", "8")),))


def test_pandas_own_types():
    cost = pd.to_timedelta([90, 1.5], "s")
    tables = read_tables(
        pd.DataFrame({"source": [1, 2], "target": [2, 3], "cost": cost, "band": pd.cut([1, 3], [0, 2, 4])})
    )
    assert (optima(tables), tables.graphs.schema.edge) == ([-91.5], (Column("band", ("(0, 2]", "(2, 4]")),))
