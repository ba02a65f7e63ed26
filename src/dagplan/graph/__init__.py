"""The `DAG` type, conversion from PyG and networkx, and `solve`."""

from dagplan.graph.dag import DAG  # Datasets that version 0.1 saved name the class by this path.

__all__ = ["DAG"]
