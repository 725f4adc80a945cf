"""What goes wrong in similar libraries, and unusual arrays, for every kind of program."""

import warnings

import numpy as np
import pytest
from formulas import problem, relative
from hypothesis import given, settings
from hypothesis import strategies as st
from naming import steady_repr
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint
from sklearn.exceptions import ConvergenceWarning

import pyoptprog as op

NEWTON = [
    op.TermSum(9, quadratic_rows=2, hidden=1),
    op.TermSum(9, "exp"),
    op.TermSum(9, "logistic", solver="cg"),
    op.LogSumExp(9),
    op.TermSum(9, constraints=[Bounds(-1, 1), LinearConstraint([1, 1, 1], 0.5, 0.5)]),
]
CONVEX = [*NEWTON, op.LinearProgram(9), op.QuadraticProgram(9)]
EVERY = [
    *CONVEX,
    op.UnrolledDescent(9, 3, 0.3),
    op.CoordinateCycling(9, 2),
    op.Stack([op.Dense(), NEWTON[0]], [4]),
]
each_program = pytest.mark.parametrize("program", EVERY, ids=steady_repr)


def quietly(function, *arguments, **options):
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return function(*arguments, **options)


@each_program
def test_float32_agrees_with_float64_and_keeps_its_type(program):
    params, X = problem(program, 0.5, rows=20)
    exact, single = program.solve(params, X), program.solve(params, X.astype("f"))
    assert single.y.dtype == np.float32 and single.converged.all()
    np.testing.assert_allclose(single.y, exact.y, atol=2e-3)
    grads, dX = program.backward(params, X.astype("f"), single, np.cos(exact.y))
    expected, expected_dX = program.backward(params, X, exact, np.cos(exact.y))
    assert {array.dtype for array in [dX, *grads.values()]} == {np.dtype("f")}
    assert (
        max(
            relative(
                grads["A" if "A" in grads else "1.A"], expected["A" if "A" in grads else "1.A"]
            ),
            relative(dX, expected_dX),
        )
        < 1e-2
    )


@each_program
def test_backward_is_linear(program):
    params, X = problem(program)
    solution = program.solve(params, X)
    u, v = np.random.default_rng(0).normal(size=(2, *solution.y.shape))
    a, b, both = (program.backward(params, X, solution, dY) for dY in (u, v, 2 * u - 3 * v))
    np.testing.assert_allclose(both[1], 2 * a[1] - 3 * b[1], atol=1e-9)
    for name in params:
        np.testing.assert_allclose(both[0][name], 2 * a[0][name] - 3 * b[0][name], atol=1e-9)


@each_program
def test_a_hard_row_is_flagged_and_spoils_no_other(program):
    params, X = problem(program, rows=40)
    X[7] = np.sign(params.get("B", params.get("0.B")).sum(axis=0)) * 1.7e308
    good = np.arange(40) != 7
    alone = program.solve(params, X[good])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        solution = program.solve(params, X)
        grads, dX = program.backward(params, X, solution, np.ones((40, 3)))
    assert len(caught) == (0 if solution.converged[7] else 2)
    np.testing.assert_array_equal(solution.y[good], alone.y)
    assert solution.converged[good].all()
    _, expected = program.backward(params, X[good], alone, np.ones((39, 3)))
    np.testing.assert_allclose(dX[good], expected, rtol=1e-12)
    assert not any(np.isnan(gradient).any() for gradient in grads.values())


@pytest.mark.parametrize("program", NEWTON, ids=steady_repr)
def test_an_unfinished_solve_warns_forward_and_backward(program):
    params, X = problem(program)
    with pytest.warns(ConvergenceWarning, match="4 of 4 rows"):
        solution = program.solve(params, X, max_iter=1)
    assert list(solution.status) == [op.Status.MAX_ITER] * 4
    with pytest.warns(ConvergenceWarning, match="gradients of 4 of 4 rows"):
        program.backward(params, X, solution, solution.y)


def test_a_failed_backward_solve_warns_though_the_forward_one_converged():
    program = op.TermSum(1)
    params = {"A": np.full((1, 2), 1e12), "B": np.zeros((1, 1)), "b": np.zeros(1)}
    solution = program.solve(params, [[0.0]], tol=1e13)
    assert solution.converged.all()
    with pytest.warns(ConvergenceWarning, match="backward solve"):
        program.backward(params, [[0.0]], solution, [[1.0, -1.0]])


@each_program
@pytest.mark.parametrize("dtype", ["f", "d"])
def test_huge_weights_solve_or_are_flagged(program, dtype):
    params, X = problem(program, 1000.0, rows=30)
    solution = quietly(program.solve, params, X.astype(dtype))
    assert np.isfinite(solution.y[solution.converged]).all()
    if program in NEWTON:
        assert np.isfinite(solution.y).all() and not np.isnan(solution.error_bound).any()
        met = solution.error_bound <= (1e-3 if dtype == "f" else 1e-8)
        np.testing.assert_array_equal(solution.converged, met)
    grads, dX = quietly(program.backward, params, X.astype(dtype), solution, np.ones((30, 3)))
    assert not any(np.isnan(array).any() for array in [dX, *grads.values()])


@pytest.mark.parametrize("program", CONVEX, ids=steady_repr)
def test_starting_at_the_optimum_takes_at_most_one_iteration(program):
    params, X = problem(program, rows=30)
    solution = program.solve(params, X)
    assert solution.iterations.max() >= 1
    assert program.solve(params, X, y0=solution).iterations.max() <= 1
    if not getattr(program, "hidden", 0):
        assert program.solve(params, X, y0=solution.y).iterations.max() <= 1


LAYOUTS = [
    np.asfortranarray,
    lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    lambda X: X[::-1].copy()[::-1],
    lambda X: np.lib.stride_tricks.as_strided(X, writeable=False),
    lambda X: X.astype(">f8"),
    lambda X: X.astype(np.int8),
    lambda X: np.frombuffer(b"\0" + X.tobytes(), offset=1).reshape(X.shape),
    np.ndarray.tolist,
    sparse.csr_array,
    sparse.coo_matrix,
]


@settings(max_examples=150)
@given(
    program=st.sampled_from(EVERY),
    layout=st.sampled_from(LAYOUTS),
    rows=st.sampled_from([1, 2, 7, 9, 33, 300]),
    inputs=st.sampled_from([1, 5, 70]),
    density=st.sampled_from([0.1, 1.0]),
    seed=st.integers(0, 99),
)
def test_any_layout_gives_each_rows_own_result(program, layout, rows, inputs, density, seed):
    params, X = problem(program, 0.2, seed, inputs, rows=rows)
    X = np.round(X) * (np.random.default_rng(seed).random(X.shape) < density)
    plain, other = program.solve(params, X), program.solve(params, layout(X))
    np.testing.assert_allclose(other.y, plain.y, atol=1e-8)
    np.testing.assert_allclose(program.solve(params, X[-1:]).y, plain.y[-1:], atol=1e-8)
    expected, dX = program.backward(params, X, plain, np.cos(plain.y))
    grads, other_dX = program.backward(params, layout(X), other, np.cos(plain.y))
    for found, wanted in zip([other_dX, *grads.values()], [dX, *expected.values()], strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-7, rtol=1e-7)


@settings(max_examples=200)
@given(
    program=st.sampled_from(EVERY),
    values=st.lists(st.floats(), min_size=4, max_size=4),
    dtype=st.sampled_from("fd"),
    seed=st.integers(0, 99),
)
def test_extreme_values_give_a_flagged_result_or_a_clear_error(program, values, dtype, seed):
    params, X = problem(program, seed=seed)
    X[0], list(params.values())[seed % len(params)].flat[0] = values[:3], values[3]
    try:
        with np.errstate(over="ignore"):
            X = X.astype(dtype)
        solution = quietly(program.solve, params, X)
    except ValueError as error:
        assert any(cause in str(error) for cause in ("NaN", "infinity", "negative"))
        return
    assert np.isfinite(solution.y[solution.converged]).all()
    assert quietly(program.backward, params, X, solution, np.ones((4, 3)))[1].shape == X.shape


@pytest.mark.parametrize(
    "call, cause",
    [
        (lambda p, params: p.solve(params, np.zeros((0, 3))), "0 sample"),
        (lambda p, params: p.solve(params, np.zeros((2, 4))), "4 columns"),
        (lambda p, params: p.solve(params, np.zeros(3)), "2D"),
        (lambda p, params: p.solve(params | {"b": [1.0]}, np.ones((2, 3))), "'b'.*shape"),
        (lambda p, params: p.solve(params | {"p": -params["p"]}, np.ones((2, 3))), "convex"),
        (lambda p, params: p.solve(params, np.ones((2, 3)), y0=np.ones((5, 3))), "y0"),
        (lambda p, params: p.solve(params, np.ones((2, 3)), engine="gpu"), "engine"),
        (lambda p, params: op.TermSum(10**9).init(3, 3), "terms.*limit"),
        (lambda p, params: op.TermSum(10**6).init(10**6, 3), "parameters.*limit"),
        (lambda p, params: op.TermSum(3).init(3, 10**7), "n_outputs.*limit"),
        (lambda p, params: op.UnrolledDescent(3, 10**9).init(3, 3), "steps.*limit"),
        (lambda p, params: op.CoordinateCycling(3, blocks=[[0], [0, 1]]).init(3, 3), "blocks"),
        (lambda p, params: op.Stack([p, p], []).init(3, 3), "widths"),
        (lambda p, params: op.Stack([op.PolicyClassifier()], []).init(3, 3), "holds programs"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(ValueError, match=cause):
        call(NEWTON[0], problem(NEWTON[0])[0])
