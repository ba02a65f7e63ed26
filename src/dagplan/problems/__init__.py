"""Sequential problems that are stated as a state, a few actions and a time series."""

from dagplan.core.registry import LAYERED_POLICIES, WORLD_MODELS

LAYERED_POLICIES.ship("problem", "dagplan.problems.policy:NetworkPolicy")
WORLD_MODELS.ship("problem", "dagplan.problems.world:LatentPolicy")
