"""Encoders: from what a policy may see of a batch of graphs to a state for each edge."""

from dagplan.core.registry import ENCODERS
from dagplan.encoders.base import Encoding, register_encoder

ENCODERS.ship("gnn", "dagplan.encoders.gnn:GNN")
ENCODERS.ship("series", "dagplan.encoders.series:Series")
ENCODERS.ship("table", "dagplan.encoders.table:Table")

__all__ = ["Encoding", "register_encoder"]
