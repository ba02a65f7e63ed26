"""Learn to choose paths through directed acyclic graphs from partial observations."""

import importlib
from typing import TYPE_CHECKING, Any

# Each of these lists its tasks and networks by name, and imports none of them yet.
from dagplan import collect, prices, roads, tasks  # noqa: F401

if TYPE_CHECKING:
    from dagplan.core.errors import InputError
    from dagplan.data.modules import GraphDataModule, TaskDataModule
    from dagplan.encoders import register_encoder
    from dagplan.graph.dag import DAG
    from dagplan.graph.sequences import read_dags
    from dagplan.graph.solve import solve
    from dagplan.oass.loss import oass_loss
    from dagplan.oass.module import OASS
    from dagplan.sweeps import expected_values, optimal_values
    from dagplan.tasks import register_task
    from dagplan.training.path_logger import PathRewardLogger
    from dagplan.training.saving import RunCheckpoints
    from dagplan.vpn.module import VPN
    from dagplan.zoo.cards import list_pretrained
    from dagplan.zoo.export import export_model
    from dagplan.zoo.loading import load_pretrained

# Each is imported on first use: torch and Lightning take seconds, and `dagplan solve` needs neither.
_HOMES = {
    "DAG": "graph.dag",
    "OASS": "oass.module",
    "VPN": "vpn.module",
    "GraphDataModule": "data.modules",
    "InputError": "core.errors",
    "PathRewardLogger": "training.path_logger",
    "RunCheckpoints": "training.saving",
    "TaskDataModule": "data.modules",
    "expected_values": "sweeps",
    "export_model": "zoo.export",
    "list_pretrained": "zoo.cards",
    "load_pretrained": "zoo.loading",
    "oass_loss": "oass.loss",
    "optimal_values": "sweeps",
    "read_dags": "graph.sequences",
    "register_encoder": "encoders",
    "register_task": "tasks",
    "solve": "graph.solve",
}
__all__ = [
    "DAG",
    "OASS",
    "VPN",
    "GraphDataModule",
    "InputError",
    "PathRewardLogger",
    "RunCheckpoints",
    "TaskDataModule",
    "expected_values",
    "export_model",
    "list_pretrained",
    "load_pretrained",
    "oass_loss",
    "optimal_values",
    "read_dags",
    "register_encoder",
    "register_task",
    "solve",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dagplan' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"dagplan.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
