"""Constraints of degree two, wherever constraints work. `test_soaks.py` holds them to Clarabel."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import NonlinearConstraint, minimize
from sklearn.linear_model import LinearRegression

import pyoptprog as op
from pyoptprog.cli import main
from pyoptprog.constraints.audit import describe_conflict, violations
from pyoptprog.constraints.columns import Columns
from pyoptprog.constraints.compiled import CompiledConstraints
from pyoptprog.testing import check_feasible, check_gradients, check_optimal

both_engines = pytest.mark.parametrize("engine", ["native", "numpy"])
with_and_without_barrier = pytest.mark.parametrize("barrier", [0.01, 0])
pytestmark = pytest.mark.usefixtures("julia")

FLASH = ["vapour * purity == 0.3 * feed", "vapour + liquid == feed", "0 <= purity <= 1"]


def flash(rows=120):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"feed": rng.uniform(50, 150, rows), "heat": rng.uniform(0, 1, rows)})
    vapour = X.feed * (0.4 + 0.3 * X.heat)
    Y = pd.DataFrame({"vapour": vapour, "liquid": X.feed - vapour, "purity": 0.3 * X.feed / vapour})
    return X, Y


def assert_balanced(X, predicted):
    vapour, liquid, purity = np.moveaxis(predicted, -1, 0)
    feed = X["feed"].to_numpy().reshape(-1, *[1] * (predicted.ndim - 2))
    assert abs(vapour * purity / (0.3 * feed) - 1).max() < 1e-13
    assert abs((vapour + liquid) / feed - 1).max() < 1e-13 and purity.max() <= 1


def case(rules, outputs, X, barrier=0.01, steepness=1):
    program = op.TermSum(8, constraints=rules, barrier=barrier)
    params = program.init(X.shape[1], outputs, 0)
    params["B"] *= steepness
    return program, params, X


def uniform(low, high, columns, rows=6):
    return np.random.default_rng(1).uniform(low, high, (rows, columns))


linear_forms = st.lists(st.sampled_from(["y0", "y1", "x0", "2", "x1 * y2"]), min_size=1, max_size=3)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(linear_forms, linear_forms, linear_forms)
def test_products_multiply_out_as_python_evaluates_them(first, second, third):
    left = f"({' - '.join(first)}) * ({' + '.join(second)}) / x0 - ({' + '.join(third)})**2 + y0"
    compiled = CompiledConstraints([f"{left} <= x1"], Columns("y", 3), Columns("x", 2))
    X, y = uniform(1, 2, 2), uniform(-2, 2, 3)
    names = {f"x{j}": X[:, j] for j in range(2)} | {f"y{j}": y[:, j] for j in range(3)}
    excess, _ = violations(compiled.bind(X), y)
    assert excess[:, 0] == pytest.approx(eval(left, names) - X[:, 1], abs=1e-12)


@both_engines
def test_the_nearest_point_of_a_circle_is_along_the_radius(engine):
    # Errors of equal size and no correlation make the distance Euclidean.
    errors = np.array([[1.0, 0], [-1, 0], [0, 1], [0, -1]])
    X = pd.DataFrame({"radius": [0.5, 2, 30]})
    options = {"engine": "julia" if engine == "native" else engine}
    reconciler = op.Reconciler("y0**2 + y1**2 == radius**2", **options).fit(0 * errors, errors)
    forecasts = uniform(-2, 2, 2, rows=3)
    expected = forecasts / np.linalg.norm(forecasts, axis=1, keepdims=True) * X.to_numpy()
    assert reconciler.predict(forecasts, X=X) == pytest.approx(expected, abs=1e-8)


@both_engines
def test_a_symmetric_start_does_not_end_on_a_maximum(engine):
    errors = np.array([[1.0, 0], [-1, 0], [0, 1], [0, -1]])
    options = {"engine": "julia" if engine == "native" else engine}
    reconciler = op.Reconciler("y0 * y1 == 1", **options).fit(0 * errors, errors)
    # From (5, 5), the point (1, 1) is stationary, and the nearest ones have y0 + y1 = 5.
    assert reconciler.predict([[5.0, 5.0]]).sum() == pytest.approx(5)


@both_engines
def test_a_local_minimiser_is_scipys_and_claims_no_bound(engine):
    rules = ["x0 * y0 * y1 + y2 == x1", "y0**2 + y2**2 >= 1"]
    program, params, X = case(rules, 3, uniform(1, 2, 2), barrier=0)
    solution = program.solve(params, X, engine=engine)
    assert solution.converged.all() and np.isinf(solution.error_bound).all()
    for x, y in zip(X, solution.y, strict=True):

        def energy(y, x=x):
            h = params["A"] @ y + params["B"] @ x + params["b"]
            return np.where(h < 0, np.exp(h), h**2 / 2 + h + 1).sum() + y @ y / 2

        within = [
            NonlinearConstraint(lambda y, x=x: x[0] * y[0] * y[1] + y[2], x[1], x[1]),
            NonlinearConstraint(lambda y: y[0] ** 2 + y[2] ** 2, 1, np.inf),
        ]
        found = minimize(energy, y + 0.01, constraints=within, method="SLSQP", tol=1e-14)
        assert y == pytest.approx(found.x, abs=1e-5)


@both_engines
@with_and_without_barrier
def test_the_bound_under_convex_rules_covers_the_error(engine, barrier):
    rules = ["(y0 - y1)**2 + y2**2 <= x0 / 9", "y0 + y1 == x1"]
    program, params, X = case(rules, 3, uniform(1, 2, 2), barrier, steepness=5)
    exact = program.solve(params, X, tol=1e-11).y
    loose = program.solve(params, X, tol=0.01, engine=engine)
    assert (np.linalg.norm(loose.y - exact, axis=1) <= loose.error_bound + 1e-11).all()
    assert (loose.error_bound <= 0.01).all()


@with_and_without_barrier
@pytest.mark.parametrize(
    "rules",
    [
        ["x0 * y0 * y1 + x1 * y2 == 1", "y0 >= 0"],
        ["x0 * y0**2 + y1**2 + y2**2 <= x1 / 9"],
        ["y0**2 + y1**2 >= x0", "y2 * y0 <= -x1 / 9"],
    ],
)
def test_gradients_follow_the_rules_curvature(rules, barrier):
    subject = case(rules, 3, uniform(1, 2, 2), barrier)
    check_gradients(*subject)
    check_feasible(*subject)


def test_a_solution_has_no_better_point_nearby():
    check_optimal(*case(["y0 * y1 == x0", "y0**2 + y2**2 <= 9"], 3, uniform(1, 2, 2)))


@both_engines
def test_infeasible_needs_a_proof(engine):
    X = np.array([[1.0, 1], [1, 5], [-1, 0]])
    program, params, _ = case(["y0**2 + y1**2 == x0", "y0 + y1 >= x1"], 2, X)
    with pytest.warns(UserWarning, match=r"2 of 3 rows are infeasible.*y0\*\*2.*y0 \+ y1 >= x1"):
        solution = program.solve(params, X, engine=engine)
    assert [status.name for status in solution.status] == ["CONVERGED", *["INFEASIBLE"] * 2]

    # This region is empty too, but no sum of its constraints is convex.
    program, params, _ = case(["y0 * y1 == x0", "y0 >= 0", "y1 <= 0"], 2, X)
    with pytest.warns(UserWarning, match="for 1 of 1 rows no point was found"):
        solution = program.solve(params, X[:1], engine=engine)
    assert solution.status[0] == op.Status.STALLED and np.isnan(solution.y).all()


@both_engines
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("max_iter", [0, 1])
def test_an_unfinished_solve_still_meets_the_rules(engine, max_iter):
    program, params, X = case(["y0 * y1 == x0", "0 <= y1 <= 1"], 2, uniform(1, 1e4, 1))
    y = program.solve(params, X, max_iter=max_iter, engine=engine).y
    assert y.prod(axis=1) == pytest.approx(X[:, 0], rel=1e-14) and (y[:, 1] <= 1).all()


@both_engines
def test_a_disc_of_radius_zero_is_its_centre(engine):
    program, params, X = case("y0**2 + y1**2 <= x0**2", 2, np.array([[0.0], [1e-6]]), barrier=0)
    radii = np.linalg.norm(program.solve(params, X, engine=engine).y, axis=1)
    assert radii[0] < 1e-14 and 0.99e-6 < radii[1] <= 1e-6


def test_the_start_chooses_the_branch():
    program, params, X = case("y0**2 == x0", 1, uniform(1, 4, 1))
    for sign in (1, -1):
        assert program.solve(params, X, y0=[sign]).y == pytest.approx(sign * np.sqrt(X))


def test_a_fit_learns_which_branch_a_row_is_on():
    X = np.random.default_rng(0).uniform([0.5, -1], [1.5, 1], (300, 2))
    y = np.sign(X[:, 1]) / np.sqrt(X[:, 0])
    program = op.TermSum(12, quadratic_rows=2, constraints=["x0 * y0**2 == 1", "x0 * y0 <= 9"])
    model = op.ProgramRegressor(program, epochs=30, scale_rows=False, random_state=0).fit(X, y)
    assert np.isclose(model.predict(X), y).mean() > 0.95


@pytest.fixture(scope="module")
def fitted():
    program = op.TermSum(20, quadratic_rows=3, constraints=FLASH)
    model = op.ProgramRegressor(program, encode=True, epochs=30, trials=False, random_state=0)
    return model.fit(*flash())


@pytest.mark.flux
def test_flux_trains_within_the_rules():
    X, Y = flash(40)
    program = op.TermSum(8, quadratic_rows=3, constraints=FLASH)
    options = {"encode": True, "epochs": 10, "trials": False, "calibrate": False, "random_state": 0}
    flux, native = (op.ProgramRegressor(program, engine=e, **options) for e in ("flux", "native"))
    assert_balanced(X, flux.fit(X, Y).predict(X))
    assert flux.predict(X) == pytest.approx(native.fit(X, Y).predict(X), rel=0.01)


def test_a_regressor_learns_within_the_rules(fitted):
    X, Y = flash()
    assert fitted.score(X, Y) > 0.99
    assert_balanced(X, fitted.predict(X))
    assert_balanced(X[:4], fitted.sample(X[:4], 5, random_state=0))
    with pytest.warns(UserWarning, match="far outside"):
        assert_balanced(30 * X, fitted.predict(30 * X))


def test_a_known_target_settles_the_others(fitted):
    X, Y = flash()
    assert fitted.predict(X, known=Y[["purity"]]) == pytest.approx(Y.to_numpy())
    assert fitted.predict(X, known=Y) == pytest.approx(Y.to_numpy())
    with pytest.warns(UserWarning, match="infeasible.*the known value of purity"):
        assert np.isnan(fitted.predict(X[:2], known=Y[:2].assign(purity=0.2))).all()


def test_a_conflict_names_the_equalities_that_its_proof_may_rest_on():
    program = op.TermSum(3, constraints=["y0 * y1 == 1", "y0 == y1", "y0 >= -9"])
    params, X = program.init(1, 2, 0), np.zeros((1, 1))
    with pytest.warns(UserWarning, match="infeasible"):
        regions = program.solve(params, X, known=[[np.nan, 2]]).regions
    only_the_product = np.eye(len(regions.compiled))[0]
    message = describe_conflict(regions, 0, only_the_product)
    assert message.endswith("y0 * y1 == 1; y0 == y1; the known value of y1")


def test_a_stored_regressor_predicts_the_same_on_numpy(fitted, tmp_path):
    fitted.save(tmp_path / "flash.npz")
    X = flash()[0][:10]
    predicted = op.load(tmp_path / "flash.npz", engine="numpy").predict(X)
    assert predicted == pytest.approx(fitted.predict(X), abs=1e-5)
    assert_balanced(X, predicted)


def test_any_regressor_is_projected():
    X, Y = flash()
    model = op.ConstrainedRegressor(LinearRegression(), FLASH).fit(X, Y)
    assert_balanced(X, model.predict(X))
    assert_balanced(X[:3], model.sample(X[:3], 4, random_state=0))
    assert model.score(X, Y) > model.estimator_.score(X, Y)


def test_the_command_line_trains_and_audits(tmp_path):
    X, Y = flash()
    X.join(Y).to_csv(tmp_path / "flash.csv", index=False)
    arguments = [
        "train",
        str(tmp_path / "flash.csv"),
        "--epochs",
        "3",
        "--out",
        str(tmp_path / "r"),
    ]
    arguments += [f"--target={name}" for name in Y]
    main([*arguments, "--set", f"constraints={FLASH}", "--set", "training.trials=false"])
    audit = pd.read_json(tmp_path / "r" / "metrics.json", typ="series")["test_constraints"]
    assert audit[0]["constraint"] == FLASH[0] and audit[0]["worst_violation"] < 1e-12


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_layer_stays_in_a_disc_in_its_own_precision(dtype):
    torch = pytest.importorskip("torch")
    from pyoptprog.torch import ProgramLayer

    program = op.TermSum(8, constraints="y0**2 + y1**2 <= x0**2 / 10000", barrier=0)
    layer = ProgramLayer(program, 2, 2, random_state=0).to(getattr(torch, dtype))
    X = torch.tensor(uniform(1, 2, 2, rows=50), dtype=getattr(torch, dtype), requires_grad=True)
    y = layer(X)
    share = (y.double() ** 2).sum(dim=1) / (X.double()[:, 0] ** 2 / 10000)
    assert 0.99 < share.max() <= 1
    y.sum().backward()
    assert X.grad.isfinite().all() and X.grad.any()


@pytest.mark.parametrize("options", [{"loss": "poisson"}, {"monotonic_cst": [1]}])
def test_models_that_only_clip_refuse_products(options):
    model = op.ProgramRegressor(op.TermSum(3, constraints="y0**2 <= x0"), **options)
    with pytest.raises(ValueError, match="multiplies targets"):
        model.fit(uniform(1, 2, 1), np.ones(6))


def test_a_reconciler_refuses_products_of_too_many_series():
    with pytest.raises(ValueError, match="up to 1,000 targets"):
        op.Reconciler("y0 * y1 <= 1").fit(
            np.zeros((3, 1001)), uniform(0, 1, 1001, rows=3), X=np.eye(3)
        )
