import errno
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf

import dagplan
from dagplan.cli import main
from dagplan.policy.checkpoint import write_checkpoint
from samples import trainer, trips

TRIPWIRE = {"class_path": "tripwire.Trap", "init_args": {}}


class RunsCode:
    def __reduce__(self):
        return Path.touch, (Path("tripped"),)


def routes_to_bait(trips_file):
    data = dagplan.GraphDataModule(trips_file, 1, ["length"])
    return [
        lambda: dagplan.load_pretrained("bait.ckpt"),
        lambda: dagplan.OASS.load_from_checkpoint("bait.ckpt", weights_only=False),
        lambda: trainer().test(dagplan.OASS(), data, "bait.ckpt", verbose=False),
        lambda: trainer(12).fit(dagplan.OASS(), data, ckpt_path="bait.ckpt"),
        lambda: main(["test", "--pretrained=bait.ckpt"]),
        lambda: main(["test", "--ckpt_path=bait.ckpt"]),
        lambda: main(["fit", "--ckpt_path=bait.ckpt", "--print_config"]),
    ]


def test_a_checkpoint_stands_alone(trips_run, trips_file):
    shutil.copy(trips_run / "best.ckpt", "moved.ckpt")
    assert torch.load("moved.ckpt", weights_only=True)["dagplan"]["format_version"] == 3
    expected = dagplan.load_pretrained(trips_run / "best.ckpt").plan(trips_file)
    assert dagplan.OASS.load_from_checkpoint("moved.ckpt").plan(trips_file) == expected


def test_a_plain_trainer_saves_plain_data_whatever_types_it_was_given(trips_file):
    model = dagplan.OASS(width=np.int64(8), encoder_options=OmegaConf.create({"rounds": 1}))
    fitter = trainer(3)
    fitter.fit(model, dagplan.GraphDataModule(trips_file, np.int64(1), OmegaConf.create(["length"])))
    fitter.save_checkpoint("model.ckpt")
    loaded = dagplan.load_pretrained("model.ckpt")
    dag = dagplan.read_dags(trips(1, seed=5))[0]
    torch.testing.assert_close(loaded(dag), model(dag), rtol=0, atol=0)
    assert loaded.spec.view == model.spec.view


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda file, saved: file.write_bytes(file.read_bytes()[:5000]), "truncated"),
        (lambda file, saved: file.write_bytes(b""), "truncated"),
        (lambda file, saved: torch.save({"state_dict": {}}, file), "another program"),
        (lambda file, saved: torch.save(saved | {"dagplan": {"format_version": 99}}, file), "Upgrade"),
        (lambda file, saved: torch.save(saved | {"state_dict": {}}, file), "Missing key"),
        (lambda file, saved: file.unlink(), "no checkpoint file"),
    ],
)
def test_a_bad_file_is_explained(spoil, message, trips_run):
    file = Path(shutil.copy(trips_run / "best.ckpt", "bad.ckpt"))
    spoil(file, torch.load(file))
    with pytest.raises(dagplan.InputError, match=message):
        dagplan.load_pretrained(file)


@pytest.mark.parametrize(
    ("place", "bait"),
    [
        ("callbacks", RunsCode()),
        ("hyper_parameters.encoder", TRIPWIRE),
        ("hyper_parameters.encoder", "tripwire.Trap"),
        ("hyper_parameters._instantiator", "tripwire.Trap"),
        ("hyper_parameters.encoder_options", {"rounds": TRIPWIRE}),
        ("hyper_parameters.baseline", "${oc.env:SECRET}"),
        ("datamodule_hyper_parameters", {"_instantiator": "tripwire.Trap", "path": TRIPWIRE}),
        ("dagplan.model", "tripwire.Trap"),
        ("dagplan.data.task", "tripwire"),
        ("dagplan.data.path", "${oc.env:SECRET}"),
        ("dagplan.model", "tripwire.py:Trap"),
        ("hyper_parameters.encoder", "tripwire.py:Trap"),
        ("dagplan.data.task", "tripwire.py:Trap"),
        ("dagplan.encoder", "tripwire:Trap"),
        ("dagplan.setup", {"trainer.callbacks": [TRIPWIRE], "trainer.profiler": "tripwire.Trap"}),
        ("dagplan.recipe", {"trainer.callbacks": [TRIPWIRE], "trainer.profiler": "tripwire.Trap"}),
    ],
)
def test_loading_never_runs_what_a_file_names(place, bait, trips_run, trips_file, monkeypatch, capsys):
    Path("tripwire.py").write_text("open('tripped', 'w').close()")
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setenv("SECRET", "hunter2")
    holder = saved = torch.load(trips_run / "last.ckpt")
    *outer, key = place.split(".")
    for name in outer:
        holder = holder[name]
    holder[key] = bait
    torch.save(saved, "bait.ckpt")

    for route in routes_to_bait(trips_file):
        try:
            route()
        except dagplan.InputError as error:
            print(error)
    assert not Path("tripped").exists()
    assert "hunter2" not in "".join(capsys.readouterr())


def test_the_baits_do_go_off_when_a_file_is_trusted(trips_run, monkeypatch):
    """The positive control of the test above."""
    saved = torch.load(trips_run / "last.ckpt")
    torch.save(saved | {"callbacks": RunsCode()}, "bait.ckpt")
    torch.load("bait.ckpt", weights_only=False)
    Path("tripped").unlink()

    Path("tripwire.py").write_text("open('tripped', 'w').close()")
    monkeypatch.syspath_prepend(Path.cwd())
    assert main(["test", f"--pretrained={trips_run}/last.ckpt", "--trainer.callbacks=" + json.dumps([TRIPWIRE])]) == 2
    assert Path("tripped").exists()
    del sys.modules["tripwire"]


def test_every_route_opens_a_file_with_no_bait(trips_run, trips_file):
    """So the routes of that test get as far as the bait."""
    shutil.copy(trips_run / "last.ckpt", "bait.ckpt")
    assert all(route() != 2 for route in routes_to_bait(trips_file))


@pytest.mark.parametrize("location", ["cpu", torch.device("cpu"), {"cuda:0": "cpu"}, lambda storage, place: storage])
def test_every_kind_of_map_location_is_taken(location, trips_run):
    assert dagplan.OASS.load_from_checkpoint(trips_run / "best.ckpt", map_location=location).device.type == "cpu"


def test_a_full_disk_is_named_and_the_old_file_kept(trips_run, monkeypatch):
    shutil.copy(trips_run / "best.ckpt", "model.ckpt")

    def full(path, contents):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    with pytest.raises((OSError, dagplan.InputError), match="No space left"):
        write_checkpoint({"weights": torch.zeros(3)}, "model.ckpt")
    assert [file.name for file in Path().iterdir()] == ["model.ckpt"]
    assert dagplan.load_pretrained("model.ckpt").spec.view.horizon == 1


def test_onnx_is_refused_with_the_reason(trips_run):
    with pytest.raises(dagplan.InputError, match="This policy plans"):
        dagplan.load_pretrained(trips_run / "best.ckpt").to_onnx("model.onnx")


def test_a_url_is_not_fetched():
    with pytest.raises(dagplan.InputError, match="no checkpoint file"):
        dagplan.OASS.load_from_checkpoint("memory://model.ckpt")
    with pytest.raises(dagplan.InputError, match="not loaded from a checkpoint"):
        dagplan.GraphDataModule.load_from_checkpoint("memory://model.ckpt")


@pytest.mark.parametrize("kind", [dagplan.OASS, dagplan.VPN])
@pytest.mark.parametrize("version", [2, 3])
def test_a_checkpoint_of_each_format_gives_the_same_scores(kind, version):
    """These files must never be written again: a change that they do not survive needs a migration."""
    fixtures = Path(__file__).parents[1] / "fixtures"
    expected = json.loads((fixtures / f"format-{version}/scores.json").read_text())[kind.__name__]
    model = kind.load_from_checkpoint(fixtures / f"format-{version}/{kind.__name__}.ckpt")
    scores = model(dagplan.read_dags(fixtures / "format-1/edges.csv")[0])
    assert scores.tolist() == pytest.approx(expected, abs=1e-3)
