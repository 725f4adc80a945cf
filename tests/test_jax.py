import functools

import numpy as np
import pytest
from formulas import problem
from scipy.optimize import Bounds

import pyoptprog as op

jax = pytest.importorskip("jax")
check_grads = pytest.importorskip("jax.test_util").check_grads
solve = pytest.importorskip("pyoptprog.jax").solve

HEADLINE = op.TermSum(4, quadratic_rows=2)
PROGRAMS = [
    HEADLINE,
    op.TermSum(4, "exp", hidden=1, constraints=Bounds(0, 1)),
    op.UnrolledDescent(4, 3),
    op.QuadraticProgram(4),
    op.Stack([HEADLINE, op.Dense("tanh")], [3]),
]


def loss(program, params, x):
    return (solve(program, params, x, tol=1e-12 if x.dtype == float else None) ** 2).sum() / 2


@pytest.mark.parametrize("program", PROGRAMS, ids=repr)
def test_gradients_match_central_differences(program, x64):
    function = jax.jit(functools.partial(loss, program))
    check_grads(function, problem(program), 1, ["rev"], eps=1e-6)


@pytest.mark.parametrize("backend", ["cpu", "gpu"], ids=["in place", "copied"])
@pytest.mark.parametrize("transform", [jax.jit, lambda function: function], ids=["jit", "eager"])
def test_single_precision_gives_the_results_of_the_program(transform, backend, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    params, X = problem(HEADLINE)
    X = X.astype(np.float32)
    solution = HEADLINE.solve(params, X)
    y = transform(functools.partial(solve, HEADLINE))(params, X)
    assert y.dtype == np.float32
    np.testing.assert_allclose(y, solution.y, atol=1e-6)
    grads = transform(jax.grad(functools.partial(loss, HEADLINE), (0, 1)))(params, X)
    expected = HEADLINE.backward(params, X, solution, solution.y)
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-5), grads, expected)


def test_vmap_agrees_with_loops_inside_and_outside_grad(x64):
    params, X = problem(HEADLINE)
    function, close = functools.partial(loss, HEADLINE), np.testing.assert_allclose
    close(jax.vmap(lambda x: solve(HEADLINE, params, x), 1)(X.T), solve(HEADLINE, params, X))
    each = jax.jit(jax.vmap(jax.grad(function), (None, 0)))(params, X)
    for row, x in enumerate(X):
        jax.tree.map(close, {name: each[name][row] for name in each}, jax.grad(function)(params, x))
    summed = jax.grad(lambda params: jax.vmap(function, (None, 0))(params, X).sum())(params)
    jax.tree.map(close, summed, jax.grad(function)(params, X))
    members = [params, {name: 2 * array for name, array in params.items()}]
    ensemble = jax.tree.map(lambda *arrays: np.stack(arrays), *members)
    grads = jax.grad(lambda stacked: jax.vmap(function, (0, None))(stacked, X).sum())(ensemble)
    for index, member in enumerate(members):
        close(grads["B"][index], jax.grad(function)(member, X)["B"])


@pytest.mark.parametrize("shape", [(), (2, 1, 4), (0,)])
def test_any_leading_shape(shape):
    params = HEADLINE.init(3, 2, 0)
    assert solve(HEADLINE, params, np.ones((*shape, 3))).shape == (*shape, 2)


def test_a_change_in_place_reaches_the_next_result():
    params, X = problem(HEADLINE, rows=20)
    function = jax.jit(functools.partial(solve, HEADLINE))
    for array in params.values():
        before = np.array(function(params, X))
        array += 0.25
        assert not np.allclose(function(params, X), before)
        np.testing.assert_allclose(function(params, X), HEADLINE.solve(params, X).y, atol=2e-3)


def test_a_second_derivative_is_an_error_and_never_zero():
    params, X = problem(HEADLINE)
    function = functools.partial(loss, HEADLINE, params)
    for second in jax.hessian(function), jax.jacrev(jax.grad(function)):
        with pytest.raises(Exception, match="no second derivatives"):
            second(X.astype(np.float32))


def test_bad_input_names_its_cause():
    params, X = problem(HEADLINE)
    with pytest.raises(ValueError, match="X has 1 columns"):
        jax.jit(functools.partial(solve, HEADLINE))(params, X[:, :1])
    with pytest.raises(ValueError, match="must be a program"):
        solve("TermSum", params, X)
    with pytest.raises(Exception, match=r"params\['p'\] is negative"):
        solve(HEADLINE, params | {"p": -params["p"]}, X).block_until_ready()
