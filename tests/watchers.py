"""Callbacks that tests hand to `dagplan fit` with --trainer.callbacks."""

import json
import os

import lightning as L


def callback(name, **arguments):
    return "--trainer.callbacks=" + json.dumps([{"class_path": f"watchers.{name}", "init_args": arguments}])


class Signal(L.Callback):
    """Signals the whole process group, as a terminal or a scheduler does, while a step is under way."""

    def __init__(self, step: int, number: int):
        self.step, self.number = step, number

    def on_before_backward(self, trainer, pl_module, loss):
        if trainer.global_step + 1 == self.step:
            os.killpg(os.getpgid(0), self.number)


class Spoil(L.Callback):
    def __init__(self, step: int):
        self.step = step

    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        if trainer.global_step + 1 == self.step:
            loss = pl_module.loss
            pl_module.loss = lambda batch: loss(batch) * float("nan")


class Record(L.Callback):
    """Notes each training graph by its first reward."""

    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        with open(f"seen-{trainer.global_rank}.txt", "a") as file:
            for dag in batch.to_data_list():
                print(trainer.current_epoch, dag.edge_reward[0].item(), file=file)
