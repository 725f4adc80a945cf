"""The losses of a regressor: their gradients, links, totals, quantiles and bounds."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import Bounds, linprog
from sklearn import metrics
from sklearn.base import clone

import pyoptprog as op
from pyoptprog.testing import check_feasible
from pyoptprog.training.losses import choose_loss, mean_loss

pytestmark = [
    pytest.mark.usefixtures("julia"),
    pytest.mark.filterwarnings("ignore:.*break the constraints"),
]

RNG = np.random.default_rng(0)
X = RNG.uniform(0, 2, size=(400, 2))
MEAN = np.exp(X[:, 0] - X[:, 1] / 2)
COSTS = RNG.gamma(4, MEAN / 4)
WEIGHTS = RNG.uniform(0.2, 2, 400)
LEVELS = [0.1, 0.5, 0.9]

# Each loss's options, with scikit-learn's mean of it and its D².
LOSSES = {
    "absolute_error": ({}, metrics.mean_absolute_error, metrics.d2_absolute_error_score, {}),
    "quantile": (
        {"quantile": 0.8},
        metrics.mean_pinball_loss,
        metrics.d2_pinball_score,
        {"alpha": 0.8},
    ),
    "poisson": ({}, metrics.mean_tweedie_deviance, metrics.d2_tweedie_score, {"power": 1}),
    "gamma": ({}, metrics.mean_tweedie_deviance, metrics.d2_tweedie_score, {"power": 2}),
    "tweedie": (
        {"power": 1.3},
        metrics.mean_tweedie_deviance,
        metrics.d2_tweedie_score,
        {"power": 1.3},
    ),
}
NOT_AFFINE = [{"loss": "poisson"}, {"loss": "quantile", "quantile": LEVELS}]


def regressor(constraints=None, **options):
    program = op.TermSum(12, quadratic_rows=2, constraints=constraints)
    return op.ProgramRegressor(program, **{"epochs": 20, "random_state": 0} | options)


def targets_for(name):
    return COSTS if name == "gamma" else np.where(np.arange(400) % 4, COSTS, 0)


@pytest.mark.parametrize("name", LOSSES)
def test_a_loss_and_its_score_are_those_of_scikit_learn(name):
    options, mean, d2, arguments = LOSSES[name]
    y = 30 + targets_for(name) if name == "gamma" else targets_for(name)
    model = regressor(loss=name, calibrate=False, **options).fit(X, y, WEIGHTS)
    predicted, loss = model.predict(X), model.loss_
    expected = mean(y, predicted, sample_weight=WEIGHTS, **arguments)
    assert next(loss.compare(y, predicted, WEIGHTS))[0] == pytest.approx(expected, rel=1e-9)
    score = d2(y, predicted, sample_weight=WEIGHTS, **arguments)
    assert model.score(X, y, WEIGHTS) == pytest.approx(score, abs=1e-4) and score > 0.1
    # Training's loss is in standardised units.
    power = arguments.get("power")
    unit = loss.scale if power is None else loss.mean ** (2 - power) * loss.scale**2
    trained = mean_loss(loss.to_julia(y, WEIGHTS), model.program_.solve(model.params_, X).y)
    assert trained * unit[0] == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("engine", ["native", pytest.param("flux", marks=pytest.mark.flux)])
@pytest.mark.parametrize(
    "options",
    [
        *({"loss": name} | each[0] for name, each in LOSSES.items()),
        {"loss": "tweedie", "power": 3},
        {"loss": "quantile", "quantile": LEVELS},
    ],
    ids=str,
)
def test_the_gradient_of_training_matches_central_differences(options, engine):
    y = COSTS[:40] if options.get("power") == 3 else targets_for(options["loss"])[:40]
    weights = WEIGHTS[:40] / WEIGHTS[:40].mean()
    still = {"epochs": 1, "batch_size": 40, "learning_rate": 1e-14, "tol": 1e-12}
    model = regressor(**options, **still, engine=engine, calibrate=False).fit(X[:40], y, weights)
    loss, params = model.loss_, model.params_
    # After one step, Adam's first moment is a tenth of the gradient.
    gradient = 10 * model.model_.state.first["B"]

    def value(B):
        outputs = model.program_.solve(params | {"B": B}, X[:40], tol=1e-13).y
        return mean_loss(loss.to_julia(y, weights), outputs)

    for step in 1e-6 * np.random.default_rng(0).normal(size=(3, *gradient.shape)):
        difference = (value(params["B"] + step) - value(params["B"] - step)) / 2
        assert np.vdot(gradient, step) == pytest.approx(difference, rel=1e-4)


@pytest.mark.parametrize("name", ["poisson", "gamma", "tweedie"])
@pytest.mark.parametrize("rule", [None, "0.8 <= y0 <= 2 + x0"])
def test_a_log_link_is_positive_and_matches_the_weighted_total(name, rule):
    y = targets_for(name)
    model = regressor(rule, loss=name).fit(X, y, WEIGHTS)
    assert WEIGHTS @ model.predict(X) == pytest.approx(WEIGHTS @ y, rel=1e-7)
    if rule is None:
        far = model.predict(1e4 * (X - 1))
        assert (far > 0).all() and np.isfinite(far).all()


@pytest.mark.parametrize("engine", ["native", pytest.param("flux", marks=pytest.mark.flux)])
@pytest.mark.parametrize("name", ["poisson", "gamma"])
def test_several_targets_with_empty_cells_each_match_their_total(name, engine):
    Y = np.column_stack([MEAN, np.where(X[:, 1] > 1.5, np.nan, 1e6 * COSTS)])
    single = X.astype(np.float32)
    predicted = regressor(loss=name, engine=engine, epochs=5).fit(single, Y).predict(single)
    np.testing.assert_allclose(np.nansum(predicted + 0 * Y, 0), np.nansum(Y, 0), rtol=1e-5)


@pytest.mark.parametrize("name", LOSSES)
def test_the_units_of_the_target_change_nothing(name):
    model, y = regressor(loss=name, **LOSSES[name][0], epochs=3), targets_for(name)
    expected = clone(model).fit(X, y).predict(X)
    for unit in 2.0**-60, 2.0**60:
        np.testing.assert_allclose(model.fit(X, unit * y).predict(X) / unit, expected, rtol=1e-6)


def test_a_few_dozen_events_are_not_learned_by_heart():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(30_000, 4))
    mean = np.exp(inputs[:, 0] + 0.3 * inputs[:, 1] * inputs[:, 2])
    costs = rng.gamma(0.5, mean) * (rng.random(30_000) < 0.02)
    model = op.ProgramRegressor(loss="tweedie", encode=True, random_state=0)
    assert model.fit(inputs[:3000], costs[:3000]).score(inputs[3000:], costs[3000:]) > 0


def test_the_absolute_error_ignores_wild_targets():
    y = np.where(np.arange(400) % 50, X[:, 0], 1e9)
    predicted = regressor(loss="absolute_error", epochs=60).fit(X, y).predict(X)
    assert np.median(abs(predicted - X[:, 0])) < 0.02


def test_quantiles_come_in_the_order_asked_and_never_cross():
    model = regressor(loss="quantile", quantile=[0.9, 0.1, 0.5]).fit(X, pd.Series(COSTS))
    for inputs in X, 1e3 * (X - 1):
        high, low, middle = model.predict(inputs).T
        assert (low <= middle).all() and (middle <= high).all()
    shares = (COSTS[:, None] < model.predict(X)).mean(axis=0)
    np.testing.assert_allclose(shares, [0.9, 0.1, 0.5], atol=0.04)
    for quantile, shape in (0.5, (400,)), ([0.5], (400, 1)):
        assert model.set_params(quantile=quantile).fit(X, COSTS).predict(X).shape == shape
    assert model.set_params(quantile=0.5).fit(X, X).predict(X).shape == (400, 2)


def test_calibration_restores_the_coverage_of_a_model_that_overfits():
    rng = np.random.default_rng(0)
    inputs, y = rng.normal(size=(5300, 12)), rng.normal(size=5300)
    options = {"loss": "quantile", "quantile": [0.05, 0.95], "epochs": 60, "weight_decay": 0.05}
    covered = []
    for calibrate in False, True:
        model = op.ProgramRegressor(op.TermSum(40), calibrate=calibrate, random_state=0, **options)
        low, high = model.fit(inputs[:300], y[:300]).predict(inputs[300:]).T
        covered.append(np.mean((low <= y[300:]) & (y[300:] <= high)))
    assert covered[0] < 0.8 and 0.86 < covered[1] < 0.94


def test_a_quantile_lies_on_a_bound_that_many_targets_do():
    rain = np.maximum(COSTS - 1, 0)
    model = regressor("y0 >= 0", loss="quantile", quantile=[0.05, 0.95]).fit(X, rain)
    low, high = model.predict(X).T
    assert low.min() == 0 and 0.87 < np.mean((low <= rain) & (rain <= high)) < 0.96


@pytest.mark.parametrize("options", NOT_AFFINE, ids=str)
def test_each_prediction_meets_its_samples_bounds_wherever_it_is_made(options, tmp_path):
    table = pd.DataFrame({"cap": 2 * X[:, 0], "price": X[:, 1]})
    rules = ["0.1 <= cost <= cap + 0.1", "price * cost <= 2"]
    model = regressor(rules, encode=True, trials=False, **options)
    model.fit(table, pd.Series(COSTS, name="cost")).save(tmp_path / "model.npz")
    copies = [op.load(tmp_path / "model.npz", engine=engine) for engine in ("julia", "numpy")]
    awkward = pd.DataFrame({"cap": [-1, np.nan, 5, 0], "price": [1, 1, 100, 0]})
    for each in model, pickle.loads(pickle.dumps(model)), *copies:
        np.testing.assert_allclose(each.predict(table), model.predict(table), rtol=1e-6)
        check_feasible(each, table)
        with pytest.warns(UserWarning) as caught:
            solution = each.solve(awkward)
        assert "3 of 4 rows are infeasible" in str(caught[-1].message)
        assert "row 0, where these cannot all hold: 0.1 <= cost" in str(caught[-1].message)
        assert list(solution.status) == [op.Status.INFEASIBLE] * 3 + [op.Status.CONVERGED]
        assert np.isnan(solution.y[:3]).all() and (solution.y[3] == 0.1).all()
    known = np.where(np.arange(400) % 2, np.nan, 0.1)
    held = model.predict(table, known=known)
    assert (held[::2] == 0.1).all() and np.array_equal(held[1::2], model.predict(table)[1::2])


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 2**16))
@pytest.mark.filterwarnings("ignore:.*infeasible")
def test_random_bounds_give_what_a_linear_program_allows(seed):
    rng = np.random.default_rng(seed)
    weights, slopes = rng.choice([-2.0, -0.5, 1.0, 3.0], (3, 1)), rng.normal(size=(3, 2))
    upper = weights[:, 0] + 1 + slopes @ X[0]
    options = {"loss": "poisson", "epochs": 1, "calibrate": False}
    rule = op.InputConstraint(weights, slopes, ub=upper)
    model = regressor(rule, **options).fit(X[:1].repeat(4, axis=0), COSTS[:4])
    free = regressor(**options).fit(X[:1].repeat(4, axis=0), COSTS[:4])
    inputs = 3 * X[:6]
    for x, found, wanted in zip(inputs, model.predict(inputs), free.predict(inputs), strict=True):
        least, most = (linprog([c], weights, upper - slopes @ x, bounds=(0, 1e9)) for c in (1, -1))
        expected = np.clip(wanted, least.x[0], most.x[0]) if least.success else np.nan
        assert found == pytest.approx(expected, rel=1e-9, nan_ok=True)


@pytest.mark.parametrize("encode", [False, True])
@pytest.mark.parametrize("options", NOT_AFFINE, ids=str)
def test_sensitivities_follow_the_link_the_order_and_the_bounds(options, encode):
    rules = ["(1 + x1) * y0 <= 1 + 2 * x0", "-y0 <= -0.4 - x1 / 100"]
    model = regressor(rules, encode=encode, trials=False, tol=1e-11, **options)
    inputs = X[:30] * [1, 0.7] + 1e-3
    found = model.fit(X * [1, 0.7], COSTS).sensitivity(inputs)
    for column, step in enumerate(1e-6 * np.eye(2)):
        rise = model.predict(inputs + step) - model.predict(inputs - step)
        np.testing.assert_allclose(found[..., column], rise.reshape(30, -1) / 2e-6, atol=1e-4)
    assert (model.solve(inputs).multipliers[:, 0] > 0).sum() > 0


def test_the_error_bound_passes_through_the_log_link():
    model = regressor(loss="poisson").fit(X, 1000 * COSTS)
    rough, exact = model.solve(X, tol=0.05), model.solve(X, tol=1e-13)
    errors = abs(rough.y - exact.y)[:, 0]
    assert errors.max() > 1e-3 and (errors <= rough.error_bound).all()


@pytest.mark.parametrize("options", NOT_AFFINE, ids=str)
def test_partial_fit_and_checkpoints_keep_to_the_loss(options, tmp_path):
    path = tmp_path / "checkpoint.npz"
    model = regressor(**options, epochs=3).fit(X, COSTS, checkpoint=path)
    again = clone(model).fit(X, COSTS, checkpoint=path)
    assert np.array_equal(again.predict(X), model.predict(X))
    assert again.partial_fit(X, COSTS).score(X, COSTS) > model.score(X, COSTS)
    other = {"loss": "quantile", "quantile": [0.2, 0.5, 0.8]}
    with pytest.raises(ValueError, match="belongs to a run with other .*power or quantile"):
        clone(model).set_params(**other).fit(X, COSTS, checkpoint=path)
    with pytest.raises(ValueError, match="partial_fit cannot change"):
        model.set_params(**other).partial_fit(X, COSTS)


def test_validation_and_trials_use_the_loss():
    model = regressor(loss="poisson", encode=True, validation_fraction=0.25).fit(X, COSTS)
    held_losses = [epoch["validation_loss"] for epoch in model.history_]
    explained = [epoch["validation_score"] for epoch in model.history_]
    # D² is one less the loss over a constant's, so the two lie on one line through (0, 1).
    ratios = (1 - np.array(explained)) / held_losses
    np.testing.assert_allclose(ratios, ratios[0], rtol=1e-6)
    squared = clone(model).set_params(loss="squared_error").fit(X, COSTS)
    assert model.trials_[0]["loss"] != pytest.approx(squared.trials_[0]["loss"], rel=0.01)


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({"loss": "huber"}, COSTS, "loss must be .*poisson"),
        ({"loss": "poisson"}, COSTS - 1, "needs targets that are not negative"),
        ({"loss": "poisson"}, 0 * COSTS, "above zero in some row"),
        ({"loss": "gamma"}, targets_for("poisson"), "needs targets above zero.*'tweedie'"),
        ({"loss": "tweedie", "power": 0.5}, COSTS, "power must be at least 1"),
        ({"power": 1.5}, COSTS, "power is for loss='tweedie'"),
        ({"quantile": 0.9}, COSTS, "quantile is for loss='quantile'"),
        ({"loss": "quantile"}, COSTS, "needs quantile.* not None"),
        ({"loss": "quantile", "quantile": [5, 95]}, COSTS, "strictly between 0 and 1"),
        ({"loss": "quantile", "quantile": [0.0, 0.5]}, COSTS, "strictly between 0 and 1"),
        ({"loss": "quantile", "quantile": []}, COSTS, "strictly between 0 and 1"),
        ({"loss": "quantile", "quantile": [0.5, 0.5]}, COSTS, "a level twice"),
        ({"loss": "quantile", "quantile": LEVELS}, X, "is for one target, and y has 2"),
        ({"loss": "poisson", "constraints": "y0 + y1 <= 9"}, X, "joins several targets"),
        ({"loss": "quantile", "quantile": 0.5, "constraints": "y0 <= y1"}, X, "joins several"),
        ({"loss": "poisson", "constraints": Bounds(-1, 0)}, COSTS, "predictions are above 0"),
        ({"loss": "poisson", "constraints": "y0 <= -1 - x0"}, COSTS, "every training row is inf"),
    ],
)
def test_what_a_loss_cannot_take_is_refused(options, y, message):
    with pytest.raises(ValueError, match=message):
        regressor(**options).fit(X, y)


def test_the_tweedie_deviance_is_continuous_at_the_powers_with_names():
    for power, name in (1 + 1e-9, "poisson"), (2 - 1e-9, "gamma"):
        near, exact = choose_loss("tweedie", power), choose_loss(name)
        np.testing.assert_allclose(near.errors(COSTS, MEAN, 0), exact.errors(COSTS, MEAN, 0), 1e-6)
