"""`sample`: scenarios that meet every constraint, and the coverage of their quantiles."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import Bounds
from sklearn.neighbors import KNeighborsRegressor
from test_reconciler import POSITIVE, grouped, history

import pyoptprog as op


def coverage(scenarios, actual):
    low, high = np.quantile(scenarios, [0.05, 0.95], axis=1)
    return ((low <= actual) & (actual <= high)).mean()


def test_every_scenario_meets_every_constraint_and_a_seed_repeats_it():
    S = grouped()
    forecasts, actuals = history(S, 40)
    model = op.Reconciler([op.hierarchy(S), POSITIVE, "y1 + y5 <= x0"]).fit(forecasts, actuals)
    X, known = np.full((3, 1), 9.0), np.full((3, len(S)), np.nan)
    known[1:, 0] = 20.1, -1
    with pytest.warns(UserWarning, match="1 of 3 rows are infeasible"):
        drawn, again, other = (
            model.sample(forecasts[:3], 50, known=known, X=X, random_state=seed)
            for seed in (0, 0, 1)
        )
    np.testing.assert_array_equal(drawn, again)
    assert drawn.shape == (3, 50, len(S)) and not np.allclose(drawn[0], other[0])
    assert (drawn[1, :, 0] == 20.1).all() and np.isnan(drawn[2]).all()
    drawn = drawn[:2]
    np.testing.assert_allclose(drawn, drawn[..., -12:] @ S.T, rtol=1e-13, atol=1e-13)
    assert drawn.min() == 0 and (drawn[..., 1] + drawn[..., 5] <= 9).all()


def test_rows_of_errors_are_drawn_whole_and_as_often_as_their_weights_say():
    errors = np.array([[1.0, -1], [2, 5], [-3, 0], [9, 9]])
    model = op.Reconciler().fit(0 * errors, errors, sample_weight=[1, 2, 1, 0])
    for row in model.sample(np.full((3, 2), 10), 8, random_state=0) - 10:
        drawn, counts = np.unique(row, axis=0, return_counts=True)
        assert drawn.tolist() == [[-3, 0], [1, -1], [2, 5]] and counts.tolist() == [2, 2, 4]


def test_a_drawn_row_is_reconciled_as_if_the_covariance_had_not_seen_it():
    S = grouped()
    forecasts, actuals = history(S, 6)
    model = op.Reconciler(op.hierarchy(S)).fit(forecasts, actuals)
    expected = []
    for error in actuals - forecasts:
        without = model.covariance_ - model.residuals_.strength / 6 * np.outer(error, error)
        weighted = np.linalg.solve(without, S)
        expected.append(S @ np.linalg.solve(S.T @ weighted, weighted.T @ error))
    drawn = model.sample(forecasts[:1], 6)[0] - model.predict(forecasts[:1])
    np.testing.assert_allclose(np.sort(drawn, axis=0), np.sort(expected, axis=0), atol=1e-8)


def test_a_known_series_gives_the_conditional_distribution():
    rng = np.random.default_rng(0)
    errors = rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 2000)
    model = op.Reconciler().fit(0 * errors, errors)
    drawn = model.sample([[0, 0]], 2000, known=[[2, np.nan]], random_state=0)[0, :, 1]
    np.testing.assert_allclose([drawn.mean(), drawn.std()], [1.6, 0.6], atol=0.05)


def test_scenarios_lie_around_a_forecast_that_a_bound_holds_back():
    errors = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], 500)
    model = op.Reconciler("y0 <= 0").fit(0 * errors, errors)
    drawn = model.sample([[20, 0]], 500, random_state=0)[0]
    assert not drawn[:, 0].any()
    assert np.median(drawn[:, 1]) == pytest.approx(model.predict([[20, 0]])[0, 1], abs=0.2)


def test_series_with_gaps_keep_their_coverage():
    S = grouped()
    forecasts, actuals = history(S, 500)
    gappy = np.where(np.random.default_rng(1).random((200, len(S))) < 0.3, np.nan, actuals[:200])
    model = op.Reconciler(op.hierarchy(S)).fit(forecasts[:200], gappy)
    assert 0.86 < coverage(model.sample(forecasts[200:], 100, random_state=0), actuals[200:]) < 0.93


@pytest.mark.parametrize("count", [0, 2.5, True, 10**9])
def test_a_bad_number_of_scenarios_is_refused(count):
    with pytest.raises(ValueError, match="scenarios"):
        op.Reconciler().fit([[0, 1]], [[1, 1]]).sample([[0, 0]], count)


def noisy_split(rows, seed):
    """Two parts of a total, with 30 idle inputs by which a model can learn its rows by heart."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, 30))).add_prefix("c").assign(total=10.0)
    first = 5 + X["c0"].clip(-2, 2) + 0.7 * rng.normal(size=rows).clip(-4, 4)
    return X, pd.DataFrame({"a": first, "b": 10 - first})


RULES = ["a + b == total", Bounds(0, np.inf)]
PROGRAM = op.TermSum(50, quadratic_rows=5, constraints=RULES)
MODELS = {
    "a copy": op.ProgramRegressor(PROGRAM, epochs=60, weight_decay=0, random_state=0),
    "trials": op.ProgramRegressor(PROGRAM, epochs=6, encode=True, random_state=0),
    "validation": op.ProgramRegressor(PROGRAM, epochs=60, validation_fraction=0.3, random_state=0),
    "wrapped": op.ConstrainedRegressor(KNeighborsRegressor(1), RULES),
}


@pytest.mark.filterwarnings("ignore:Column 'total' is constant")
@pytest.mark.parametrize("name", MODELS)
def test_a_regressors_ranges_cover_new_rows(name, julia, tmp_path):
    model = pickle.loads(pickle.dumps(MODELS[name])).fit(*noisy_split(600, 0))
    X, Y = noisy_split(400, 1)
    drawn = model.sample(X, 100, random_state=0)
    # The share varies by about 0.03 with so few held-out and new rows.
    assert 0.8 < coverage(drawn, Y.to_numpy()) < 0.96 and drawn.min() >= 0
    np.testing.assert_allclose(drawn.sum(axis=2), 10, rtol=1e-14)
    told = model.sample(X, 2, known=Y[["a"]])
    np.testing.assert_allclose(told[:, 0], Y)
    copies = [pickle.loads(pickle.dumps(model))]
    if hasattr(model, "save"):
        model.save(tmp_path / "model.npz")
        copies.append(op.load(tmp_path / "model.npz", engine="numpy"))
    for other in copies:
        np.testing.assert_allclose(other.sample(X, 100, random_state=0), drawn, atol=1e-6)


def test_errors_grow_with_the_prediction_under_a_log_link(julia):
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (1500, 1))
    y = rng.gamma(4, np.exp(X[:, 0]) / 4)
    model = op.ProgramRegressor(op.TermSum(9), loss="gamma", epochs=30, random_state=0)
    drawn = model.fit(X[:900], y[:900]).sample(X[900:], 200, random_state=0)
    assert drawn.shape == (600, 200) and drawn.min() >= 0
    for half in X[900:, 0] < 0, X[900:, 0] > 0:
        assert 0.83 < coverage(drawn[half], y[900:][half]) < 0.96
    with pytest.warns(UserWarning, match="1 of 2 rows are infeasible"):
        told = model.sample(X[:2], 1, known=[-1, 3])
    np.testing.assert_array_equal(told, [[np.nan], [3]])


def test_a_resumed_fit_keeps_the_residuals_of_its_trials(julia, tmp_path):
    X, Y = noisy_split(80, 0)
    X = X[["c0", "c1"]]
    model = op.ProgramRegressor(op.TermSum(3), epochs=2, encode=True, random_state=0)
    first, second = (
        model.fit(X, Y, checkpoint=tmp_path / "run.npz").sample(X, 3, random_state=0) for _ in "12"
    )
    np.testing.assert_array_equal(first, second)


def test_a_model_without_held_out_residuals_says_how_to_get_them(julia):
    X, Y = noisy_split(40, 0)
    model = op.ProgramRegressor(op.TermSum(3), epochs=1)
    with pytest.raises(ValueError, match="Call `fit`"):
        model.partial_fit(X, Y).sample(X)
    with pytest.raises(ValueError, match="calibrate=True"):
        model.set_params(calibrate=False).fit(X, Y).sample(X)
    with pytest.raises(ValueError, match="quantiles has no scenarios"):
        model.set_params(loss="quantile", quantile=0.5).fit(X, Y["a"]).sample(X)
