"""Noticing a loss or a gradient that is not finite, without waiting for the device at every step."""

import torch
from torch import Tensor
from torch.optim import Optimizer

MOST_UNCHECKED = 1000  # steps, in a run that logs, validates and saves less often


def fault_in(loss: Tensor, norm: Tensor | None) -> str | None:
    """What is wrong with a step, given its loss and its gradient's norm. It waits for the device."""
    if not loss.isfinite():
        return f"The loss is {loss.item()}"
    if norm is not None and not norm.isfinite():
        return "The gradient is not finite"
    return None


class UncheckedSteps:
    """Steps whose loss and gradient the CPU has not looked at. The device itself skips a bad one, and all after it."""

    def __init__(self) -> None:
        self.steps: list[tuple[int, Tensor, Tensor]] = []
        self.failed: Tensor | None = None

    @staticmethod
    def suit(optimizer: Optimizer) -> bool:
        """Only a fused optimiser can be told on the device to skip a step."""
        return bool(optimizer.defaults.get("fused"))

    @property
    def full(self) -> bool:
        return len(self.steps) >= MOST_UNCHECKED

    def add(self, step: int, loss: Tensor, norm: Tensor, optimizer: Optimizer) -> None:
        failed = ~(loss.isfinite() & norm.isfinite()).reshape(())
        if self.failed is not None:
            failed |= self.failed
        self.failed = failed
        self.steps.append((step, loss, norm))
        optimizer.found_inf = failed.to(torch.float32)  # type: ignore[attr-defined]  # as torch's GradScaler sets it

    def first_fault(self) -> str | None:
        """It waits for the device. The steps are forgotten if all were sound."""
        if self.steps and self.failed:
            for step, loss, norm in self.steps:
                fault = fault_in(loss, norm)
                if fault is not None:
                    return f"{fault} at step {step}"
        self.steps.clear()
        return None
