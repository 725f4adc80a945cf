"""Penalties tuned by their implicit gradient."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score

from pyoptprog.experiments import lecture
from pyoptprog.linear import TunedLeastSquares

pytestmark = pytest.mark.usefixtures("julia")
penalties = pytest.mark.parametrize("penalty", ["l1", "l2"])


@penalties
@pytest.mark.parametrize("dataset", lecture.DATASETS)
def test_hypergradients_match_central_differences(penalty, dataset):
    assert lecture.hypergradient_error(penalty, dataset, directions=4)["error"] < 1e-6


@penalties
@pytest.mark.parametrize("seed", [0, 1])
def test_one_penalty_reaches_the_grid_in_under_twenty_fits(penalty, seed):
    X, y = lecture.load("diabetes", seed)
    split = lecture._split(len(y), seed)
    _, grid_loss = lecture._grid_search(penalty, X, y, split)
    model = TunedLeastSquares(penalty, cv=[split], max_fits=100).fit(X, y)
    assert model.loss_curve_[:19].min() <= grid_loss * (1 + 1e-9) < model.loss_curve_[0]


@penalties
def test_a_penalty_for_each_feature_beats_the_grid_on_fresh_rows(penalty):
    figures = lecture.per_feature_tuning(penalty, rows=90, features=120, trials=3)
    assert figures["error"] < figures["grid_error"]


def test_the_validation_loss_is_that_of_cross_validation():
    X, y = lecture.mostly_noise(50, 10, 3, seed=0)
    model = TunedLeastSquares().fit(X, y)
    peer = Ridge(alpha=2 * 40 * model.penalty_)
    errors = -cross_val_score(peer, X, y, scoring="neg_mean_squared_error")
    assert model.validation_loss_ == pytest.approx(errors.mean() / 2)
    np.testing.assert_allclose(model.coef_, Ridge(alpha=2 * 50 * model.penalty_).fit(X, y).coef_)


@pytest.mark.parametrize("max_fits", [1, 2, 7])
def test_max_fits_is_kept(max_fits):
    X, y = lecture.mostly_noise(50, 10, 3, seed=0)
    model = TunedLeastSquares(per_feature=True, max_fits=max_fits).fit(X, y)
    assert len(model.loss_curve_) == max_fits and model.penalty_.shape == (10,)
    assert model.validation_loss_ == model.loss_curve_.min()


@penalties
@pytest.mark.parametrize("slope", [0.0, 2.0])
def test_targets_without_noise_are_fitted(penalty, slope):
    X, _ = lecture.mostly_noise(30, 4, 1, seed=0)
    model = TunedLeastSquares(penalty, per_feature=True).fit(X, 1 + slope * X[:, 0])
    np.testing.assert_allclose(model.coef_, [slope, 0, 0, 0], atol=1e-4)
