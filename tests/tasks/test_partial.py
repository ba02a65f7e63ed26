"""Tables in which only some rewards were observed."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dagplan
from dagplan.cli import main
from samples import trainer


def doors(graphs, observed, seed=0):
    """Five choices between two doors. A door costs the square of its sign, which a straight line cannot tell."""
    rng = np.random.default_rng(seed)
    source = np.tile(np.arange(5).repeat(2), graphs)
    table = pd.DataFrame({"graph": np.arange(graphs).repeat(10), "source": source, "target": source + 1})
    table["sign"] = rng.uniform(-2, 2, len(table))
    return table.assign(cost=(1 + table["sign"] ** 2).where(rng.random(len(table)) < observed))


class Plain(dagplan.Method):
    """It knows nothing of unobserved rewards."""

    def loss(self, batch):
        assert batch.edge_reward.isfinite().all()
        return dagplan.oass_loss(self(batch), batch)


@pytest.mark.parametrize("method", [dagplan.OASS, dagplan.VPN])
def test_a_tenth_of_the_costs_is_enough_to_learn_from(method):
    model = method(learning_rate=0.03)
    trainer(60).fit(model, dagplan.GraphDataModule(doors(400, 0.1), horizon=0, partial=True))
    (scores,) = trainer().test(model, dagplan.GraphDataModule(doors(100, 1, seed=1), split="all"), verbose=False)
    assert scores["test/regret"] < 0.2 * (scores["test/optimum"] - scores["test/baseline_replanning"])


def test_any_learning_rule_gets_finite_rewards():
    fitter = trainer(2)
    fitter.fit(Plain(), dagplan.GraphDataModule(doors(40, 0.3), horizon=0, partial=True))
    assert fitter.global_step == 2


def test_with_too_little_observed_the_best_checkpoint_has_the_least_error(capsys):
    doors(400, 0.2).to_csv("edges.csv", index=False)
    fit = ["fit", "--config=oass", "--data.path=edges.csv", "--data.horizon=0", "--logger=none", "--run_dir=run"]
    fit += ["--trainer.max_steps=45", "--trainer.val_check_interval=15", "--model.learning_rate=0.03"]
    assert main(fit) == 2
    assert "--data.partial true" in capsys.readouterr().err
    assert main([*fit, "--data.partial=true"]) == 0
    assert "too little to measure regret" in capsys.readouterr().out

    assert main(["validate", "--pretrained=run/best.ckpt", "--out=val.json"]) == 0
    scores = json.loads(Path("val.json").read_text())
    assert scores["observed_share"] == pytest.approx(doors(400, 0.2)["cost"][3200:3600].notna().mean())
    assert (scores["reward"], scores["regret"], scores["scored_graphs"]) == (None, None, 0)
    errors = pd.read_csv("run/metrics.csv")["val/estimate_error"].dropna()
    assert scores["estimate_error"]["model"] == pytest.approx(errors.min(), rel=0.2)
    assert scores["estimate_error"]["model"] < 0.5 * errors.iloc[0]

    assert main(["predict", "--pretrained=run/best.ckpt", "--out=paths.csv"]) == 0
    assert 0.5 < (pd.read_csv("paths.csv", keep_default_na=False)["cost"] == "").mean() < 0.8


def test_regret_is_measured_on_the_graphs_that_were_wholly_observed():
    table = doors(100, 0.97)
    whole = table[table.groupby("graph")["cost"].transform("count") == 10]
    model = dagplan.OASS()
    trainer(1).fit(model, dagplan.GraphDataModule(table, horizon=0, partial=True))
    trainer().test(model, dagplan.GraphDataModule(table, split="all", partial=True), verbose=False)
    some = model.report.summary()
    trainer().test(model, dagplan.GraphDataModule(whole, split="all"), verbose=False)
    for key in ("reward", "optimum", "relative_regret", "baselines"):
        assert some[key] == pytest.approx(model.report.summary()[key])
    assert (some["graphs"], some["scored_graphs"]) == (100, len(whole) // 10)


def test_no_observed_reward_at_all_is_refused():
    with pytest.raises(dagplan.InputError, match="No cost was observed"):
        trainer(1).fit(dagplan.OASS(), dagplan.GraphDataModule(doors(20, 0), horizon=0, partial=True))
