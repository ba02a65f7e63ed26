"""The compiled layers against torch's own, in float64."""

import copy

import pytest
import torch

from dagplan.encoders.layers import silu
from dagplan.encoders.lstm import remember


@pytest.mark.parametrize(("layers", "graphs", "steps", "size"), [(3, 4, 30, 1.0), (1, 1, 1, 1.0), (2, 3, 7, 300.0)])
def test_the_lstm_has_torchs_states_and_gradients(layers, graphs, steps, size):
    lstm = torch.nn.LSTM(5, 16, layers, batch_first=True)
    exact = copy.deepcopy(lstm).double()
    inputs = (size * torch.randn(graphs, steps, 5)).requires_grad_()
    upstream = torch.randn(graphs, steps, 16)
    found = remember(lstm, inputs)
    expected = exact(inputs.double())[0].float()
    assert "Layer" in found.grad_fn.name()
    torch.testing.assert_close(found, expected)
    ours = torch.autograd.grad(found, [inputs, *lstm.parameters()], upstream)
    theirs = torch.autograd.grad(expected, [inputs, *exact.parameters()], upstream)
    torch.testing.assert_close(ours, theirs, atol=1e-5 * size, rtol=1e-4, check_dtype=False)


def test_silu_has_torchs_values_and_slopes():
    values = torch.cat([torch.linspace(-30, 30, 6001), torch.tensor([-1e30, 1e30, torch.nan])]).requires_grad_()
    found = silu(values)
    expected = torch.nn.functional.silu(values.double()).float()
    torch.testing.assert_close(found, expected, equal_nan=True)
    slopes = [torch.autograd.grad(result.sum(), values)[0] for result in (found, expected)]
    torch.testing.assert_close(*slopes, equal_nan=True)
