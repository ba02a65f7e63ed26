"""The player against a plain simulation and published scores, and its files."""

import ast
import itertools
import tarfile
from pathlib import Path

import numpy as np
import pytest

import dagplan
from dagplan.streaming.generated import generate_video
from dagplan.streaming.player import VideoPlayer
from dagplan.streaming.rules import robust_mpc
from samples import trainer

BITRATES = np.array([0.3, 0.75, 1.2, 1.85, 2.85, 4.3])
ARCHIVE = Path(__file__).parents[3] / "shared/data/streaming.tar.xz"
FEW = {"train_graphs": 64, "val_graphs": 0, "test_graphs": 12}


def write_trace(path, seed=0, level=2.0):
    rng = np.random.default_rng(seed)
    rows = np.column_stack([np.cumsum(rng.uniform(0.2, 3, 30)), level * rng.random(30) * (rng.random(30) > 0.1)])
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    np.savetxt(path, rows, delimiter="\t")
    return rows


def untrained(data):
    model = dagplan.OASS()
    model.adapt(data)
    return model


def plain_rewards(rows, sizes, levels):
    """One interval of the trace at a time."""
    intervals = itertools.cycle(zip(np.diff(rows[:, 0]), rows[1:, 1], strict=True))
    left, rate = next(intervals)
    buffer = 0.0
    last = BITRATES[1]
    rewards = []
    for chunk, level in enumerate([1, *levels]):
        size = sizes[level, chunk]
        delay = 0.08
        while size > 0.95 * rate * left:
            size -= 0.95 * rate * left
            delay += left
            left, rate = next(intervals)
        delay += size / (0.95 * rate)
        left -= size / (0.95 * rate)
        rewards.append(BITRATES[level] - 4.3 * max(delay - buffer, 0) - abs(BITRATES[level] - last))
        last = BITRATES[level]
        buffer = max(buffer - delay, 0) + 4
        while buffer > 60:
            buffer -= 0.5
            left -= 0.5
            while left < 0:
                more, rate = next(intervals)
                left += more
    return rewards[1:]


def test_a_schedule_earns_what_a_plain_simulation_pays():
    names = ["test/fast/b", "test/slow/deep/a", "train/c", "train/d"]
    traces = {name: write_trace(f"traces/{name}", len(name), 0.5 if "slow" in name else 20) for name in names}
    data = dagplan.TaskDataModule("streaming", path="traces")
    model = untrained(data)
    model.policy.network.head.bias.data[2] = 1000.0
    schedule = trainer(1).predict(model, data)[0].to_pandas()
    assert schedule["graph"].unique().tolist() == names
    assert schedule["buffer"].max() > 59.5
    assert not {"clock", "gain"} & set(schedule)
    totals = {}
    for name, episode in schedule.groupby("graph"):
        expected = plain_rewards(traces[name], generate_video(BITRATES), np.searchsorted(BITRATES, episode["action"]))
        assert episode["reward"].tolist() == pytest.approx(expected)
        totals[name] = sum(expected)
    (scores,) = trainer(1).test(model, data, verbose=False)
    assert scores["test/reward_fast"] == pytest.approx(totals["test/fast/b"])
    assert scores["test/reward_slow/deep"] == pytest.approx(totals["test/slow/deep/a"])
    assert [len(data.graphs(split)) for split in ("train", "val", "test")] == [1, 1, 2]


def test_robust_mpc_equals_enumeration():
    rng = np.random.default_rng(0)
    sizes = generate_video(BITRATES)
    past = rng.uniform(0.5, 4, (10, 20))
    state = {"chunk": np.full(20, 12), "buffer": rng.uniform(4, 20, 20), "bitrate": rng.choice(BITRATES, 20)}
    chosen = robust_mpc(state | {f"throughput_{age + 1}": past[age] for age in range(10)}, BITRATES, sizes, 4.3)

    means = np.array([5 / (1 / past[age : age + 5]).sum(axis=0) for age in range(6)])
    throughput = means[0] / (1 + np.abs(means[1:] / past[:5] - 1).max(axis=0))
    plans = np.array(list(itertools.product(range(6), repeat=5)))
    buffer = state["buffer"]
    last = state["bitrate"]
    total = 0
    for ahead, level in enumerate(plans.T[:, :, None]):
        delay = sizes[level, 12 + ahead] / throughput
        total = total + BITRATES[level] - 4.3 * np.maximum(delay - buffer, 0) - np.abs(BITRATES[level] - last)
        buffer = np.maximum(buffer - delay, 0) + 4
        last = BITRATES[level]
    begins_so = BITRATES[plans[:, :1]] == chosen
    assert np.where(begins_so, total, -np.inf).max(axis=0) == pytest.approx(total.max(axis=0))


@pytest.mark.skipif(not ARCHIVE.exists(), reason="the published traces are not here")
def test_the_buffer_rule_has_its_published_score():
    with tarfile.open(ARCHIVE) as archive:
        wanted = (member for member in archive if "/test/Oboe/" in member.name or "/video/" in member.name)
        archive.extractall(members=wanted, filter="data")
    options = {"path": "streaming/abrbench-3g/test/Oboe", "video": "streaming/video", "split": "all"}
    data = dagplan.TaskDataModule("streaming", **options)
    (scores,) = trainer(1).test(untrained(data), data, verbose=False)
    assert scores["test/baseline_buffer_rule"] == pytest.approx(82.74, abs=0.02)


def test_a_little_training_passes_the_best_constant_bitrate():
    data = dagplan.TaskDataModule("streaming", batch_size=3, **FEW)
    model = dagplan.OASS(learning_rate=0.01)
    trainer(50).fit(model, data)
    (scores,) = trainer(1).test(model, data, verbose=False)
    assert scores["test/reward"] > scores["test/baseline_constant"] + 10
    dagplan.check_view(model, data)


def test_check_view_finds_a_player_that_reads_the_trace_ahead(monkeypatch):
    honest = VideoPlayer.step

    def step(self, state, action, row):
        after, reward = honest(self, state, action, row)
        return after | {"next_size": row.at("rate", after["clock"] + 5)}, reward

    monkeypatch.setattr(VideoPlayer, "step", step)
    with pytest.raises(dagplan.InputError, match="'next_size' moves with the series later"):
        dagplan.check_view(dagplan.OASS(), dagplan.TaskDataModule("streaming", **FEW))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time rate\n0 1\n1 2\n", "no header"),
        ("0 1 2\n1 2 3\n", "nothing else"),
        ("", "nothing else"),
        ("0 1\n2 1\n1 1\n", "goes back in row 3"),
        ("0 1\n1 -1\n", "negative in row 2"),
        ("0 5\n1 0\n2 0\n", "carries no data"),
    ],
)
def test_a_bad_trace_is_named(text, message):
    write_trace("traces/good")
    Path("traces/bad").write_text(text)
    with pytest.raises(dagplan.InputError, match=f"bad.*{message}"):
        dagplan.TaskDataModule("streaming", path="traces").setup("fit")


def test_a_video_must_match_the_bitrates():
    Path("video").mkdir()
    for level in range(3):
        np.savetxt(f"video/video_size_{level}", np.full(10, 5e5 * (level + 1)))
    with pytest.raises(dagplan.InputError, match="There are 6 bitrates"):
        dagplan.TaskDataModule("streaming", video="video", **FEW).setup("fit")
    with pytest.raises(dagplan.InputError, match="Mbit/s"):
        dagplan.TaskDataModule("streaming", video="video", bitrates=[1000, 2000, 3000], **FEW).setup("fit")
    task = dagplan.TaskDataModule("streaming", video="video", bitrates=[1, 2, 3]).task
    assert task.problem().steps == 9


def test_it_is_written_with_public_names_alone():
    for file in (Path(dagplan.__file__).parent / "streaming").glob("[!_]*.py"):
        imports = [node for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.ImportFrom)]
        for node in imports:
            if node.module.startswith("dagplan") and not node.module.startswith("dagplan.streaming"):
                assert node.module == "dagplan"
                assert {alias.name for alias in node.names} <= set(dagplan.__all__)
