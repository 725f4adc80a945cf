"""Regressors that learn shares of a total or a cap."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import pyoptprog as op
from pyoptprog.testing import check_feasible, check_gradients
from pyoptprog.training.trainer import Trainer

pytestmark = [pytest.mark.usefixtures("julia"), pytest.mark.filterwarnings("ignore:Values in")]

RULES = ["top + bottom == feed", "0 <= top <= 0.8 * capacity", "top + 0.5 * bottom <= 0.8 * feed"]


def regressor(rules, barrier=0.01, **options):
    program = op.TermSum(12, quadratic_rows=3, constraints=rules, barrier=barrier)
    return op.ProgramRegressor(
        program, **{"epochs": 20, "trials": False, "random_state": 0} | options
    )


def plant(rows=200, seed=0):
    """Flows over three decades, beside a temperature that has nothing to do with their size."""
    rng = np.random.default_rng(seed)
    feed, heat = 10 ** rng.uniform(0, 3, rows), rng.uniform(0, 1, rows)
    X = pd.DataFrame({"feed": feed, "heat": heat, "capacity": feed * rng.uniform(0.5, 2, rows)})
    top = np.minimum(feed * (0.3 + 0.25 * heat + rng.normal(0, 0.01, rows)), 0.8 * X.capacity)
    return X, pd.DataFrame({"top": top, "temperature": 300 + 20 * heat, "bottom": feed - top})


@pytest.fixture(scope="module", params=[True, False], ids=["table", "array"])
def fitted(request):
    return regressor(RULES, encode=request.param, epochs=30 if request.param else 150).fit(*plant())


def test_small_rows_are_as_accurate_as_large_ones(fitted):
    X, Y = plant(seed=1)
    assert fitted.scaled_targets_ == ["top", "bottom"]
    errors = abs(fitted.predict(X) / Y.to_numpy() - 1)
    assert np.median(errors[X.feed < 10]) < 0.03 and np.median(errors[X.feed > 100]) < 0.03
    check_feasible(fitted, X, rtol=1e-15)


def test_a_row_beyond_the_range_keeps_its_shares(fitted):
    X = plant()[0].nlargest(5, "feed")
    larger = [fitted.predict(X * [factor, 1, factor]) for factor in (10, 1000)]
    assert larger[1] == pytest.approx(larger[0] * [100, 1, 100], rel=1e-6)


def test_sensitivity_matches_differences_within_the_range_and_beyond(fitted):
    X = (
        plant(6, seed=2)[0]
        * np.c_[[1, 1, 1, 1e4, 1e4, 1e-4], np.ones(6), [1, 1, 1, 1e4, 1e4, 1e-4]]
    )
    slopes = fitted.sensitivity(X)
    for place, name in enumerate(X):
        step = 1e-6 * X[name]
        ends = [fitted.predict(X.assign(**{name: X[name] + move})) for move in (step, -step)]
        measured = (ends[0] - ends[1]) / (2 * step.to_numpy()[:, None])
        assert slopes[..., place] == pytest.approx(measured, rel=2e-3, abs=1e-4)


def test_known_targets_and_scenarios_are_in_the_stated_units(fitted):
    X, Y = plant(30, seed=3)
    held = fitted.predict(X, known=Y[["top"]])
    assert (held[:, 0] == Y.top).all() and held[:, 2] == pytest.approx(Y.bottom)
    top, _, bottom = np.moveaxis(fitted.sample(X, 100, random_state=0), 2, 0)
    feed, capacity = X[["feed"]].to_numpy(), X[["capacity"]].to_numpy()
    assert abs((top + bottom) / feed - 1).max() < 1e-14
    assert (top <= 0.8 * capacity).all() and (top + 0.5 * bottom <= 0.8 * feed).all()
    assert 0.003 < np.median(top.std(axis=1) / X.feed) < 0.05


def test_the_solution_is_in_the_stated_units(fitted):
    X = plant(20, seed=4)[0]
    close, loose = fitted.solve(X, tol=1e-7), fitted.solve(X, tol=0.1)
    assert close.converged.all() and (loose.error_bound <= 0.1).all()
    assert (np.linalg.norm(loose.y - close.y, axis=1) <= loose.error_bound + 1e-7).all()
    # Under the barrier, a multiplier times its slack is the barrier's weight.
    slack = 0.8 * X.feed - close.y[:, 0] - 0.5 * close.y[:, 2]
    assert close.multipliers[:, -1] * slack.to_numpy() == pytest.approx(0.01, rel=1e-4)


def test_files_and_pickles_keep_the_shares(fitted, tmp_path):
    X = plant(5)[0] * [1e4, 1, 1e4]
    fitted.save(tmp_path / "model.npz")
    copies = [op.load(tmp_path / "model.npz", engine=name) for name in ("julia", "numpy")]
    for copy in [*copies, pickle.loads(pickle.dumps(fitted))]:
        assert copy.predict(X) == pytest.approx(fitted.predict(X), rel=1e-6)


def test_a_size_of_zero_or_an_empty_one_harms_no_other_row():
    X, Y = plant()
    X.loc[:9, ["feed", "capacity"]] = Y.loc[:9, ["top", "bottom"]] = 0
    model = regressor([*RULES[:2], "bottom >= 0"], encode=True).fit(X, Y)
    X.loc[10, "feed"] = np.nan
    with pytest.warns(UserWarning, match="'feed' is empty"), pytest.warns(match="Empty cells"):
        predicted = model.predict(X)
    assert (predicted[:10, [0, 2]] == 0).all() and np.isnan(predicted[10]).all()
    assert np.median(abs(predicted / Y.to_numpy().clip(1e-9) - 1)[11:]) < 0.03


@pytest.mark.parametrize(
    ("rule", "target"),
    [
        ("0 <= x1 * y0 <= x0", lambda X: 0.9 * X[:, 0] / X[:, 1]),
        ("y0**2 <= x0**2", lambda X: 0.9 * X[:, 0]),
        ("-x0 <= y0 <= 0", lambda X: -0.9 * X[:, 0]),
    ],
)
def test_any_form_of_cap_gives_a_size(rule, target):
    X = 10 ** np.random.default_rng(0).uniform(0, [4, 1], (200, 2))
    model = regressor(rule).fit(X, target(X))
    assert np.median(abs(model.predict(X) / target(X) - 1)) < 0.01
    assert model.predict(sparse.csr_array(9 * X)) == pytest.approx(model.predict(9 * X))
    check_gradients(model, X[:4])


def test_a_cap_that_seldom_binds_gives_none():
    rng = np.random.default_rng(0)
    X = np.c_[10 ** rng.uniform(1, 5, 100), rng.uniform(0, 9, 100)]
    assert regressor("y0 <= x0", epochs=1).fit(X, X[:, 1]).scaled_targets_ == []
    assert regressor("y0 <= x0", epochs=1, scale_rows=True).fit(X, X[:, 1]).scaled_targets_ == [
        "y0"
    ]


def test_trials_decide_where_it_is_close(monkeypatch):
    rng = np.random.default_rng(0)
    X = np.c_[rng.uniform(85, 115, 100), rng.uniform(0.35, 0.65, 100)]
    for best in (True, False):

        def error(trainer, best=best):
            return bool(trainer.data.regions.compiled.groups) != best

        monkeypatch.setattr(Trainer, "trial_error", error)
        model = regressor("y0 <= x0", epochs=1, trials=True).fit(X, X.prod(axis=1))
        assert bool(model.scaled_targets_) == best


def test_a_resumed_run_keeps_its_units(tmp_path):
    first = regressor(RULES, epochs=2).fit(*plant(), checkpoint=tmp_path / "run.npz")
    again = regressor(RULES, epochs=2, scale_rows=False).fit(
        *plant(), checkpoint=tmp_path / "run.npz"
    )
    assert (again.predict(plant()[0]) == first.predict(plant()[0])).all()


def test_a_new_fit_forgets_the_shares():
    X, Y = plant(30)
    model = regressor(RULES, epochs=1).fit(X, Y).set_params(program=op.TermSum(3)).fit(X, Y)
    assert model.scaled_targets_ == [] and np.isfinite(model.predict(9 * X)).all()


def test_partial_fit_learns_the_shares_of_new_sizes():
    X = np.random.default_rng(0).uniform(1, 10, (100, 1))
    model = regressor("0 <= y0 <= x0").fit(X, (0.3 + 0.02 * X[:, 0]) * X[:, 0])
    shares = model.predict([[20.0], [30.0]]) / [20, 30]
    assert shares[0] == pytest.approx(shares[1])
    for _ in range(30):
        model.partial_fit(3 * X, (0.3 + 0.06 * X[:, 0]) * 3 * X[:, 0])
    assert model.predict([[20.0], [29.0]]) / [20, 29] == pytest.approx([0.7, 0.88], abs=0.04)


@pytest.mark.parametrize(
    ("rule", "options"),
    [("y0 >= 0", {}), ("y0 <= x0", {"loss": "gamma"}), ("y0 <= x0", {"monotonic_cst": [1]})],
)
def test_asking_for_shares_that_cannot_be_is_refused(rule, options):
    X = np.arange(1.0, 21)[:, None]
    with pytest.raises(ValueError, match="scale_rows=True needs a total or a cap"):
        regressor(rule, scale_rows=True, **options).fit(X, X[:, 0] / 2)
