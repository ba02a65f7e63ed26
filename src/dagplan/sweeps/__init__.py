"""The sweeps on tensors, with autograd. Inputs may be on any device, and results are on the same one."""

from dagplan.sweeps.backend import use_gpu_kernels
from dagplan.sweeps.soft import soft_plan, soft_replan
from dagplan.sweeps.tensors import tensor_like
from dagplan.sweeps.values import expected_values, optimal_values

__all__ = ["expected_values", "optimal_values", "soft_plan", "soft_replan", "tensor_like", "use_gpu_kernels"]
