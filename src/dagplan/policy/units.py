"""Refusing data that a model would misread: numbers in other units, and labels in another spelling."""

from collections.abc import Collection

import numpy as np
from torch import nn

from dagplan.core.errors import InputError, listing
from dagplan.core.jit import kernel
from dagplan.core.packed import Packed
from dagplan.core.schema import LEVELS, Column
from dagplan.core.spec import Spec
from dagplan.encoders.observer import own_rows
from dagplan.encoders.scaling import Fitted

# A graph's size for a column is the median of its values' magnitudes, so a few jammed roads or a spike do not move it.
FAR = 25.0  # times the typical size in training; seconds for minutes are 60
BEYOND = 4.0  # times the most extreme size in training
CERTAIN = 8.0  # times those two. Short of it, a live column must be far in most of a run of graphs, as no jam is
RUN = 16  # graphs
MANY_LABELS = 10

GO_ON = "If it is meant, go on with --check_units false (in Python, model.check_units = False)."


class UnitCheck(nn.Module):
    """Remembers how large each column of numbers was in the training graphs."""

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.spec = spec
        self.columns = [(level, column) for level in LEVELS for column in spec.schema.columns(level)]
        self.sizes = Fitted(np.zeros((len(self.columns), 3)))  # the least, typical and largest; 0 where unknown

    def fit(self, sample: Packed) -> None:
        for i, (level, column) in enumerate(self.columns):
            position = _position(sample, level, column)
            if column.categories is None and position is not None:
                sizes = graph_sizes(sample, level, position)
                sizes = sizes[sizes > 0]
                if len(sizes):
                    self.sizes.values[i] = np.quantile(sizes, [0.001, 0.5, 0.999])

    def forward(self, graphs: Packed, own: Collection[str] = ()) -> None:
        """Raise `InputError` for the first column that is at fault. dagplan's `own` columns are not judged."""
        for i, (level, column) in enumerate(self.columns):
            if column.raw or column.name in own:
                continue
            position = _position(graphs, level, column)
            if position is None:
                continue
            if column.categories is None:
                self._check_numbers(graphs, level, position, self.sizes.values[i])
            else:
                _check_labels(graphs, level, position, column)

    def _check_numbers(self, graphs: Packed, level: str, position: int, trained: np.ndarray) -> None:
        column = graphs.schema.columns(level)[position]
        least, typical, largest = trained.tolist()
        if not typical or column.categories is not None:
            return
        sizes = graph_sizes(graphs, level, position)
        highest = max(FAR * typical, BEYOND * largest)
        lowest = 0.0  # for a column that comes near 0 by itself
        if least > typical / 10:
            lowest = min(typical / FAR, least / BEYOND)
        if all(size == 0 or lowest <= size <= highest for size in sizes.tolist()):
            return
        judged = np.flatnonzero(sizes > 0)
        excess = np.maximum(sizes[judged] / highest, lowest / sizes[judged])
        far = excess > 1
        run = min(RUN, len(far))
        steady = level in ("edge", "node") and self.spec.view.horizon != "all" and column.name in self.spec.view.known
        if steady or excess.max() > CERTAIN or np.convolve(far, np.ones(run), "valid").max() > run / 2:
            graph = judged[far.argmax()]
            raise InputError(
                f"Column {column.name!r} looks to be in other units: it is about {sizes[graph]:.3g} in graph "
                f"{listing([graphs.graph_names()[graph].as_py()])}, and was about {typical:.3g} in training. "
                f"Convert it, or fine-tune with --refit_scaling. {GO_ON}"
            )


def _check_labels(graphs: Packed, level: str, position: int, trained: Column) -> None:
    """A few new labels are read as the average one. Mostly new ones are another spelling, or another network."""
    given = graphs.schema.columns(level)[position].categories
    if given is None or given == trained.categories:
        return
    codes = getattr(graphs, f"{level}_features")[own_rows(graphs, level), position]
    counts = np.bincount(codes[~np.isnan(codes)].astype(np.int64), minlength=len(given))
    known = set(trained.categories or ())
    unseen = {given[code]: counts[code] for code in np.flatnonzero(counts) if given[code] not in known}
    if sum(unseen.values()) <= counts.sum() / 2:
        return
    spellings = {_folded(label): label for label in known}
    respelt = [label for label in unseen if _folded(label) in spellings]
    if len(respelt) > len(unseen) / 2:
        example = f"{respelt[0]!r} where the model knows {spellings[_folded(respelt[0])]!r}"
    elif level != "graph" and min(len(unseen), len(known)) >= MANY_LABELS:
        example = f"{next(iter(unseen))!r} where the model knows such as {min(known)!r}"
    else:
        return
    raise InputError(f"Most labels in column {trained.name!r} were not seen in training: {example}. {GO_ON}")


def _folded(label: str) -> str:
    return "".join(filter(str.isalnum, label)).casefold().lstrip("0")


def _position(graphs: Packed, level: str, column: Column) -> int | None:
    names = [each.name.lower() for each in graphs.schema.columns(level)]
    return names.index(column.name.lower()) if column.name.lower() in names else None


def graph_sizes(graphs: Packed, level: str, position: int) -> np.ndarray:
    """[G] the median magnitude of one column's values that are neither missing nor 0; 0 where there is none."""
    values = np.abs(getattr(graphs, f"{level}_features")[:, position], dtype=np.float64)
    return _medians(values, np.array(graphs.ptr(level)))


@kernel
def _medians(values: np.ndarray, ptr: np.ndarray) -> np.ndarray:
    medians = np.zeros(len(ptr) - 1)
    for graph in range(len(medians)):
        own = values[ptr[graph] : ptr[graph + 1]]
        own = own[own > 0]
        if len(own):
            medians[graph] = np.sort(own)[(len(own) - 1) // 2]
    return medians
