"""What a regressor on a raw table predicts beyond the training range of a number."""

import copy

import numpy as np
import pandas as pd
import pytest

import pyoptprog as op
from pyoptprog.data.read.table import Table

pytestmark = pytest.mark.usefixtures("julia")

X = pd.DataFrame({"x": np.linspace(0, 100, 200)})
BEYOND = pd.DataFrame({"x": [-100.0, 150.0, 200.0]})


def fit(X, y, program=None, seed=0):
    return op.ProgramRegressor(program, encode=True, random_state=seed).fit(X, y)


@pytest.mark.parametrize("rows", [25, 200])
def test_a_straight_line_goes_on(rows, tmp_path):
    x = np.linspace(0, 100, rows)
    model = fit(pd.DataFrame({"x": x}), 2 * x)
    np.testing.assert_allclose(model.predict(BEYOND), [-200, 300, 400], rtol=0.05)
    np.testing.assert_allclose(model.sensitivity(BEYOND), 2, rtol=0.1)
    model.save(tmp_path / "model.npz")
    without_julia = op.load(tmp_path / "model.npz", engine="numpy")
    np.testing.assert_allclose(without_julia.predict(BEYOND), model.predict(BEYOND), rtol=1e-6)


# With the seed 3, the wild row is among those that the trials would hold out.
@pytest.mark.parametrize(("wild", "seed"), [(1e12, 0), (-999, 0), (-999, 3)])
def test_a_wild_training_cell_does_no_harm(wild, seed):
    model = fit(X.assign(x=X.x.mask(X.index == 70, wild)), 2 * X.x.to_numpy(), seed=seed)
    assert model.score(X, 2 * X.x) > 0.999
    np.testing.assert_allclose(model.predict(BEYOND), [-200, 300, 400], rtol=0.05)


def test_partial_fit_leaves_out_a_wild_row_and_keeps_rows_that_have_drifted():
    y = 2 * X.x.to_numpy()
    model = op.ProgramRegressor(encode=True, random_state=0).partial_fit(X, y)
    assert not model.table_.outliers(Table(X + 1000)).any()
    expected = copy.deepcopy(model).partial_fit(X[:-1], y[:-1]).predict(X)
    with pytest.warns(UserWarning) as caught:
        model.partial_fit(X.assign(x=X.x.mask(X.index == 199, 1e12)), y)
    assert any("left out: 1, the first at row 199" in str(each.message) for each in caught)
    np.testing.assert_allclose(model.predict(X), expected)


def test_each_end_of_each_target_has_its_own_trend_and_constraints_hold():
    x = X.x.to_numpy()
    Y = np.c_[4 * np.maximum(x - 50, 0), 100 * (x > 40), 2 * x]
    found = fit(X, Y, op.TermSum(100, quadratic_rows=10, constraints="y2 <= 350")).predict(BEYOND)
    np.testing.assert_allclose(found[:2], [[0, 0, -200], [400, 100, 300]], atol=25)
    assert 340 < found[2, 2] <= 350


def test_a_curve_that_flattens_goes_on_flattening():
    model = fit(X, np.log1p(X.x.to_numpy()))
    # The tangent at 100 would give 7.6.
    assert model.predict(pd.DataFrame({"x": [400]}))[0] == pytest.approx(np.log(401), abs=0.7)


def test_a_rise_over_months_goes_on():
    months = pd.DataFrame({"month": pd.period_range("2015-01", periods=84, freq="M")})
    model = fit(months[:60].astype(str), np.arange(60.0))
    np.testing.assert_allclose(model.predict(months), np.arange(84), atol=1.5)
