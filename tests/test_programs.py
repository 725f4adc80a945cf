"""Solutions against SciPy and plain formulas, and gradients against central differences."""

import itertools
from functools import partial

import formulas
import numpy as np
import pytest
from formulas import problem, relative

import pyoptprog as op
from pyoptprog.testing import check_gradients

SMOOTH = [
    op.TermSum(7),
    op.TermSum(7, "exp"),
    op.TermSum(7, "logistic"),
    op.TermSum(19, quadratic_rows=2),
    op.TermSum(7, "logistic", quadratic_rows=3, hidden=2),
    op.TermSum(7, quadratic_rows=2, solver="cg"),
    op.LogSumExp(7),
    op.LogSumExp(19, sharpness=2.5, hidden=1),
    op.LogSumExp(7, solver="cg"),
]
STRUCTURED = op.TermSum(7, quadratic_rows=2, hidden=2, input_terms=4)
UNROLLED = [
    op.UnrolledDescent(5, 4, 0.3),
    op.CoordinateCycling(5, 3),
    op.CoordinateCycling(5, 2, blocks=[[2, 0], [1]]),
]
MIXED = op.Stack([op.Dense("tanh"), UNROLLED[0], SMOOTH[3], UNROLLED[1], SMOOTH[7]], [4, 2, 5, 2])
SPREADS = [0.1, 1, 3]


@pytest.mark.parametrize("std", SPREADS)
@pytest.mark.parametrize("program", SMOOTH, ids=repr)
def test_solutions_match_scipy(program, std):
    params, X = problem(program, std, rows=2)
    solution = program.solve(params, X)
    assert solution.converged.all() and (solution.error_bound <= 1e-8).all()
    for x, y, objective in zip(X, solution.y, solution.objective, strict=True):
        energy = partial(formulas.energy, program, params, x)
        expected = formulas.minimise(energy, 3 + program.hidden)
        np.testing.assert_allclose(y, expected[:3], atol=1e-8, rtol=0)
        assert objective == pytest.approx(energy(expected), rel=1e-12)


@pytest.mark.parametrize("std", SPREADS)
@pytest.mark.parametrize("program", [*SMOOTH, STRUCTURED, *UNROLLED, MIXED], ids=repr)
def test_gradients_match_central_differences(program, std):
    check_gradients(program, *problem(program, std))


def test_every_entry_of_a_gradient_matches_central_differences():
    program = SMOOTH[4]
    params, X = problem(program)
    dY = np.random.default_rng(1).normal(size=(4, 3))
    grads, dX = program.backward(params, X, program.solve(params, X, tol=1e-12), dY)
    for array, gradient in [(X, dX), *((params[name], grads[name]) for name in params)]:
        expected = np.zeros_like(array)
        for index, sign in itertools.product(np.ndindex(array.shape), (1, -1)):
            array[index] += sign * 1e-5
            expected[index] += sign * np.vdot(dY, program.solve(params, X, tol=1e-12).y) / 2e-5
            array[index] -= sign * 1e-5
        assert relative(gradient, expected) < 1e-6


@pytest.mark.parametrize("program", SMOOTH, ids=repr)
def test_the_error_bound_is_the_gradients_norm_and_holds(program):
    params, X = problem(program)
    exact, rough = program.solve(params, X, tol=1e-11), program.solve(params, X, tol=0.3)
    assert (np.linalg.norm(rough.y - exact.y, axis=1) <= rough.error_bound + 1e-10).all()
    if not program.hidden:
        slope = formulas.gradient(partial(formulas.energy, program, params, X[0]), rough.y[0])
        assert rough.error_bound[0] == pytest.approx(np.linalg.norm(slope))


def test_descent_takes_the_steps_of_the_formula():
    program = UNROLLED[0]
    params, X = problem(program)
    y = np.zeros(3)
    for _ in range(program.steps):
        y = y - 0.3 * formulas.gradient(partial(formulas.energy, program, params, X[0]), y)
    solution = program.solve(params, X)
    np.testing.assert_allclose(solution.y[0], y, rtol=1e-12)
    assert solution.status[0] == op.Status.COMPLETED and solution.error_bound[0] == np.inf


@pytest.mark.parametrize("program", UNROLLED[1:], ids=repr)
def test_cycling_minimises_each_block_in_turn(program):
    params, X = problem(program)
    y = np.zeros(3)

    def along(block, values):
        point = y.astype(values.dtype)
        point[block] = values
        return formulas.energy(program, params, X[0], point)

    for block in formulas.blocks(program, 3) * program.cycles:
        y[block] = formulas.minimise(partial(along, block), len(block))
    solution = program.solve(params, X)
    np.testing.assert_allclose(solution.y[0], y, atol=1e-8)
    assert solution.objective[0] == pytest.approx(formulas.energy(program, params, X[0], y))


def test_a_stack_is_its_layers_in_turn():
    program = op.Stack([op.Dense("relu"), SMOOTH[0]], [4])
    params, X = problem(program)
    between = np.maximum(X @ params["0.B"].T + params["0.b"], 0)
    expected = SMOOTH[0].solve({name: params[f"1.{name}"] for name in "ABb"}, between)
    np.testing.assert_allclose(program.solve(params, X).y, expected.y, atol=1e-8)


def test_structured_zeros_are_ignored_and_get_no_gradient():
    params, X = problem(STRUCTURED)
    solution = STRUCTURED.solve(params, X)
    grads, _ = STRUCTURED.backward(params, X, solution, np.ones((4, 3)))
    assert not grads["A"][3:, :3].any() and not grads["B"][:3].any() and grads["B"][3:].all()
    params["A"][3:, :3] = params["B"][:3] = 0
    plain = op.TermSum(7, quadratic_rows=2, hidden=2)
    np.testing.assert_allclose(solution.y, plain.solve(params, X).y, atol=1e-8)
    model = op.ProgramRegressor(STRUCTURED, epochs=3).fit(X, solution.y)
    assert not model.params_["A"][3:, :3].any() and not model.params_["B"][:3].any()


@pytest.mark.parametrize("family", [op.TermSum, op.LogSumExp])
def test_conjugate_gradients_agree_with_cholesky(family):
    params, X = problem(family(40), 0.3, outputs=150)
    results = []
    for program in family(40, solver="cg"), family(40, solver="cholesky"):
        solution = program.solve(params, X, tol=1e-11)
        grads, dX = program.backward(params, X, solution, np.cos(solution.y))
        results.append([solution.y, dX, *grads.values()])
    assert max(map(relative, *results)) < 1e-8


@pytest.mark.parametrize("activation", ["q", "exp", "logistic"])
@pytest.mark.parametrize("bits, size", [(1, 1), (4, 100), (8, 1), (3, 0)])
def test_tabulate_reproduces_a_table(activation, bits, size):
    values = size * np.random.default_rng(bits).normal(size=(2**bits, 3))
    values[1] = 0
    program, params = op.tabulate(values, 1e-6, activation)
    solution = program.solve(params, list(itertools.product([0, 1], repeat=bits)), tol=5e-7)
    assert np.linalg.norm(solution.y - values, axis=1).max() <= 1e-6


@pytest.mark.parametrize(
    "values, cause", [(np.ones(6), "2..p rows"), ([1, np.nan], "NaN"), (np.ones(2**17), "limit")]
)
def test_tabulate_refuses(values, cause):
    with pytest.raises(ValueError, match=cause):
        op.tabulate(values)
