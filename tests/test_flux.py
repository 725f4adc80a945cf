"""Flux from Python. `julia/test/flux.jl` tests it from Julia."""

from functools import partial

import numpy as np
import pytest
from formulas import energy, gradient, problem
from scipy import sparse
from scipy.optimize import Bounds
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import pyoptprog as op
from pyoptprog.testing import check_gradients, check_optimal

NETWORK = """
Chain(Parallel(+, Dense(n_inputs => 6), Dense(n_outputs => 6)), h -> tanh.(h), Dense(6 => 1))
"""
X = np.random.default_rng(0).normal(size=(60, 3))
LABELS = np.where(X[:, 0] * X[:, 1] > 0, "same", "mixed")
SMOOTH = [
    *(op.TermSum(6, name, rows) for name in ("q", "exp", "logistic") for rows in (0, 2)),
    op.LogSumExp(6, sharpness=2.0),
]


def test_asking_for_an_absent_flux_gives_one_message(julia):
    if julia.flux_available():
        pytest.skip("Flux is installed")
    for model in op.ProgramClassifier(engine="flux"), op.ProgramClassifier(op.FluxProgram(NETWORK)):
        with pytest.raises(julia.SetupError, match="Flux is not installed"):
            model.fit(X, LABELS)


def test_a_flux_program_has_no_native_engine():
    with pytest.raises(ValueError, match="no native kernels"):
        op.ProgramClassifier(op.FluxProgram(NETWORK), engine="native").fit(X, LABELS)


@pytest.mark.flux
@pytest.mark.parametrize(
    "program",
    [
        op.TermSum(6, quadratic_rows=2),
        op.TermSum(8, "logistic", hidden=2, input_terms=4),
        op.LogSumExp(6),
        op.UnrolledDescent(6, 3),
        op.Stack([op.TermSum(5, constraints=[Bounds(-1, 1)]), op.QuadraticProgram(6)], [2]),
    ],
    ids=repr,
)
def test_both_engines_take_the_same_steps(program):
    native = op.ProgramClassifier(program, epochs=3, tol=1e-11, random_state=0).fit(X, LABELS)
    flux = clone(native).set_params(engine="flux").fit(X, LABELS)
    assert (native.engine_, flux.engine_) == ("native", "flux")
    for name, array in native.params_.items():
        np.testing.assert_allclose(flux.params_[name], array, atol=1e-4)


@pytest.mark.flux
def test_both_engines_follow_each_rows_limits():
    rules = ["y0 + y1 + y2 == x0", "y0 <= x1 * x1"]
    Y = np.c_[-abs(X[:, 1]), X[:, 0], abs(X[:, 1])]
    Y[::5, 1] = np.nan
    program = op.TermSum(6, constraints=rules)
    native = op.ProgramRegressor(program, epochs=3, tol=1e-11, random_state=0).fit(X, Y)
    flux = clone(native).set_params(engine="flux").fit(X, Y)
    np.testing.assert_allclose(flux.predict(X), native.predict(X), atol=1e-3)


def results(program, params, inputs, engine, **options):
    solution = program.solve(params, inputs, tol=1e-12, engine=engine, **options)
    grads, dX = program.backward(params, inputs, solution, np.cos(np.arange(3) + solution.y))
    return {"y": solution.y, "f": solution.objective, "dX": dX, **grads}


def assert_engines_agree(program, params, inputs, **options):
    native = results(program, params, inputs, "native", **options)
    flux = results(program, params, inputs, "flux", **options)
    for name, array in native.items():
        np.testing.assert_allclose(flux[name], array, rtol=1e-9, atol=1e-9, err_msg=name)


@pytest.mark.flux
@pytest.mark.parametrize("hidden", [0, 2])
@pytest.mark.parametrize("program", SMOOTH, ids=repr)
def test_both_engines_give_the_same_solutions_and_gradients(program, hidden):
    program = clone(program).set_params(hidden=hidden)
    for seed in range(3):
        assert_engines_agree(program, *problem(program, seed=seed, rows=40))


@pytest.mark.flux
@pytest.mark.parametrize(
    "program",
    [
        op.UnrolledDescent(6, 1),
        op.UnrolledDescent(6, 3),
        op.TermSum(8, quadratic_rows=2, hidden=2, input_terms=3),
        op.TermSum(8, hidden=12),
        op.TermSum(8, hidden=120),
        op.LogSumExp(6, solver="cg"),
        op.Stack([op.LogSumExp(5, hidden=1), op.Dense(), op.TermSum(6)], [2, 3]),
    ],
    ids=repr,
)
def test_the_engines_agree_on_every_other_form(program):
    assert_engines_agree(program, *problem(program, 0.5, rows=300))


@pytest.mark.flux
@pytest.mark.parametrize("program", SMOOTH, ids=repr)
def test_the_engines_agree_where_every_term_is_at_zero(program):
    params, inputs = problem(program)
    params["A"][3:] = -params["A"][:3]
    for name in params.keys() & {"b", "d"}:
        params[name][:] = 0
    params.get("p", np.ones(1))[:] = 1
    assert_engines_agree(program, params, 0 * inputs)


@pytest.mark.flux
def test_the_engines_agree_on_sparse_inputs_and_from_any_start():
    program = op.TermSum(6, "exp", hidden=2)
    params, inputs = problem(program)
    assert_engines_agree(program, params, sparse.csr_array(np.maximum(inputs, 0)))
    assert_engines_agree(program, params, inputs, y0=[0.1, 0.2, 0.3])
    assert_engines_agree(program, params, inputs, y0=[1e4, -1e4, 1e4])
    solution = program.solve(params, inputs)
    assert not program.solve(params, inputs, y0=solution, engine="flux").iterations.any()


@pytest.mark.flux
def test_flux_takes_the_steps_of_algorithm_1_and_bounds_its_error():
    program = op.TermSum(6, quadratic_rows=2)
    params, inputs = problem(program, 0.3)
    with pytest.warns(ConvergenceWarning):
        first = program.solve(params, inputs, tol=0, max_iter=1, engine="flux")
    for x, y in zip(inputs, first.y, strict=True):
        slope = partial(gradient, partial(energy, program, params, x))
        hessian = np.array([(slope(h) - slope(-h)) / 2e-5 for h in 1e-5 * np.eye(3)])
        np.testing.assert_allclose(y, -np.linalg.solve(hessian, slope(np.zeros(3))), atol=1e-7)
    distances = np.linalg.norm(first.y - program.solve(params, inputs, tol=1e-12).y, axis=1)
    assert (first.status == op.Status.MAX_ITER).all() and (distances <= first.error_bound).all()


@pytest.mark.flux
def test_a_sample_that_overflows_in_flux_spoils_no_other():
    program = op.TermSum(6, "exp")
    params, inputs = problem(program)
    spoilt = np.r_[inputs, 1e4 * params["B"][:1]]
    with pytest.warns(ConvergenceWarning):
        solution = program.solve(params, spoilt, engine="flux")
        grads, dX = program.backward(params, spoilt, solution, np.ones((5, 3)))
    assert solution.converged.tolist() == [True] * 4 + [False] and not dX[4].any()
    expected, _ = program.backward(params, inputs, program.solve(params, inputs), np.ones((4, 3)))
    for name, array in expected.items():
        np.testing.assert_allclose(grads[name], array, atol=1e-6)


@pytest.mark.flux
@pytest.mark.parametrize("solver", ["descent", "newton"])
def test_a_flux_program_has_true_gradients_alone_and_stacked(solver):
    program = op.FluxProgram(NETWORK, solver, steps=3, ridge=1.0)
    check_gradients(program, *problem(program, 0.5))
    stack = op.Stack([op.TermSum(4), program], [2])
    check_gradients(stack, *problem(stack, 0.5))
    if solver == "newton":
        check_optimal(program, *problem(program, 0.5))
        assert np.isinf(program.solve(*problem(program, 0.5)).error_bound).all()


@pytest.mark.flux
def test_a_flux_program_learns_and_loads_only_on_request(tmp_path):
    program = op.FluxProgram(NETWORK, steps=3)
    model = op.ProgramClassifier(program, epochs=100, learning_rate=0.05, random_state=0)
    assert model.fit(X, LABELS).score(X, LABELS) > 0.9 and model.engine_ == "flux"
    assert model.params_["model.layers.1.layers.1.weight"].shape == (6, 3)
    model.save(tmp_path / "model.npz")
    with pytest.raises(ValueError, match="allow_code=True"):
        op.load(tmp_path / "model.npz")
    loaded = op.load(tmp_path / "model.npz", allow_code=True)
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


@pytest.mark.flux
@pytest.mark.parametrize("source", ["Chain(", "NoSuchLayer()", "Dense(n_inputs => 1)"])
def test_bad_source_is_a_value_error(source):
    with pytest.raises(ValueError, match="Flux model"):
        op.FluxProgram(source).init(3, 2)
