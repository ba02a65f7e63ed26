"""What a trained model does with no Trainer."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import lightning as L

from dagplan.core.errors import InputError
from dagplan.core.spec import Spec
from dagplan.data.base import DataModule
from dagplan.graph.dag import DAG
from dagplan.graph.sequences import DAGs
from dagplan.graph.solve import Path
from dagplan.policy.base import Policy
from dagplan.policy.live import EdgeDecision


class Serving(L.LightningModule):
    """The policy's own methods, on the model."""

    policy: Policy
    check_units: bool

    def open(self, data: DataModule, stage: str) -> None:
        raise NotImplementedError

    @property
    def spec(self) -> Spec | None:
        return self.policy.spec if hasattr(self, "policy") else None

    @property
    def trained_policy(self) -> Policy:
        if self.spec is None:
            raise InputError("This model is not trained yet. Fit it, or load one with dagplan.load_pretrained.")
        return self.policy

    def plan(self, dags: Any, **options: Any) -> list[Path]:
        """A path through each of `dags`; see `Policy.plan`."""
        options.setdefault("check_units", self.check_units)
        return self.trained_policy.plan(dags, **options)

    def next_edge(self, graph: Any, at: Any = None, **options: Any) -> EdgeDecision:
        """What to do at one node of a graph; see `Policy.next_edge`."""
        options.setdefault("check_units", self.check_units)
        return self.trained_policy.next_edge(graph, at, **options)

    def next_action(self, problem: Any, state: Mapping[str, float], rows: Any = None, **options: Any) -> Any:
        """What to do in one state of a `Problem`; see `ProblemPolicy.next_action`."""
        options.setdefault("check_units", self.check_units)
        return self.trained_policy.next_action(problem, state, rows, **options)

    def read(self, data: DataModule) -> Sequence[DAG]:
        """The graphs that `predict` would plan on, for `plan` and `next_edge`. It needs no Trainer."""
        if self.trained_policy.spec.world != "dag":
            raise InputError(f"This model was trained on a {self.policy.spec.world}, which has no graphs to read.")
        self.open(data, "predict")
        return DAGs(data.graphs(data.split_for("predict")), convert=data.task.dag)

    def to_onnx(self, file_path: str | os.PathLike[str]) -> dict[str, Any]:  # type: ignore[override]
        """Write a policy that is only a network; see `Policy.to_onnx`."""
        return self.trained_policy.to_onnx(file_path)
