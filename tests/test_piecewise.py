import numpy as np
import pytest
from formulas import problem, relative
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog, nnls
from sklearn.exceptions import ConvergenceWarning

import pyoptprog as op
from pyoptprog.testing import check_gradients

CORNERS = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]])
XOR = np.array([-1.0, 1, 1, -1])


def planes(*rows):
    table = np.array(rows, float)
    return {"A": table[:, :1], "B": table[:, 1:-1], "b": table[:, -1]}


@st.composite
def problems(draw):
    """Small whole numbers make ties, duplicate planes and dependent constraints common."""
    m, n = draw(st.integers(1, 14)), draw(st.integers(1, 5))
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    table = rng.normal(size=(m, n + 1))
    if draw(st.booleans()):
        table = np.round(table)[rng.integers(m, size=m)]
    return {"A": table[:, :n], "B": np.zeros((m, 1)), "b": table[:, n]}


def solved(program, params):
    solution = program.solve(params, [[0.0]])
    grads, _ = program.backward(params, [[0.0]], solution, np.ones_like(solution.y))
    assert solution.converged[0] and all(np.isfinite(g).all() for g in grads.values())
    return solution.y[0], solution.objective[0], params["A"] @ solution.y[0] + params["b"]


@settings(max_examples=150)
@given(problems())
def test_the_linear_program_matches_highs(params):
    m, n = params["A"].shape
    y, objective, heights = solved(op.LinearProgram(m), params)
    bounds = [(-1, 1)] * n + [(None, None)]
    highs = linprog(np.eye(n + 1)[n], np.c_[params["A"], -np.ones(m)], -params["b"], bounds=bounds)
    assert abs(y).max() <= 1
    assert [objective, heights.max()] == pytest.approx([highs.fun] * 2, abs=1e-9)


@settings(max_examples=150)
@given(problems(), st.sampled_from(["lagrangian", "penalty"]))
def test_the_quadratic_program_meets_the_optimality_conditions(params, gradient):
    y, objective, heights = solved(op.QuadraticProgram(len(params["b"]), gradient), params)
    assert objective == pytest.approx(heights.max() + y @ y / 2, abs=1e-12)
    # -y is a convex combination of the slopes of the highest planes.
    slopes = params["A"][heights > heights.max() - 1e-9]
    assert nnls(np.c_[slopes, np.ones(len(slopes))].T, np.r_[-y, 1])[1] < 1e-9


@pytest.mark.parametrize("std", [0.1, 1, 3])
@pytest.mark.parametrize("family", [op.LinearProgram, op.QuadraticProgram])
def test_gradients_match_central_differences(family, std):
    check_gradients(family(12), *problem(family(12), std))
    stack = op.Stack([family(12), op.TermSum(5)], [2])
    check_gradients(stack, *problem(stack, std))


def test_the_penalty_form_approximates_the_lagrangian_one():
    params, X = problem(op.QuadraticProgram(12))
    results = []
    for program in op.QuadraticProgram(12, "penalty"), op.QuadraticProgram(12):
        grads, dX = program.backward(params, X, program.solve(params, X), np.cos(X))
        results.append([dX, *grads.values()])
    assert 0 < max(map(relative, *results)) < 1e-5


@pytest.mark.parametrize("family", [op.LinearProgram, op.QuadraticProgram])
def test_the_three_planes_of_the_thesis_compute_xor(family):
    solution = family(3).solve(planes([-1, 4, 4, -2], [1, 0, 0, 0], [1, 8, 8, -8]), CORNERS)
    np.testing.assert_allclose(solution.y[:, 0], XOR, atol=1e-12)
    assert list(solution.status) == [op.Status.DEGENERATE] * 4


def test_a_dead_zone_has_no_gradient_and_is_diagnosed():
    program, params = op.LinearProgram(2), planes([1, 0, 0], [-1, 0, -4])
    solution = program.solve(params, [[1.0]])
    grads, _ = program.backward(params, [[1.0]], solution, 2 * (solution.y - 1))
    assert solution.y[0, 0] == -1 and not any(g.any() for g in grads.values())
    assert (
        program.diagnose(planes([1, 0, 0], [-1, -4, 0]), [[0], [0.1], [0.2], [1]]).dead_share
        == 0.25
    )


def test_an_inactive_plane_has_no_gradient_and_is_diagnosed():
    program, params = op.QuadraticProgram(2), planes([0.5, 0, 0], [2, 0, -1])
    solution = program.solve(params, [[1.0]])
    grads, _ = program.backward(params, [[1.0]], solution, 2 * (solution.y - 1))
    assert solution.y[0, 0] == pytest.approx(-0.5)
    np.testing.assert_allclose(np.c_[grads["A"], grads["b"]], [[3, 0], [0, 0]], atol=1e-12)
    diagnosis = program.diagnose(params, [[1.0]])
    assert (diagnosis.dead_share, list(diagnosis.inactive_planes)) == (0, [1])
    lines = op.plot_planes(program, params, [1.0]).get_lines()
    assert [line.get_linestyle() for line in lines[1:3]] == ["-", "--"]
    assert lines[-1].get_xydata().tolist() == [[-0.5, -0.125]]


@pytest.mark.parametrize("optimizer", ["adam", "line_search"])
def test_training_warns_of_dead_rows(optimizer):
    model = op.ProgramRegressor(op.LinearProgram(1), epochs=2, optimizer=optimizer)
    with pytest.warns(ConvergenceWarning, match=r"\d+% of the rows .* smooth program"):
        model.fit(CORNERS, [0, 1, 2, 3])


def test_a_linear_program_fits_targets_outside_its_box():
    X = np.random.default_rng(0).uniform(-1, 1, (300, 2))
    y = 500 + 100 * X @ [1, -2]
    assert op.ProgramRegressor(op.LinearProgram(8), random_state=0).fit(X, y).score(X, y) > 0.99


def test_the_line_search_never_raises_the_loss_and_learns_xor():
    program = op.TermSum(8, quadratic_rows=1)
    model = op.ProgramRegressor(program, optimizer="line_search", random_state=0).fit(CORNERS, XOR)
    losses = [epoch["loss"] for epoch in model.history_]
    assert (np.diff(losses) <= 0).all() and (model.params_["p"] > 0).all()
    np.testing.assert_allclose(model.predict(CORNERS), XOR, atol=0.1)
