"""What a user would try first: a constant, a linear model and boosted trees, from scikit-learn."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from threadpoolctl import threadpool_limits

from pyoptprog.data.datasets import Dataset, Subset
from pyoptprog.data.samples import encode_table
from pyoptprog.runs.outputs import Outputs
from pyoptprog.training.importance import MOST_COLUMNS

# Beyond these, a baseline would take longer than the model, and is left out.
_MOST_LINEAR_OUTPUTS, _MOST_TREE_OUTPUTS = 100, 12
_LEAST_TREE_ROWS = 200
_MOST_TREE_CATEGORIES = 255


def predictions(
    data: Dataset, parts: Sequence[Subset], classes: np.ndarray | None
) -> Iterator[tuple[str, list[Outputs]]]:
    """Each baseline's name and outputs for the sampled rows of `parts`. The first part trains."""
    y = parts[0].y[parts[0].sampled]
    for name, model, inputs in _baselines(data, parts, classes is not None):
        # What scikit-learn says of a baseline's fit is nothing that a user could act on. Its
        # threads wait by spinning, which on a busy machine takes fifty times as long as one thread.
        try:
            with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
                values = _values(model, inputs, y, classes)
        except ValueError:
            # Data that a baseline refuses, such as a column without a value, must not end the run.
            continue
        yield name, [Outputs(each, np.ones(len(each), bool), None, classes) for each in values]


def _values(model: Any, inputs: list[Any], y: np.ndarray, classes: Any) -> list[np.ndarray]:
    if y.ndim == 1:
        return _chances(model, inputs, np.searchsorted(classes, y), len(classes))
    columns = [_one_target(model, inputs, column, classes is not None) for column in y.T]
    return [np.column_stack(each) for each in zip(*columns, strict=True)]


def _baselines(
    data: Dataset, parts: Sequence[Subset], classifies: bool
) -> Iterator[tuple[str, Any, list[Any]]]:
    nothing = [np.zeros((len(rows.sampled), 1)) for rows in parts]
    yield "constant", DummyClassifier() if classifies else DummyRegressor(), nothing
    encoding, tables = data.encoding, [rows.excerpt for rows in parts if rows.excerpt]
    if data.outputs <= _MOST_LINEAR_OUTPUTS:
        if encoding:
            # With ramps, a linear model would be an additive one.
            standardised = encoding.without_ramps(tables[0])
            inputs = [encode_table(standardised, table).matrix() for table in tables]
        else:
            inputs = [rows.X[rows.sampled] for rows in parts]
        linear = LogisticRegression(tol=1e-3, max_iter=200) if classifies else Ridge(1e-3)
        yield "linear", linear, inputs
    small = data.outputs <= _MOST_TREE_OUTPUTS and len(parts[0]) >= _LEAST_TREE_ROWS
    if encoding and small and len(encoding.columns) <= MOST_COLUMNS:
        kinds = [
            c.kind == "category" and c.width <= _MOST_TREE_CATEGORIES for c in encoding.columns
        ]
        trees = HistGradientBoostingClassifier if classifies else HistGradientBoostingRegressor
        model = trees(categorical_features=kinds, early_stopping=False, random_state=0)
        yield "trees", model, [encoding.column_values(table) for table in tables]


def _one_target(model: Any, inputs: list[Any], y: np.ndarray, labels: bool) -> list[np.ndarray]:
    if not len(known := np.flatnonzero(~np.isnan(y))):
        return [np.full(X.shape[0], np.nan) for X in inputs]
    X, y = inputs[0][known], y[known]
    if labels:
        return [each[:, 1] for each in _chances(model, [X, *inputs], y.astype(int), 2)[1:]]
    fitted = clone(model).fit(X, y)
    return [fitted.predict(X) for X in inputs]


def _chances(model: Any, inputs: list[Any], y: np.ndarray, classes: int) -> list[np.ndarray]:
    """The probabilities of all classes, of which the rows that train may lack some."""
    fitted = (clone(model) if np.ptp(y) else DummyClassifier()).fit(inputs[0], y)
    found = [np.zeros((X.shape[0], classes), np.float32) for X in inputs]
    for chances, X in zip(found, inputs, strict=True):
        chances[:, fitted.classes_] = fitted.predict_proba(X)
    return found
