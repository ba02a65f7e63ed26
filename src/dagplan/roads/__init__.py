"""Trips by road."""

from dagplan.core.registry import TASKS

TASKS.ship("routing", "dagplan.roads.routing:Routing")
