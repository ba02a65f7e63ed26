"""Sizing a new policy to its training graphs, and carrying a trained one over to others."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from dagplan.core.errors import InputError
from dagplan.core.packed import Packed
from dagplan.core.spec import Spec
from dagplan.core.view import View
from dagplan.encoders.labels import columns_to_code
from dagplan.encoders.observation import Observation
from dagplan.encoders.regression import Examples
from dagplan.policy import finetuning
from dagplan.policy.base import Policy
from dagplan.policy.transplant import keep_relations, transplant

CHUNK_EDGES = 20_000
CHUNK_CELLS = 1_000_000  # or fewer edges, with this many regressors in all, so that their table stays in the cache
LEAST_CHUNK_EDGES = 4000
KEPT_CELLS = 30_000_000  # channels of the sample's edges; more are made again for each pass

Build = Callable[[Spec], Policy]


class Adapted(NamedTuple):
    policy: Policy
    changes: list[str]  # lines that say what fine-tuning did with each column
    familiar: bool  # whether it goes on with the columns and the scaling that it had


class Units(NamedTuple):
    """What fine-tuning may assume of the new data's units."""

    refit: bool = False  # scale the model to the new data
    checked: bool = True  # refuse data that is far from the old scaling
    own_columns: Collection[str] = ()  # those that the task derives, whose units the user cannot change
    free_reward: bool = False  # whether the task's options set the size of the rewards


@torch.no_grad()
def new_policy(build: Build, spec: Spec, sample: Packed) -> Adapted:
    """A policy that is scaled to `sample` and starts from least squares on it."""
    policy = build(replace(spec, coded=columns_to_code(spec.schema)))
    policy.units.fit(sample)
    policy.observer.fit_scaling(sample)
    policy.observer.fit_relations(sample)
    examples = SampleExamples(policy, sample)
    policy.prime(examples)
    policy.baseline.fit(examples)
    return Adapted(policy, [], familiar=False)


@torch.no_grad()
def carry_over(old: Policy, build: Build, spec: Spec, sample: Packed, units: Units) -> Adapted:
    """A policy for `spec` with the weights of `old`, which is left as it was."""
    policy = build(_merged_spec(old.spec, spec))
    policy.units.fit(sample)
    policy.observer.fit_scaling(sample)
    if not units.refit:
        _keep_scaling(old, policy, sample, units)
    policy.observer.fit_relations(sample)
    transplant(old, policy)

    # Estimates that have lost an input, or that point the wrong way, are worse than none.
    changes = finetuning.Changes.between(old.spec, policy.spec)
    recoded = (set(old.spec.coded) ^ set(policy.spec.coded)) - set(changes.added)
    restart = units.refit or bool(changes.moved or changes.dropped or recoded) or _points_away(policy, sample)
    if not restart:
        keep_relations(old.observer, policy.observer)
    examples = SampleExamples(policy, sample)
    lines = changes.lines()
    if restart:
        policy.prime(examples)
    if restart and not spec.schema.step:
        lines.append("  The reward estimates start again, from least squares on these graphs.")
    policy.baseline.fit(examples)
    return Adapted(policy, lines, familiar=not (restart or changes.added))


def _merged_spec(old: Spec, new: Spec) -> Spec:
    if new.encoder != old.encoder:
        raise InputError(
            f"The model was trained on a task for the {old.encoder} encoder, and this one is for {new.encoder}. "
            "Train a new model."
        )
    schema = finetuning.merged_schema(old.schema, new.schema)
    one_hot = [name for name in old.schema.names if name not in old.coded]
    return replace(
        new,
        schema=schema,
        view=View.of(schema, new.view.horizon, new.view.known),
        aliases=new.aliases or old.aliases,
        coded=columns_to_code(schema, one_hot),
    )


def _keep_scaling(old: Policy, new: Policy, sample: Packed, units: Units) -> None:
    if units.checked:
        finetuning.check_columns(old.observer, sample, units.own_columns)
    finetuning.keep_scaling(old.observer, new.observer)
    if finetuning.rewards_are_alike(old.observer, new.observer):
        new.observer.reward_scale.copy_(old.observer.reward_scale)
    elif units.checked and not units.free_reward:
        raise finetuning.other_rewards(old.observer, new.observer)


@dataclass
class SampleExamples(Examples):
    """The sample as `Examples`, a chunk at a time, in memory that does not grow with the number of channels."""

    policy: Policy
    sample: Packed
    kept: list[tuple[Observation, Tensor]] | None = None

    def __iter__(self) -> Iterator[tuple[Observation, Tensor]]:
        if self.kept is not None:
            return iter(self.kept)
        fitting = CHUNK_CELLS // len(self.policy.baseline.weight)
        chunks = self.sample.chunks(min(CHUNK_EDGES, max(LEAST_CHUNK_EDGES, fitting)))
        examples = ((self.policy.observe(chunk), self.policy.scaled_rewards(chunk)) for chunk in chunks)
        if sum(self.policy.observer.layout.tiers) * self.sample.edge_ptr[-1] > KEPT_CELLS:
            return examples
        self.kept = list(examples)
        return iter(self.kept)


def _points_away(policy: Policy, sample: Packed) -> bool:
    """Whether the old estimates have the wrong sign, as a cost model's have on profits."""
    agreement = 0.0
    for seen, reward in SampleExamples(policy, sample):
        agreement += (policy.baseline(seen)[:, -1] @ reward.nan_to_num().asinh()).item()
    return agreement < 0
