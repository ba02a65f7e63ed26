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
