"""Collect, the maze of the VPN paper: its game, its task and its network."""

from dagplan.core.registry import TASKS

TASKS.ship("collect", "dagplan.collect.task:Collect")
