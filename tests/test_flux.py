"""Flux from Python. `julia/test/flux.jl` tests it from Julia."""

import numpy as np
import pytest
from formulas import problem
from scipy.optimize import Bounds
from sklearn.base import clone

import pyoptprog as op
from pyoptprog.testing import check_gradients, check_optimal

NETWORK = """
Chain(Parallel(+, Dense(n_inputs => 6), Dense(n_outputs => 6)), h -> tanh.(h), Dense(6 => 1))
"""
X = np.random.default_rng(0).normal(size=(60, 3))
LABELS = np.where(X[:, 0] * X[:, 1] > 0, "same", "mixed")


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


@pytest.mark.flux
def test_descent_solves_and_reverses_alike_with_both_engines():
    program = op.UnrolledDescent(6, 3)
    params, inputs = problem(program)
    results = []
    for engine in "native", "flux":
        solution = program.solve(params, inputs, engine=engine)
        grads, dX = program.backward(params, inputs, solution, np.cos(inputs))
        results.append([solution.y, dX, *grads.values()])
    for native, flux in zip(*results, strict=True):
        np.testing.assert_allclose(flux, native, atol=1e-12)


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
