"""Regressors under limits that follow the row: raw tables, known outputs, and the command line."""

import json
import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, minimize
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.compose import make_column_transformer
from sklearn.covariance import ledoit_wolf
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, KFold, TimeSeriesSplit, cross_val_predict
from sklearn.multioutput import MultiOutputRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.estimator_checks import parametrize_with_checks

import pyoptprog as op
from pyoptprog.cli import main
from pyoptprog.testing import check_feasible, check_gradients, check_optimal

pytestmark = pytest.mark.usefixtures("julia")

RULES = ["top + bottom == feed", "0 <= top <= 0.8 * capacity", "price * top <= `cash left`"]


def plant(rows=300):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        rng.uniform(1, 3, (rows, 4)), columns=["feed", "capacity", "price", "cash left"]
    )
    X["feed"] *= 1000
    X[["capacity", "cash left"]] *= [700, 1500]
    X["mode"] = rng.choice(["hot", "cold"], rows)
    wanted = X["feed"] * np.where(X["mode"] == "hot", 0.8, 0.2)
    top = np.minimum(wanted, np.minimum(0.8 * X["capacity"], X["cash left"] / X["price"]))
    return X, pd.DataFrame({"top": top, "bottom": X["feed"] - top})


def assert_limits_hold(X, predicted):
    top, bottom = np.transpose(predicted)
    np.testing.assert_allclose(top + bottom, X["feed"], rtol=1e-13)
    assert (top >= 0).all() and (top <= 0.8 * X["capacity"]).all()
    assert (X["price"] * top <= X["cash left"]).all()


def regressor(barrier=0.01, **options):
    program = op.TermSum(20, quadratic_rows=2, constraints=RULES, barrier=barrier)
    return op.ProgramRegressor(
        program, **{"encode": True, "epochs": 40, "random_state": 0} | options
    )


def wrapped():
    columns = make_column_transformer((OneHotEncoder(), ["mode"]), remainder="passthrough")
    return op.ConstrainedRegressor(make_pipeline(columns, Ridge()), RULES)


@pytest.mark.parametrize("barrier", [0.01, 0])
def test_a_raw_table_trains_and_every_row_meets_its_own_limits(barrier, tmp_path):
    X, Y = plant()
    model = regressor(barrier).fit(X, Y)
    assert model.score(X, Y) > 0.98
    far = X.assign(feed=X["feed"] * 30, capacity=X["capacity"] / 7)
    assert_limits_hold(far, model.predict(far))
    assert (model.predict(X)[:, 0] == 0.8 * X["capacity"]).any() == (barrier == 0)
    model.save(tmp_path / "model.npz")
    for copy in (
        op.load(tmp_path / "model.npz"),
        pickle.loads(pickle.dumps(model)),
        clone(model).fit(X, Y),
    ):
        np.testing.assert_array_equal(copy.predict(far.iloc[:, ::-1]), model.predict(far))
    for check in (check_feasible, check_gradients, check_optimal):
        check(model, X[:4])


@pytest.mark.parametrize("options", [{"optimizer": "line_search"}, {"validation_fraction": 0.2}])
def test_training_leaves_out_infeasible_rows(options):
    X, Y = plant(60)
    X.loc[7, "capacity"], X.loc[9, "price"] = -1, np.nan
    with pytest.warns(UserWarning, match="2 of 60 training rows are infeasible.*row 7"):
        model = regressor(epochs=20, **options).fit(X, Y)
    assert model.history_[-1]["loss"] < model.history_[0]["loss"]
    with pytest.raises(ValueError, match="every training row is infeasible"):
        model.fit(X.assign(capacity=-1), Y)


@pytest.mark.parametrize("model", [regressor(epochs=2), wrapped()])
def test_an_empty_input_is_never_filled_in_a_limit(model):
    X, Y = plant(60)
    model.fit(X, Y)
    X.loc[3, "capacity"] = np.nan
    if isinstance(model, op.ConstrainedRegressor):
        model.estimator_.predict = lambda X: np.ones((len(X), 2))
    with pytest.warns(UserWarning, match="row 3, where 'capacity' is empty"):
        predicted = model.predict(X)
    assert np.flatnonzero(np.isnan(predicted[:, 0])).tolist() == [3]


def test_an_encoding_model_searches_and_takes_arrays():
    X, Y = plant(90)
    search = GridSearchCV(regressor(epochs=5), {"program__barrier": [0.01, 0]}, cv=2).fit(X, Y)
    assert_limits_hold(X, search.predict(X))
    assert search.best_estimator_.n_features_in_ == 5
    np.testing.assert_array_equal(search.predict(X.to_numpy()), search.predict(X))
    labels = op.ProgramClassifier(op.TermSum(9), encode=True, epochs=100, random_state=0)
    assert labels.fit(X.to_numpy(), X["mode"]).score(X.to_numpy(), X["mode"]) == 1
    labels.partial_fit(X, X["mode"])


def test_limits_do_not_see_dropout_and_are_float64_for_float32_inputs():
    X = np.random.default_rng(0).uniform(1, 2, (100, 2)).astype(np.float32)
    Y = X[:, :1] * [0.3, 0.7]
    program = op.TermSum(9, constraints="y0 + y1 == x0")
    model = op.ProgramRegressor(program, epochs=30, dropout=0.5, random_state=0).fit(X, Y)
    np.testing.assert_allclose(model.predict(X).sum(axis=1), X[:, 0].astype(float), rtol=1e-14)
    assert model.score(X, Y) > 0.95


def test_exact_training_leaves_a_wrongly_active_bound():
    X = np.random.default_rng(0).normal(size=(200, 1))
    program = op.TermSum(9, quadratic_rows=2, constraints="y0 >= 0", barrier=0)
    model = op.ProgramRegressor(program, random_state=0)
    y = np.maximum(X[:, 0] + 1, 0)
    model.partial_fit(X, y).params_["A"][:] = 2
    model.params_["b"][:] = 2
    assert not model.predict(X).any()
    for _ in range(150):
        model.partial_fit(X, y)
    assert model.score(X, y) > 0.95 and (model.predict(X) == 0).any()


def correlated(rows=1000):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 2))
    Y = X @ rng.normal(size=(2, 3)) + rng.normal(size=(rows, 1)) * [1, -1, 0.5]
    return X, 100 + Y + 0.1 * rng.normal(size=Y.shape)


@pytest.mark.parametrize(
    "model",
    [
        op.ProgramRegressor(op.TermSum(20, quadratic_rows=3), epochs=60, random_state=0),
        op.ConstrainedRegressor(Ridge()),
    ],
)
def test_a_known_output_tells_of_the_others(model):
    X, Y = correlated()
    known = np.where([True, False, False], Y, np.nan)
    told = model.fit(X, Y).predict(X, known=known)
    np.testing.assert_array_equal(told[:, 0], Y[:, 0])
    assert (told - Y)[:, 1].std() < 0.25 and (model.predict(X) - Y)[:, 1].std() > 0.9


def test_known_outputs_move_the_others_as_a_normal_distribution_would(tmp_path):
    X, Y = correlated(300)
    Y[::3, 2] = np.nan
    model = op.ProgramRegressor(op.UnrolledDescent(9), epochs=20, random_state=0).fit(X, Y)
    model.save(tmp_path / "model.npz")
    known = np.where([[True, False, False], [False] * 3] * 150, Y, np.nan)
    free, told, C = (
        model.predict(X),
        op.load(tmp_path / "model.npz").solve(X, known=known),
        model.covariance_,
    )
    expected = free + np.nan_to_num(known - free)[:, :1] * C[0] / C[0, 0]
    np.testing.assert_allclose(told.y, expected, rtol=1e-10)
    np.testing.assert_allclose(told.multipliers[::2, 0], (free - Y)[::2, 0] / C[0, 0], rtol=1e-6)
    pair = (free - Y)[~np.isnan(Y[:, 2])]
    assert C[0, 2] == pytest.approx(np.mean(pair[:, 0] * pair[:, 2]), rel=0.05)
    assert told.converged.all()


@pytest.mark.parametrize("constraints", [None, "y1 + y2 <= 20000"])
@pytest.mark.parametrize("stopping", [{"tol": 1}, {"tol": 1e-4}, {"max_iter": 1}], ids=str)
def test_the_bound_with_known_outputs_covers_what_is_returned(constraints, stopping):
    X, Y = correlated(200)
    Y = Y * [1, 200, 0.01]
    program = op.TermSum(20, quadratic_rows=3, constraints=constraints)
    model = op.ProgramRegressor(program, epochs=20, random_state=0)
    known = np.where([[True, False, False], [False] * 3] * 100, Y, np.nan)
    with warnings.catch_warnings(action="ignore"):
        exact = model.fit(X, Y).solve(X, known=known, tol=1e-9, max_iter=500)
        rough = model.solve(X, known=known, **stopping)
    error = np.linalg.norm(rough.y - exact.y, axis=1)
    assert error[::2].max() > 1e-11 and (error <= rough.error_bound + 1e-9).all()
    if "tol" in stopping:
        assert rough.converged.all() and (rough.error_bound <= stopping["tol"]).all()


def test_correlations_are_shrunk_as_scikit_learn_does():
    residuals = np.random.default_rng(0).normal(size=(30, 4)).cumsum(axis=1)
    residuals /= np.sqrt((residuals**2).mean(axis=0))
    found = op.Reconciler().fit(np.zeros((30, 4)), residuals).covariance_
    # Theirs also counts the doubt about the diagonal, which is known here.
    assert abs(found - ledoit_wolf(residuals, assume_centered=True)[0]).max() < 0.05
    assert 0.5 < found[2, 3] < (residuals[:, 2] * residuals[:, 3]).mean()


def test_known_outputs_go_by_name_and_may_conflict():
    X, Y = plant(60)
    model = regressor(epochs=2).fit(X, Y)
    np.testing.assert_allclose(model.predict(X, known=Y[["bottom"]]), Y, rtol=1e-12)
    with pytest.warns(UserWarning, match="known value of top"):
        assert (model.solve(X, known=Y + 1).status == op.Status.INFEASIBLE).all()


def test_rows_with_some_empty_targets_train_the_rest():
    X, Y = correlated(400)
    gappy = np.where(np.arange(400)[:, None] % 3 == np.arange(3), np.nan, Y)
    model = op.ProgramRegressor(op.TermSum(20, quadratic_rows=3), epochs=40, random_state=0)
    best = Ridge().fit(X, Y).score(X, Y)
    assert model.fit(X, gappy).score(X, Y) > best - 0.03 and np.isfinite(model.score(X, gappy))
    with pytest.raises(ValueError, match="'y1' is empty in every"):
        model.fit(X, Y * [1, np.nan, 1])


def test_the_wrapper_reconciles_as_mint_does():
    X, Y = correlated(200)
    model = op.ConstrainedRegressor(Ridge(), "y0 + y1 - y2 == 100 + x0").fit(X, Y)
    free, a = model.estimator_.predict(X), np.array([1, 1, -1])
    gain = model.covariance_ @ a / (a @ model.covariance_ @ a)
    np.testing.assert_allclose(model.predict(X), free - np.outer(free @ a - 100 - X[:, 0], gain))


def test_the_wrapper_finds_scipys_nearest_point_for_a_single_target_estimator():
    X, Y = correlated(200)
    trees = HistGradientBoostingRegressor(max_iter=5)
    model = op.ConstrainedRegressor(trees, Bounds(99.9, 100.2), cv=2).fit(X, Y)
    precision = np.linalg.inv(model.covariance_)
    for free, y in zip(model.estimator_.predict(X[:5]), model.predict(X[:5]), strict=True):

        def distance(y, free=free):
            return (y - free) @ precision @ (y - free), 2 * precision @ (y - free)

        found = minimize(distance, y * 0 + 100, jac=True, bounds=[(99.9, 100.2)] * 3, tol=1e-14)
        np.testing.assert_allclose(y, found.x, atol=1e-5)


class OneTarget(RegressorMixin, BaseEstimator):
    """Fails on several targets with an error of its own choice, as LightGBM does."""

    def fit(self, X, y):
        if np.ndim(y) != 1:
            raise TypeError("a label must be a vector")
        self.inner_ = Ridge().fit(X, y)
        return self

    def predict(self, X):
        return self.inner_.predict(X)


@pytest.mark.parametrize("gaps", [0, 70])
@pytest.mark.parametrize("cv", [3, TimeSeriesSplit(3)], ids=["folds", "time"])
@pytest.mark.parametrize(
    "estimator",
    [OneTarget(), Ridge(), GridSearchCV(MultiOutputRegressor(OneTarget()), {}, cv=2)],
    ids=lambda estimator: type(estimator).__name__,
)
def test_the_wrapper_fits_each_target_on_the_rows_that_have_it(estimator, cv, gaps):
    X, Y = correlated(200)
    X, Y = pd.DataFrame(X, columns=["a", "b"]), pd.DataFrame(Y, columns=["u", "v", "w"])
    Y.iloc[:gaps, 1] = np.nan
    model = op.ConstrainedRegressor(estimator, cv=cv).fit(X, Y)
    expected = [Ridge().fit(X[y.notna()], y.dropna()).predict(X) for _, y in Y.items()]
    np.testing.assert_allclose(model.predict(X).T, expected)
    np.testing.assert_allclose(model.covariance_[0], [1, -1, 0.5], atol=0.3)


def test_the_wrapper_measures_only_rows_that_are_held_out():
    X, Y = correlated(90)
    y, cv = Y[:, 0], TimeSeriesSplit(2)
    errors = [Ridge().fit(X[a], y[a]).predict(X[b]) - y[b] for a, b in cv.split(X)]
    found = op.ConstrainedRegressor(Ridge(), cv=cv).fit(X, y).covariance_
    assert found[0, 0] == pytest.approx(np.mean(np.square(errors)))
    with pytest.raises(ValueError, match="no split of cv has values of the target 'y0'"):
        op.ConstrainedRegressor(Ridge(), cv=cv).fit(X, np.where(np.arange(90) < 60, np.nan, y))


def test_the_wrapper_splits_a_precomputed_kernel():
    X, Y = correlated(60)
    kernel, estimator, y = 1 + X @ X.T, KernelRidge(kernel="precomputed"), Y[:, 0]
    errors = cross_val_predict(estimator, kernel, y, cv=KFold(3)) - y
    found = op.ConstrainedRegressor(estimator, cv=KFold(3)).fit(kernel, y).covariance_
    assert found[0, 0] == pytest.approx(np.mean(errors**2))


def test_the_wrapper_fits_one_network_and_hides_no_error():
    X, Y = correlated(60)
    network = MLPRegressor(hidden_layer_sizes=2, tol=1e9, random_state=0)
    assert op.ConstrainedRegressor(network, cv=2).fit(X, Y).estimator_.n_outputs_ == 3
    with pytest.raises(ValueError, match="alpha") as caught:
        op.ConstrainedRegressor(network.set_params(alpha=-1)).fit(X, Y)
    assert caught.value.__context__ is None


def test_the_wrapper_reads_raw_columns_around_a_pipeline():
    X, Y = plant()
    model = pickle.loads(pickle.dumps(wrapped().fit(X, Y)))
    assert_limits_hold(X, model.predict(X))
    assert model.score(X, Y) > model.estimator_.score(X, Y)


@parametrize_with_checks([op.ConstrainedRegressor(Ridge(), Bounds(-1e4, 1e4))])
def test_the_wrapper_passes_scikit_learns_checks(estimator, check):
    check(estimator)


def test_a_thin_sum_on_float32_inputs_has_an_honest_status():
    X = np.random.default_rng(0).normal(size=(200, 3)).astype(np.float32)
    Y = 100 * np.exp(X) / np.exp(X).sum(axis=1, keepdims=True)
    limits = [Bounds(0, np.inf), LinearConstraint(np.ones(3), 100 - 1e-7, 100 + 1e-7)]
    model = op.ProgramRegressor(op.TermSum(30, constraints=limits), epochs=60, random_state=0)
    solution = model.fit(X, Y).solve(X)
    assert model.score(X, Y) > 0.95 and solution.converged.all()
    assert (abs(solution.y.sum(axis=1) - 100) <= 1e-7).all()


@pytest.mark.parametrize("seed", range(4))
def test_equalities_that_imply_each_other_fit(seed):
    X = np.random.default_rng(seed).random((50, 2))
    Y = np.c_[30 * X[:, 0], 30 - 30 * X[:, 0], 70 * X[:, 1], 70 - 70 * X[:, 1]]
    rules = ["y0 + y1 == 30", "y2 + y3 == 70", "y0 + y1 + y2 + y3 == 100"]
    model = op.ProgramRegressor(op.TermSum(5, constraints=rules), epochs=2).fit(X, Y)
    np.testing.assert_allclose(model.predict(X).sum(axis=1), 100, rtol=1e-14)


def test_a_sparse_constraint_stays_sparse(tmp_path):
    X, n = np.random.default_rng(0).normal(size=(4, 2)), 1000
    order = LinearConstraint(sparse.eye_array(n - 1, n, k=1) - sparse.eye_array(n - 1, n), 0)
    model = op.ProgramRegressor(op.TermSum(2, constraints=order), epochs=1)
    model.fit(X, np.arange(n) + X[:, :1]).save(tmp_path / "model.npz")
    assert (tmp_path / "model.npz").stat().st_size < 500_000
    assert (np.diff(op.load(tmp_path / "model.npz").predict(X[:1])) >= 0).all()


def test_the_command_line_reads_the_targets_of_a_model_from_python(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    X, Y = plant(40)
    with pytest.raises(ValueError, match="convert string") as caught:
        regressor(encode=False).fit(X, Y)
    assert "set encode=True" in caught.value.__notes__[0]
    regressor(encode=False, epochs=2).fit(X.drop(columns="mode"), Y).save("model.npz")
    X.join(Y).to_csv("plant.csv", index=False)
    assert main(["evaluate", "model.npz", "plant.csv"]) == 0
    assert "infeasible: 0" in capsys.readouterr().out
    assert main(["predict", "model.npz", "plant.csv", "--known", "--out", "told.csv"]) == 0
    np.testing.assert_allclose(pd.read_csv("told.csv").iloc[:, :2], Y)
    assert main(["train", "plant.csv", "--set", "constraints=top < 1"]) == 2
    assert capsys.readouterr().err.endswith("strict inequality has no nearest point\n")


def test_the_command_line_trains_lists_and_holds(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table = pd.concat(plant(100), axis=1)
    table.loc[::4, "bottom"] = np.nan
    table.to_csv("plant.csv", index=False)
    Path("plant.toml").write_text(f"constraints = {json.dumps(RULES)}\n[program]\nterms = 9")
    targets = "--target top --target bottom --set data.ignore=capacity"
    assert main(f"train plant.csv --config plant.toml {targets} --epochs 3 --out run".split()) == 0
    metrics = json.loads(Path("run/metrics.json").read_text())
    assert metrics["train_rows"] + metrics["test_rows"] == 100
    assert [each["constraint"] for each in metrics["test_constraints"]] == RULES
    assert "0 &lt;= top &lt;= 0.8 * capacity" in Path("run/report.html").read_text("utf-8")
    assert main(["train", "plant.csv", "--config", "run/config.toml", "--out", "again"]) == 0

    table.loc[4, "capacity"] = -1
    table.to_csv("new.csv", index=False)
    capsys.readouterr()
    assert main(["evaluate", "run", "new.csv"]) == 0
    out, err = capsys.readouterr()
    assert "infeasible: 1\ninfeasible_rows: 6\n" in out and "feed' binding: 1\n" in out
    assert "capacity' worst_violation: 0\n" in out and err.count("line 6, where") == 1

    table.drop(columns="top").to_csv("partly.csv", index=False)
    for flag in ("--known", ""):
        assert main(f"predict run partly.csv --out told.csv {flag}".split()) == 0
        told = pd.read_csv("told.csv")
        assert np.allclose(told["bottom"][1::4], table["bottom"][1::4], rtol=1e-14) == bool(flag)
        assert np.isnan(told["top"][4]) and not told["converged"][4]
    with warnings.catch_warnings(action="error"):
        clone(op.load("run/model.npz")).fit(*plant(50))
