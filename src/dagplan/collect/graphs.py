"""Mazes as packed graphs, which is how they pass through the DataModule.

A maze's nodes are its open cells, and its edges join neighbours. They point right and down only so that the graph is
acyclic; the agent moves both ways.
"""

import numpy as np

from dagplan.collect.mazes import EMPTY, SIDE, SQUARES, WALL, Mazes
from dagplan.core.build import RawGraphs, pack
from dagplan.core.packed import Packed
from dagplan.core.schema import Column, Schema

SCHEMA = Schema(node=(Column("maze square"), Column("maze piece", ("empty", "goal", "agent"))))


def to_graphs(grids: np.ndarray) -> Packed:
    """From [M, SQUARES] grids."""
    is_open = grids != WALL
    cell = is_open.cumsum(1) - 1
    onward = np.stack([is_open & np.roll(is_open, -stride, 1) for stride in (1, SIDE)], axis=2)
    maze, square, down = onward.nonzero()
    source = cell[maze, square]
    target = cell[maze, square + np.where(down, SIDE, 1)]
    features = np.stack([is_open.nonzero()[1], grids[is_open] - EMPTY], axis=1)
    return pack(RawGraphs(is_open.sum(1), onward.sum((1, 2)), source, target, SCHEMA, node_features=features))


def to_mazes(graphs: Packed) -> Mazes:
    own = graphs.node_row >= 0
    square, piece = graphs.node_features[own].astype(np.int64).T
    grids = np.full((len(graphs), SQUARES), WALL, dtype=np.int8)
    maze = np.repeat(np.arange(len(graphs)), np.diff(graphs.node_ptr))[own]
    grids[maze, square] = piece + EMPTY
    return Mazes.of(grids)
