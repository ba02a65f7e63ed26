"""Validating, testing and predicting."""

from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa

from dagplan.evaluation.report import Report, Tally
from dagplan.graph.dag import DAG, to_packed
from dagplan.policy.live import alternatives
from dagplan.training.clock import fully_validated
from dagplan.training.distributed import gather
from dagplan.training.module import PolicyModule


class Scoring(PolicyModule):
    """The task judges each batch, and the results of all processes become one `Report`."""

    def __init__(self) -> None:
        super().__init__()
        self.top: int | None = None  # how many paths `predict` ranks for each graph, in place of the policy's own
        self.report: Report | None = None  # from the latest validation or test
        self.scores_forecasts = False  # whether a validation also finds `forecast_errors`, which doubles its work
        self.forecast_errors: np.ndarray | None = None  # [G]
        self._tally = Tally()
        self._errors: dict[tuple[int, int], np.ndarray] = {}  # by (batch, rank)

    def validation_step(self, batch: DAG | None, batch_idx: int) -> None:
        if batch is None:  # Under DDP the last batch may have no graph for this process.
            return
        graphs = to_packed(batch)
        results = self.data.task.evaluate(self.trained_policy, graphs)
        self._tally.add((batch_idx, self.global_rank), graphs, results)
        if self._fitting and self.scores_forecasts:
            errors = self.policy.forecast_errors(graphs)
            if errors is not None:
                self._errors[batch_idx, self.global_rank] = errors

    def test_step(self, batch: DAG | None, batch_idx: int) -> None:
        self.validation_step(batch, batch_idx)

    def predict_step(self, batch: DAG | None, batch_idx: int) -> pa.Table | None:
        if batch is None:
            return None
        graphs = to_packed(batch)
        if self.top is None:
            return self.data.task.predict(self.trained_policy, graphs)
        ranked = alternatives(self.trained_policy, graphs, self.top, check_units=False)  # `open` has checked them.
        return self.data.task.ranked_table(graphs, ranked)

    def on_validation_epoch_start(self) -> None:
        self._start_report()

    def on_test_epoch_start(self) -> None:
        self._start_report()

    def on_validation_epoch_end(self) -> None:
        scalars = self._finish_report().scalars("val")
        fitting = self.trainer.state.fn == "fit"
        self.log_dict(scalars, logger=False if fitting else None, sync_dist=True)
        if fitting and fully_validated(self.trainer):
            self.send_to_loggers(scalars, self.global_step)

    def on_test_epoch_end(self) -> None:
        self.log_dict(self._finish_report().scalars("test"), sync_dist=True)

    def score(self, batches: Iterable[DAG | None]) -> Report:
        """A validation outside Lightning's loop. Every process must call it."""
        self._start_report()
        with self.policy.deciding():
            for number, batch in enumerate(batches):
                self.validation_step(batch, number)
        return self._finish_report()

    def _start_report(self) -> None:
        self._tally = Tally()
        self._errors = {}

    def _finish_report(self) -> Report:
        errors = {order: part for parts in gather(self._errors) for order, part in parts.items()}
        self.forecast_errors = np.concatenate([errors[order] for order in sorted(errors)]) if errors else None
        self.report = Report.of(gather(self._tally), self.data.task)
        return self.report

    def send_to_loggers(self, scalars: Mapping[str, float], step: int) -> None:
        """Through `log`, Lightning would leave out the starting model, and count steps from 0."""
        for logger in self.loggers:
            logger.log_metrics({**scalars, "epoch": self.current_epoch}, step)
