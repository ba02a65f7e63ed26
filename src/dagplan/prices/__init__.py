"""Decisions on a price series: a battery, trading and order execution, with the lookaheads that plan for them."""

from dagplan.core.registry import TASKS

TASKS.ship("battery", "dagplan.prices.battery:Battery")
TASKS.ship("execution", "dagplan.prices.execution:Execution")
TASKS.ship("trading", "dagplan.prices.trading:Trading")
