"""What a policy is: a plain module from graphs to a score for each edge."""

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dagplan.core.errors import InputError
from dagplan.core.heap import release_freed_memory
from dagplan.core.packed import Packed
from dagplan.core.paths import Paths, Ranked, best_paths, follow, path_rewards
from dagplan.core.ranking import check_top
from dagplan.core.sight import worth, worth_in_view
from dagplan.core.spec import Spec
from dagplan.encoders.base import Encoding
from dagplan.encoders.observation import Observation
from dagplan.encoders.observer import Observer
from dagplan.encoders.regression import Examples, LinearRewards
from dagplan.graph.attributes import array
from dagplan.graph.dag import DAG, to_packed
from dagplan.graph.moving import send
from dagplan.graph.solve import Path, choose_paths
from dagplan.policy import live
from dagplan.policy.loading import Loaded
from dagplan.policy.units import UnitCheck, Verdicts

MOST_CARRIED = 0.5  # Distant edges have less in common than siblings. More overshoots on validation trips.


class Policy(nn.Module):
    """A subclass adds its networks and `scores`. The scaling, and the baselines' regression, travel with it."""

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.spec = spec
        self.observer = Observer(spec)
        self.units = UnitCheck(spec)
        self.baseline = LinearRewards(self.observer.layout)
        self._loaded: Loaded | None = None

    def scores(self, graphs: Packed) -> Tensor:
        """[E] logits: the policy at a node is their softmax over its out-edges."""
        raise NotImplementedError

    def prime(self, examples: Examples) -> None:
        """Set starting weights from training data."""

    @property
    def starts_blind(self) -> bool:
        """Whether it has no first guess, so that untrained it is not worth keeping over a model that scores better."""
        return False

    def encoders(self) -> list[nn.Module]:
        """The modules that `freeze_encoder` holds still."""
        return []

    def forecast_errors(self, graphs: Packed) -> np.ndarray | None:
        """[G] how far off the policy's forecasts are, if it plans on any. A gain shows sooner here than in rewards."""
        return None

    def forward(self, graphs: DAG | Packed) -> Tensor:
        """One logit for each column of `graphs.edge_index`."""
        if not isinstance(graphs, Packed):
            graphs = self.packed(graphs)
        return self.scores(graphs)

    @contextmanager
    def holding(self, loaded: Loaded | None) -> Iterator[None]:
        """Meanwhile, what the loader has worked out from a batch is not worked out again."""
        self._loaded = loaded
        try:
            yield
        finally:
            self._loaded = None

    def packed(self, batch: DAG) -> Packed:
        """The batch as arrays on the CPU, without names."""
        if self._loaded and self._loaded.made_from.matches(batch.to_dict()):
            return self._loaded.graphs
        return to_packed(batch, names=False)

    def observe(self, graphs: Packed) -> Observation:
        """All that a network may be given."""
        if self._loaded and graphs is self._loaded.graphs:
            return self._loaded.seen
        return self.observer(graphs)

    @property
    def reward_scale(self) -> float:
        """What a typical wrong turn lost in training, in the user's units."""
        if self._loaded:
            return self._loaded.reward_scale
        return self.observer.reward_scale.item()

    def scaled_rewards(self, graphs: Packed) -> Tensor:
        """[E] in units of `reward_scale`. They are for losses; no network takes them."""
        if self._loaded and graphs is self._loaded.graphs:
            return self._loaded.scaled_rewards
        rewards = torch.from_numpy(graphs.reward / self.reward_scale)
        return send(rewards.float(), self.observer.reward_scale.device)

    def for_training(self, batch: DAG) -> DAG:
        """The batch with its odd rewards tamed. One closed road at 999999 would otherwise be the whole gradient."""
        low, high = self.observer.usual_rewards.values
        reward = array(batch.edge_reward) + array(batch.node_reward)[array(batch.edge_index)[1]]
        odd = (reward < low) | (reward > high)
        if odd.any():
            with torch.no_grad():
                tamed = self.baseline.tamed(self.observe(to_packed(batch, names=False)), reward / self.reward_scale)
            change = torch.from_numpy(np.where(odd, tamed * self.reward_scale - reward, 0))
            batch.edge_reward = batch.edge_reward + send(change, batch.edge_reward.device)
        return batch

    def check_units(
        self, graphs: Packed, own_columns: Collection[str] | None = None, earlier: Verdicts | None = None
    ) -> None:
        """Raise `InputError` for a column of the user's that the model would misread; see `UnitCheck.forward`."""
        schema = self.spec.schema
        if own_columns is None:  # With no task to say which are its own, graphs that a task derived are not judged.
            derived = schema.step or any(column.raw for column in schema.edge)
            own_columns = schema.names if derived else ()
        self.units(graphs, own_columns, earlier)

    def estimates(self, graphs: Packed) -> np.ndarray:
        """[E, 3] the baselines' estimates of each edge's reward; see `LinearRewards`."""
        return array(self.baseline(self.observe(graphs)))

    def encode(self, graphs: Packed) -> Encoding | None:
        """What the policy's encoder makes of the graphs, if it has one."""
        return None

    def expected_rewards(self, graphs: Packed, encoding: Encoding | None = None) -> np.ndarray:
        """[E] in the user's units: the encoder's best-informed estimates or, if it makes none, the baselines'.

        They stand in for rewards that were not observed. Pass the graphs' `encoding` if it is at hand.
        """
        return array(self.best_estimates(graphs, encoding)).astype(np.float64) * self.reward_scale

    def best_estimates(self, graphs: Packed, encoding: Encoding | None = None) -> Tensor:
        """[E] `expected_rewards` in units of `reward_scale`, on the policy's device."""
        encoding = encoding or self.encode(graphs)
        if encoding is None or encoding.estimates is None:
            return self.baseline(self.observe(graphs))[:, -1]
        return encoding.estimates[:, -1].detach()

    def choose(self, graphs: Packed, rng: np.random.Generator | None = None) -> Paths:
        """Take the best-scored edge at each node or, given `rng`, draw one from the policy."""
        scores = array(self.scores(graphs))
        live.check_scores(scores, graphs)
        if rng is not None:
            scores = scores + rng.gumbel(size=len(scores))
        return follow(graphs, scores)

    def plan(
        self,
        dags: Any,
        *,
        columns: Mapping[str, str] | None = None,
        sample: bool = False,
        seed: int | None = None,
        top: int | None = None,
        check_units: bool = True,
    ) -> list[Path]:
        """A path through each of `dags`, which need no rewards and may be anything that `dagplan.solve` takes.

        Args:
            columns: Our names mapped to yours. By default the mapping from training applies, where its columns are.
            sample: Draw each edge from the policy, and do not take the best-scored one.
            seed: For `sample`.
            top: Give up to this many paths for each graph, best first, ranked on what is visible at its start.
            check_units: Refuse columns that are in other units than in training.
        """
        check_top(top)
        if sample and top is not None:
            raise InputError("Give sample or top, not both.")
        rng = np.random.default_rng(seed) if sample else None
        aliases = self.spec.aliases if columns is None else {}
        verdicts = Verdicts()

        def choose(graphs: Packed) -> Paths | Ranked:
            if top is not None:
                return live.alternatives(self, graphs, top, check_units, verdicts)
            if check_units:
                self.check_units(graphs, earlier=verdicts)
            return self.choose(graphs, rng)

        try:
            with self.deciding():
                paths = choose_paths(dags, choose, columns, self.spec.schema, aliases)
        finally:
            release_freed_memory()
        verdicts.finish()
        return paths

    def next_edge(
        self, graph: Any, at: Any = None, *, columns: Mapping[str, str] | None = None, check_units: bool = True
    ) -> live.EdgeDecision:
        """What to do at one node. Nothing out of its view is read, so that may be empty. Threads may share a policy.

        Args:
            graph: One graph, in any form that `plan` takes. A `DAG` is the quickest.
            at: The node's id, as in `Path.nodes`; by default the start.
            columns: As in `plan`.
            check_units: As in `plan`.
        """
        return live.next_edge(self, graph, at, columns, check_units)

    def next_action(self, problem: Any, state: Mapping[str, float], rows: Any = None, **options: Any) -> Any:
        """For a policy that was trained on a `Problem`."""
        raise InputError("This model was not trained on a Problem. For a graph, see its method `next_edge`.")

    def consider(self, graph: Packed, node: int) -> tuple[np.ndarray, np.ndarray | None]:
        """[E] the scores and `to_go`. Only the entries for the node's own edges are read, so a subclass may do less."""
        with self.deciding():
            return array(self.scores(graph)), self.to_go(graph, node, self.encode(graph))

    def to_go(self, graph: Packed, node: int, encoding: Encoding | None) -> np.ndarray | None:
        """[E] the reward to expect from each of the node's edges to the end, in units of `reward_scale`."""
        if encoding is not None and encoding.to_go is not None:
            return encoding.to_go(node)
        if graph.schema.step:  # The regressions read no time series.
            return None
        if encoding is not None and encoding.tiered:
            return self.worth_in_view(graph, node, array(encoding.estimates))
        if self.spec.view.horizon == "all":
            return worth(graph.topology, self.expected_rewards(graph, encoding) / self.reward_scale)
        return self.worth_in_view(graph, node, self.estimates(graph))

    def worth_in_view(self, graph: Packed, node: int, estimates: np.ndarray) -> np.ndarray:
        """`to_go` from `estimates` [E, 3]. A surprise carries over as far as siblings shared theirs in training."""
        correlations = self.observer.by_tensor["edge_local"].siblings.correlation.values
        carry = min(max(correlations.tolist(), default=0.0), MOST_CARRIED)
        return worth_in_view(graph.topology, estimates.T, node, self.spec.view.horizon, carry)

    def to_onnx(self, path: str | os.PathLike[str]) -> dict[str, Any]:
        """Write a policy that is only a network as ONNX, and return a description of its inputs and outputs."""
        raise InputError(
            "This policy plans: it sweeps or searches each graph in compiled code, which ONNX cannot hold. "
            "Serve it from Python. Only OASS on a Problem with no lookahead, such as streaming, is a network alone."
        )

    def batch_scores(self, graphs: Packed, task: Any) -> dict[str, float]:
        """Means over a training batch, for the logs."""
        if graphs.partial:
            return {"observed_share": float(np.mean(~np.isnan(graphs.reward)))}
        reward = float(path_rewards(graphs, follow(graphs, array(self.scores(graphs)))).mean())
        optimum = float(path_rewards(graphs, best_paths(graphs)).mean())
        return {"reward": reward, "optimum": optimum, "regret": optimum - reward}

    @contextmanager
    def deciding(self) -> Iterator[None]:
        """With no dropout and no gradients, and afterwards as it was."""
        with live.evaluating(self), torch.no_grad():
            yield
