"""Sizing a new policy to its training graphs, and carrying a trained one over to others."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from dagplan.core.errors import InputError
from dagplan.core.packed import Packed
from dagplan.core.spec import Spec
from dagplan.core.view import View
from dagplan.encoders.observation import Observation
from dagplan.policy import finetuning
from dagplan.policy.base import Policy

CHUNK_EDGES = 20_000

Build = Callable[[Spec], Policy]


class Adapted(NamedTuple):
    policy: Policy
    changes: list[str]  # lines that say what fine-tuning did with each column
    familiar: bool  # whether it goes on with the columns and the scaling that it had


@torch.no_grad()
def new_policy(build: Build, spec: Spec, sample: Packed) -> Adapted:
    """A policy that is scaled to `sample` and starts from least squares on it."""
    policy = build(spec)
    policy.observer.fit(sample)
    policy.prime(_examples(policy, sample))
    policy.baseline.fit(_examples(policy, sample))
    return Adapted(policy, [], familiar=False)


@torch.no_grad()
def carry_over(old: Policy, build: Build, spec: Spec, sample: Packed, refit_scaling: bool) -> Adapted:
    """A policy for `spec` with the weights of `old`, which is left as it was."""
    if spec.encoder != old.spec.encoder:
        raise InputError(
            f"The model was trained on a task for the {old.spec.encoder} encoder, and this one is for "
            f"{spec.encoder}. Train a new model."
        )
    schema = finetuning.merged_schema(old.spec.schema, spec.schema)
    view = View.of(schema, spec.view.horizon, spec.view.known)
    policy = build(replace(spec, schema=schema, view=view, aliases=spec.aliases or old.spec.aliases))
    policy.observer.fit(sample)
    if not refit_scaling:
        finetuning.keep_scaling(old.observer, policy.observer, sample)
    finetuning.transplant(old, policy)

    # Estimates that have lost an input, or that point the wrong way, are worse than none.
    changes = finetuning.Changes.between(old.spec, policy.spec)
    restart = refit_scaling or bool(changes.moved or changes.dropped) or _points_away(policy, sample)
    lines = changes.lines()
    if restart:
        policy.prime(_examples(policy, sample))
    if restart and not schema.step:
        lines.append("  The reward estimates start again, from least squares on these graphs.")
    policy.baseline.fit(_examples(policy, sample))
    return Adapted(policy, lines, familiar=not (restart or changes.added))


def _examples(policy: Policy, sample: Packed) -> Iterator[tuple[Observation, Tensor]]:
    for chunk in sample.chunks(CHUNK_EDGES):
        yield policy.observe(chunk), policy.scaled_rewards(chunk)


def _points_away(policy: Policy, sample: Packed) -> bool:
    """Whether the old estimates have the wrong sign, as a cost model's have on profits."""
    agreement = sum((policy.baseline(seen)[:, -1] @ reward).item() for seen, reward in _examples(policy, sample))
    return agreement < 0
