"""Monotone columns, losses and quantiles in configs, commands and reports."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import d2_tweedie_score, mean_pinball_loss

import pyoptprog as op
from pyoptprog.cli import main
from pyoptprog.testing import check_monotone

pytestmark = pytest.mark.usefixtures("julia")

QUICK = "--epochs 15 --set training.trials=false --set program.terms=20"
CONFIG = """
constraints = ["claims <= 3 + <i>power"]

[data]
ordered = { zone = ["rural", "town", "city"] }
ignore = "policy"

[training]
loss = "poisson"
monotonic_cst = { age = -1, zone = 1, garage = -1 }
""".replace("<i>power", "`<i>power`")


@pytest.fixture
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    zone, age = rng.integers(0, 3, 400), rng.integers(18, 80, 400)
    frame = pd.DataFrame({"policy": np.arange(400), "age": age, "<i>power": rng.uniform(size=400)})
    frame["zone"] = np.array(["rural", "town", "city"])[zone]
    frame["garage"] = rng.choice(["no", "yes"], 400)
    frame["claims"] = rng.poisson(np.exp(zone / 2 - age / 40)).clip(0, 3)
    frame.to_csv("table.csv", index=False)
    return frame


def trained(options):
    assert main(f"train table.csv --out run {QUICK} {options}".split()) == 0
    page = Path("run/report.html").read_text(encoding="utf-8")
    return json.loads(Path("run/metrics.json").read_text()), page


def test_a_config_prices_monotone_counts(frame, capsys):
    Path("config.toml").write_text(CONFIG)
    metrics, page = trained("--config config.toml")
    assert metrics["task"] == "regression" and metrics["loss"] == "Poisson deviance"
    assert metrics["monotonic_cst"] == {"age": -1, "zone": 1, "garage": -1}
    comparison = metrics["comparison"]
    assert comparison.keys() == {"model", "constant", "linear", "trees"}
    assert comparison["model"]["test"] == metrics["test_d2"] > 0.1
    assert comparison["constant"]["train"] == pytest.approx(0, abs=1e-12)
    assert "claims never rises with age" in page and "claims never falls with zone" in page
    assert "test D²" in page and "<i>" not in page and "test_d2: " in capsys.readouterr().out

    model = op.load("run/model.npz")
    check_monotone(model, frame.iloc[:10])
    assert main(["evaluate", "run", "table.csv", "--engine", "numpy"]) == 0
    figures = dict(line.rsplit(": ", 1) for line in capsys.readouterr().out.splitlines())
    expected = d2_tweedie_score(frame["claims"], model.predict(frame), power=1)
    assert float(figures["d2"]) == pytest.approx(expected, rel=1e-5)
    assert main(["train", "table.csv", "--config", "run/config.toml", "--out", "again"]) == 0
    assert np.array_equal(op.load("again/model.npz").predict(frame), model.predict(frame))


def test_quantiles_get_columns_baselines_and_their_coverage(frame):
    options = "--set training.loss=quantile --set training.quantile=[0.1,0.5,0.9]"
    options += " --target age --set training.monotonic_cst.claims=-1 --set data.test=table.csv"
    metrics, page = trained(f"{options} --set constraints=18<=age<=70")
    assert main(["predict", "run", "table.csv", "--out", "out.csv"]) == 0
    table = pd.read_csv("out.csv")
    assert list(table) == [*(f"age_quantile_{q}" for q in (0.1, 0.5, 0.9)), "converged"]
    low, _, high = table.iloc[:, :3].to_numpy().T
    assert metrics["test_coverage"] == frame["age"].between(low, high).mean() and high.max() == 70
    lowest = metrics["test_by_quantile"]["0.1"]
    assert lowest["loss"] == pytest.approx(mean_pinball_loss(frame["age"], low, alpha=0.1))
    assert lowest["share_below"] == (frame["age"] < low).mean()
    assert metrics["test_constraints"][0]["worst_violation"] == 0
    assert metrics["comparison"]["linear"]["train"] > 0 and "trees" in metrics["comparison"]
    assert "should cover 80.0% of the rows" in page and "age never rises with claims" in page
    assert main(["evaluate", "run", "table.csv"]) == 0


def test_positions_count_the_inputs_and_a_finished_run_resumes(frame):
    options = "--target garage --set data.ignore=policy --set training.monotonic_cst=[1,0,0,-1]"
    metrics, page = trained(options)
    assert metrics["monotonic_cst"] == {"age": 1, "claims": -1}
    assert "P(garage = yes) never falls with age" in page
    assert trained(f"{options} --resume")[0] == metrics


def test_parquet_brings_its_own_order(frame):
    ordered = pd.CategoricalDtype(["rural", "town", "city"], ordered=True)
    frame.astype({"zone": ordered}).to_parquet("table.parquet")
    options = "--set training.loss=absolute_error --set training.monotonic_cst.zone=1"
    assert main(f"train table.parquet --out run {QUICK} {options}".split()) == 0
    assert op.load("run/model.npz").table_.columns[3].categories == list(ordered.categories)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("training.monotonic_cst.age=1", "second of two classes"),
        ("training.monotonic_cst.zone=1", "no order: list them from the lowest up"),
        ("training.monotonic_cst.claims=1", "'claims', which is not among the inputs"),
        ('data.ordered.zone=["rural","town"]', "column 'zone': 'city'"),
        ("training.loss=gamma", "needs targets above zero"),
        ("training.loss=poisson --set data.task=classification", "training.loss does not apply"),
    ],
)
def test_a_run_that_cannot_keep_its_promise_is_refused(frame, capsys, options, message):
    assert main(f"train table.csv --out run --set {options}".split()) != 0
    assert message in capsys.readouterr().err and not Path("run/model.npz").exists()
