"""`solve_qp` in other units and other floating types."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_solve_qp import assert_optimal, quietly, whole_numbers

import pyoptprog as op
from pyoptprog.constraints.rounding_errors import HALF, SINGLE, rounded

INF, EYE, Status = np.inf, np.eye(2), op.Status
TRANSPORT = np.r_[np.kron(EYE, [1, 1]), np.kron([1, 1], EYE), np.eye(4)]
pytestmark = pytest.mark.usefixtures("julia")


def restated(arrays, columns, rows):
    P, q, A, lower, upper = arrays
    P, A = P * np.outer(columns, columns), A * np.outer(rows, columns)
    return P, q * columns, A, lower * rows, upper * rows


@settings(max_examples=300)
@given(st.integers(0, 2**32), st.booleans())
def test_units_change_no_verdict(seed, curved):
    P, q, A, _, _ = arrays = whole_numbers(seed, curved)
    rng = np.random.default_rng(seed)
    rows, columns = (10 ** rng.uniform(-10, 10, size) for size in A.shape)
    first, second = quietly(*arrays), quietly(*restated(arrays, columns, rows))
    if not first.converged:
        assert second.status == first.status
        return
    assert second.converged
    y, weights = second.y * columns, second.multipliers * rows
    found = type("Found", (), {"y": y, "multipliers": weights, "objective": first.objective})
    assert_optimal(arrays, found, 1e-7)


@pytest.mark.parametrize("factor", [1e-10, 1e-7, 1, 1e7, 1e10])
@pytest.mark.parametrize("smoothing", [0, 0.01])
def test_a_solution_follows_the_units_of_its_variables(factor, smoothing):
    P = np.array([[1, -0.3, 0.7], [-0.3, 0.6, -0.3], [0.7, -0.3, 1]])
    A, lower = np.r_[[[0.3, 0.9, 0]], np.eye(3)], np.array([0.6, 0.3, 1, 1])
    arrays = P, np.array([-2, -0.3, -2]), A, lower, np.array([INF, 3, 3, 4])
    columns = np.array([factor, factor, 1])
    y = op.solve_qp(*restated(arrays, columns, np.ones(4)), smoothing=smoothing).y * columns
    slope = smoothing * (1 / (arrays[4] - A @ y) - 1 / (A @ y - lower)) @ A
    np.testing.assert_allclose(P @ y + arrays[1] + slope, 0, atol=1e-9)


@pytest.mark.parametrize("large", [1e9, 1e12])
def test_a_large_variable_excuses_no_error_in_the_others(large):
    y = op.solve_qp(np.eye(3), [-large, -1, -1], [[0, 1, 1]], -INF, 1).y
    np.testing.assert_allclose(y, [large, 0.5, 0.5], rtol=1e-12)
    A, lower, upper = [[1, 0], [0, 1], [0, 1]], [large, 1, -INF], [INF, INF, 0.999999]
    assert quietly(EYE, [1, 1], A, lower, upper).status == Status.INFEASIBLE


@settings(max_examples=60)
@given(st.integers(0, 2**32), st.sampled_from([0, 0.01]))
def test_a_perfect_fit_is_certified_though_all_its_terms_vanish(seed, smoothing):
    """Least squares with a variable for each residual, as CVXPY states it."""
    rng = np.random.default_rng(seed)
    n, k = rng.integers(1, 7, 2)
    S = rng.normal(size=(k, n)) * (rng.random((k, n)) < 0.6)
    b = S @ (rng.normal(size=n) * (rng.random(n) < 0.5))
    P, A = np.diag(np.r_[np.zeros(n), np.ones(k)]), np.c_[S, -np.eye(k)]
    solution = op.solve_qp(P, np.zeros(n + k), A, b, b, smoothing=smoothing)
    assert solution.converged
    np.testing.assert_allclose(S @ solution.y[:n], b, atol=1e-4 if smoothing else 1e-12)


@pytest.mark.parametrize("curvature", [0, 1])
@pytest.mark.parametrize("smoothing", [0, 1e-4])
def test_totals_that_agree_before_rounding_are_feasible(curvature, smoothing):
    def solve(totals, dtype):
        limits = (np.array([*totals, *[bound] * 4], np.float32).astype(dtype) for bound in (0, INF))
        return quietly(curvature * np.eye(4), [1, 0, 0, 0], TRANSPORT, *limits, smoothing=smoothing)

    solution = solve([0.1, 0.9, 0.4, 0.6], np.float32)
    assert solution.converged and (solution.y >= 0).all()
    np.testing.assert_allclose(solution.y, [0, 0.1, 0.4, 0.5], atol=10 * smoothing + 1e-7)
    assert 0 < solution.primal_residual < 1e-7
    assert solve([0.1, 0.9, 0.4, 0.60001], np.float32).status == Status.INFEASIBLE
    # The same numbers in float64 claim to be exact, and then they disagree.
    assert solve([0.1, 0.9, 0.4, 0.6], float).status == Status.INFEASIBLE


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.floats(-6, 6))
def test_rounded_flows_are_feasible_and_unbalanced_ones_are_not(seed, decades):
    rng, nodes = np.random.default_rng(seed), np.eye(6)
    balances = np.array([nodes[a] - nodes[b] for a in range(6) for b in range(a)]).T
    totals = balances @ rng.exponential(10**decades, 15)
    for share in (0, 1e-4):
        given_totals = totals + share * abs(totals).max() * nodes[0]
        limits = (np.r_[given_totals, np.full(15, bound)].astype(np.float32) for bound in (0, INF))
        solution = quietly(np.zeros((15, 15)), rng.random(15), np.r_[balances, np.eye(15)], *limits)
        assert solution.status == Status.INFEASIBLE if share else solution.converged


@pytest.mark.parametrize("q", [[0, 0], [1, 1], [-1, -2]])
@pytest.mark.parametrize("P", [0 * EYE, EYE])
def test_what_a_subtraction_leaves_of_zero_empties_no_region(P, q):
    def solve(total):
        return quietly(P, q, np.r_[[[1, 1]], EYE], [total, 0, 0], [total, INF, INF])

    solution = solve(0.3 - 0.1 - 0.2)
    assert solution.converged and abs(solution.y).max() < 1e-16
    assert solve(-3e-17).status == Status.INFEASIBLE


def test_a_limit_may_carry_the_rounding_of_those_that_share_its_variables():
    A = np.r_[[[1, 1, 0], [0, 1, 1]], np.eye(3)]
    for left, converged in ((1000.3 - 1000.1 - 0.2, True), (-1e-8, False)):
        lower, upper = [left, 1000, 0, 0, 0], [left, 1000, INF, INF, INF]
        assert quietly(np.eye(3), np.zeros(3), A, lower, upper).converged == converged


@pytest.mark.parametrize("dtype", [np.float32, float])
def test_each_entry_has_its_own_rounding(dtype):
    with pytest.raises(ValueError, match="not positive semi-definite"):
        op.solve_qp(np.diag([1e6, -1]).astype(dtype), np.float32([0, 0.1]), EYE, -1, 10)
    for cost in (1e7, 1e17):
        q = np.array([cost, -1], dtype)
        assert quietly(0 * EYE, q, EYE, 0, INF).status == Status.UNBOUNDED
        np.testing.assert_array_equal(op.solve_qp(0 * EYE, q, EYE, 0, 1).y, [0, 1])


def test_a_negative_curvature_is_judged_in_its_variables_own_scale():
    np.testing.assert_array_equal(op.solve_qp(np.diag([1, -1e-20]), [2, 1], EYE, -1, 1).y, [-1, -1])
    with pytest.raises(ValueError, match="not positive semi-definite"):
        op.solve_qp(np.diag([1, -1e-20]), [2, 1e-10], np.diag([1, 1e-10]), -1, 1)


@pytest.mark.parametrize("width", [1e-12, 1, 1e7, 1e12])
def test_smoothing_adds_nothing_but_the_barrier(width):
    """For `-y` on `[0, width]`, `1 / (width - y) - 1 / y = 1`."""
    slack = width / (1 + width / 2 + np.hypot(1, width / 2))
    solution = op.solve_qp([[0]], [-1], [[1]], 0, width, smoothing=1)
    assert solution.y[0] == pytest.approx(width - slack, rel=1e-9 * slack / width + 1e-15, abs=0)


@pytest.mark.parametrize("A", [EYE, [[1, 0]]])
def test_smoothing_gives_a_point_where_the_barrier_has_no_single_minimiser(A):
    solution = op.solve_qp(0 * EYE, [1, 0], A, 0, INF, smoothing=0.5)
    assert solution.converged and np.isfinite(solution.y).all()
    assert solution.y[0] == pytest.approx(0.5, rel=1e-5)


@pytest.mark.parametrize("vast", [1e20, np.finfo(np.float32).max, np.finfo(float).max])
def test_a_vast_limit_smooths_as_an_infinite_one(vast):
    expected = op.solve_qp(EYE, [-1, 1], EYE, 0, INF, smoothing=0.01).y
    np.testing.assert_allclose(expected, (np.sqrt(1.04) + np.array([1, -1])) / 2)
    np.testing.assert_allclose(op.solve_qp(EYE, [-1, 1], EYE, 0, vast, smoothing=0.01).y, expected)


@pytest.mark.parametrize("triangle", [np.triu, np.tril])
def test_one_triangle_of_p_is_refused(triangle):
    for P in (np.array([[4, 1], [1, 2]]), np.eye(3) + 1e-4):
        arrays = np.ones(len(P)), np.eye(len(P)), -1, 1
        with pytest.raises(ValueError, match="P has only one triangle"):
            op.solve_qp(triangle(P), *arrays)
        # Finite differences nudge one entry of a diagonal matrix.
        assert op.solve_qp(np.diag(P.diagonal()) + 1e-6 * (np.eye(len(P), k=len(P) - 1)), *arrays)


@pytest.mark.parametrize(("dtype", "eps"), [(np.float16, HALF), (np.float32, SINGLE)])
def test_rounding_to_a_type_is_numpys(dtype, eps):
    values = np.random.default_rng(0).normal(size=1000) * np.logspace(-9, 4, 1000)
    np.testing.assert_array_equal(rounded(values, eps), values.astype(dtype))
    down, up = rounded(values, eps, np.floor), rounded(values, eps, np.ceil)
    assert (down < values).all() and (np.nextafter(down.astype(dtype), dtype(INF)) == up).all()
