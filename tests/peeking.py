"""Help for the tests of the central promise."""

import torch


def shaken(model):
    """The model with every weight moved, since a correction that starts at zero would hide a leak."""
    with torch.no_grad():
        for weights in model.parameters():
            weights += 0.2 * torch.randn_like(weights)
    return model
