"""Collect, the maze of the VPN paper: its game, its task and its network."""

from dagplan.core.registry import TASKS, WORLD_MODELS

TASKS.ship("collect", "dagplan.collect.task:Collect")
WORLD_MODELS.ship("maze", "dagplan.collect.policy:MazePolicy")
