"""Files as markets and brokers export them, through the command line. tests/cases/README.md has the results."""

import json
from pathlib import Path

import pandas as pd
import pytest

from dagplan.cli import main
from samples import CASES


def run(command, task, name, price, *options):
    path = CASES / "exports" / f"{name}.csv"
    return main([command, f"--pretrained=oass-{task}", f"--data.path={path}", f"--data.price={price}", *options])


@pytest.mark.parametrize(
    ("name", "price", "options"),
    [
        ("header-names-a-zone", "Spot", []),
        ("from-to-in-german", "Musterland", []),
        ("a-row-for-each-zone", "Price", ["--data.where={Zone: NORTH}"]),
    ],
)
def test_the_batterys_optimum(name, price, options):
    assert run("test", "battery", name, price, "--data.split=all", "--out=scores.json", *options) == 0
    scores = json.loads(Path("scores.json").read_text())
    assert scores["graphs"] == 3
    assert scores["optimum"] == pytest.approx(227.171, abs=5e-4)


@pytest.mark.parametrize(
    ("name", "price", "options", "steps", "note"),
    [
        ("stamps-end-the-period", "RRP", [], [48] * 3, "period_ends"),
        ("stamps-end-the-period", "RRP", ["--data.period_ends=false"], [47, 48, 48, 1], ""),
        ("hour-25", "Price", [], [24, 25, 24], ""),
        ("hourly-then-quarter-hourly", "Price", [], [96] * 5, "15 minutes"),
    ],
)
def test_the_batterys_days(name, price, options, steps, note, capsys):
    assert run("predict", "battery", name, price, "--out=out.csv", *options) == 0
    assert pd.read_csv("out.csv").groupby("graph", sort=False).size().tolist() == steps
    assert note in "".join(capsys.readouterr())


@pytest.mark.parametrize("name", ["three-header-rows", "milliseconds-then-microseconds"])
def test_a_traders_prices(name):
    assert run("predict", "trading", name, "close", "--data.head=0", "--out=out.csv") == 0
    prices = pd.read_csv("out.csv").price.tolist()
    assert len(prices) == 130
    assert prices[:3] == [99.96, 100.87, 102.864]


@pytest.mark.parametrize(
    ("task", "name", "price", "words"),
    [
        ("battery", "a-row-for-each-zone", "Price", ["'Zone'", "where"]),
        ("trading", "no-header", "close", ["first line is data", "header"]),
        ("trading", "one-more-cell-than-names", "Close", ["4 cells", "3"]),
    ],
)
def test_refusals(task, name, price, words, capsys):
    assert run("predict", task, name, price) != 0
    message = capsys.readouterr().err
    assert all(word in message for word in words), message
