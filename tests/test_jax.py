import functools
import os
import subprocess
import sys

import numpy as np
import pytest
from formulas import problem
from scipy import sparse
from scipy.optimize import Bounds

import pyoptprog as op

jax = pytest.importorskip("jax")
check_grads = pytest.importorskip("jax.test_util").check_grads
solve = pytest.importorskip("pyoptprog.jax").solve
solve_qp = pytest.importorskip("pyoptprog.jax").solve_qp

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
    jax.clear_caches()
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


def in_a_box(q):
    return solve_qp(np.eye(3), q, np.eye(3), -1, 1).sum()


def of_inputs(x):
    program = op.TermSum(4, constraints=Bounds(0, 1))
    return loss(program, program.init(3, 2, 0), x)


def of_params(row):
    params, X = problem(HEADLINE)
    return loss(HEADLINE, params | {"b": params["b"] + row.sum()}, X.astype(np.float32))


def through_cvxpy():
    cp = pytest.importorskip("cvxpy")
    from pyoptprog.jax import CvxpyLayer

    x, c = cp.Variable(3), cp.Parameter(3, nonneg=True)
    layer = CvxpyLayer(cp.Problem(cp.Minimize(cp.sum_squares(x - c))), [c], [x])
    return lambda value: layer(value)[0].sum()


@pytest.mark.parametrize("function", [in_a_box, of_inputs, of_params, through_cvxpy])
def test_calls_without_jit_are_compiled_once(function, caplog):
    function = function() if function is through_cvxpy else function
    calls = function, jax.grad(function), jax.vmap(function), jax.vmap(jax.grad(function))

    def compilations(value):
        caplog.clear()
        with jax.log_compiles():
            for call in calls:
                call(np.full((2, 3), value, np.float32))
        return [message for message in caplog.messages if "XLA compilation" in message]

    assert compilations(0.1)
    assert not compilations(0.2)


def test_a_changed_option_reaches_the_next_call_without_jit(x64):
    program = op.TermSum(4, constraints=[Bounds([0.0, 0.0], 1), "y0 <= 9 + x0"])
    params, X = program.init(3, 2, 0), np.random.default_rng(0).random((4, 3))
    stopping = {}
    for change in [
        lambda: program.set_params(activation="logistic"),
        lambda: program.constraints[0].lb.put(0, 0.5),
        lambda: program.constraints.__setitem__(1, "y0 >= 0.5 + 0.4 * x0"),
        lambda: program.constraints.__setitem__(1, "y0 >= 0.5 + 0.4 * x1"),
        lambda: stopping.update(tol=0.5),
    ]:
        before = solve(program, params, X, **stopping)
        change()
        after = solve(program, params, X, **stopping)
        assert not np.array_equal(after, before)
        np.testing.assert_allclose(after, program.solve(params, X, **stopping).y, atol=1e-12)


def test_a_large_sparse_argument_is_never_made_dense():
    from jax.experimental.sparse import BCOO

    for convert in (sparse.csr_array, BCOO.from_scipy_sparse):
        small, large = (convert(sparse.eye_array(n)) for n in (2, 300_000))
        assert solve_qp(small, [-3, 0.5], small, -1, 1).tolist() == [1, -0.5]
        assert (solve_qp(large, np.full(300_000, 2.0), large, -1, 1) == -1).all()
        with pytest.raises(ValueError, match="q has shape .* above the limit"):
            solve_qp(large, large, large, -1, 1)


ON_TWO_DEVICES = """
import jax, jax.numpy as jnp, numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
import pyoptprog as op
from pyoptprog.jax import solve, solve_qp

def gradients(function):
    return jax.value_and_grad(lambda *arrays: (function(*arrays) ** 2).sum(), (0, 1))

mesh, rows = Mesh(jax.devices(), "rows"), PartitionSpec("rows")
program, x = op.TermSum(4), jax.random.normal(jax.random.key(0), (4, 3))
for function, shared in [
    (lambda P, q: solve_qp(P, q, np.eye(3), -1, 1), jnp.eye(3) + 0.1),
    (lambda params, x: solve(program, params, x), jax.tree.map(jnp.asarray, program.init(3, 2, 0))),
]:
    sharded = jax.shard_map(function, mesh=mesh, in_specs=(PartitionSpec(), rows), out_specs=rows)
    expected, *found = (gradients(f)(shared, x) for f in (function, sharded, jax.jit(sharded)))
    explicit = jax.make_mesh((2,), ("rows",), axis_types=(AxisType.Explicit,))
    spread = jax.device_put(x, NamedSharding(explicit, rows))
    found.append(jax.jit(gradients(function))(shared, spread))
    for each in found:
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), each, expected)

# On several devices JAX computes in the background, so this is still pending at exit.
slow = jax.jit(lambda x: jax.lax.fori_loop(0, 10**6, lambda i, x: jnp.sin(x), x))
pending = jax.jit(sharded)
for _ in range(4):
    y = pending(shared, slow(x))
    x = jnp.pad(y, ((0, 0), (0, 1)))
"""


def test_gradients_through_shard_map_and_an_exit_with_work_pending():
    # The number of devices is fixed when JAX starts.
    variables = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    command = [sys.executable, "-c", ON_TWO_DEVICES]
    result = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0 and "Traceback" not in result.stderr, result.stderr
