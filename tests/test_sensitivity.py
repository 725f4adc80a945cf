import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.exceptions import NotFittedError

import pyoptprog as op
from pyoptprog.estimators import sensitivity

pytestmark = [
    pytest.mark.usefixtures("julia"),
    pytest.mark.filterwarnings("ignore:Column 'fee' is constant"),
]

RULES = ["top + bottom == feed", "0 <= top <= 0.5 * capacity", "price * bottom <= 3 * feed"]


def differences(predict, X, column, step):
    def moved(by):
        if isinstance(X, pd.DataFrame):
            return predict(X.assign(**{column: X[column] + by}))
        return predict(X + by * (np.arange(X.shape[1]) == column))

    return (moved(step) - moved(-step)).reshape(len(X), -1) / 2


def plant(rows=120):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"feed": rng.uniform(20, 90, rows), "line": rng.choice(list("abc"), rows)})
    X = X.assign(capacity=rng.uniform(20, 90, rows), price=rng.uniform(1, 2, rows), fee=500.0)
    X["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 9000, rows), "D")
    X["heat"] = np.where(np.arange(rows) % 5, 1e4 * rng.normal(size=rows), np.nan)
    top = np.minimum(0.7 * X.feed, 0.5 * X.capacity)
    return X, pd.DataFrame({"top": top, "bottom": X.feed - top})


@pytest.mark.parametrize("barrier", [0.01, 0])
def test_through_the_encoding_and_the_constraints(barrier, monkeypatch, tmp_path):
    X, Y = plant()
    program = op.TermSum(10, quadratic_rows=2, constraints=RULES, barrier=barrier)
    op.ProgramRegressor(program, epochs=20, encode=True, random_state=0).fit(X, Y).save(
        tmp_path / "model.npz"
    )
    model, X = op.load(tmp_path / "model.npz").set_params(tol=1e-10), X[:30]
    found = dict(zip(X.columns, np.moveaxis(model.sensitivity(X), 2, 0), strict=True))
    for name, step in {
        "feed": 1e-4,
        "capacity": 1e-4,
        "price": 1e-5,
        "fee": 1,
        "heat": 0.1,
    }.items():
        expected = differences(model.predict, X, name, step) / step
        expected[X[name].isna()] = np.nan
        np.testing.assert_allclose(found[name], expected, rtol=1e-4, atol=1e-9 / step)
    hourly = differences(model.predict, X, "day", pd.Timedelta(hours=1))
    np.testing.assert_allclose(found["day"], 24 * hourly, rtol=1e-3, atol=1e-8)
    assert np.isnan(found["line"]).all() and abs(found["capacity"]).max() > 0.4
    np.testing.assert_allclose(found["feed"].sum(axis=1), 1)

    # The result follows the columns as they are passed, and does not depend on the blocks.
    monkeypatch.setattr(sensitivity, "_VALUES_AT_ONCE", 200)
    turned = X[X.columns[::-1]].assign(note=1.0, capacity=X.capacity.mask(X.index == 17, -1))
    with pytest.warns(UserWarning, match="1 of 30 rows are infeasible.* row 17"):
        again = model.sensitivity(turned)
    expected = np.stack([*found.values()][::-1] + [found["line"]], axis=2)
    expected[17] = np.nan
    np.testing.assert_allclose(again, expected, atol=1e-9)


@pytest.mark.parametrize(
    "program",
    [
        op.TermSum(8, hidden=1, constraints="y0 <= 3 * x1 + 9"),
        op.UnrolledDescent(8, 3),
        op.Stack([op.Dense("tanh"), op.LogSumExp(8)], [4]),
    ],
    ids=repr,
)
def test_arrays_of_any_kind(program):
    X = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)
    model = op.ProgramRegressor(program, epochs=5, random_state=0).fit(X, 2 * X[:, 0] + 3 * X[:, 1])
    found, X = model.sensitivity(X), X.astype(float)
    model.set_params(tol=1e-11)
    expected = np.stack([differences(model.predict, X, j, 1e-4) for j in range(3)], axis=2) / 1e-4
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6)
    np.testing.assert_allclose(model.sensitivity(sparse.csr_array(X)), found, atol=1e-7)


def test_a_classifier_differentiates_its_probabilities():
    X, _ = plant()
    X["code"] = [f"c{k % 60}" for k in range(len(X))]
    labels = pd.cut(X.feed, 3, labels=list("xyz")).astype(str).rename("size")
    model = op.ProgramClassifier(op.TermSum(10), epochs=5, encode=True, tol=1e-10, random_state=0)
    with pytest.raises(NotFittedError):
        model.sensitivity(X)
    model.fit(X, labels)
    with pytest.warns(UserWarning, match="unseen"):
        found = model.sensitivity(X := X.assign(line="d"))
        expected = differences(model.predict_proba, X, "feed", 1e-3) / 1e-3
    assert found.shape == (len(X), 3, 8)
    np.testing.assert_allclose(found[:, :, 0], expected, rtol=1e-4, atol=1e-7)
    with pytest.raises(ValueError, match="no derivative"):
        op.PolicyClassifier().sensitivity(X)
