"""A task yields graphs. Here are the base classes and the general tasks; a family of tasks has a folder of its own."""

from dagplan.core.registry import TASKS

TASKS.ship("grid", "dagplan.tasks.grid:Grid")
TASKS.ship("random", "dagplan.tasks.random:RandomDAGs")

register_task = TASKS.register
