"""Fitting any scikit-learn regressor to several targets, some of which may be empty."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.multioutput import MultiOutputRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, check_array, get_tags

from pyoptprog.data.splits import Split


class PerTargetRegressor(MultiOutputRegressor):
    """A copy of `estimator` for each target, fitted to the samples that have that target."""

    def fit(self, X: Any, y: np.ndarray, sample_weight: np.ndarray | None = None) -> Self:
        """Fit the copies, which `estimators_` then holds."""
        takes_vector = get_tags(_innermost(self.estimator)).target_tags.single_output
        columns = y.T if takes_vector else y.T[:, :, None]
        self.estimators_ = [_fit_filled(self.estimator, X, each, sample_weight) for each in columns]
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The predictions, with a column for each target."""
        return np.column_stack([estimator.predict(X) for estimator in self.estimators_])


def fit_targets(estimator: Any, X: Any, y: np.ndarray, weights: np.ndarray | None) -> Any:
    """A fitted copy of `estimator`, or one for each target if it cannot take `y` as a whole."""
    if y.ndim == 1 or (_takes_several_targets(estimator) and not np.isnan(y).any()):
        return _fit_filled(estimator, X, y, weights)
    return PerTargetRegressor(estimator).fit(X, y, weights)


def held_out_predictions(
    estimator: Any, X: Any, y: np.ndarray, weights: np.ndarray | None, splits: Iterable[Split]
) -> np.ndarray:
    """For each sample and target, the prediction of the last split that holds it out, or NaN.

    A split predicts no target of which it has too few values to train on.
    """
    Y = y.reshape(len(y), -1)
    predicted = np.full(Y.shape, np.nan)
    for train, held in splits:
        # A list of splits may give masks.
        train, held = np.arange(len(y))[train], np.arange(len(y))[held]
        usable = np.count_nonzero(~np.isnan(Y[train]), axis=0) >= min(len(train), 2)
        if not usable.any():
            continue
        targets = y[train] if usable.all() else Y[train][:, usable]
        own_weights = None if weights is None else weights[train]
        fitted = fit_targets(estimator, _take(estimator, X, train, train), targets, own_weights)
        found = np.reshape(fitted.predict(_take(estimator, X, held, train)), (len(held), -1))
        predicted[np.ix_(held, usable)] = check_array(found, input_name="the predictions")
    return predicted


def _fit_filled(estimator: Any, X: Any, y: np.ndarray, weights: np.ndarray | None) -> Any:
    """A copy of `estimator`, fitted to the samples in which `y` has no NaN."""
    samples = np.flatnonzero(~np.isnan(y).reshape(len(y), -1).any(axis=1))
    if len(samples) < len(y):
        if get_tags(estimator).input_tags.pairwise:
            raise ValueError("an estimator of a precomputed kernel needs every target in every row")
        X = _safe_indexing(X, samples)
    options = {} if weights is None else {"sample_weight": weights[samples]}
    return clone(estimator).fit(X, y[samples], **options)


def _take(estimator: Any, X: Any, samples: np.ndarray, train: np.ndarray) -> Any:
    """The `samples` of `X`. A precomputed kernel keeps only the training samples' columns."""
    taken = _safe_indexing(X, samples)
    if get_tags(estimator).input_tags.pairwise:
        return _safe_indexing(taken, train, axis=1)
    return taken


def _takes_several_targets(estimator: Any) -> bool:
    inner = _innermost(estimator)
    # scikit-learn's network takes several targets, though its tags do not say so.
    return get_tags(inner).target_tags.multi_output or isinstance(inner, MLPRegressor)


def _innermost(estimator: Any) -> Any:
    """The regressor inside scikit-learn's wrappers, which do not pass all of its tags on."""
    if isinstance(estimator, Pipeline):
        return _innermost(estimator[-1])
    if isinstance(estimator, GridSearchCV | RandomizedSearchCV):
        return _innermost(estimator.estimator)
    if isinstance(estimator, TransformedTargetRegressor) and estimator.regressor is not None:
        return _innermost(estimator.regressor)
    return estimator
