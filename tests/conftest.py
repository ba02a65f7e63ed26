import logging
import os

import pytest
import torch
from hypothesis import HealthCheck, settings

# Triton reads this as it is imported, which Lightning's imports bring about.
os.environ["TRITON_INTERPRET"] = "0" if torch.cuda.is_available() else "1"

from dagplan.cli import main
from samples import trips

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
torch.set_num_threads(1)  # The graphs are tiny, and some tests fork.
logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)


@pytest.fixture(scope="session", autouse=True)
def away_from_home(tmp_path_factory):
    """Nothing that a test writes lands in the user's folders."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in ("WANDB_DATA_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "DAGPLAN_CACHE"):
            patch.setenv(name, str(home / name.lower()))
        patch.delenv("WANDB_MODE", raising=False)
        patch.setenv("OMP_NUM_THREADS", "1")
        yield


@pytest.fixture(autouse=True)
def seeded_in_a_scratch_folder(tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("cwd"))
    torch.manual_seed(0)
    yield
    os.environ.pop("PL_GLOBAL_SEED", None)


@pytest.fixture(scope="session")
def trips_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("trips") / "edges.csv"
    trips(50).to_csv(path, index=False)
    return path


@pytest.fixture(scope="session")
def trips_options(trips_file):
    """The options of a short fit on `trips_file`."""
    options = "--config oass --data.horizon 1 --data.known [length] --data.batch_size 8 --trainer.max_steps 12"
    return [*options.split(), "--trainer.val_check_interval=4", "--logger=none", f"--data.path={trips_file}"]


@pytest.fixture(scope="session")
def trips_run(tmp_path_factory, trips_options):
    """A finished run's folder. Tests must not change it."""
    folder = tmp_path_factory.mktemp("runs") / "trips"
    assert main(["fit", *trips_options, f"--run_dir={folder}"]) == 0
    return folder


@pytest.fixture
def no_drawings(trips_run, monkeypatch):
    """They would be most of a short run's time."""
    monkeypatch.setattr("dagplan.training.path_logger.PathRewardLogger._image", lambda *args: None)
