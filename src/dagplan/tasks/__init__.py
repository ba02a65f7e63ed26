"""A task yields graphs. Here are the base classes and the general tasks; a family of tasks has a folder of its own."""

from dagplan.core.registry import TASKS

TASKS.ship("grid", "dagplan.tasks.grid:Grid")
TASKS.ship("random", "dagplan.tasks.random:RandomDAGs")
TASKS.ship("tables", "dagplan.tasks.tables:Tables")

register_task = TASKS.register
