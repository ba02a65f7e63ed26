"""The cache of large sources, with the thresholds lowered."""

import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

from dagplan.core.errors import InputError
from dagplan.core.packed import FIELDS
from dagplan.tables import assemble, delimited, read, rows
from dagplan.tables.read import read_tables


@pytest.fixture
def source(tmp_path):
    """Shuffled rows of 40 graphs, each with two starts and so an added root."""
    lines = [f"g{g},{u},{v},{g + v},{'xy'[g % 2]}" for g in range(40) for u, v in [(0, 2), (1, 2), (2, 3), (2, 4)]]
    folder = tmp_path / "data"
    folder.mkdir()
    np.random.default_rng(0).shuffle(lines)
    (folder / "edges.csv").write_text("\n".join(["graph,source,target,cost,road", *lines]))
    (folder / "nodes.csv").write_text("node,height\n2,1.5\n9,1\n")
    (folder / "graphs.csv").write_text("graph,split,rain\n" + "".join(f"g{g},val,{g}\n" for g in range(40)))
    return folder


@pytest.fixture
def builds(tmp_path, monkeypatch):
    """Treat every source as large, and list the builds."""
    monkeypatch.setenv("DAGPLAN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(read, "CACHED_FROM_BYTES", 0)
    monkeypatch.setattr(rows, "HELD_BYTES", 1000)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 300)
    monkeypatch.setattr(assemble, "PART_CELLS", 200)
    made = []
    monkeypatch.setattr(read, "Assembly", lambda *args: made.append(args) or assemble.Assembly(*args))
    return made


def versions(source):
    return [path for path in source.parent.glob("cache/*/*") if path.is_dir()]


def assert_same(one, other):
    assert one.schema == other.schema
    for name in ("node_ptr", "edge_ptr", "step_ptr", *(name for names in FIELDS.values() for name in names)):
        ours, theirs = getattr(one, name), getattr(other, name)
        np.testing.assert_equal(*(a.to_pylist() if isinstance(a, pa.Array) else a for a in (ours, theirs)))


def test_cached_graphs_equal_those_read_in_memory(source, request):
    small = read_tables(source, cache_dir=source.parent / "cache")
    assert not (source.parent / "cache").exists()
    builds = request.getfixturevalue("builds")
    for _ in range(2):
        large = read_tables(source)
        assert_same(large.graphs, small.graphs)
        assert (large.split.tolist(), large.notes) == (small.split.tolist(), small.notes)
    assert (len(builds), len(list(source.iterdir()))) == (1, 3)


def test_an_edit_of_the_same_size_and_time_replaces_the_cache(source, builds):
    read_tables(source)
    nodes = source / "nodes.csv"
    before = nodes.stat()
    nodes.write_text(nodes.read_text().replace("1.5", "2.5"))
    os.utime(nodes, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert np.nanmax(read_tables(source).graphs.node_features) == 2.5
    assert len(versions(source)) == 1


def test_other_options_get_their_own_version_and_few_are_kept(source, builds):
    for features in (["road"], ["rain"], ["height"], []):
        assert read_tables(source, features=features).graphs.schema.names == features
    assert len(versions(source)) == 3


def test_a_killed_build_and_a_damaged_file_are_rebuilt(source, builds):
    whole = read_tables(source).graphs.take(range(40))
    (version,) = versions(source)
    version.rename(version.with_name("partial"))
    assert_same(read_tables(source).graphs, whole)
    os.truncate(version / "target", 8)
    assert_same(read_tables(source).graphs, whole)
    assert (len(builds), versions(source)) == (3, [version])


def test_a_refused_source_leaves_nothing(source, builds):
    with (source / "edges.csv").open("a") as file:
        file.write("\nlast,a,a,1,x")
    (source / "graphs.csv").unlink()
    with pytest.raises(InputError, match="line 162: Graph 'last' has a self-loop"):
        read_tables(source)
    assert versions(source) == []


def test_readers_at_once_share_one_build(source, builds):
    with ThreadPoolExecutor(4) as pool:
        assert [len(tables.graphs) for tables in pool.map(read_tables, [source] * 4)] == [40] * 4
    assert len(builds) == 1


def test_cached_graphs_pickle_as_a_reference(source, builds):
    graphs = read_tables(source).graphs
    pickled = pickle.dumps(graphs)
    assert len(pickled) < 500
    assert_same(pickle.loads(pickled), graphs)
    changed = graphs.with_values(edge_reward=0 * graphs.edge_reward)
    assert not pickle.loads(pickle.dumps(changed)).edge_reward.any()
    shutil.rmtree(source.parent / "cache")
    with pytest.raises(InputError, match="are gone"):
        pickle.loads(pickled)


def test_an_unusable_cache_folder_names_the_option(source, builds):
    with pytest.raises(InputError, match="cache_dir"):
        read_tables(source, cache_dir=source / "edges.csv" / "cache")
