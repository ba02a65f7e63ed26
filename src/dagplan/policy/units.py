"""Refusing data that a model would misread: numbers in other units, and labels in another spelling."""

from collections import defaultdict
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


class Verdicts:
    """Which of the latest graphs were far off in each column, so that it does not matter how graphs are batched."""

    def __init__(self) -> None:
        self.recent: dict[int, np.ndarray] = {}  # by column, of up to `RUN` graphs
        self.faults: dict[int, InputError] = {}  # by column, for the latest batch that had one

    def add(self, column: int, far: np.ndarray, fault: InputError | None = None) -> None:
        """Raise the fault if most of a run of graphs are far off."""
        far = np.concatenate([self.recent.get(column, far[:0]), far])
        self.recent[column] = far[-RUN:]
        if fault is not None:
            self.faults[column] = fault
            if np.convolve(far, np.ones(RUN)).max() > RUN / 2:
                raise fault

    def finish(self) -> None:
        """Fewer graphs than a run are judged together."""
        for column, fault in self.faults.items():
            if self.recent[column].mean() > 0.5:
                raise fault


class UnitCheck(nn.Module):
    """Remembers how large each column of numbers was in the training graphs."""

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.spec = spec
        self.columns = [(level, column) for level in LEVELS for column in spec.schema.columns(level)]
        self.sizes = Fitted(np.zeros((len(self.columns), 3)))  # the least, typical and largest; 0 where unknown

    def fit(self, sample: Packed) -> None:
        for i, sizes in self._sizes(sample, self._positions(sample)).items():
            sizes = sizes[sizes > 0]
            if len(sizes):
                self.sizes.values[i] = np.quantile(sizes, [0.001, 0.5, 0.999])

    def forward(self, graphs: Packed, own: Collection[str] = (), earlier: Verdicts | None = None) -> None:
        """Raise `InputError` for a column that is at fault. dagplan's `own` columns are not judged.

        For graphs that come in several batches, give each the same `earlier`, and then call its `finish`.
        """
        verdicts = earlier or Verdicts()
        own = set(own)
        positions = {}
        for i, position in self._positions(graphs).items():
            _, column = self.columns[i]
            if not column.raw and column.name not in own:
                positions[i] = position
        sizes = self._sizes(graphs, positions)
        for i, position in positions.items():
            level, column = self.columns[i]
            if column.categories is None:
                self._check_numbers(graphs, i, position, sizes[i], verdicts)
            else:
                _check_labels(graphs, level, position, column)
        if earlier is None:
            verdicts.finish()

    def _positions(self, graphs: Packed) -> dict[int, int]:
        """Of each of `columns` that the graphs have, its position among those of its level."""
        given: dict[tuple[str, str], int] = {}
        for level in LEVELS:
            for position, column in enumerate(graphs.schema.columns(level)):
                given.setdefault((level, column.name.lower()), position)
        keys = [(level, column.name.lower()) for level, column in self.columns]
        return {i: given[key] for i, key in enumerate(keys) if key in given}

    def _sizes(self, graphs: Packed, positions: dict[int, int]) -> dict[int, np.ndarray]:
        """For each column of numbers among `positions`, [G] its size in each graph."""
        numbers: dict[str, list[int]] = defaultdict(list)
        for i in positions:
            level, column = self.columns[i]
            if column.categories is None:
                numbers[level].append(i)
        sizes: dict[int, np.ndarray] = {}
        for level, chosen in numbers.items():
            features = np.asarray(getattr(graphs, f"{level}_features"))
            medians = _medians(features, np.array([positions[i] for i in chosen]), np.array(graphs.ptr(level)))
            sizes.update(zip(chosen, medians, strict=True))
        return sizes

    def _check_numbers(self, graphs: Packed, i: int, position: int, sizes: np.ndarray, verdicts: Verdicts) -> None:
        level, _ = self.columns[i]
        column = graphs.schema.columns(level)[position]
        least, typical, largest = self.sizes.values[i].tolist()
        if not typical or column.categories is not None:
            return
        highest = max(FAR * typical, BEYOND * largest)
        lowest = 0.0  # for a column that comes near 0 by itself
        if least > typical / 10:
            lowest = min(typical / FAR, least / BEYOND)
        if all(size == 0 or lowest <= size <= highest for size in sizes.tolist()):
            verdicts.add(i, np.zeros(np.count_nonzero(sizes), dtype=bool))
            return
        judged = np.flatnonzero(sizes > 0)
        excess = np.maximum(sizes[judged] / highest, lowest / sizes[judged])
        far = excess > 1
        graph = judged[far.argmax()]
        fault = InputError(
            f"Column {column.name!r} looks to be in other units: it is about {sizes[graph]:.3g} in graph "
            f"{listing([graphs.graph_names()[graph].as_py()])}, and was about {typical:.3g} in training. "
            f"Convert it, or fine-tune with --refit_scaling. {GO_ON}"
        )
        steady = level in ("edge", "node") and self.spec.view.horizon != "all" and column.name in self.spec.view.known
        if steady or excess.max() > CERTAIN:
            raise fault
        verdicts.add(i, far, fault)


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


@kernel
def _medians(features: np.ndarray, columns: np.ndarray, ptr: np.ndarray) -> np.ndarray:
    """[columns, G] the median magnitude of the values that are neither missing nor 0; 0 where there is none."""
    medians = np.zeros((len(columns), len(ptr) - 1))
    for graph in range(len(ptr) - 1):  # A graph's rows are read together, since a wide table outgrows the cache.
        sizes = np.empty(ptr[graph + 1] - ptr[graph])
        for k, column in enumerate(columns):
            count = 0
            for row in range(ptr[graph], ptr[graph + 1]):
                sizes[count] = abs(features[row, column])
                count += sizes[count] > 0
            if count:
                middle = (count - 1) // 2
                medians[k, graph] = np.partition(sizes[:count], middle)[middle]
    return medians
