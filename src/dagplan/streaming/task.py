"""The streaming task: its options, and where its traces and video come from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from dagplan import InputError, ProblemTask, Series
from dagplan.streaming.files import read_traces, read_video
from dagplan.streaming.generated import generate_traces, generate_video
from dagplan.streaming.player import VideoPlayer

MOST_BITRATES = 16  # RobustMPC searches their fifth power


@dataclass(frozen=True, kw_only=True)
class Streaming(ProblemTask):
    """Choose each chunk's bitrate, so that a video plays at high and steady quality without stalling.

    Args:
        path: A folder of traces, at any depth: a file each, with rows of seconds and Mbit/s. Folders named train, val
            and test give the split. By default traces are generated.
        video: A folder with video_size_0 and so on, each with one bitrate's chunk sizes in bytes. By default the sizes
            are generated.
        bitrates: In Mbit/s, rising.
        stall_penalty: What a second of stall costs, in the units of the bitrates.
        seed: Chooses the generated traces.
        train_graphs: Generated traces to train on.
        val_graphs: Generated traces to validate on.
        test_graphs: Generated traces to test on.
    """

    path: str | None = None
    video: str | None = None
    bitrates: Sequence[float] = (0.3, 0.75, 1.2, 1.85, 2.85, 4.3)
    stall_penalty: float = 4.3
    seed: int = 0
    train_graphs: int = 1000
    val_graphs: int = 100
    test_graphs: int = 200

    file_options: ClassVar[tuple[str, ...]] = ()
    path_options: ClassVar[tuple[str, ...]] = ("path", "video")

    def __post_init__(self) -> None:
        super().__post_init__()
        for option in (*ProblemTask.file_options, "lookahead"):
            if getattr(self, option) is not None:
                raise InputError(f"The streaming task has no use for the option {option}.")
        rates = np.array(self.bitrates, dtype=np.float64)
        if (
            not 2 <= rates.size <= MOST_BITRATES
            or not np.isfinite(rates).all()
            or (np.diff(rates, prepend=0) <= 0).any()
        ):
            raise InputError(f"bitrates must be 2 to {MOST_BITRATES} positive numbers that rise, not {self.bitrates}.")
        if not 0 <= self.stall_penalty < np.inf:
            raise InputError(f"stall_penalty must be at least 0, not {self.stall_penalty}.")
        if min(self.seed, self.train_graphs, self.val_graphs, self.test_graphs) < 0:
            raise InputError("seed, train_graphs, val_graphs and test_graphs must be at least 0.")

    def problem(self) -> VideoPlayer:
        sizes = generate_video(self.bitrates) if self.video is None else read_video(self.video, self.bitrates)
        return VideoPlayer(self.bitrates, sizes, self.stall_penalty)

    def describe(self) -> list[str]:
        video = "generated, as no --data.video is given" if self.video is None else "read from --data.video"
        return [*super().describe(), f"The video's chunk sizes are {video}."]

    def read(self, columns: Sequence[str]) -> list[Series]:
        if self.path is not None:
            return read_traces(self.path, self.val_share, self.test_share)
        counts = {"train": self.train_graphs, "val": self.val_graphs, "test": self.test_graphs}
        if not any(counts.values()):
            raise InputError("There are no traces: train_graphs, val_graphs and test_graphs are all 0.")
        return generate_traces(counts, self.bitrates, self.seed)
