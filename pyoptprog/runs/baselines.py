"""The baselines of a run: a constant, a linear model and boosted trees, from scikit-learn."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from threadpoolctl import threadpool_limits

from pyoptprog.data.datasets import Dataset
from pyoptprog.data.samples import encode_table
from pyoptprog.training.importance import MOST_COLUMNS

# Beyond these, a baseline would take longer than the model, and is left out.
_MOST_LINEAR_OUTPUTS, _MOST_TREE_OUTPUTS = 100, 12
_LEAST_TREE_SAMPLES = 200
_MOST_TREE_CATEGORIES = 255


def predictions(data: Dataset, classes: Any) -> Iterator[tuple[str, list[np.ndarray]]]:
    """Yield each baseline's name, and its predictions for the excerpt of each part of `data`."""
    y = data.train.y[data.train.sampled]
    for name, model, inputs in _baselines(data, classes is not None):
        # A user cannot act on a baseline's warnings. scikit-learn's threads wait by spinning, so on
        # a busy machine they take fifty times as long as one thread.
        try:
            with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
                if y.ndim == 1:
                    values = _fit(model, inputs, np.searchsorted(classes, y), len(classes))
                else:
                    values = _fit_each_target(model, inputs, y)
        except ValueError:
            # Data that a baseline refuses, such as a column without a value, must not end the run.
            continue
        yield name, values


def _baselines(data: Dataset, classifies: bool) -> Iterator[tuple[str, Any, list[Any]]]:
    """Each baseline's name, its model, and its inputs for each part of `data`."""
    parts = list(data.parts.values())
    no_inputs = [np.zeros((len(part.sampled), 1)) for part in parts]
    yield "constant", DummyClassifier() if classifies else DummyRegressor(), no_inputs
    encoding = data.encoding
    tables = [part.excerpt for part in parts if part.excerpt]
    if data.outputs <= _MOST_LINEAR_OUTPUTS:
        if encoding:
            # With ramps, a linear model would be an additive one.
            standardised = encoding.without_ramps(tables[0])
            inputs = [encode_table(standardised, table).matrix() for table in tables]
        else:
            inputs = [part.X[part.sampled] for part in parts]
        linear = LogisticRegression(tol=1e-3, max_iter=200) if classifies else Ridge(1e-3)
        yield "linear", linear, inputs
    small = data.outputs <= _MOST_TREE_OUTPUTS and len(parts[0]) >= _LEAST_TREE_SAMPLES
    if encoding and small and len(encoding.columns) <= MOST_COLUMNS:
        kinds = [
            c.kind == "category" and c.width <= _MOST_TREE_CATEGORIES for c in encoding.columns
        ]
        trees = HistGradientBoostingClassifier if classifies else HistGradientBoostingRegressor
        model = trees(categorical_features=kinds, early_stopping=False, random_state=0)
        yield "trees", model, [encoding.column_values(table) for table in tables]


def _fit_each_target(model: Any, inputs: list[Any], Y: np.ndarray) -> list[np.ndarray]:
    """For each of the `inputs`, the predicted targets, or the probabilities of their being 1."""
    columns = [[each[:, -1] for each in _fit(model, inputs, y, classes=2)] for y in Y.T]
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
