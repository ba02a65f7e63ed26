"""Running a network's own code on numpy, for one decision at a time.

On a small graph torch spends most of its time in getting to each operation, and little in the arithmetic. So the
operations of one forward pass are recorded with torch.fx, and replayed as a flat function on arrays. The weights are
views of the module's own, so training it further needs no new recording.
"""

import copy
import inspect
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from torch import Tensor, fx, nn
from torch.fx.proxy import GraphAppendingTracer

from dagplan.graph.attributes import array
from dagplan.policy.numpy_ops import on_numpy

# function(module, *inputs). It must not branch on its inputs, nor take their `len`.
Pass = Callable[..., Any]

_RECORDINGS: WeakKeyDictionary[nn.Module, Recording] = WeakKeyDictionary()


def replay(function: Pass, module: nn.Module, *inputs: Any) -> Any:
    """`function(module, *inputs)`, with arrays in place of tensors. A module is on the CPU, and has one such pass."""
    recording = _RECORDINGS.get(module)
    if recording is None or recording.is_stale():
        recording = Recording(function, module)
        _RECORDINGS[module] = recording
    with np.errstate(all="ignore"):  # as in torch
        return recording.forward(*inputs)


class Recording:
    def __init__(self, function: Pass, module: nn.Module) -> None:
        recorder = Recorder(fx.Graph())
        names = list(inspect.signature(function).parameters)[1:]
        inputs = [recorder.create_proxy("placeholder", name, (), {}) for name in names]
        # A copy is run, since other threads may be using the module. Its parameters are stand-ins for the module's.
        stand_ins: dict[int, Any] = {id(buffer): buffer for buffer in module.buffers()}
        stand_ins |= {id(weights): recorder.proxy(recorder.create_arg(weights)) for weights in module.parameters()}
        result = function(copy.deepcopy(module, stand_ins), *inputs)
        recorder.graph.output(recorder.create_arg(result))
        recorder.graph.eliminate_dead_code()
        self.forward = fx.GraphModule(recorder.arrays, recorder.graph).forward

        stores = [store for part in module.modules() for store in (part._parameters, part._buffers)]
        self._slots: list[tuple[Any, str]] = [(store, name) for store in stores for name in store]
        self._addresses = self._current_addresses()

    def _current_addresses(self) -> list[int]:
        return [store[name].data_ptr() for store, name in self._slots if store[name] is not None]

    def is_stale(self) -> bool:
        """Whether a weight has been moved or replaced, as `to` does."""
        return self._addresses != self._current_addresses()


class Recorder(GraphAppendingTracer):
    """Records numpy's counterpart of each of torch's operations, and each tensor as an array that shares its memory."""

    def __init__(self, graph: fx.Graph) -> None:
        super().__init__(graph)
        self.arrays: dict[str, np.ndarray] = {}

    def create_arg(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return super().create_arg(value)
        name = f"array_{len(self.arrays)}"
        self.arrays[name] = array(value.detach())
        return self.graph.get_attr(name)

    def create_proxy(self, kind: str, target: Any, *args: Any, **kwargs: Any) -> fx.Proxy:
        if kind in ("call_function", "call_method"):
            return super().create_proxy("call_function", on_numpy(target), *args, **kwargs)
        return super().create_proxy(kind, target, *args, **kwargs)
