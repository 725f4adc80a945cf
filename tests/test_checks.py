"""Each check passes on right programs, and fails on wrong ones."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint
from sklearn.exceptions import NotFittedError

import pyoptprog as op
from pyoptprog.testing import check_feasible, check_gradients, check_optimal

pytestmark = pytest.mark.usefixtures("julia")

X = np.random.default_rng(0).normal(size=(5, 4))
CONVEX = [
    op.TermSum(7, "q", quadratic_rows=2, hidden=1),
    op.LogSumExp(6, sharpness=2.0),
    op.Stack([op.Dense("tanh"), op.TermSum(5, "exp"), op.LogSumExp(4)], [3, 2]),
]
UNROLLED = [op.UnrolledDescent(6, 3, 0.5), op.CoordinateCycling(6, 1)]


def case(program):
    rng = np.random.default_rng(1)
    params = program.init(4, 3, 0)
    return program, {k: v + 0.3 * rng.normal(size=v.shape) for k, v in params.items()}, X


@pytest.mark.parametrize("program", CONVEX + UNROLLED, ids=repr)
def test_right_gradients_pass(program):
    check_gradients(*case(program))


@pytest.mark.parametrize("program", CONVEX, ids=repr)
def test_minimisers_pass(program):
    check_optimal(*case(program))


@pytest.mark.parametrize("name", ["A", "B", "b", "p", "C", "d", "X"])
@pytest.mark.parametrize("fault", ["zero", "scale", "entry", "nan"])
def test_a_wrong_gradient_is_named(name, fault):
    class Wrong(op.TermSum):
        def backward(self, *arguments):
            grads, dX = super().backward(*arguments)
            gradient = grads.get(name, dX)
            if fault == "entry":
                gradient.flat[1] += 1e-3 * np.linalg.norm(gradient)
            else:
                gradient *= {"zero": 0, "scale": 1.0001, "nan": np.nan}[fault]
            return grads, dX

    with pytest.raises(AssertionError, match="of X" if name == "X" else f"'{name}'") as failure:
        check_gradients(*case(Wrong(7, "q", quadratic_rows=2)))
    assert "\n" not in str(failure.value)


def test_a_weight_of_zero_is_not_stepped_below_zero():
    program, params, _ = case(CONVEX[0])
    params["p"][0] = 0
    check_gradients(program, params, sparse.csr_array(X))


def test_a_shifted_solution_is_not_optimal():
    class Shifted(op.TermSum):
        def solve(self, *arguments, **options):
            solution = super().solve(*arguments, **options)
            return replace(solution, y=solution.y + 1e-3 * (np.arange(5) == 2)[:, None])

    with pytest.raises(AssertionError, match="1 of 5 rows are not minimisers: row 2"):
        check_optimal(*case(Shifted(7, hidden=1)))


def test_fixed_steps_are_optimal_only_if_they_are_enough():
    check_optimal(*case(op.CoordinateCycling(6, 100)))
    for program in UNROLLED:
        with pytest.raises(AssertionError, match="not minimisers"):
            check_optimal(*case(program))
    with pytest.raises(AssertionError, match="in layer 0"):
        check_optimal(*case(op.Stack([UNROLLED[0], CONVEX[0]], [2])))


@pytest.mark.parametrize("check", [check_gradients, check_optimal])
def test_a_row_that_does_not_converge_fails(check):
    program, params, _ = case(op.TermSum(5, "exp"))
    with pytest.raises(AssertionError, match="did not converge"):
        check(program, params | {"b": params["b"] + 1e5}, X)


def test_feasibility_of_given_constraints():
    program, params, _ = arguments = case(CONVEX[0])
    y = program.solve(params, X).y
    check_feasible(*arguments)
    check_feasible(*arguments, constraints=Bounds(y.min(axis=0), y.max(axis=0)))
    with pytest.raises(AssertionError, match="1 of 5 rows break constraint 0.* by 1e-06"):
        check_feasible(*arguments, constraints=Bounds(ub=y.max() - 1e-6))
    total = LinearConstraint(sparse.csr_array(np.ones((1, 3))), 1, 1)
    with pytest.raises(AssertionError, match="5 of 5 rows break constraint 1"):
        check_feasible(*arguments, constraints=[Bounds(), total])
    with pytest.raises(ValueError, match="does not fit the 3 outputs"):
        check_feasible(*arguments, constraints=Bounds([0, 0], [1, 1]))


def test_fitted_models():
    targets = 1000 + 10 * X[:, :2]
    model = op.ProgramRegressor(CONVEX[0], epochs=3, random_state=0).fit(X, targets)
    check_gradients(model, X.astype(np.float32))
    check_optimal(model, X)
    check_feasible(model, X, constraints=Bounds(900, 1100))
    with pytest.raises(AssertionError, match="break constraint"):
        check_feasible(model, X, constraints=Bounds(-10, 10))
    with pytest.raises(AssertionError, match="not minimisers"):
        check_optimal(model.set_params(tol=100.0), X)


@pytest.mark.parametrize("check", [check_gradients, check_optimal, check_feasible])
def test_misuse_is_not_a_failed_assertion(check):
    with pytest.raises(TypeError, match=r"\(program, params, X\)"):
        check(CONVEX[0], X)
    with pytest.raises(NotFittedError):
        check(op.ProgramClassifier(), X)
