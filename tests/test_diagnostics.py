"""The report's baselines, warnings, importance, calibration and worst rows."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

from pyoptprog.cli import main
from pyoptprog.data import datasets, splits
from pyoptprog.estimators.outputs import Outputs, score

pytestmark = pytest.mark.usefixtures("julia")


@pytest.fixture
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(300, 3)).round(4), columns=["idle", "<i>x", "luck"])
    return frame.assign(y=3 * frame["<i>x"] + 0.1 * rng.normal(size=300))


def trained(frame, options=""):
    frame.to_csv("table.csv", index=False)
    assert main(f"train table.csv --out run {options}".split()) == 0
    page = Path("run/report.html").read_text(encoding="utf-8")
    return json.loads(Path("run/metrics.json").read_text()), page


def test_a_good_model_stands_beside_its_baselines_without_a_warning(frame):
    kept, held = splits.hold_out(frame.y.to_numpy(), "regression", 0.2, 0)
    frame.loc[held[3], ["<i>x", "y"]] = 0.123456, 4
    metrics, page = trained(frame, "--epochs 60")
    X, y = frame.iloc[:, :3].to_numpy(), frame.y.to_numpy()
    linear = LinearRegression().fit(X[kept], y[kept]).score(X[held], y[held])
    scores = {name: each["test"] for name, each in metrics["comparison"].items()}
    assert scores["linear"] == pytest.approx(linear, abs=1e-5) and scores["constant"] <= 0
    assert scores["model"] == metrics["test_r2"] and not metrics["warnings"]
    (first, most), (_, next_most), _ = metrics["importance"].items()
    assert first == "<i>x" and most > 1 and next_most < 0.01
    worst = page.split("Worst-predicted rows")[1].split("<tr>")[2]
    assert worst.startswith(f"<td>{held[3] + 2}</td><td>4</td>") and "0.123456" in worst
    assert "<i>" not in page and "<h2>Validation</h2>" in page


@pytest.mark.parametrize(
    ("options", "warning"),
    [
        ("--epochs 1 --set training.learning_rate=1e-4", "underfits"),
        ("--epochs 1 --set training.learning_rate=1e-4", "worse than a linear model on 'y'"),
        ("--epochs 150 --target luck --set training.weight_decay=0", "overfits"),
        ("--epochs 30 --target y --target luck", "no better than a constant on 'luck':"),
    ],
)
def test_a_bad_model_gets_its_warning(frame, options, warning, capsys):
    metrics, page = trained(frame, options)
    assert warning in " ".join(metrics["warnings"]) and warning in capsys.readouterr().err
    assert warning.split(" on ")[0] in page


def test_a_long_table_is_judged_on_a_sample(frame, monkeypatch):
    monkeypatch.setattr(datasets, "_ROWS_IN_EXCERPT", 25)
    metrics, page = trained(frame.assign(y=frame.y > 0), "--epochs 20")
    assert (
        metrics["comparison"]["model"]["test"] > 0.8 and next(iter(metrics["importance"])) == "<i>x"
    )
    assert "evenly spaced" in page and "<h2>Calibration</h2>" in page


def test_a_column_with_no_training_value_does_not_end_the_run(frame):
    frame.insert(0, "late", np.nan)
    frame.loc[splits.hold_out(frame.y.to_numpy(), "regression", 0.2, 0)[1], "late"] = 1e9
    metrics, _ = trained(frame, "--epochs 20")
    assert metrics["test_r2"] > 0.9 and metrics["importance"]["late"] == 0


def test_the_calibration_error_weighs_each_bin_by_its_rows():
    chances = np.array([[0.9, 0.1]] * 4 + [[0.45, 0.55]])
    outputs = Outputs(chances, np.array(["a", "b"]))
    found = score(outputs, np.array([*"aaabb"]), ["y"])["calibration_error"]
    assert found == pytest.approx(0.8 * (0.9 - 0.75) + 0.2 * (1 - 0.55))
