"""The Value Prediction Network: a learned model of rewards and values, and a planner over it."""

from dagplan.core.registry import METHODS, WORLD_MODELS

METHODS.ship("vpn", "dagplan.vpn.module:VPN")
WORLD_MODELS.ship("dag", "dagplan.vpn.dag_policy:DagPolicy")
