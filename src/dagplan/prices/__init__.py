"""Decisions on a price series: a battery, trading and order execution, with the encoders that plan for them."""

from dagplan.core.registry import ENCODERS, TASKS

TASKS.ship("battery", "dagplan.prices.battery:Battery")
TASKS.ship("execution", "dagplan.prices.execution:Execution")
TASKS.ship("trading", "dagplan.prices.trading:Trading")

ENCODERS.ship("day-ahead", "dagplan.prices.day_lookahead:DayAhead")
ENCODERS.ship("drift", "dagplan.prices.drift_lookahead:Drift")
