"""A stand-in for a GPU, which computes on the CPU and records all that crosses between the two.

Its tensors say that they are on the meta device, and each holds a CPU tensor. As on a GPU, they cannot be mixed with
CPU tensors or read by numpy.
"""

from contextlib import contextmanager, nullcontext
from importlib import import_module

import torch
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE = torch.device("meta")
aten = torch.ops.aten
COPIES = (aten._to_copy.default, aten.copy_.default)
INDEXING = (aten.index.Tensor, aten.index_put.default, aten.index_put_.default, aten._index_put_impl_.default)
WAITING = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset(), "dtype": held.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, held.shape, device=DEVICE, **layout)
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        raise AssertionError("The stand-in is not in use.")

    def __repr__(self):
        return f"OnDevice({self.held})"

    def __deepcopy__(self, memo):
        values = self.detach().clone()
        return torch.nn.Parameter(values, self.requires_grad) if isinstance(self, torch.nn.Parameter) else values

    def __reduce_ex__(self, protocol):
        return self.detach().cpu().__reduce_ex__(protocol)


def held(values):
    return tree_map_only(OnDevice, lambda tensor: tensor.held, values)


class Traffic(TorchDispatchMode):
    """`events` has "upload" for each queued copy to the device, and the name of each operation that would wait."""

    def __init__(self):
        super().__init__()
        self.events = []
        self.dtypes = set()  # of the tensors on the device

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [each for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)]
        from_device = any(each.is_meta for each in tensors)
        to_device = from_device
        if kwargs.get("device") is not None:
            to_device = kwargs["device"] == DEVICE
        elif function is aten.copy_.default:
            to_device = args[0].is_meta
        if not (from_device or to_device):
            return function(*args, **kwargs)

        assert all(isinstance(each, OnDevice) for each in tensors if each.is_meta), f"{function}: no values"
        from_cpu = any(each.is_cpu and (each.ndim or function in COPIES) for each in tensors)
        if from_cpu and to_device:
            assert function in COPIES + INDEXING, f"{function} mixes devices"
            queued = kwargs.get("non_blocking")
            self.events.append("upload" if queued else f"{function}, an upload that is not queued")
        if waits(function, tensors) or (function in COPIES and not to_device):
            self.events.append(str(function))

        on_cpu = held(kwargs) | ({"device": torch.device("cpu")} if "device" in kwargs else {})
        result = function(*held(args), **on_cpu)
        if not to_device or result is None:
            return result
        self.dtypes |= {each.dtype for each in tree_leaves(result) if torch.is_tensor(each)}
        return return_and_correct_aliasing(function, args, kwargs, tree_map_only(torch.Tensor, OnDevice, result))


def waits(function, tensors):
    """Whether the CPU needs a value from the device, or the size of a result that depends on one."""
    if function in INDEXING:
        return any(each.dtype is torch.bool for each in tensors[1:])
    return bool(WAITING & set(function.tags))


class Conversions(TorchFunctionMode):
    """torch converts from and to Python's data without dispatching, so these go by way of the CPU."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function in (torch.tensor, torch.as_tensor) and kwargs.get("device") == DEVICE:
            if not isinstance(args[0], OnDevice):
                return function(*args, **kwargs | {"device": "cpu"}).to(DEVICE)
        elif function is torch.Tensor.new_tensor and args[0].is_meta:
            return torch.tensor(args[1], **{"dtype": args[0].dtype} | kwargs).to(DEVICE)
        elif function in (torch.Tensor.tolist, torch.Tensor.__format__) and args[0].is_meta:
            return function(args[0].cpu(), *args[1:])
        return function(*args, **kwargs)


class Accelerator(CPUAccelerator):
    def setup_device(self, device):
        pass


def trainer_options():
    return {"accelerator": "auto", "strategy": SingleDeviceStrategy(DEVICE, Accelerator())}


@contextmanager
def stand_in(patch, kernels):
    """Yields the `Traffic`. With `kernels`, the device has the Triton ones, which run in the interpreter."""
    autocast = torch.autocast
    patch.setattr(
        torch, "autocast", lambda kind, **options: nullcontext() if kind == "meta" else autocast(kind, **options)
    )
    patch.setattr(
        import_module("torch.optim.adam"), "_device_dtype_check_for_fused", lambda *arguments, **options: None
    )
    patch.setattr(torch.Tensor, "pin_memory", torch.Tensor.clone)
    patch.setattr("dagplan.graph.moving.QUEUE_COPIES", {DEVICE.type})
    if kernels:
        give_kernels(patch)
    with Conversions(), Traffic() as traffic:
        yield traffic


def give_kernels(patch):
    import races
    from dagplan.sweeps import gpu
    from dagplan.sweeps.backend import BACKENDS
    from dagplan.sweeps.kernels import launch

    races.watch(patch)
    run = launch.run

    def run_on_what_is_held(kernel, grid, *arguments, **options):
        assert all(each.is_meta for each in tree_leaves(arguments) if torch.is_tensor(each))
        with _disable_current_modes():
            run(kernel, grid, *held(arguments), **options)

    patch.setattr(launch, "run", run_on_what_is_held)
    patch.setitem(BACKENDS, DEVICE.type, gpu)
