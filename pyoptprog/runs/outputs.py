"""A model's outputs for many rows, and how well they fit the targets."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import r2_score

from pyoptprog.data.cells import spell
from pyoptprog.data.matrices import Averaged, Matrix
from pyoptprog.data.names import listed
from pyoptprog.estimators.base import fold

# A solution keeps what its gradient would need, which can be far larger than its outputs.
_ROWS_AT_ONCE = 8192
# Rows with averages that could not be folded are written out in full.
_VALUES_AT_ONCE = 2**22


@dataclass(frozen=True)
class Outputs:
    """For each row: class probabilities or target values, and how its solver fared."""

    values: np.ndarray
    converged: np.ndarray
    iterations: np.ndarray | None
    classes: np.ndarray | None

    def places_of(self, labels: np.ndarray) -> np.ndarray:
        """The position of each label among `classes`, or -1."""
        assert self.classes is not None
        return _places(labels, self.classes)


def _places(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    known = {spell(label): place for place, label in enumerate(classes.tolist())}
    codes, distinct = pd.factorize(labels)
    return np.array([known.get(spell(label), -1) for label in distinct.tolist()])[codes]


def unseen_notes(model: Any, y: np.ndarray) -> list[str]:
    """A note on the labels of `y` that a classifier cannot predict."""
    unseen = pd.unique(y[_places(y, model.classes_) < 0]).tolist() if is_classifier(model) else []
    note = f"Rows of classes that the model has not seen count as wrong: {listed(unseen)}."
    return [note] if unseen else []


def compute(model: Any, X: Matrix, rows: str) -> Outputs:
    """Solve every row of `X` once, with one warning about any of these `rows` that fail."""
    classifies = is_classifier(model)
    model, X = fold(model, X)
    step = _VALUES_AT_ONCE // X.shape[1] if isinstance(X, Averaged) else _ROWS_AT_ONCE
    values, converged, iterations = [], [], []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        # The columns have been matched by name already.
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        for start in range(0, X.shape[0], step):
            part = X[start : start + step]
            if hasattr(model, "solve"):
                solution = model.solve(part)
                y = solution.y.reshape(part.shape[0], -1)
                values.append(softmax(y, axis=1) if classifies else y)
                converged.append(solution.converged)
                iterations.append(solution.iterations)
            else:
                values.append(model.predict_proba(part))
                converged.append(np.isfinite(values[-1]).all(axis=1))
    outputs = Outputs(
        np.concatenate(values),
        np.concatenate(converged),
        np.concatenate(iterations) if iterations else None,
        model.classes_ if classifies else None,
    )
    if failed := np.count_nonzero(~outputs.converged):
        message = f"The solver did not converge on {failed:,} of {X.shape[0]:,} {rows}."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return outputs


def score(outputs: Outputs, y: np.ndarray, targets: Sequence[str]) -> dict[str, Any]:
    """The figures for one set of rows, as JSON values. A figure that is undefined is None."""
    figures: dict[str, Any] = {"rows": len(y), "unconverged": int((~outputs.converged).sum())}
    if outputs.classes is not None:
        places = outputs.places_of(y)
        likelihood = np.where(places < 0, 0, outputs.values[np.arange(len(y)), places])
        loss = -np.log(np.maximum(likelihood, 1e-15)).mean(dtype=float)
        accuracy = np.mean(outputs.values.argmax(axis=1) == places)
        return {"accuracy": float(accuracy), "cross_entropy": finite(loss), **figures}
    errors = outputs.values - y
    rmse, mae = np.sqrt(np.mean(errors**2, axis=0)), np.abs(errors).mean(axis=0)
    defined = len(y) > 1 and np.isfinite(errors).all()
    r2 = r2_score(y, outputs.values, multioutput="raw_values") if defined else np.nan * rmse
    columns = {"r2": r2, "rmse": rmse, "mae": mae}
    by_target = {
        target: {name: finite(column[place]) for name, column in columns.items()}
        for place, target in enumerate(targets)
    }
    means = {name: finite(column.mean()) for name, column in columns.items()}
    return {**means, **figures, "by_target": by_target}


def finite(number: float | None) -> float | None:
    """`number` as JSON can hold it."""
    return float(number) if number is not None and math.isfinite(number) else None
