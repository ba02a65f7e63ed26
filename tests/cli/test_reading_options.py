"""The options for reading tables reach every interface."""

import io
import sys

import pandas as pd
import pytest

import dagplan
from dagplan.cli import main
from samples import trips

READING = ["--data.where={city: Köln}", "--data.encoding=cp1252"]


@pytest.fixture
def cities(tmp_path):
    path = tmp_path / "cities.csv"
    frames = [trips(count).assign(city=city, date="2024-01-02") for count, city in ((10, "Köln"), (12, "Bonn"))]
    pd.concat(frames).to_csv(path, index=False, encoding="cp1252")
    return path


def test_solve_and_read_dags(cities, capsys):
    assert main(["solve", str(cities), *READING, "--out=paths.csv"]) == 0
    assert "10 graphs" in capsys.readouterr().out
    with pytest.warns(UserWarning, match="ignored column"):
        assert len(dagplan.read_dags(cities, where={"city": "Bonn"}, encoding="cp1252")) == 12


@pytest.mark.usefixtures("no_drawings")
def test_a_run_keeps_them_for_its_own_file_only(cities, trips_file):
    fit = "fit --config oass --data.horizon 1 --data.known [length,date] --trainer.max_steps 1 --logger none"
    assert main([*fit.split(), *READING, f"--data.path={cities}", "--run_dir=run"]) == 0
    predict = ["predict", "--pretrained=run/best.ckpt", "--data.split=all"]
    for options, graphs in (([], 10), ([f"--data.path={trips_file}"], 50)):
        assert main([*predict, *options, f"--out={graphs}.csv"]) == 0
        assert pd.read_csv(f"{graphs}.csv").graph.nunique() == graphs


@pytest.mark.parametrize("out", [[], ["--out=paths.csv"]])
def test_solve_prints_a_name_that_stdout_cannot_encode(tmp_path, monkeypatch, out):
    (tmp_path / "edges.csv").write_text("source,target,cost\ns,Köln,1\ns,KÖLN,2\nKöln,t,1\nKÖLN,t,1\n", "utf-8")
    stdout = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
    monkeypatch.setattr(sys, "stdout", stdout)
    assert main(["solve", str(tmp_path), *out]) == 0
    assert rb"K\xf6ln" in stdout.buffer.getvalue()
