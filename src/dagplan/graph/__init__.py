"""The `DAG` type, conversion from PyG and networkx, and `solve`."""
