"""`solve_qp` on sparse matrices, and on dense ones that are mostly zeros."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, sparse

import pyoptprog as op

pytestmark = pytest.mark.usefixtures("julia")


def chain(n, rng):
    """Smooth a signal that must rise in bounded steps. The last variable has no curvature."""
    steps = sparse.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(n - 1, n))
    weights = np.r_[1 + rng.random(n - 1), 0]
    P = sparse.diags_array(weights) + sparse.block_diag(
        [steps.tocsr()[:-1, :-1].T @ steps.tocsr()[:-1, :-1], [[0]]]
    )
    return P.tocsr(), rng.normal(size=(2, n)) - np.linspace(0, 9, n), steps.tocsr(), 0.0, 0.2


def assignment(size):
    ones, identity = np.ones(size), np.eye(size)
    A = np.r_[np.kron(identity, ones), np.kron(ones, identity), np.eye(size**2)]
    return A, np.r_[ones, ones, np.zeros(size**2)], np.r_[ones, ones, np.full(size**2, np.inf)]


@settings(max_examples=20)
@given(st.integers(0, 2**32))
def test_an_assignment_is_a_permutation_with_the_least_cost(seed):
    costs = np.random.default_rng(seed).random((12, 12))
    found = op.solve_qp(np.zeros((144, 144)), costs.ravel(), *assignment(12))
    expected = np.eye(12)[optimize.linear_sum_assignment(costs)[1]]
    np.testing.assert_allclose(found.y, expected.ravel(), rtol=0, atol=1e-12)
    assert found.converged and found.y.min() == 0
    assert max(found.primal_residual, found.dual_residual, found.gap) < 1e-11


def test_a_long_isotonic_regression_matches_scipy_and_makes_nothing_dense():
    n = 30_000
    signal = np.linspace(0, 30, n) + np.random.default_rng(0).normal(size=n)
    steps = sparse.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(n - 1, n))
    op.solve_qp(sparse.eye_array(500), np.ones(500), sparse.eye_array(500), 0, 1)
    tracemalloc.start()
    found = op.solve_qp(sparse.eye_array(n), -signal, steps, 0, np.inf)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(found.y, optimize.isotonic_regression(signal).x, rtol=0, atol=1e-9)
    assert peak < 10**7


@pytest.mark.parametrize("n", [6, 90])
def test_every_way_to_store_a_matrix_gives_the_same_solution(n):
    P, q, A, lower, upper = chain(n, np.random.default_rng(0))
    expected = op.solve_qp(P.toarray(), q, A.toarray(), lower, upper).y
    entries = A.tocoo()
    halves = np.tile(entries.data / 2, 2)[::-1], tuple(np.tile(entries.coords, 2)[:, ::-1])
    batched = sparse.coo_array(np.stack([A.toarray()] * 2))
    for stored in (A, A.tocsc(), sparse.lil_matrix(A), sparse.coo_array(halves), batched):
        for curvature in (P, P.toarray()):
            found = op.solve_qp(curvature, q, stored, lower, upper)
            np.testing.assert_allclose(found.y, expected, rtol=0, atol=1e-11)


def test_samples_differ_in_their_verdicts_and_in_the_sides_that_they_have():
    n = 80
    A = sparse.vstack([sparse.eye_array(n), np.ones((1, n))])
    lower, upper = np.zeros((5, n + 1)), np.ones((5, n + 1))
    lower[1, -1] = upper[1, -1] = n + 1
    upper[2] = np.inf
    lower[3, 0] = 2
    lower[4], upper[4, :-1] = -np.inf, -1
    q = -np.linspace(1, 2, n)
    with pytest.warns(UserWarning, match="infeasible|unbounded"):
        found = op.solve_qp(sparse.coo_array((n, n)), q, A, lower, upper)
    assert [s.name for s in found.status[1:4]] == ["INFEASIBLE", "UNBOUNDED", "INFEASIBLE"]
    assert found.y[0].tolist() == [0] * (n - 1) + [1] and found.y[4].tolist() == [-1] * n
    weights = found.multipliers[1]
    assert abs(weights @ A).max() < 1e-9 * abs(weights).max()
    assert weights @ np.where(weights > 0, upper[1], lower[1]) < 0
    assert found.ray[2].min() >= 0 and found.ray[2] @ q < 0


def on_the_sparse_route(q, A, lower, upper, rows, columns):
    """A linear program in other units, beside many variables that are fixed at zero."""
    A = sparse.block_diag([np.multiply(A, np.outer(rows, columns)), sparse.eye_array(300)])
    vectors = np.multiply(q, columns), np.multiply(lower, rows), np.multiply(upper, rows)
    q, lower, upper = (np.r_[vector, np.zeros(300)] for vector in vectors)
    return op.solve_qp(sparse.coo_array((len(q), len(q))), q, A, lower, upper)


def test_multipliers_that_cancel_do_not_pass_a_far_point_for_a_solution():
    A = [[1, 0, -2, 0], [-1, 2, 1, 2], [1, 0, -2, 0], [0, 1, 0, 0], [1, -1, 1, 1], [1, 0, 0, 0]]
    bounds = [-np.inf, -np.inf, -4, -np.inf, -3, -np.inf], [2, 3, np.inf, 2, -2, -1]
    rows = [24996.135, 7216.3969, 2725602.1, 0.29750395, 0.88182562, 481172030]
    columns = [5.6329903e-9, 1.0807906e-8, 5.5048508e-4, 7.1032489e-6]
    with pytest.warns(UserWarning, match="unbounded"):
        found = on_the_sparse_route([1, -1, 2, 1], A, *bounds, rows, columns)
    assert found.status == op.Status.UNBOUNDED


@pytest.mark.parametrize("bounds", [(2, np.inf), (2, 3), (2, 2), (-3, -2), (-2, -2)])
def test_a_row_of_zeros_is_its_own_proof(bounds):
    lower, upper = [-8, -np.inf, bounds[0]], [-6, 10, bounds[1]]
    A, units = [[-2, 2], [2, 0], [0, 0]], ([8e-3, 1e-2, 2e7], [1e-8, 0.4])
    with pytest.warns(UserWarning, match="infeasible"):
        weights = on_the_sparse_route([0, 0], A, lower, upper, *units).multipliers
    assert np.flatnonzero(weights).tolist() == [2] and weights[2] * bounds[0] < 0


def test_an_empty_batch_has_empty_results():
    P, q, A, _, upper = chain(90, np.random.default_rng(0))
    assert op.solve_qp(P, q[0], A, np.zeros((0, 89)), upper).y.shape == (0, 90)


def test_bad_sparse_arguments_are_named():
    P, q, A, lower, upper = chain(90, np.random.default_rng(0))
    for curvature, constraints, message in [
        (sparse.triu(P), A, "P has only one triangle"),
        (P - 3 * sparse.eye_array(90), A, "P is not positive semi-definite: its eigenvalues"),
        (-sparse.eye_array(90), sparse.vstack([A] * 2), "P is not positive semi-definite"),
        (P * np.nan, A, "P contains NaN"),
        (P, A * np.inf, "A contains NaN or infinity"),
        (P, A[:, 1:], r"A has shape \(89, 89\), which must end in \(89, 90\)"),
        (P, sparse.coo_array((10**7 + 1, 90)), "10,000,001 constraints, above the limit"),
    ]:
        with pytest.raises(ValueError, match=message):
            op.solve_qp(curvature, q, constraints, lower, upper)
    large = sparse.eye_array(10_001)
    with pytest.raises(ValueError, match="smoothing needs dense algebra"):
        op.solve_qp(large, np.ones(10_001), large, 0, 1, smoothing=0.1)


def test_a_factor_above_the_limit_is_refused_before_it_is_made():
    n, rng = 80_000, np.random.default_rng(0)
    A = sparse.coo_array((np.ones(12 * n), (np.arange(12 * n) // 12, rng.integers(n, size=12 * n))))
    with pytest.raises(ValueError, match="not sparse enough for its size"):
        op.solve_qp(sparse.eye_array(n), np.ones(n), A, 0, np.inf)


@pytest.mark.parametrize("n", [6, 70])
@pytest.mark.parametrize("batched", [False, True])
def test_gradients_are_on_the_pattern_and_match_finite_differences(n, batched):
    torch = pytest.importorskip("torch")
    from pyoptprog.torch import solve_qp

    P, q, A, lower, upper = chain(n, np.random.default_rng(1))
    P, A = (torch.tensor(M.toarray()) for M in (P, A))
    A = torch.stack([A, A * (1 + torch.arange(n - 1) % 2)[:, None]]) if batched else A
    stored = [M.to_sparse() for M in (P, A)]

    def solve(P_values, A_values, q, upper):
        pairs = zip(stored, (P_values, A_values), strict=True)
        P, A = (
            torch.sparse_coo_tensor(M.indices(), v, M.shape, check_invariants=True)
            for M, v in pairs
        )
        return solve_qp(P, q, A, lower, upper)

    leaves = [M.values().clone() for M in stored] + [
        torch.tensor(q),
        torch.full((n - 1,), upper).double(),
    ]
    assert torch.autograd.gradcheck(
        solve, [leaf.requires_grad_() for leaf in leaves], fast_mode=True
    )

    dense, compressed = A.clone().requires_grad_(), A.to_sparse_csr().requires_grad_()
    for matrix in (dense, compressed):
        solve_qp(P, q, matrix, lower, upper).square().sum().backward()
    assert dense.grad[A == 0].any() and compressed.grad.layout != torch.strided
    torch.testing.assert_close(compressed.grad.to_dense(), dense.grad * (A != 0))


def test_jax_takes_its_sparse_matrices_under_every_transform():
    jax = pytest.importorskip("jax")
    from jax.experimental.sparse import BCOO

    from pyoptprog.jax import solve_qp

    P, q, A, lower, upper = chain(70, np.random.default_rng(2))
    padded = BCOO.fromdense(A.toarray(), nse=A.nnz + 3)

    def loss(matrix):
        return (solve_qp(P, q[0], matrix, lower, upper) ** 2).sum()

    def of_values(values):
        return loss(BCOO((values, padded.indices), shape=A.shape))

    expected = jax.grad(loss)(padded.todense())[A.nonzero()]
    np.testing.assert_allclose(
        jax.jit(jax.grad(of_values))(padded.data), [*expected, 0, 0, 0], rtol=1e-4
    )
    both = BCOO.fromdense(np.stack([A.toarray(), -A.toarray()[::-1]]), n_batch=1)
    np.testing.assert_allclose(jax.vmap(loss)(both), [*map(loss, both.todense())], rtol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_inequalities_hold_in_a_narrow_type(dtype):
    torch = pytest.importorskip("torch")
    from pyoptprog.torch import solve_qp

    P, _, A, lower, upper = chain(70, np.random.default_rng(3))
    q = torch.randn(8, 70, generator=torch.manual_seed(0)) - torch.linspace(0, 9, 70)
    y = solve_qp(P, q.to(getattr(torch, dtype)), A, lower, upper)
    assert str(y.dtype).endswith(dtype)
    assert lower <= y.double().diff().min() and y.double().diff().max() <= upper


def test_a_flat_direction_gets_no_gradient():
    torch = pytest.importorskip("torch")
    from pyoptprog.torch import solve_qp

    n = 100
    pair = sparse.coo_array(np.ones((2, 2)))
    P = sparse.block_diag([pair, sparse.eye_array(n - 3), [[0]]])
    q = torch.tensor(np.r_[-1, -1, np.zeros(n - 2)], requires_grad=True)
    y, status = solve_qp(P, q, sparse.eye_array(n), -5, 5, return_status=True)
    (y[0] + y[2] + y[-1]).backward()
    assert status == op.Status.DEGENERATE
    np.testing.assert_allclose(q.grad, np.r_[-0.25, -0.25, -1, np.zeros(n - 3)], atol=1e-4)
