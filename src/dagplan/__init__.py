"""Learn to choose paths through directed acyclic graphs from partial observations."""

import importlib
from typing import TYPE_CHECKING, Any

# Each of these lists its tasks, networks and methods by name, and imports none of them yet.
from dagplan import collect, oass, prices, problems, roads, streaming, tasks, vpn  # noqa: F401

if TYPE_CHECKING:
    from dagplan.core.catalogue import list_pretrained as list_pretrained
    from dagplan.core.errors import InputError as InputError
    from dagplan.core.view import View as View
    from dagplan.data.modules import GraphDataModule as GraphDataModule
    from dagplan.data.modules import TaskDataModule as TaskDataModule
    from dagplan.encoders import Encoding as Encoding
    from dagplan.encoders import register_encoder as register_encoder
    from dagplan.graph.dag import DAG as DAG
    from dagplan.graph.sequences import read_dags as read_dags
    from dagplan.graph.solve import solve as solve
    from dagplan.oass.loss import oass_loss as oass_loss
    from dagplan.oass.module import OASS as OASS
    from dagplan.policy.base import Policy as Policy
    from dagplan.problems.data import ProblemDataModule as ProblemDataModule
    from dagplan.problems.history import Series as Series
    from dagplan.problems.problem import Problem as Problem
    from dagplan.problems.task import ProblemTask as ProblemTask
    from dagplan.problems.timeline import Timeline as Timeline
    from dagplan.roads.solve import solve_network as solve_network
    from dagplan.sweeps import expected_values as expected_values
    from dagplan.sweeps import optimal_values as optimal_values
    from dagplan.sweeps import use_gpu_kernels as use_gpu_kernels
    from dagplan.tasks import register_task as register_task
    from dagplan.tasks.base import Task as Task
    from dagplan.training.method import Method as Method
    from dagplan.training.method import register_method as register_method
    from dagplan.training.path_logger import PathRewardLogger as PathRewardLogger
    from dagplan.training.saving import RunCheckpoints as RunCheckpoints
    from dagplan.training.views import check_view as check_view
    from dagplan.vpn.module import VPN as VPN
    from dagplan.zoo.export import export_model as export_model
    from dagplan.zoo.loading import load_pretrained as load_pretrained

# Each is imported on first use: torch and Lightning take seconds, and `dagplan solve` needs neither.
_HOMES = {
    "DAG": "graph.dag",
    "OASS": "oass.module",
    "VPN": "vpn.module",
    "Encoding": "encoders",
    "GraphDataModule": "data.modules",
    "InputError": "core.errors",
    "Method": "training.method",
    "PathRewardLogger": "training.path_logger",
    "Policy": "policy.base",
    "Problem": "problems.problem",
    "ProblemDataModule": "problems.data",
    "ProblemTask": "problems.task",
    "RunCheckpoints": "training.saving",
    "Series": "problems.history",
    "Task": "tasks.base",
    "TaskDataModule": "data.modules",
    "Timeline": "problems.timeline",
    "View": "core.view",
    "check_view": "training.views",
    "expected_values": "sweeps",
    "export_model": "zoo.export",
    "list_pretrained": "core.catalogue",
    "load_pretrained": "zoo.loading",
    "oass_loss": "oass.loss",
    "optimal_values": "sweeps",
    "read_dags": "graph.sequences",
    "register_encoder": "encoders",
    "register_method": "training.method",
    "register_task": "tasks",
    "solve": "graph.solve",
    "solve_network": "roads.solve",
    "use_gpu_kernels": "sweeps",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dagplan' has no attribute {name!r}")
    module = importlib.import_module(f"dagplan.{_HOMES[name]}")
    globals()[name] = getattr(module, name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
