"""Trips by road."""

from dagplan.core.registry import ENCODERS, TASKS

ENCODERS.ship("roads", "dagplan.roads.encoder:Forecaster")
TASKS.ship("network", "dagplan.roads.task:Network")
TASKS.ship("routing", "dagplan.roads.routing:Routing")
