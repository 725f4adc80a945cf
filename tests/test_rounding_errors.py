"""Limits that conflict only by the rounding of their numbers, in both engines."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import Bounds
from sklearn.linear_model import LinearRegression

import pyoptprog as op

pytestmark = pytest.mark.usefixtures("julia")
engines = pytest.mark.parametrize("engine", ["auto", "numpy"])
barriers = pytest.mark.parametrize("barrier", [0, 0.01])


def solve(constraints, X, outputs, barrier, engine, **options):
    program = op.TermSum(4, constraints=constraints, barrier=barrier)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return program.solve(program.init(X.shape[1], outputs, 0), X, engine=engine, **options)


def streams():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"heat": rng.random(60), "feed": rng.uniform(20, 90, 60)})
    return X, pd.DataFrame({"top": X.heat * X.feed, "bottom": (1 - X.heat) * X.feed})


@pytest.fixture(scope="module", params=["array", "encoded", "numpy", "wrapped"])
def balanced(request, tmp_path_factory):
    rule, (X, Y) = "top + bottom == feed", streams()
    if request.param == "wrapped":
        return op.ConstrainedRegressor(LinearRegression(), rule).fit(X, Y)
    options = {"epochs": 2, "encode": request.param != "array", "random_state": 0}
    model = op.ProgramRegressor(op.TermSum(6, constraints=rule), **options).fit(X, Y)
    if request.param != "numpy":
        return model
    model.save(path := tmp_path_factory.mktemp("model") / "model.npz")
    return op.load(path, engine="numpy")


@pytest.mark.parametrize("narrow", [["feed", "heat", "top", "bottom"], ["feed"], ["top"]])
def test_known_outputs_are_judged_in_the_types_of_the_columns(balanced, narrow):
    X, Y = (table.astype({k: np.float32 for k in narrow if k in table}) for table in streams())
    np.testing.assert_array_equal(balanced.predict(X[["feed", "heat"]], known=Y), Y)
    with pytest.warns(UserWarning, match="60 of 60 rows are infeasible"):
        balanced.predict(X, known=Y.assign(top=Y.top + 1e-5 * X.feed))


@engines
@barriers
@pytest.mark.parametrize(
    "rules",
    [
        ["0 <= y0 <= x0 - x1 - x2", "0 <= y1 <= 0"],
        ["y0 >= 0", "y0 <= x0 - x1 - x2", "y1 == 0"],
        ["y0 + y1 == (x0 - x1) / x2 - 1", Bounds(0, np.inf)],
        [op.InputConstraint([[1, 1]], [[-1, 1, 1]], 0, 0), Bounds(0, np.inf)],
        ["y0 + y1 == 0.3 - 0.1 - 0.2", Bounds(0, np.inf)],
        ["y0 + y1 <= 1000.3 - 1000.1 - 0.2", Bounds(0, np.inf)],
        ["0 <= y0 <= 1000.3 - 1000.1 - 0.2", "y1 == 0"],
    ],
)
def test_a_limit_carries_the_errors_of_its_operands(rules, barrier, engine):
    solution = solve(
        rules, np.array([[1000.3, 1000.1, 0.2], [1000.3, 1000.1, 0.2001]]), 2, barrier, engine
    )
    assert solution.converged[0] and (solution.y[0] >= 0).all() and solution.y[0].max() < 1e-11
    if not isinstance(rules[0], str) or "x0" in rules[0] + str(rules[1]):
        assert solution.status[1] == op.Status.INFEASIBLE


@engines
@barriers
@settings(max_examples=10)
@given(seed=st.integers(0, 2**32))
def test_marginals_in_float32_are_feasible_and_wrong_ones_are_not(seed, barrier, engine):
    rng = np.random.default_rng(seed)
    A = np.r_[np.kron(np.eye(2), np.ones(3)), np.tile(np.eye(3), 2)]
    rules = [op.InputConstraint(A, -np.eye(5), 0, 0), Bounds(0, np.inf)]
    totals = (rng.random((8, 6)) * (rng.random((8, 6)) < 0.8) + np.eye(6)[0]) @ A.T
    y = solve(rules, totals.astype(np.float32), 6, barrier, engine).y
    assert (y >= 0).all()
    np.testing.assert_allclose(y @ A.T, totals, atol=3e-6)
    totals[:, 0] += 1e-4 * totals.max(axis=1)
    status = solve(rules, totals.astype(np.float32), 6, barrier, engine).status
    assert (status == op.Status.INFEASIBLE).all()


@engines
def test_a_vast_limit_acts_as_an_infinite_one(engine):
    X = np.random.default_rng(0).normal(size=(5, 2))
    tops = np.inf, np.finfo(float).max
    free, capped = (solve(Bounds(0, top), X, 2, 0.01, engine) for top in tops)
    assert capped.converged.all()
    np.testing.assert_allclose(capped.y, free.y, atol=1e-7)
