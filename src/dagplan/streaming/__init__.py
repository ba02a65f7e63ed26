"""Adaptive video streaming. It is written with dagplan's public names alone, as a user's own task would be."""

from dagplan.core.registry import TASKS

TASKS.ship("streaming", "dagplan.streaming.task:Streaming")
