"""The engine that predicts without Julia, against Julia, SciPy and the stored samples."""

import copy
import io
import json
import os
import pickle
import tracemalloc
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from formulas import energy, gradient, minimise, problem
from naming import steady_repr
from scipy import optimize, sparse
from scipy.optimize import Bounds, LinearConstraint
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import pyoptprog as op
from pyoptprog import runtime, storage
from pyoptprog.cli import main
from pyoptprog.constraints.audit import violations
from pyoptprog.data.encode.matrices import Factored
from pyoptprog.estimators.inputs import read_inputs

pytestmark = pytest.mark.usefixtures("julia")

FORMATS = Path(__file__).parent / "formats"
SIMPLEX = [Bounds(0, 1), LinearConstraint([1, 1, 1], 1, 1)]
SMOOTH = [
    op.TermSum(6),
    op.TermSum(6, "exp", 2),
    op.TermSum(6, "logistic", 2, hidden=2),
    op.TermSum(6, hidden=2, input_terms=3),
    op.LogSumExp(6, 3.0, hidden=1),
]
LIMITS = {
    "simplex": SIMPLEX,
    "inputs": op.InputConstraint([[1, 2, 0], [0, 1, -1]], [[1, 0, 0], [0, 2, 1]], [-1, 0], [1, 0]),
    "coefficients": ["x0 * y0 + x1 * y1 <= x2", "0 <= y2 <= x0 * x0"],
    "redundant": ["y0 + y1 == x0", "y2 == x1", "y0 + y1 + y2 == x0 + x1", "y0 >= 0"],
    "a point": ["y0 >= x0", "y1 >= x1", "y2 >= 0", "y0 + y1 + y2 <= x0 + x1"],
    "no interior": ["y0 + y1 <= x0", "y0 + y1 >= x0", "y2 >= y0"],
    "no limits": LinearConstraint(np.zeros((0, 3))),
    "thin": [Bounds(0, np.inf), LinearConstraint([1, 1, 1], 100 - 1e-5, 100 + 1e-5)],
    "sometimes empty": ["y0 >= 0", "y1 >= 0", "y0 + y1 <= x0"],
}


@pytest.fixture
def without_julia(monkeypatch):
    """Call a function, and fail if that reaches Julia."""

    def call(function, *arguments, **options):
        with monkeypatch.context() as patch:
            patch.setattr(runtime, "call", lambda name, *_: pytest.fail(f"{name} was called"))
            return function(*arguments, **options)

    return call


def both(program, params, X, **options):
    return [program.solve(params, X, engine=name, **options) for name in ("numpy", "native")]


def assert_agree(ours, julias):
    np.testing.assert_array_equal(ours.status, julias.status)
    np.testing.assert_array_equal(np.isnan(ours.y), np.isnan(julias.y))
    for name in "y", "objective", "error_bound", "multipliers", "iterations":
        found, expected = getattr(ours, name), getattr(julias, name)
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype), name
    distance = np.linalg.norm(ours.y - julias.y, axis=1)
    assert (distance <= ours.error_bound + julias.error_bound)[ours.converged].all()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("program", SMOOTH, ids=steady_repr)
def test_smooth_programs_agree_with_julia(program, dtype):
    for seed in range(5):
        params, X = problem(program, seed=seed, rows=20)
        X = sparse.csr_array(X * (X > 0), dtype=dtype) if seed % 2 else X.astype(dtype)
        ours, julias = both(program, params, X)
        assert ours.converged.all()
        assert_agree(ours, julias)
        np.testing.assert_allclose(ours.objective, julias.objective, rtol=1e-5, atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*infeasible")
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("barrier", [0.01, 0])
@pytest.mark.parametrize("name", LIMITS)
def test_constrained_programs_agree_with_julia_and_meet_their_limits(name, barrier, dtype):
    for seed, family in enumerate([SMOOTH[0], SMOOTH[2], SMOOTH[4]]):
        program = clone(family).set_params(constraints=LIMITS[name], barrier=barrier)
        params, X = problem(program, seed=seed, rows=20)
        ours, julias = both(program, params, X.astype(dtype))
        assert_agree(ours, julias)
        assert (ours.converged == ((X[:, 0] > 0) | (name != "sometimes empty"))).all()
        y = ours.y.astype(float)
        excess = violations(ours.regions, y)[0][ours.converged]
        if name in ("coefficients", "sometimes empty"):
            assert (excess <= 0).all()
        assert (excess <= 8 * np.finfo(dtype).eps * (1 + np.nanmax(abs(y)))).all()
        # Elsewhere more limits can meet in a point than it needs, and multipliers are not unique.
        if dtype == np.float64 and name in ("inputs", "coefficients", "sometimes empty"):
            np.testing.assert_allclose(ours.multipliers, julias.multipliers, rtol=1e-5, atol=1e-6)
            np.testing.assert_allclose(ours.objective, julias.objective, atol=1e-6)


@pytest.mark.parametrize(
    "program",
    [
        *map(op.Dense, ["relu", "tanh", "identity"]),
        op.UnrolledDescent(5, 4, 0.3),
        op.Stack([op.TermSum(4)], []),
        op.Stack([op.Dense("tanh"), op.UnrolledDescent(4, 3)], [5]),
        op.Stack([op.Dense(), op.LogSumExp(4, constraints=SIMPLEX), op.Dense()], [5, 3]),
        op.Stack(
            [op.Stack([op.Dense(), SMOOTH[2]], [2]), op.TermSum(4, constraints="y0<=x1")], [4]
        ),
    ],
    ids=steady_repr,
)
def test_steps_and_stacks_agree_with_julia(program):
    params, X = problem(program)
    for y0 in None, np.ones(3), program.solve(params, X, engine="numpy"), program.solve(params, X):
        ours, julias = both(program, params, X, tol=1e-11, y0=y0)
        assert_agree(ours, julias)
        np.testing.assert_allclose(ours.y, julias.y, atol=1e-9)
        np.testing.assert_allclose(ours.objective, julias.objective, atol=1e-9)
        np.testing.assert_array_equal(np.isinf(ours.error_bound), np.isinf(julias.error_bound))


@pytest.mark.parametrize("program", [SMOOTH[0], SMOOTH[1], op.LogSumExp(6, 3.0)], ids=steady_repr)
def test_scipy_finds_the_same_minimisers(program):
    params, X = problem(program)
    limited = clone(program).set_params(constraints=SIMPLEX, barrier=0)
    free, exact = (each.solve(params, X, engine="numpy") for each in (program, limited))
    for row, x in enumerate(X):
        f = partial(energy, program, params, x)
        assert np.linalg.norm(free.y[row] - minimise(f, 3)) <= free.error_bound[row]
        found = optimize.minimize(
            f, np.ones(3) / 3, jac=partial(gradient, f), bounds=[(0, 1)] * 3,
            constraints=SIMPLEX[1], tol=1e-13,
        )  # fmt: skip
        np.testing.assert_allclose(exact.y[row], found.x, atol=1e-6)
        assert ((exact.y[row] == 0) == (found.x < 1e-7)).all()


@pytest.mark.parametrize("barrier", [0.01, 0])
def test_known_outputs_and_conflicts_are_julias(barrier):
    program = op.TermSum(5, constraints=["y0 + y1 <= 1 / x0", "y1 >= 0"], barrier=barrier)
    params, X = problem(program)
    X[:, 0], known = 1, np.full((4, 3), np.nan)
    known[0, 0], known[1, 0], known[3, 2] = 0.25, 2, -3
    with pytest.warns(UserWarning, match="the known value of y0") as caught:
        ours, julias = both(program, params, X, known=known)
    assert len(caught) == 2 and str(caught[0].message) == str(caught[1].message)
    assert_agree(ours, julias)
    assert ours.y[0, 0] == 0.25 and ours.y[3, 2] == -3 and ours.status[1] == op.Status.INFEASIBLE
    np.testing.assert_allclose(ours.multipliers, julias.multipliers, atol=1e-6)


def test_crossed_limits_are_infeasible_beside_any_other():
    program = op.TermSum(3, constraints=["y0 + y1 == x0", "0 <= y0 <= x1"])
    with pytest.warns(UserWarning, match="cannot all hold: 0 <= y0 <= x1$"):
        solution = program.solve(program.init(2, 2, 0), [[1, -1], [1e30, -1]], engine="numpy")
    assert np.isnan(solution.y).all() and (solution.status == op.Status.INFEASIBLE).all()


@pytest.mark.parametrize("constraints", [None, "y0 >= x1 / x2"])
def test_a_row_that_fails_changes_no_other(constraints):
    program = op.TermSum(6, "exp", constraints=constraints)
    params, X = problem(program)
    alone = program.solve(params, X, engine="numpy")
    with pytest.warns() as caught:
        mixed = program.solve(params, np.r_[[[1e300, 1, 1], [1, 0, 0]], X], engine="numpy")
    assert mixed.status[0] == op.Status.NON_FINITE and mixed.error_bound[0] == np.inf
    assert any("divides by zero" in str(each.message) for each in caught) == bool(constraints)
    assert RuntimeWarning not in [each.category for each in caught]
    np.testing.assert_allclose(mixed.y[2:], alone.y, atol=1e-13)
    with pytest.warns(ConvergenceWarning):
        early = program.solve(params, X, engine="numpy", max_iter=1)
    assert (early.status == op.Status.MAX_ITER).all() and (early.iterations == 1).all()
    assert (np.linalg.norm(early.y - alone.y, axis=1) <= early.error_bound).all()
    again = program.solve(params, X, engine="numpy", y0=alone)
    assert again.iterations.sum() < alone.iterations.sum()


@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(6000, 100_000, 2), (3, 5, 5000)])
def test_many_rows_inputs_or_outputs_take_little_memory(rows, inputs, outputs):
    program = op.TermSum(20)
    params = program.init(inputs, outputs, 0)
    X = sparse.eye_array(rows, inputs, format="csr")
    tracemalloc.start()
    ours = program.solve(params, X, engine="numpy")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6
    assert_agree(ours, program.solve(params, X))


@pytest.mark.parametrize(
    ("name", "table"),
    [
        *((f"{name}-1", None) for name in ("constrained", "checkpoint")),
        *((f"split-{version}", "split") for version in (1, 2)),
        ("run-1/model", "table"),
        ("table-model-2", "fees"),
        *((name, "birds") for name in ("birds-checkpoint-2", "birds-checkpoint-3", "labels-3")),
    ],
)
def test_stored_models_agree_with_julia(name, table, without_julia):
    X = np.array(json.loads((FORMATS / "expected-1.json").read_text())["X"])
    X = pd.read_csv(FORMATS / f"{table}.csv") if table else X
    X = X[["total", "share"]] if table == "split" else X
    model = without_julia(op.load, FORMATS / f"{name}.npz", engine="numpy")
    julias = op.load(FORMATS / f"{name}.npz")
    assert_agree(without_julia(model.solve, X), julias.solve(X))
    method = "predict_proba" if hasattr(model, "classes_") else "predict"
    found = without_julia(getattr(model, method), X)
    np.testing.assert_allclose(found, getattr(julias, method)(X), atol=1e-3)


@pytest.fixture(scope="module")
def plant(tmp_path_factory, julia):
    """A folder that has a model with limits on a raw table, and the table."""
    folder, rng = tmp_path_factory.mktemp("plant"), np.random.default_rng(0)
    table = pd.DataFrame({"feed": rng.uniform(20, 120, 150), "mode": rng.choice([*"ab"], 150)})
    table["top"] = table.feed * rng.uniform(0.2, 0.4, 150)
    table["side"] = table.feed * rng.uniform(0.1, 0.2, 150)
    table["bottom"] = table.feed - table.top - table.side
    table.to_csv(folder / "plant.csv", index=False)
    rules = ["top + side + bottom == feed", "0 <= top <= 0.5 * feed"]
    program = op.TermSum(6, constraints=rules)
    model = op.ProgramRegressor(program, encode=True, epochs=2, random_state=0)
    model.fit(table.iloc[:, :2], table.iloc[:, 2:]).save(folder / "model.npz")
    return folder, table


def test_a_table_model_holds_known_outputs_and_scores(plant, without_julia):
    folder, table = plant
    model, julias = (op.load(folder / "model.npz", engine=name) for name in ("numpy", "julia"))
    X, Y = table.iloc[:, :2], table.iloc[:, 2:]
    free, held = (
        [without_julia(model.solve, X, known=known), julias.solve(X, known=known)]
        for known in (None, Y[["top"]])
    )
    assert_agree(*free)
    # The bounds describe the projection, which can stretch the distance between its two starts.
    stretched = np.linalg.cond(model.covariance_) ** 0.5 * (
        free[0].error_bound + free[1].error_bound
    )
    assert_agree(replace(held[0], error_bound=held[0].error_bound + stretched), held[1])
    np.testing.assert_array_equal(held[0].y[:, 0], Y["top"])
    assert without_julia(model.score, X, Y) == pytest.approx(julias.score(X, Y))
    far = without_julia(model.predict, X.assign(feed=X.feed * 1000))
    np.testing.assert_allclose(far.sum(axis=1), X.feed * 1000, rtol=1e-14)
    assert ((far[:, 0] >= 0) & (far[:, 0] <= 0.5 * (X.feed * 1000))).all()


def test_a_table_in_factors_predicts_alike(plant, without_julia):
    model, X = op.load(plant[0] / "model.npz", engine="numpy"), plant[1].iloc[:, :2]
    expected = model.predict(X)
    encoded = read_inputs(model, X)
    basis = sparse.csr_array(np.random.default_rng(0).normal(size=(encoded.shape[1],) * 2))
    entries = sparse.csr_array(encoded.X @ np.linalg.inv(basis.toarray()))
    factored = replace(encoded, X=Factored(entries, basis, True))
    np.testing.assert_allclose(without_julia(model.predict, factored), expected, rtol=1e-5)


def test_the_command_line_takes_the_engine(plant, capfd, without_julia):
    paths = [str(plant[0]), str(plant[0] / "plant.csv")]
    assert without_julia(main, ["predict", *paths, "--engine", "numpy"]) == 0
    found = pd.read_csv(io.StringIO(capfd.readouterr().out))
    assert main(["predict", *paths]) == 0
    pd.testing.assert_frame_equal(found, pd.read_csv(io.StringIO(capfd.readouterr().out)))
    assert without_julia(main, ["evaluate", *paths, "--engine", "numpy"]) == 0
    found = capfd.readouterr().out
    assert main(["evaluate", *paths]) == 0
    assert found.splitlines()[:3] == capfd.readouterr().out.splitlines()[:3]
    assert main(["evaluate", *paths, "--engine", "jax"]) == 2
    assert "engine must be 'julia' or 'numpy', not 'jax'" in capfd.readouterr().err


def test_copies_stay_on_numpy_and_files_do_not(plant, tmp_path, without_julia):
    folder, table = plant
    model, X, Y = (
        op.load(folder / "model.npz", engine="numpy"),
        table.iloc[:, :2],
        table.iloc[:, 2:],
    )
    for other in pickle.loads(pickle.dumps(model)), copy.deepcopy(model):
        np.testing.assert_array_equal(without_julia(other.predict, X), model.predict(X))
    model.save(tmp_path / "again.npz")
    assert (tmp_path / "again.npz").read_bytes() == (folder / "model.npz").read_bytes()
    for call in partial(model.fit, X, Y), partial(model.partial_fit, X, Y):
        with pytest.raises(ValueError, match="training needs Julia"):
            without_julia(call)
    with pytest.raises(ValueError, match="sensitivity needs Julia"):
        without_julia(model.sensitivity, X)
    assert clone(model).fit(X, Y).sensitivity(X).shape == (150, 3, 2)


def test_a_solution_on_numpy_has_no_gradient():
    params, X = problem(program := op.TermSum(3))
    solution = program.solve(params, X, engine="numpy")
    with pytest.raises(ValueError, match="no derivatives"):
        program.backward(params, X, solution, solution.y)


class OwnEnergy(op.TermSum):
    julia_file = Path("own.jl")


@pytest.mark.parametrize(
    ("name", "program"),
    [
        ("LinearProgram", {"kind": "LinearProgram", "terms": 3}),
        ("QuadraticProgram", {"kind": "QuadraticProgram", "terms": 3}),
        ("CoordinateCycling", {"kind": "CoordinateCycling", "terms": 3}),
        ("FluxProgram", {"kind": "FluxProgram", "model": "(inputs, outputs) -> nothing"}),
        ("OwnEnergy", {"kind": "OwnEnergy", "terms": 3}),
    ],
)
def test_other_programs_are_refused_by_name(name, program, tmp_path, without_julia):
    header, arrays = storage.read(FORMATS / "stack-1.npz")
    header["program"] = {"kind": "Stack", "programs": [{"kind": "Dense"}, program], "widths": [2]}
    storage.write(tmp_path / "model.npz", header["kind"], header, arrays)
    with pytest.raises(ValueError, match=f"^only Julia solves {name}:"):
        without_julia(op.load, tmp_path / "model.npz", engine="numpy")


def test_other_models_and_huge_regions_are_refused(without_julia):
    for name, kind in ("policy", "PolicyClassifier"), ("theory", "Theory"):
        with pytest.raises(ValueError, match=f"^only Julia runs a {kind}:"):
            without_julia(op.load, FORMATS / f"{name}-1.npz", engine="numpy")
    program = op.TermSum(2, constraints=Bounds(0, 1))
    with pytest.raises(ValueError, match="3,000 constraints on 3,000 variables needs Julia"):
        program.solve(program.init(1, 3000), [[0]], engine="numpy")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("julia_started", [False, True])
def test_a_forked_process_predicts(plant, fresh_python, tmp_path, julia_started):
    (cache := tmp_path / "cache").mkdir()
    code = f"""
        import multiprocessing, sys
        import pandas as pd
        import pyoptprog as op
        from pyoptprog import runtime

        if {julia_started}:
            runtime.start()
        model = op.load({str(plant[0] / "model.npz")!r}, engine="numpy")
        X = pd.read_csv({str(plant[0] / "plant.csv")!r})
        first = model.predict(X)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print((pool.apply(model.predict, [X]) == first).all(), "juliacall" in sys.modules)
    """
    variables = {} if julia_started else {"PYOPTPROG_CACHE": cache}
    assert fresh_python(code, **variables) == f"True {julia_started}"
    assert not list(cache.iterdir())
