"""Several labels at once."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit, log_expit
from sklearn.metrics import accuracy_score

import pyoptprog as op
from pyoptprog.cli import main

pytestmark = pytest.mark.usefixtures("julia")

SMALL = op.TermSum(20, quadratic_rows=3)
X = np.random.default_rng(0).normal(size=(300, 3))
Y = np.c_[X[:, 0] > 0, X[:, 0] * X[:, 1] > 0, X[:, 2] > 1].astype(int)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array, lambda y: pd.DataFrame(y > 0)])
def test_an_indicator_matrix_is_learned_and_stored(form, tmp_path):
    op.ProgramClassifier(SMALL, epochs=60, random_state=0).fit(X, form(Y)).save(tmp_path / "m.npz")
    model = op.load(tmp_path / "m.npz")
    assert model.score(X, form(Y)) == accuracy_score(Y, model.predict(X)) > 0.9
    np.testing.assert_array_equal(model.predict(X), model.predict_proba(X) > 0.5)
    assert model.classes_.tolist() == [0, 1, 2]
    moved = [model.predict_proba(X[:9] + [0, by, 0]) for by in (1e-5, -1e-5)]
    np.testing.assert_allclose(
        model.sensitivity(X[:9])[..., 1], (moved[0] - moved[1]) / 2e-5, atol=1e-3
    )


@pytest.mark.parametrize("engine", ["native", pytest.param("flux", marks=pytest.mark.flux)])
def test_the_loss_and_its_gradient_skip_unknown_labels(engine):
    y = np.where(np.arange(90).reshape(30, 3) % 4, Y[:30], np.nan)
    options = {"epochs": 1, "weight_decay": 0, "tol": 1e-11, "engine": engine, "random_state": 0}
    before, after = (
        op.ProgramClassifier(SMALL, learning_rate=rate, **options).fit(X[:30], y)
        for rate in (1e-300, 0.01)
    )
    logits = (solution := before.solve(X[:30])).y
    loss = -np.nansum(y * log_expit(logits) + (1 - y) * log_expit(-logits)) / y.size
    assert after.history_[0]["loss"] == pytest.approx(loss)
    assert after.history_[0]["accuracy"] == pytest.approx(before.score(X[:30], y))
    dY = np.nan_to_num(expit(logits) - y) / y.size
    gradient = SMALL.backward(before.params_, X[:30], solution, dY)[0]["A"]
    step = before.params_["A"] - after.params_["A"]
    np.testing.assert_allclose(step, 0.01 * gradient / (abs(gradient) + 1e-8), atol=1e-5)


def test_the_line_search_and_partial_fit_take_labels():
    searched = op.ProgramClassifier(SMALL, optimizer="line_search", epochs=150, random_state=0)
    stepped = op.ProgramClassifier(SMALL, random_state=0)
    for _ in range(10):
        stepped.partial_fit(X, Y)
    for model in searched.fit(X, Y), stepped:
        assert model.history_[-1]["loss"] < 0.6 * model.history_[0]["loss"]
    with pytest.raises(ValueError, match="y has 2 columns, and the model has 3"):
        stepped.partial_fit(X, Y[:, :2])


@pytest.mark.parametrize("y", [2 * Y, np.where(Y, "yes", "no")])
def test_other_matrices_are_refused(y):
    with pytest.raises(ValueError, match="indicator matrix"):
        op.ProgramClassifier(SMALL).fit(X, y)


def test_the_command_line_takes_yes_or_no_targets(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(X, columns=list("abc")).assign(
        late=np.where(Y[:, 0], "Yes", "No"), lost=Y[:, 1] > 0, paid=Y[:, 2], free=1 - Y[:, 2]
    )
    frame.loc[::9, "late"] = None
    frame.to_csv("orders.csv", index=False)
    train = [
        "train",
        "orders.csv",
        "--epochs",
        "40",
        "--overwrite",
        "--out",
        "run",
        "--target",
        "paid",
        "--target",
    ]
    assert main([*train, "late", "--target", "lost"]) == 0
    metrics = json.loads(Path("run/metrics.json").read_text())
    assert (
        metrics["task"] == "classification" and metrics["test_by_target"]["lost"]["accuracy"] > 0.8
    )
    capsys.readouterr()
    assert main(["predict", "run", "orders.csv"]) == 0
    predicted = pd.read_csv(io.StringIO(capsys.readouterr().out))
    for name in "late", "lost", "paid":
        assert (predicted[name] == frame[name]).mean() > 0.8
    assert ((predicted.probability_late > 0.5) == (predicted.late == "Yes")).all()
    assert main(["evaluate", "run", "orders.csv"]) == 0
    assert "'lost' accuracy" in capsys.readouterr().out

    assert main([*train, "free"]) == 0
    assert "Task: regression" in (err := capsys.readouterr().err) and "makes them labels" in err
    assert main([*train, "free", "--set", "data.task=classification"]) == 0
    assert main([*train, "a", "--set", "data.task=classification"]) == 2
    assert "line 2, column 'a'" in capsys.readouterr().err
