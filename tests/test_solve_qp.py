import pickle
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import brentq, linprog, lsq_linear

import pyoptprog as op

INF = np.inf
pytestmark = pytest.mark.usefixtures("julia")


def quietly(*arrays, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return op.solve_qp(*arrays, **options)


def assert_optimal(arrays, solution, tol=1e-9):
    """The conditions of optimality, from the arguments alone."""
    (P, q, A, lower, upper), y, weights = arrays, solution.y, solution.multipliers
    values, size = A @ y, 1 + abs(y).max()
    assert (values >= lower - tol * size).all() and (values <= upper + tol * size).all()
    assert abs(P @ y + q + weights @ A).max() <= tol * size * (1 + abs(P).max())
    limits = np.where(weights > 0, upper, lower)
    assert (abs(values - limits)[weights != 0] <= tol * size).all()
    assert solution.objective == pytest.approx(y @ P @ y / 2 + q @ y, rel=1e-6, abs=1e-9)


def whole_numbers(seed, curved):
    rng = np.random.default_rng(seed)
    n, m = rng.integers(1, 7), rng.integers(0, 12)
    A, root = rng.integers(-1, 2, (m, n)), rng.integers(-1, 2, (curved * rng.integers(n + 1), n))
    values = A @ rng.integers(-2, 3, n) + (rng.random(m) < 0.05)
    below, above = rng.choice([0, 0, 1, INF, INF], (2, m))
    return root.T @ root, rng.integers(-2, 3, n), A, values - below, values + above


@settings(max_examples=150)
@given(st.integers(0, 2**32), st.booleans())
def test_statuses_and_certificates_on_data_full_of_ties(seed, curved):
    P, q, A, lower, upper = arrays = whole_numbers(seed, curved)
    solution, h = quietly(*arrays), np.r_[upper, -lower]
    G, h = np.r_[A, -A][h < INF], h[h < INF]
    if linprog(0 * q, G, h, bounds=(None, None)).status == 2:
        weights = solution.multipliers
        assert solution.status == op.Status.INFEASIBLE and np.isnan(solution.y).all()
        assert abs(weights @ A).max() < 1e-9
        assert weights[weights != 0] @ np.where(weights > 0, upper, lower)[weights != 0] < 0
    elif linprog(q, G, 0 * h, P, 0 * q, bounds=(-1, 1)).fun < -1e-9:
        ray = solution.ray
        assert solution.status == op.Status.UNBOUNDED and solution.objective == -INF
        assert q @ ray < 0 and abs(P @ ray).max() < 1e-9 and (G @ ray < 1e-9).all()
    else:
        assert solution.converged
        assert_optimal(arrays, solution)
        if not curved:
            assert solution.objective == pytest.approx(linprog(q, G, h, bounds=(None, None)).fun)


@settings(max_examples=30)
@given(st.integers(0, 2**32), st.sampled_from([0, 5, 10]))
def test_bounded_least_squares_in_any_units(seed, decades):
    rng = np.random.default_rng(seed)
    M, b, units = rng.normal(size=(12, 8)), 3 * rng.normal(size=12), np.logspace(0, decades / 2, 8)
    expected = lsq_linear(M, b, (-0.5, 1), "bvls", tol=1e-14).x
    solution = op.solve_qp((M * units).T @ (M * units), -b @ M * units, np.diag(units), -0.5, 1)
    np.testing.assert_allclose(solution.y * units, expected, atol=1e-9)


def test_shares_under_caps_match_a_search_for_the_multiplier():
    rng = np.random.default_rng(0)
    point, caps = rng.normal(0, 0.3, (200, 20)), rng.uniform(0.06, 0.3, (200, 20))
    A, one = np.r_[np.ones((1, 20)), np.eye(20)], np.ones((200, 1))
    y = op.solve_qp(np.eye(20), -point, A, np.r_[1, np.zeros(20)], np.c_[one, caps]).y
    assert (y >= 0).all() and (y <= caps).all()
    for found, p, cap in zip(y, point, caps, strict=True):
        shift = brentq(lambda t, p=p, cap=cap: np.clip(p - t, 0, cap).sum() - 1, -9, 9, xtol=1e-15)
        np.testing.assert_allclose(found, np.clip(p - shift, 0, cap), atol=1e-13)


def test_rows_that_only_rounding_makes_independent_certify_nothing():
    for seed in range(30):
        rng = np.random.default_rng(seed)
        A, root = rng.normal(size=(40, 6)) @ rng.normal(size=(6, 15)), rng.normal(size=(15, 15))
        values = A @ rng.normal(size=15)
        below, above = rng.choice([0, 1, INF, INF], (2, 40))
        arrays = root.T @ root, 9 * rng.normal(size=15), A, values - below, values + above
        assert_optimal(arrays, op.solve_qp(*arrays))


@pytest.mark.parametrize(
    ("arrays", "status"),
    [
        (([[1]], [-2], [[1]], 0, 1), "CONVERGED"),
        (([[0]], [-2], [[1]], 0, 1), "CONVERGED"),
        (([[1]], [-1], [[1]], 0, 1), "DEGENERATE"),
        (([[0]], [0], [[1]], 0, 1), "DEGENERATE"),
        (([[1]], [-2], [[1], [2]], 0, [1, 2]), "DEGENERATE"),
        (([[1]], [1], np.zeros((0, 1)), 0, 1), "CONVERGED"),
        (([[1]], [0], [[1]], 2, 1), "INFEASIBLE"),
        (([[1]], [0], [[1]], INF, INF), "INFEASIBLE"),
        (([[1]], [0], [[0]], 1, 2), "INFEASIBLE"),
        (([[0]], [-1], [[1]], 0, INF), "UNBOUNDED"),
    ],
)
@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_each_status(arrays, status, smoothing):
    expected = "CONVERGED" if smoothing and status == "DEGENERATE" else status
    assert quietly(*arrays, smoothing=smoothing).status == op.Status[expected]


def test_bad_rows_are_named_and_change_no_other():
    q = np.array([[1, 1], [-1, 1], [1, 1], [1e308, -1e308], [2, 1], [1, 1]])
    lower = np.array([[0, 0], [0, 0], [0, 9], [0, 0], [1, 1], [0, 0]])
    arrays = np.diag([0, 1e-300]), q, np.eye(2), lower, [INF, 5]
    with pytest.warns(UserWarning) as caught:
        solution = op.solve_qp(*arrays)
    text = " ".join(str(warning.message) for warning in caught)
    assert "1 of 6 rows are infeasible" in text and "row 2" in text and "rows of A: 1" in text
    assert "unbounded, so their outputs are NaN. The first is row 1" in text
    np.testing.assert_array_equal(solution.y[[0, 4, 5]], [[0, 0], [1, 1], [0, 0]])


def test_batch_axes_broadcast_and_no_result_depends_on_earlier_calls():
    rng = np.random.default_rng(1)
    root, A = (
        rng.normal(size=(3, 1, 4, 4)),
        rng.normal(size=(5, 6, 4)) * (rng.random((5, 6, 4)) < 0.6),
    )
    P, q, upper = root @ root.swapaxes(2, 3), rng.normal(size=(3, 5, 4)), rng.random((1, 6))
    solution = op.solve_qp(P, q, A, -INF, upper)
    assert solution.y.shape == (3, 5, 4) and solution.multipliers.shape == (3, 5, 6)
    assert solution.status.shape == solution.gap.shape == (3, 5)
    for i, j in np.ndindex(3, 5):
        alone = op.solve_qp(P[i, 0], q[i, j], sparse.csr_array(A[j]), -INF, upper[0])
        np.testing.assert_allclose(solution.y[i, j], alone.y, rtol=1e-9, atol=1e-11)
    np.testing.assert_array_equal(op.solve_qp(P, q, A, -INF, upper).y, solution.y)
    assert op.solve_qp(P[0, 0], q[0, :0], A[0], -1, 1).y.shape == (0, 4)
    assert pickle.loads(pickle.dumps(solution)).ray.shape == (3, 5, 4)

    shared = np.eye(2)
    op.solve_qp(shared, [1, 1], shared, -9, 9)
    shared[1, 1] = 2
    np.testing.assert_allclose(op.solve_qp(shared, [1, 1], shared, -9, 9).y, [-1, -0.5])


def test_the_residuals_are_those_of_the_result():
    A, lower, upper = np.array([[3.0, 1], [0, 2]]), np.array([1, -INF]), np.array([4, 1.0])
    solution = op.solve_qp(np.eye(2), [1, -3], A, lower, upper, smoothing=0.1)
    slacks = np.minimum(upper - A @ solution.y, A @ solution.y - lower)
    assert solution.primal_residual == 0 and solution.dual_residual < 1e-9
    assert solution.gap == pytest.approx(abs(solution.multipliers) @ slacks)


def test_smoothing_is_a_logarithmic_barrier():
    """For `q y` on [0, 1], `q = t / y - t / (1 - y)`."""
    q, t = np.array([[-1], [0.1], [3]]), 0.05
    y = op.solve_qp([[0]], q, [[1]], 0, 1, smoothing=t).y
    np.testing.assert_allclose(t / y - t / (1 - y), q, atol=1e-6)


def test_a_singular_matrix_made_in_float32_counts_as_convex():
    root = np.random.default_rng(0).normal(size=(3, 20)).astype(np.float32)
    P, q = root.T @ root, np.ones(20, np.float32)
    assert np.linalg.eigvalsh(P.astype(float))[0] < -1e-8
    assert op.solve_qp(P, q, np.eye(20), -1, 1).converged
    with pytest.raises(ValueError, match="not positive semi-definite"):
        op.solve_qp(P.astype(float), q.astype(float), np.eye(20), -1, 1)


def spoilt(array, place, value):
    array = np.array(array, float)
    array[place] = value
    return array


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"P": [np.eye(2), [[1, 2], [2, 1]], np.eye(2)]}, "P is not .* in row 1: .* from -1 to 3"),
        ({"P": [[0, 1], [1, 0]]}, "P is not positive semi-definite: "),
        ({"P": [[1, 0], [0, INF]]}, "P contains NaN or infinity$"),
        ({"q": spoilt(np.ones((2, 3, 2)), (1, 2, 0), np.nan)}, r"q contains NaN.* row \(1, 2\)"),
        ({"A": spoilt(np.ones((3, 1, 2)), 2, np.nan)}, "A contains NaN or infinity in row 2"),
        ({"lower": [[0], [np.nan], [np.nan]]}, "lower contains NaN in row 1"),
        ({"upper": np.nan}, "upper contains NaN$"),
        ({"P": np.eye(3)}, r"P has shape \(3, 3\), which must end in \(2, 2\)"),
        ({"upper": [1, 2]}, r"upper has shape \(2,\), which must end in \(1,\)"),
        ({"lower": np.zeros((4, 1))}, r"lower has the batch axes \(4,\), .* have \(3,\)"),
        ({"A": [1, 1]}, "A must have a row for each constraint"),
        ({"q": 1}, "q must have an entry for each variable"),
        ({"lower": None}, "lower must hold real numbers"),
        ({"A": [[1, 1], [1]]}, "A is not an array"),
        ({"smoothing": -1}, "smoothing must be a number, at least 0"),
    ],
)
def test_errors_name_the_argument_and_the_row(change, message):
    sound = {"P": np.eye(2), "q": np.ones((3, 2)), "A": [[1, 1]], "lower": 0, "upper": 1}
    with pytest.raises(ValueError, match=message):
        op.solve_qp(**sound | change)
    np.testing.assert_allclose(op.solve_qp(**sound).y, 0, atol=1e-15)


def test_corrected_barrier_steps_do_not_come_to_rest():
    """The cheapest flow across a grid, with costs at which they can."""
    corners = list(np.ndindex(5, 5))
    roads = [
        (a, b) for a in corners for b in corners if a < b and abs(np.subtract(a, b)).sum() == 1
    ]
    flows = [[(a == corner) - (b == corner) for a, b in roads] for corner in corners[:-1]]
    text = """-183 77 1407 388 642 382 912 62 1292 539 1141 449 109 -219 565 1182 444 -165 733 1091
    1428 -121 843 -60 484 1344 1207 1689 -16 900 814 1133 1090 1360 1587 353 1329 1592 572 1186"""
    q, lower = np.array(text.split(), float) / 1000, np.eye(64)[0]
    A, upper = np.r_[flows, np.eye(40)], np.r_[lower[:24], np.full(40, INF)]
    assert op.solve_qp(np.zeros((40, 40)), q, A, lower, upper, smoothing=0.01).converged
