"""Which code runs a sweep. The tensor's device decides."""

from types import ModuleType

from torch import Tensor

from dagplan.sweeps import cpu

# By the type of device. A back end is a module with the five functions that `dagplan.sweeps.cpu` lists.
BACKENDS: dict[str, ModuleType] = {"cpu": cpu}


def backend_for(values: Tensor) -> ModuleType:
    """A device with no back end of its own copies one number an edge to the CPU, and the result back."""
    return BACKENDS.get(values.device.type, cpu)
