"""Holding back the signals that end a run until its step is finished and saved."""

import signal
import threading
from typing import Any

import lightning as L
from lightning.pytorch.plugins.environments import SLURMEnvironment

from dagplan.training.clock import cluster_of


class Stopped(SystemExit):
    """A signal ended training, after a save. The exit status is 128 plus the signal's number."""


class HeldSignals:
    """Stands in for Lightning's handlers, which save nothing on SIGTERM, and save in mid-step for a SLURM requeue."""

    def __init__(self) -> None:
        self.received = 0
        self._requeue_signal: int | None = None
        self._handlers: dict[int, Any] = {}

    def hold(self, trainer: L.Trainer) -> None:
        self.received = 0
        if threading.current_thread() is not threading.main_thread():
            return
        numbers: list[Any] = [signal.SIGINT, signal.SIGTERM]
        cluster = cluster_of(trainer)
        if isinstance(cluster, SLURMEnvironment) and cluster.auto_requeue:
            self._requeue_signal = cluster.requeue_signal
            numbers.append(cluster.requeue_signal)
        self._handlers = {number: signal.signal(number, self._note) for number in numbers}

    def release(self) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())

    def _note(self, number: int, frame: Any) -> None:
        if self.received == number == signal.SIGINT:  # A second Ctrl-C does not wait.
            raise KeyboardInterrupt
        self.received = number

    def stop(self, number: int) -> Stopped:
        """Have Lightning requeue the job if this signal asks for that, and return the exception that ends the run."""
        if number == self._requeue_signal and callable(self._handlers[number]):
            self._handlers[number](number, None)
        return Stopped(128 + number)
