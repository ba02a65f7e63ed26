"""What a policy is built for."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from dagplan.core.schema import Schema
from dagplan.core.view import View


@dataclass(frozen=True, eq=False)
class Spec:
    """What a task tells a policy about its graphs. With the model's options, it is all that rebuilds the networks."""

    schema: Schema
    view: View
    encoder: str = "gnn"  # the encoder that suits the task, for `encoder="auto"`
    world: str = "dag"  # the world model with which VPN plans
    aliases: Mapping[str, str] = field(default_factory=dict)  # our names for the training tables' columns, to theirs
    memory: Mapping[str, np.ndarray] = field(default_factory=dict)  # what the task fitted on its training split
    coded: tuple[str, ...] = ()  # columns with too many labels for a channel each; a label is read as its effect

    def has_networks_of(self, other: Spec) -> bool:
        """Whether a policy for the one has the same layers and channels as a policy for the other."""
        return (self.schema, self.view, self.coded) == (other.schema, other.view, other.coded)
