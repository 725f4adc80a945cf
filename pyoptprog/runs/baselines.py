"""The baselines of a run: a constant, a linear model and boosted trees, from scikit-learn."""

import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.compose import TransformedTargetRegressor
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, QuantileRegressor, Ridge, TweedieRegressor
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from pyoptprog.data.datasets import Dataset
from pyoptprog.data.samples import encode_table
from pyoptprog.training.importance import MOST_COLUMNS
from pyoptprog.training.losses import AbsoluteError, Pinball, Tweedie

# Beyond these, a baseline would take longer than the model, and is left out.
_MOST_LINEAR_OUTPUTS, _MOST_TREE_OUTPUTS = 100, 12
_LEAST_TREE_SAMPLES = 200
_MOST_TREE_CATEGORIES = 255
_MOST_QUANTILE_SAMPLES = 3000


def predictions(data: Dataset, loss: Any) -> Iterator[tuple[str, list[np.ndarray]]]:
    """Yield each baseline's name, and its predictions for the excerpt of each part of `data`.

    The baselines minimise the model's `loss`, and the trees keep its monotone columns.
    """
    y = data.train.y[data.train.sampled]
    for name, models, inputs in _baselines(data, loss):
        # A user cannot act on a baseline's warnings. scikit-learn's threads wait by spinning, so on
        # a busy machine they take fifty times as long as one thread.
        try:
            with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
                if y.ndim == 1:
                    values = _fit(
                        models[0], inputs, np.searchsorted(loss.classes, y), loss.n_outputs
                    )
                else:
                    values = _fit_each_output(models, inputs, y)
        except ValueError:
            # Data that a baseline refuses, such as a column without a value, must not end the run.
            continue
        yield name, values if loss.classifies else [*map(loss.in_order, values)]


def _baselines(data: Dataset, loss: Any) -> Iterator[tuple[str, Sequence[Any], list[Any]]]:
    """Each baseline's name, its model for each output, and its inputs for each part of `data`."""
    constants, linear, trees = zip(*_models(loss), strict=True)
    parts = list(data.parts.values())
    no_inputs = [np.zeros((len(part.sampled), 1)) for part in parts]
    yield "constant", constants, no_inputs
    encoding = data.encoding
    tables = [part.excerpt for part in parts if part.excerpt]
    # A linear quantile takes as long to fit as trees do.
    is_slow = isinstance(loss, AbsoluteError)
    if loss.n_outputs <= (_MOST_TREE_OUTPUTS if is_slow else _MOST_LINEAR_OUTPUTS):
        if encoding:
            # With ramps, a linear model would be an additive one.
            standardised = encoding.without_ramps(tables[0])
            inputs = [encode_table(standardised, table).matrix() for table in tables]
        else:
            inputs = [part.X[part.sampled] for part in parts]
        yield "linear", linear, inputs
    small = loss.n_outputs <= _MOST_TREE_OUTPUTS and len(parts[0]) >= _LEAST_TREE_SAMPLES
    if encoding and small and len(encoding.columns) <= MOST_COLUMNS:
        kinds = [
            c.kind == "category" and c.width <= _MOST_TREE_CATEGORIES for c in encoding.columns
        ]
        signs = [data.monotone.get(code.name, 0) for code in encoding.columns]
        for model in trees:
            model.set_params(categorical_features=kinds, early_stopping=False, random_state=0)
            model.set_params(monotonic_cst=signs if data.monotone else None)
        yield "trees", trees, [encoding.column_values(table) for table in tables]


def _models(loss: Any) -> list[tuple[Any, Any, Any]]:
    """For each output of the `loss`: the constant, the linear model and the trees."""
    trees = HistGradientBoostingRegressor
    if isinstance(loss, AbsoluteError):
        levels = loss.levels if isinstance(loss, Pinball) else [0.5] * loss.n_outputs
        return [
            (
                DummyRegressor(strategy="quantile", quantile=level),
                _rescaled(_FewSamplesQuantileRegressor(quantile=level, alpha=0)),
                trees(loss="quantile", quantile=level),
            )
            for level in levels
        ]
    if isinstance(loss, Tweedie):
        linear = _rescaled(TweedieRegressor(power=loss.power, link="log", alpha=1e-5))
        # These trees have only two of the deviances, and the gamma's takes no zeros.
        models = DummyRegressor(), linear, trees(loss="poisson" if loss.power < 2 else "gamma")
    elif loss.classifies:
        linear = LogisticRegression(tol=1e-3, max_iter=200)
        models = DummyClassifier(), linear, HistGradientBoostingClassifier()
    else:
        models = DummyRegressor(), Ridge(1e-3), trees()
    return [models] * loss.n_outputs


def _rescaled(model: Any) -> Any:
    """`model` on targets of unit spread, so that their units change no penalty or tolerance."""
    return TransformedTargetRegressor(model, transformer=StandardScaler(with_mean=False))


class _FewSamplesQuantileRegressor(QuantileRegressor):
    """It fits evenly spaced samples, since the time of its linear program grows as their square."""

    def fit(self, X: Any, y: np.ndarray) -> Any:
        step = math.ceil(len(y) / _MOST_QUANTILE_SAMPLES)
        return super().fit(X[::step], y[::step])


def _fit_each_output(models: Sequence[Any], inputs: list[Any], Y: np.ndarray) -> list[np.ndarray]:
    """For each of the `inputs`, the predicted values, or the probabilities of their being 1."""
    pairs = zip(models, np.broadcast_to(Y, (len(Y), len(models))).T, strict=True)
    columns = [[each[:, -1] for each in _fit(model, inputs, y, classes=2)] for model, y in pairs]
    return [np.column_stack(each) for each in zip(*columns, strict=True)]


def _fit(model: Any, inputs: list[Any], y: np.ndarray, classes: int) -> list[np.ndarray]:
    """Fit to the samples of the first input whose target `y` is known, and predict each input.

    A regressor gives one column. A classifier gives one for each class, even for an absent one.
    """
    known = np.flatnonzero(~np.isnan(y))
    if not len(known):
        return [np.full((X.shape[0], 1), np.nan) for X in inputs]
    X, y = inputs[0][known], y[known]
    if not is_classifier(model):
        fitted = clone(model).fit(X, y)
        return [fitted.predict(X)[:, None] for X in inputs]
    fitted = (clone(model) if np.ptp(y) else DummyClassifier()).fit(X, y.astype(int))
    found = [np.zeros((X.shape[0], classes), np.float32) for X in inputs]
    for probabilities, X in zip(found, inputs, strict=True):
        probabilities[:, fitted.classes_] = fitted.predict_proba(X)
    return found
