import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf

import dagplan
from dagplan.cli import main
from samples import trainer, trips

TRIPWIRE = {"class_path": "tripwire.Trap", "init_args": {}}


class RunsCode:
    def __reduce__(self):
        return Path.touch, (Path("tripped"),)


def test_a_checkpoint_stands_alone(trips_run, trips_file):
    shutil.copy(trips_run / "best.ckpt", "moved.ckpt")
    assert torch.load("moved.ckpt", weights_only=True)["dagplan"]["format_version"] == 1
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
    assert loaded.view == model.view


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

    data = dagplan.GraphDataModule(trips_file, 1, ["length"])
    routes = [
        lambda: dagplan.load_pretrained("bait.ckpt"),
        lambda: dagplan.OASS.load_from_checkpoint("bait.ckpt", weights_only=False),
        lambda: dagplan.GraphDataModule.load_from_checkpoint("bait.ckpt"),
        lambda: trainer().test(dagplan.OASS(), data, "bait.ckpt", verbose=False),
        lambda: trainer(12).fit(dagplan.OASS(), data, ckpt_path="bait.ckpt"),
        lambda: main(["test", "--pretrained=bait.ckpt"]),
        lambda: main(["test", "--ckpt_path=bait.ckpt"]),
    ]
    for route in routes:
        try:
            route()
        except dagplan.InputError as error:
            print(error)
    assert not Path("tripped").exists()
    assert "hunter2" not in "".join(capsys.readouterr())


def test_a_url_is_not_fetched():
    with pytest.raises(dagplan.InputError, match="no checkpoint file"):
        dagplan.OASS.load_from_checkpoint("memory://model.ckpt")
