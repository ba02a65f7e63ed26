"""PyG's transforms and datasets, on DAGs."""

import pytest
import torch
import torch_geometric.transforms as T
from torch_geometric.data import Batch, InMemoryDataset

import dagplan
from dagplan import DAG, InputError
from dagplan.graph.dag import to_packed
from samples import CASES, trainer, trips


def triangle():
    """The edges that leave node 0 are not sorted by target, as PyG would have them."""
    features = {"edge_attr": [[5, 50], [1, 10], [2, 20]], "edge_columns": ["km", "toll"], "x": [[7], [8], [9]]}
    return DAG([[0, 0, 1], [2, 1, 2]], edge_cost=[5, 1, 2], **features)


class Stored(InMemoryDataset):
    def __init__(self, dags, transform=None):
        super().__init__(transform=transform)
        self.save(dags, "dags.pt")
        self.load("dags.pt")


def columns(dag, level):
    graphs = to_packed(dag)
    names = [column.name for column in graphs.schema.columns(level)]
    return dict(zip(names, getattr(graphs, f"{level}_features").T.tolist(), strict=True))


def swapped(dag):
    dag.edge_attr = dag.edge_attr.flip(1)
    return dag


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.filterwarnings("error:Weights only load failed")
def test_a_saved_dataset_loads_as_it_was(count):
    dags = list(dagplan.read_dags(trips(count)))
    stored = Stored(dags)
    assert dagplan.solve(stored) == dagplan.solve(dags)
    assert [columns(dag, "edge") for dag in stored] == [columns(dag, "edge") for dag in dags]


def test_appended_columns_are_named_by_their_positions():
    assert columns(T.Constant(3)(triangle()), "node") == {"x_0": [7, 8, 9], "x_1": [3, 3, 3]}
    batch = Batch.from_data_list([T.Constant(3)(triangle())] * 2)
    assert columns(batch, "node")["x_1"] == [3] * 6


def test_changed_values_are_used():
    dag = triangle()
    dag.edge_attr[:, 0] *= 2
    assert columns(dag, "edge") == {"km": [10, 2, 4], "toll": [50, 10, 20]}


@pytest.mark.parametrize("order", [[1, 0], [1], [1, 0, 1]])
def test_moved_columns_are_refused_until_they_are_named(order):
    dag = triangle()
    dag.edge_attr = dag.edge_attr[:, order]
    with pytest.raises(InputError, match="Set its edge_columns"):
        to_packed(dag)
    dag.edge_columns = ["toll", "km", "again"][: len(order)]
    assert columns(dag, "edge")["toll"] == [50, 10, 20]


def test_scaled_categories_are_refused():
    (dag,) = dagplan.read_dags(trips(1))
    with pytest.raises(InputError, match=r"'road'.*categories"):
        to_packed(T.NormalizeFeatures(["edge_attr"])(dag))


@pytest.mark.parametrize(
    "transform",
    [
        T.AddSelfLoops(),
        T.ToUndirected(),
        T.VirtualNode(),
        T.RemoveDuplicatedEdges(),  # It sorts edge_index and edge_attr, and leaves the rewards behind.
        T.ToSparseTensor(),
        lambda dag: dag.edge_subgraph(torch.tensor([0, 1])),  # Node 1 would become an end.
        lambda dag: dag.subgraph(torch.tensor([0, 1])),
    ],
)
@pytest.mark.filterwarnings("ignore:Sparse")
def test_changed_nodes_and_edges_are_refused(transform):
    dag = transform(triangle())
    for use in (dagplan.solve, dagplan.optimal_values, lambda dag: dagplan.oass_loss(torch.zeros(3), dag)):
        with pytest.raises(InputError, match=r"Change the graph first.*new dagplan\.DAG"):
            use(dag)


def test_a_datasets_transform():
    dags = list(dagplan.read_dags(trips(10)))
    model = dagplan.OASS()
    trainer(2).fit(model, dagplan.GraphDataModule(Stored(dags), horizon=1))
    assert model.plan(Stored(dags, T.LocalDegreeProfile())) == model.plan(dags)
    with pytest.raises(InputError, match=r"position 0.*Set its edge_columns"):
        model.plan(Stored(dags, swapped))

    wider = dagplan.GraphDataModule(Stored(dags, T.LocalDegreeProfile()), horizon=1, known=["x_4"])
    trainer(2).fit(dagplan.OASS(), wider)
    assert "x_4" in wider.graphs("train").schema.names


def test_dags_that_the_first_release_saved_still_work():
    (dag,) = torch.load(CASES.parent / "fixtures/format-1/dags.pt", weights_only=False)
    assert dagplan.solve(dag)[0].nodes == [0, 1, 2]
    assert columns(dag, "edge") == {"km": [5, 1, 2]}
