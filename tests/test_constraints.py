import json
import warnings
from functools import partial

import formulas
import numpy as np
import pytest
from formulas import problem
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import null_space
from scipy.optimize import Bounds, LinearConstraint, minimize
from sklearn.exceptions import ConvergenceWarning

import pyoptprog as op
from pyoptprog.testing import check_gradients

SIMPLEX = [Bounds(0, np.inf), LinearConstraint(np.ones(3), 1, 1)]
MIXED = [*SIMPLEX, LinearConstraint([[1, -2, 0], [0, 1, 1]], [-np.inf, 0.2], [0, 0.9])]


def budget(total, rows=200):
    X = np.random.default_rng(0).normal(size=(rows, 3))
    return X, total * np.exp(X) / np.exp(X).sum(axis=1, keepdims=True)


@pytest.mark.parametrize("solver", ["cholesky", "cg"])
@pytest.mark.parametrize("family", [op.TermSum, op.LogSumExp])
def test_the_solution_minimises_the_energy_plus_the_barrier(family, solver):
    program = family(7, constraints=SIMPLEX, barrier=0.05, solver=solver)
    params, X = problem(program)
    solution = program.solve(params, X)
    for x, y, objective in zip(X, solution.y, solution.objective, strict=True):

        def total(y, x=x):
            return formulas.energy(program, params, x, y) - 0.05 * np.log(y).sum()

        assert objective == pytest.approx(total(y))
        assert abs(formulas.gradient(total, y) @ null_space([[1, 1, 1]])).max() < 1e-7


def test_a_small_barrier_gives_scipys_constrained_minimiser():
    program = op.TermSum(7, constraints=MIXED, barrier=1e-9)
    params, X = problem(program)
    for x, y in zip(X, program.solve(params, X).y, strict=True):
        energy = partial(formulas.energy, program, params, x)
        found = minimize(energy, [0.3] * 3, bounds=MIXED[0], constraints=MIXED[1:], tol=1e-12)
        np.testing.assert_allclose(y, found.x, atol=1e-5)


@pytest.mark.parametrize("std", [0.1, 1, 3])
@pytest.mark.parametrize(
    "program",
    [
        op.TermSum(7, quadratic_rows=2, hidden=2, constraints=MIXED),
        op.TermSum(7, constraints=SIMPLEX[1:]),
        op.LogSumExp(7, constraints=MIXED, solver="cg"),
        op.Stack([op.TermSum(5, constraints=Bounds(-1, 1)), op.TermSum(5, constraints=MIXED)], [2]),
    ],
)
def test_gradients_match_central_differences(program, std):
    check_gradients(program, *problem(program, std))


@settings(max_examples=120)
@given(
    seed=st.integers(0, 10**6),
    activation=st.sampled_from(["q", "exp", "logistic"]),
    scale=st.sampled_from([1, 1e3, 1e12]),
    max_iter=st.sampled_from([0, 2, 200]),
    dtype=st.sampled_from("fd"),
)
def test_every_row_is_feasible_converged_or_not(seed, activation, scale, max_iter, dtype):
    rng = np.random.default_rng(seed)
    inside, G, E = rng.normal(size=5), rng.normal(size=(6, 5)), rng.normal(size=(2, 5))
    lower, upper = inside - rng.choice([1e-3, 1, np.inf], 5), G @ inside + rng.uniform(0.01, 2, 6)
    constraints = [
        Bounds(lower, np.inf),
        LinearConstraint(G, ub=upper),
        *[LinearConstraint(E, E @ inside, E @ inside)] * 2,
    ]
    program = op.TermSum(7, activation, constraints=constraints)
    params, X = problem(program, seed=seed, outputs=5, rows=20)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        start = rng.normal(size=5) * scale
        y = program.solve(params, (X * scale).astype(dtype), max_iter=max_iter, y0=start).y
    assert (y >= lower).all() and (y @ G.T <= upper).all()
    assert (abs((y - inside) @ E.T) <= 50 * np.finfo(dtype).eps * (1 + abs(y) @ abs(E.T))).all()


@pytest.mark.parametrize("total", [1e-6, 1, 1e6])
def test_a_regressor_reads_constraints_in_its_targets_units(total, tmp_path):
    constraints = [Bounds(0, np.inf), LinearConstraint(np.ones(3), total, total)]
    X, Y = budget(total)
    model = op.ProgramRegressor(op.TermSum(30, constraints=constraints), epochs=60, random_state=0)
    assert model.fit(X, Y).score(X, Y) > 0.95
    model.save(tmp_path / "model.npz")
    loaded = op.load(tmp_path / "model.npz")
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        far = loaded.predict(1000 * X)
        np.testing.assert_array_equal(far, model.predict(1000 * X))
    assert far.min() >= 0
    np.testing.assert_allclose(far.sum(axis=1), total, rtol=1e-12)
    assert loaded.program.constraints[1].lb == total
    json.loads(np.load(tmp_path / "model.npz")["header"].tobytes(), parse_constant=pytest.fail)


def test_targets_on_a_bound_train():
    X = np.random.default_rng(0).normal(size=(300, 2))
    y = np.clip(X[:, 0] * 5, 0, 4)
    model = op.ProgramRegressor(op.TermSum(30, constraints=[Bounds(0, 4)]), random_state=0)
    assert model.fit(X, y).score(X, y) > 0.98
    assert model.predict(X).min() > 0 and model.predict(X).max() < 4


def test_equal_bounds_are_equalities_and_may_fix_every_output():
    params, X = problem(op.TermSum(5))
    partly = op.TermSum(5, constraints=[Bounds([0, 2, -np.inf], [1, 2, np.inf])]).solve(params, X)
    np.testing.assert_allclose(partly.y[:, 1], 2, rtol=1e-14)
    fixed = op.TermSum(5, constraints=[Bounds(3, 3)])
    solution = fixed.solve(params, X)
    np.testing.assert_allclose(solution.y, 3, rtol=1e-14)
    np.testing.assert_allclose(fixed.backward(params, X, solution, X)[1], 0, atol=1e-12)


@pytest.mark.parametrize(
    "constraints, cause",
    [
        ([Bounds(1, np.inf), SIMPLEX[1]], "infeasible: no point"),
        ([LinearConstraint(np.ones(3), 2, 1)], "infeasible: no value"),
        ([SIMPLEX[1], LinearConstraint([2, 2, 2], 3, 3)], "contradict"),
        ([LinearConstraint(np.zeros(3), 1, 2)], "row of zeros"),
        ([LinearConstraint([1, 1], 0, 1)], "on 2 outputs"),
        ([Bounds([0, 0], [1, 1])], "on 2 outputs"),
        ([Bounds(np.nan, 1)], "NaN"),
        ([(0, 1)], "Bounds or LinearConstraint"),
        ([Bounds(0, np.ones((4, 3)))], "same for every row.*InputConstraint"),
    ],
)
def test_impossible_constraints_are_refused_before_training(constraints, cause):
    program = op.TermSum(5, constraints=constraints)
    with pytest.raises(ValueError, match=cause):
        program.init(3, 3)
    model = op.ProgramRegressor(program)
    with pytest.raises(ValueError, match=cause):
        model.fit(*budget(1))
    assert not hasattr(model, "params_")


def test_targets_that_break_the_constraints_give_a_warning():
    model = op.ProgramRegressor(op.TermSum(5, constraints=SIMPLEX), epochs=1)
    with pytest.warns(UserWarning, match="100% of the training targets break"):
        model.fit(*budget(100))
    X, Y = budget(1)
    with warnings.catch_warnings(action="error"):
        model.fit(X, Y.round(3))


def test_a_classifier_refuses_constraints():
    with pytest.raises(ValueError, match="bind its logits"):
        op.ProgramClassifier(op.TermSum(5, constraints=SIMPLEX)).fit(np.eye(3), [0, 1, 2])
