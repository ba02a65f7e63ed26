"""Keeping Lightning's chatter out of a command's output."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from dagplan.core.errors import printable

# Lightning's advice on things that dagplan has settled.
NOISE = (
    ".*does not have many workers",
    ".*smaller than the logging interval",
    ".*dataloader is not resumable",
    ".*Total length of `list` across ranks is zero",
    ".*it is recommended to use `Trainer.devices=1",
    ".*predict returned None",
    ".*LeafSpec",
    ".*Be aware that when using `ckpt_path`",
)


@contextmanager
def quiet() -> Iterator[None]:
    loggers = [logging.getLogger(name) for name in ("lightning.pytorch", "lightning.fabric")]
    exporter = logging.getLogger("torch.onnx")  # It lists the optional packages that are not installed.
    loggers.append(exporter)
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *where: print("warning:", printable(message), file=sys.stderr)
        for message in NOISE:
            warnings.filterwarnings("ignore", message)
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        exporter.setLevel(logging.ERROR)
        logging.getLogger("lightning.pytorch.profilers").setLevel(logging.INFO)  # They speak only when asked to.
        try:
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
