"""Scoring where only some rewards were observed. An edge whose reward was not has NaN.

No figure here rests on an estimate that stands in for a reward. Regret is measured on the graphs that can be scored,
if there are enough of them. The error of the estimates can be measured on any edge that was observed.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from dagplan.core.packed import Packed

ENOUGH_GRAPHS = 100  # to measure regret on, or half of all if that is fewer
ENOUGH_OBSERVED = 0.75  # of the edges of those graphs

Measures = dict[str, dict[str, np.ndarray]]  # by policy: "reward" [G], and the task's own


def with_coverage(
    measures: Measures, graphs: Packed, estimates: Mapping[str, np.ndarray], scale: float = 1.0
) -> Measures:
    """Add what `Coverage` needs, to measures whose "reward" is NaN on the graphs that cannot be scored.

    Args:
        estimates: By policy, [E] what it expects of each edge, in the units of the graphs' rewards.
        scale: The factor from those units to the report's.
    """
    own = graphs.edge_row >= 0
    observed = own & ~np.isnan(graphs.reward)
    graph = np.arange(len(graphs)).repeat(np.diff(graphs.edge_ptr))
    measures = {name: dict(arrays) for name, arrays in measures.items()}
    measures["model"]["edges"] = np.bincount(graph[own], minlength=len(graphs))
    measures["model"]["observed"] = np.bincount(graph[observed], minlength=len(graphs))
    for name, estimate in estimates.items():
        errors = scale * np.abs(estimate - graphs.reward)[observed]
        measures[name]["estimate_error"] = np.bincount(graph[observed], errors, minlength=len(graphs))
    return measures


@dataclass(frozen=True)
class Coverage:
    """What was observed of a split's G graphs."""

    edges: np.ndarray  # [G]
    observed: np.ndarray  # [G] edges
    scored: np.ndarray  # [G] whether regret is measured on each; on none if too little was observed
    errors: dict[str, np.ndarray]  # by policy: [G] the absolute errors of its estimates, summed over observed edges

    @staticmethod
    def of(measures: Measures) -> Coverage | None:
        model = measures["model"]
        if "estimate_error" not in model:
            return None
        scored = ~np.isnan(model["reward"])
        enough = scored.sum() >= min(ENOUGH_GRAPHS, len(scored) / 2)
        enough &= model["observed"][scored].sum() >= ENOUGH_OBSERVED * model["edges"][scored].sum()
        errors = {name: arrays["estimate_error"] for name, arrays in measures.items() if "estimate_error" in arrays}
        return Coverage(model["edges"], model["observed"], scored & enough, errors)

    @property
    def share(self) -> float:
        return float(self.observed.sum() / self.edges.sum()) if self.edges.any() else 1.0

    def error(self, policy: str = "model") -> float:
        """The mean absolute error of a policy's estimates on the observed edges."""
        return float(self.errors[policy].sum() / self.observed.sum()) if self.observed.any() else math.nan

    def sentence(self, sense: str) -> str:
        seen = f"{self.share:.1%} of the {sense}s were observed."
        if self.scored.all():
            return seen
        if self.scored.any():
            return (
                f"{seen} The scores are of the {self.scored.sum():,} graphs, of {len(self.scored):,}, that have enough."
            )
        return (
            f"{seen} That is too little to measure regret. The error is the estimates' mean, where there is a {sense}."
        )
