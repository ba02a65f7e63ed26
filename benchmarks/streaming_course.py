"""What both sides of the streaming race share: the traces, the scoring and the stopwatch."""

import tarfile
import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import fitting
import numpy as np
import torch
from torch import Tensor

from dagplan import Timeline
from dagplan.problems.fitted import Fitted
from dagplan.problems.scaling import Scaling
from dagplan.problems.simulator import State, stacked
from dagplan.streaming.task import Streaming

ARCHIVE = fitting.SHARED_DATA / "streaming.tar.xz"
PUBLISHED = 0.925  # Pensieve's reward for each chunk on its test traces
VALIDATION_STARTS = 40  # for each validation trace: they are few, and many times as long as a video
FIRST_SCORING = 0.1  # CPU seconds
SCORING_GROWTH = 1.06  # from one scoring's time to the next one's

Logits = Callable[[Tensor, int], Tensor]  # [N, bitrates] from the visible fields [N, F] and the step


class Point(NamedTuple):
    seconds: float
    score: float


def time_to(goal: float, curve: list[Point]) -> float:
    """The time of the first scoring that is at least `goal`."""
    return next((point.seconds for point in curve if point.score >= goal), np.inf)


def unpacked(scratch: str) -> Path:
    """The folder of the traces and the video. Where they are absent, the script ends with a message and no error."""
    if not ARCHIVE.exists():
        print(f"Skipped: there is no {ARCHIVE}. docs/results/streaming.md says where it comes from.")
        raise SystemExit
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(scratch, filter="data")
    return Path(scratch, "streaming")


def data_options(folder: Path) -> dict[str, str]:
    return {"path": f"{folder}/pensieve", "video": f"{folder}/video"}


class Course:
    """Pensieve's traces, split as dagplan splits them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.task = Streaming(**data_options(folder))
        self.player = self.task.simulator.problem
        self.fields = self.task.simulator.outline.fields

    @cached_property
    def scaling(self) -> Scaling:
        """Of the inputs of dagplan's network."""
        return Fitted.from_memory(self.task.load().memory).scaling

    def traces(self, split: str) -> Timeline:
        series = [one for one in self.task.series if one.split == split]
        return Timeline.of([one.seconds for one in series], [one.columns for one in series])

    def begin(self, traces: Timeline, rng: np.random.Generator | None) -> State:
        return self.player.begin(self.task.simulator.start(len(traces.series)), traces, rng)

    def visible(self, state: State) -> Tensor:
        return torch.from_numpy(stacked(state, self.fields, len(state["clock"])))

    def score(self, split: str, choose: Callable[[State, int], np.ndarray]) -> float:
        """The mean reward for each chunk. Validation plays each trace from evenly spaced times."""
        traces = self.traces(split)
        starts = VALIDATION_STARTS if split == "val" else 1
        position = np.arange(len(traces.series) * starts)
        traces = traces.take(position // starts)
        state = self.task.simulator.start(len(position)) | {"clock": traces.duration * (position % starts) / starts}
        state = self.player.begin(state, traces, None)
        total = 0.0
        for step in range(self.player.steps):
            state, reward = self.player.step(state, choose(state, step), traces)
            total += reward.mean()
        return total / self.player.steps

    def greedy_score(self, split: str, logits: Logits) -> float:
        def choose(state: State, step: int) -> np.ndarray:
            return self.player.bitrates[logits(self.visible(state), step).argmax(dim=1).numpy()]

        with torch.no_grad():
            return self.score(split, choose)


class Stopwatch:
    """CPU time since it was made, less that of scoring. It scores a learner each time that has grown by 6%."""

    def __init__(self, course: Course, split: str, limit: float, goal: float = np.inf) -> None:
        self.course = course
        self.split = split
        self.limit = limit
        self.goal = goal
        self.curve: list[Point] = []
        self._due = FIRST_SCORING
        self._start = time.process_time()

    @property
    def seconds(self) -> float:
        return time.process_time() - self._start

    def goes_on(self, logits: Logits) -> bool:
        """Call it after each update. It ends a run at the limit, or at the goal."""
        seconds = self.seconds
        if seconds < min(self._due, self.limit):
            return True
        score = self.course.greedy_score(self.split, logits)
        self.curve.append(Point(seconds, score))
        self._due = seconds * SCORING_GROWTH
        self._start = time.process_time() - seconds
        return seconds < self.limit and score < self.goal
