"""Constraints that follow the sample, exact solutions and known outputs, in programs and layers."""

import pickle
import warnings
from functools import partial

import formulas
import numpy as np
import pytest
from formulas import problem
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, linprog, minimize
from sklearn.linear_model import Ridge

import pyoptprog as op
from pyoptprog.constraints.compiled import CompiledConstraints
from pyoptprog.testing import check_feasible, check_gradients, check_optimal

pytestmark = pytest.mark.usefixtures("julia")

RULES = [
    "y0 + y1 + y2 == x0",
    "-1 <= y0 <= x1 * x1 / 4",
    "(2 + x2 * x2) * y1 - y2 / (3 - x0 / 9) <= 0.1",
]
BARRIERS = pytest.mark.parametrize("barrier", [0.01, 0])


def as_arrays(x):
    """`RULES` for one sample."""
    rows = [[1, 1, 1], [1, 0, 0], [0, 2 + x[2] ** 2, -1 / (3 - x[0] / 9)]]
    return LinearConstraint(rows, [x[0], -1, -np.inf], [x[0], x[1] ** 2 / 4, 0.1])


@BARRIERS
def test_text_means_what_it_says(barrier):
    program = op.TermSum(7, constraints=RULES, barrier=barrier)
    params, X = problem(program)
    solution = program.solve(params, X)
    for x, y, multipliers in zip(X, solution.y, solution.multipliers, strict=True):
        alone = op.TermSum(7, constraints=as_arrays(x), barrier=barrier).solve(params, [x])
        np.testing.assert_allclose(y, alone.y[0], atol=1e-8)
        gradient = formulas.gradient(partial(formulas.energy, program, params, x), y)
        np.testing.assert_allclose(gradient, -multipliers @ as_arrays(x).A, atol=1e-7)


def test_no_barrier_gives_scipys_minimiser_exactly_on_its_bounds():
    limits = [Bounds(0, 0.7), LinearConstraint([[1, 2, 3], [1, -1, 0]], [1, -0.3], [1, np.inf])]
    program = op.LogSumExp(7, constraints=limits, barrier=0)
    params, X = problem(program, rows=12)
    Y = program.solve(params, X).y
    for x, y in zip(X, Y, strict=True):
        energy = partial(formulas.energy, program, params, x)
        parts = [LinearConstraint([1, 2, 3], 1, 1), LinearConstraint([1, -1, 0], -0.3)]
        found = minimize(energy, [0.2] * 3, bounds=limits[0], constraints=parts, tol=1e-13)
        np.testing.assert_allclose(y, found.x, atol=1e-5)
    assert (Y == 0).sum() == (Y < 1e-9).sum() > 0


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_an_input_constraint_equals_its_text(form):
    arrays = op.InputConstraint(
        form([[1.0, 1, 1], [0, 2, 0]]), form([[-1.0, 0, 0], [0, 1, -3]]), [0, -np.inf], [0, 5]
    )
    params, X = problem(op.TermSum(7))
    text = op.TermSum(7, constraints=["y0 + y1 + y2 == x0", "2 * y1 + x1 - 3 * x2 <= 5"])
    found = op.TermSum(7, constraints=arrays).solve(params, form(X))
    np.testing.assert_allclose(found.y, text.solve(params, X).y, atol=1e-9)


@BARRIERS
@pytest.mark.parametrize("stacked", [False, True])
def test_gradients_reach_the_inputs_through_the_limits(barrier, stacked):
    arrays = op.InputConstraint([[1, -1, 0]], [[0.5, 0, 1]], -0.5, 2)
    program = op.TermSum(
        7, quadratic_rows=2, hidden=1, constraints=[*RULES, arrays], barrier=barrier
    )
    program = op.Stack([op.Dense("tanh"), program], [2]) if stacked else program
    for check in (check_gradients, check_optimal, check_feasible):
        check(program, *problem(program))


@BARRIERS
@pytest.mark.parametrize("constraints", [None, RULES[0]])
def test_known_outputs_hold_and_have_gradients(barrier, constraints):
    program = op.TermSum(7, constraints=constraints, barrier=barrier)
    params, X = problem(program)
    known = np.where(np.eye(4, 3), 0.3, np.nan)
    solution = program.solve(params, X, known=known, tol=1e-12)
    assert (solution.y.diagonal() == 0.3).all()
    np.testing.assert_allclose(solution.y[3], program.solve(params, X).y[3], atol=1e-8)
    d_known = program.backward(params, X, solution, X, to_known=True)[2]
    up, down = (program.solve(params, X, known=known + h, tol=1e-12).y for h in (1e-6, -1e-6))
    np.testing.assert_allclose(d_known.sum(axis=1), ((up - down) * X).sum(axis=1) / 2e-6, atol=1e-6)
    assert not d_known[np.isnan(known)].any()


@BARRIERS
def test_a_region_may_be_a_point_or_empty(barrier):
    program = op.TermSum(7, constraints=["y0 + y1 + y2 == x0", Bounds(0, np.inf)], barrier=barrier)
    params, X = problem(program)
    X[:, 0] = 1, 0, -1e-6, 1e-7
    with pytest.warns(UserWarning, match=r"1 of 4 rows.*row 2.*== x0; y0 >= 0") as caught:
        solution = program.solve(params, X)
    assert len(caught) == 1 and solution.status[2] == op.Status.INFEASIBLE
    assert solution.converged.tolist() == [True, True, False, True]
    assert np.isnan(solution.y[2]).all() and not solution.y[1].any()
    with warnings.catch_warnings(action="error"):
        grads, dX = program.backward(params, X, solution, solution.y)
    rest = program.solve(params, X[[0, 1, 3]])
    expected = program.backward(params, X[[0, 1, 3]], rest, rest.y)[0]
    assert not dX[2].any() and all(np.allclose(grads[name], expected[name]) for name in grads)


@settings(max_examples=60)
@given(
    seed=st.integers(0, 10**6),
    barrier=st.sampled_from([0.01, 0]),
    scale=st.sampled_from([1e-6, 1, 1e9]),
    dtype=st.sampled_from("fd"),
)
def test_feasibility_agrees_with_highs(seed, barrier, scale, dtype):
    rng = np.random.default_rng(seed)
    A = rng.integers(-2, 3, (7, 3))
    limits = op.InputConstraint(scale * A, -scale * np.eye(7), [0, *[-np.inf] * 6], 0)
    program = op.TermSum(5, constraints=limits, barrier=barrier)
    params, X = problem(program, 0.3, seed, inputs=7)[0], rng.integers(-1, 3, (6, 7))
    with warnings.catch_warnings(action="ignore"):
        solution = program.solve(params, X.astype(dtype))
    for x, y, status in zip(X, solution.y, solution.status, strict=True):
        feasible = linprog(np.zeros(3), A[1:], x[1:], A[:1], x[:1], (None, None)).success
        assert status == (op.Status.CONVERGED if feasible else op.Status.INFEASIBLE)
        assert not (A @ y - x > 100 * np.finfo(dtype).eps * (1 + abs(y).max())).any()


@BARRIERS
def test_hundreds_of_dense_limits_keep_their_verdict(barrier):
    A = np.random.default_rng(0).normal(size=(600, 50))
    program = op.TermSum(
        7, constraints=op.InputConstraint(A, -np.ones((600, 1)), ub=0), barrier=barrier
    )
    with pytest.warns(UserWarning, match="1 of 4 rows are infeasible"):
        solution = program.solve(program.init(1, 50, 0), [[1], [1e-3], [0], [-1e-3]])
    assert solution.converged[:2].all() and (solution.y[:3] @ A.T <= [[1], [1e-3], [0]]).all()
    assert abs(solution.multipliers[3] @ A).max() < 1e-10


@pytest.mark.parametrize(
    "text, cause, pointed",
    [
        ("y0 < 1", "write <=", "<"),
        ("y0 + y1 = x0", "write ==", "="),
        ("y0**2 * y1 <= 1", "multiplies more than two targets", "*"),
        ("x0 / y1 <= 1", "divides by a target", "/"),
        ("y0 / 0 <= 1", "divides by zero", "/"),
        ("y0 ** 3 <= 1", "at most degree two", "**"),
        ("sin(y0) <= 1", "no such function", "sin"),
        ("y0 + y7 <= 1", "no column is named 'y7'.*y0 to y2", "y7"),
        ("y0 <= x3", "inputs x0 to x2", "x3"),
        ("y0 <= cash left", "backticks", "left"),
        ("y0 <= `cash", "not closed", "`"),
        ("x0 >= 0", "compares no target", ">="),
        ("0 <= y0 >= 1", "one way", ">="),
        ("2 y0 <= 1", "expected an operator", "y0"),
        ("y0 + y1", "== is missing", ""),
        ("(y0 <= 1", "closing bracket", "<="),
        ("y0 <= 1e999", "too large", "1e999"),
        ("(" * 99 + "y0", "too deeply", "("),
    ],
)
def test_a_mistake_in_the_text_is_pointed_at(text, cause, pointed):
    with pytest.raises(ValueError, match=cause) as caught:
        op.TermSum(5, constraints=text).init(3, 3)
    shown, marks = str(caught.value).splitlines()[-2:]
    assert shown[marks.index("^") : len(marks)] == pointed


@pytest.mark.parametrize(
    "program, cause",
    [
        (op.TermSum(5, constraints=Bounds(0, np.ones((4, 3)))), "differ from row to row"),
        (op.TermSum(5, constraints=op.InputConstraint([1, 1, 1], [1, 1], 0)), "on 2 inputs"),
        (op.Stack([op.TermSum(5, constraints="y0 <= x0"), op.Dense()], [2]), "only the last"),
    ],
)
def test_limits_that_do_not_fit_are_refused(program, cause):
    with pytest.raises(ValueError, match=cause):
        program.init(3, 3)


def test_known_outputs_that_do_not_fit_are_refused():
    params, X = problem(op.TermSum(5))
    for known, cause in (X[:2], "shape"), (X * np.inf, "infinity"), ([["a"] * 3] * 4, "numbers"):
        with pytest.raises(ValueError, match=cause):
            op.TermSum(5).solve(params, X, known=known)
    with pytest.raises(ValueError, match="QuadraticProgram cannot hold known"):
        op.QuadraticProgram(5).solve(params, X, known=X)


@BARRIERS
def test_the_pytorch_layer_follows_the_row(barrier):
    torch = pytest.importorskip("torch")
    from pyoptprog.torch import ProgramLayer

    program = op.TermSum(5, constraints=[*RULES, "y2 <= 50"], barrier=barrier)
    layer = ProgramLayer(program, 3, 3, tol=1e-12, random_state=0).double()
    x = torch.tensor(problem(program)[1], requires_grad=True)
    known = torch.tensor(np.where(np.eye(4, 3, 2), 4.0, np.nan), requires_grad=True)
    assert torch.autograd.gradcheck(lambda x, known: layer(x) + layer(x, known), (x, known))
    with pytest.warns(UserWarning, match="known value of y2"):
        layer(x, 100 * known).square().sum().backward()
    assert x.grad[1:].all() and not x.grad[0].any() and layer.A.grad.isfinite().all()


def test_a_compiled_layer_takes_known_outputs_and_notices_new_limits():
    torch = pytest.importorskip("torch")
    from pyoptprog.torch import ProgramLayer

    layer = ProgramLayer(op.TermSum(5, constraints=RULES[:1]), 3, 3, random_state=0)
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    x, known = torch.rand(4, 3), torch.tensor(np.where(np.eye(4, 3), 0.5, np.nan))
    assert torch.equal(compiled(x, known), layer(x, known))
    layer.program.set_params(constraints=[RULES[0], "y1 <= 0.5"])
    with pytest.raises(ValueError, match="number of constraints or steps has changed"):
        compiled(x, known)
    assert torch.equal(compiled(x, known), layer(x, known))


def test_the_jax_function_follows_the_row():
    jax = pytest.importorskip("jax")
    from pyoptprog.jax import solve

    program = op.TermSum(5, constraints=RULES)
    (params, X), known = problem(program), np.where(np.eye(4, 3, 2), 4.0, np.nan)
    expected = program.backward(params, X, program.solve(params, X, known=known), X, to_known=True)

    def loss(x, known):
        return (solve(program, params, x, known=known) * X).sum()

    found = jax.jit(jax.grad(loss, (0, 1)))(X, known)
    np.testing.assert_allclose(found, expected[1:], atol=5e-3)


@pytest.mark.parametrize("constraints", [None, RULES[:2]])
def test_repeated_calls_compile_nothing(constraints, monkeypatch):
    program = op.TermSum(5, constraints=constraints)
    params, X = problem(program)
    Y, known = program.solve(params, X).y, np.where(np.eye(4, 3, 2), 4.0, np.nan)
    own = op.ProgramRegressor(program, epochs=1).fit(X, Y)
    wrapped = op.ConstrainedRegressor(Ridge(), constraints, cv=2).fit(X, Y)
    calls = [
        partial(program.solve, params, X),
        partial(own.predict, X),
        partial(wrapped.predict, X),
    ]
    for _ in range(2):
        for call in calls:
            call()
            call(known=known)
        monkeypatch.setattr(CompiledConstraints, "__init__", lambda *_: pytest.fail("compiled"))
    assert b"compiled" not in pickle.dumps([program, own, wrapped])


@pytest.mark.parametrize("form", ["dense", "csr", "csc", "coo", "dia", "lil", "dok"])
def test_a_rule_that_is_changed_in_place_reaches_the_next_solve(form):
    A = np.eye(3) if form == "dense" else sparse.eye_array(3, format=form)
    rule = LinearConstraint(A, np.ones(3), np.ones(3))
    program = op.TermSum(5, constraints=[rule])
    params, X = problem(program)
    earlier = program.solve(params, X)
    if form in ("dense", "lil", "dok"):
        rule.A[0, 0] = 2
    else:
        rule.A.data.flat[0] = 2
    np.testing.assert_allclose(program.solve(params, X).y, [[0.5, 1, 1]] * len(X))
    assert pickle.loads(pickle.dumps(earlier)).regions.compiled.matrix[0, 0] == 1
    program.constraints.append("y0 >= 1")
    with pytest.raises(ValueError, match="infeasible"):
        program.solve(params, X)
