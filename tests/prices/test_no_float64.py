"""The price encoders on a device that has no float64, as Apple's GPUs have none."""

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

import dagplan
from markets import hourly, on_file, whole


class Accelerator(TorchFunctionMode):
    """Marks the tensors that would lie on the model's device: its weights, and all that follows until `.cpu()`."""

    def __init__(self, tensors):
        super().__init__()
        for tensor in tensors:
            tensor.on_device = True
        self.operations = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if function is torch.Tensor.cpu:
            return result.view_as(result)
        given = tree_leaves((args, kwargs))
        if any(isinstance(value, torch.device) or getattr(value, "on_device", False) for value in given):
            self.operations += 1
            for tensor in filter(torch.is_tensor, tree_leaves(result)):
                assert tensor.dtype != torch.float64, function
                tensor.on_device = True
        return result


@pytest.mark.parametrize("task", ["battery", "trading", "execution"])
def test_no_float64_tensor_lies_on_the_models_device(task):
    policy = dagplan.OASS.load_from_checkpoint(f"oass-{task}").policy
    graphs = whole(on_file(task, hourly(12)))
    with Accelerator([*policy.parameters(), *policy.buffers()]) as device:
        scores = policy(graphs)
        with pytest.raises(AssertionError):
            scores.double()
    assert device.operations > 50
