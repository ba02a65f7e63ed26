"""Which code runs a sweep. The tensor's device decides."""

from importlib.util import find_spec
from types import ModuleType

import torch

from dagplan.core.errors import InputError
from dagplan.sweeps import cpu

# By the type of device. A back end is a module with the functions that `dagplan.sweeps.cpu` lists.
BACKENDS: dict[str, ModuleType] = {"cpu": cpu}
OLDEST_TRITON = (3, 5)  # with which the kernels have been compiled


def use_gpu_kernels(enabled: bool = True) -> None:
    """From now on, sweep tensors that are on CUDA there, with the Triton kernels. It holds for this process.

    They have been checked in Triton's interpreter and compiled, but never run on a GPU, so they are off by default.
    """
    if not enabled:
        BACKENDS.pop("cuda", None)
        return
    if _triton_release() < OLDEST_TRITON:
        oldest = "{}.{}".format(*OLDEST_TRITON)
        raise InputError(f"The GPU kernels need Triton {oldest} or later. It comes with torch's CUDA builds for Linux.")
    from dagplan.sweeps import gpu

    BACKENDS["cuda"] = gpu


def _triton_release() -> tuple[int, int]:
    if find_spec("triton") is None:
        return 0, 0
    import triton

    major, minor, *_ = triton.__version__.split(".")
    return int(major), int(minor)


def backend_for(values: torch.Tensor) -> ModuleType:
    """A device with no back end of its own copies one number an edge to the CPU, and the result back."""
    if values.is_cpu:  # Asking for the type of device takes ten times as long.
        return BACKENDS["cpu"]
    return BACKENDS.get(values.device.type, cpu)


def has_kernels(device: torch.device) -> bool:
    """Whether the sweeps run on this device without the CPU kernels."""
    return BACKENDS.get(device.type, cpu) is not cpu
