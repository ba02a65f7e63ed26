"""OASS: the loss, and the learning rule that trains with it."""

from dagplan.core.registry import METHODS

METHODS.ship("oass", "dagplan.oass.module:OASS")
