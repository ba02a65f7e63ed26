"""The central promise, checked for any model: change what a node may not see, and its scores stay the same."""

from dataclasses import replace

import networkx as nx
import numpy as np
import torch

from dagplan.core.schema import LEVELS


def shaken(model):
    """The model with every weight moved, since a correction that starts at zero would hide a leak."""
    with torch.no_grad():
        for weights in model.parameters():
            weights += 0.2 * torch.randn_like(weights)
    return model


def visible(graphs, view, here):
    """By level: the rows whose local columns `here` may see, and the rows of its graph."""
    own = np.searchsorted(graphs.node_ptr, here, "right") - 1
    mine = {level: np.repeat(np.arange(len(graphs)) == own, np.diff(graphs.ptr(level))) for level in LEVELS}
    cutoff = None if view.horizon == "all" else view.horizon
    near = list(nx.single_source_shortest_path_length(nx.DiGraph(graphs.edge_index.T.tolist()), here, cutoff))
    local = {
        "node": np.isin(np.arange(graphs.node_ptr[-1]), near),
        "edge": np.isin(graphs.edge_index[0], near),
        "graph": mine["graph"],
        "step": mine["step"],
    }
    if graphs.node_step is not None:
        local["step"] = mine["step"] & (np.arange(graphs.step_ptr[-1]) <= graphs.step_ptr[own] + graphs.node_step[here])
    return local, mine


def disguised(graphs, view, here, rng):
    """Every reward changed, and every feature that `here` may not see, those of the batch's other graphs too."""
    local, mine = visible(graphs, view, here)
    changed = {name: rng.normal(size=len(getattr(graphs, name))) for name in ("edge_reward", "node_reward")}
    for level in LEVELS:
        features = changed[f"{level}_features"] = getattr(graphs, f"{level}_features").copy()
        for values, column in zip(features.T, graphs.schema.columns(level), strict=True):
            hidden = ~(mine if view.knows(level, column.name) else local)[level]
            if column.categories is None:
                other = np.nan_to_num(values) * rng.uniform(0.5, 2, len(values)) + rng.random(len(values))
            else:
                other = rng.integers(len(column.categories), size=len(values)).astype(float)
            values[hidden] = np.where(rng.random(len(values)) < 0.1, np.nan, other)[hidden]
    return replace(graphs, **changed)


def peeks(model, graphs, seed=0, nodes=6):
    """Some nodes, of those with a choice, whose scores depend on what they may not see."""
    rng, source, found = np.random.default_rng(seed), graphs.edge_index[0], []

    def scores(graphs):
        torch.manual_seed(0)  # for dropout
        with torch.no_grad():
            return model.scores(graphs)

    for mode in (model.train, model.eval):
        mode()
        before = scores(graphs)
        assert not before.isnan().any()
        for here in rng.permutation(np.flatnonzero(np.bincount(source) > 1))[:nodes].tolist():
            after = scores(disguised(graphs, model.view, here, rng))
            if not torch.allclose(before[source == here], after[source == here], rtol=1e-5, atol=1e-5):
                found.append(here)
    return found
