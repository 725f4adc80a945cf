"""A model's outputs for many rows, and how well they fit the targets."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import r2_score

from pyoptprog.constraints.audit import audit
from pyoptprog.data.encode.matrices import Factored
from pyoptprog.data.read.table import spell
from pyoptprog.data.samples import Samples
from pyoptprog.engines.solution import Failures, Status
from pyoptprog.names import listed

# A solution keeps what its gradient would need, which can be far larger than its outputs.
_ROWS_AT_ONCE = 8192
# Factored rows that could not be folded are written out in full.
_VALUES_AT_ONCE = 2**22
_MOST_ROWS_LISTED = 100
_CONFIDENCE_BINS = 15


@dataclass(frozen=True)
class Outputs:
    """For each row: class probabilities or target values, and how its solver fared.

    Under constraints, `infeasible` has the places of the rows that have no outputs.
    """

    values: np.ndarray
    converged: np.ndarray
    iterations: np.ndarray | None
    classes: np.ndarray | None
    constraints: list[dict[str, Any]] | None = None
    infeasible: Sequence[int] = ()

    def places_of(self, labels: np.ndarray) -> np.ndarray:
        """The position of each label among `classes`, or -1."""
        assert self.classes is not None
        return _places(labels, self.classes)

    def calibration(self, y: np.ndarray) -> np.ndarray:
        """For each bin of confidence in use: its share of the answers, its mean, its accuracy."""
        if y.ndim == 1:
            sure, right = self.values.max(axis=1), self.values.argmax(axis=1) == self.places_of(y)
        else:
            chances = self.values[known := ~np.isnan(y)]
            sure, right = np.maximum(chances, 1 - chances), (chances > 0.5) == y[known]
        bins = np.minimum(np.nan_to_num(sure) * _CONFIDENCE_BINS, _CONFIDENCE_BINS - 1).astype(int)
        sums = np.array([np.bincount(bins, each) for each in (None, sure, right)], float)
        counts, *totals = sums[:, sums[0] > 0]
        return np.array([counts / len(bins), *(total / counts for total in totals)])


def _places(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    known = {spell(label): place for place, label in enumerate(classes.tolist())}
    codes, distinct = pd.factorize(labels)
    return np.array([known.get(spell(label), -1) for label in distinct.tolist()])[codes]


def unseen_notes(model: Any, y: np.ndarray) -> list[str]:
    """A note on the labels of `y` that a classifier cannot predict."""
    unseen = pd.unique(y[_places(y, model.classes_) < 0]).tolist() if y.ndim == 1 else []
    note = f"Rows of classes that the model has not seen count as wrong: {listed(unseen)}."
    return [note] if unseen else []


def compute(model: Any, X: Any, rows: str, known: np.ndarray | None = None) -> Outputs:
    """Solve every row of `X` once, with one warning about any of these `rows` that fail."""
    classifies = is_classifier(model)
    factored = isinstance(X, Samples) and isinstance(X.X, Factored)
    step = _VALUES_AT_ONCE // X.shape[1] if factored else _ROWS_AT_ONCE
    values, converged, iterations, infeasible, limited = [], [], [], [], []
    failures = Failures()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        # The columns have been matched by name already.
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        for start in range(0, X.shape[0], step):
            part = X[start : start + step]
            if hasattr(model, "solve"):
                solution = model.solve_quietly(
                    part, None if known is None else known[start : start + step]
                )
                y = solution.y.reshape(part.shape[0], -1)
                values.append(model.loss_.predict(y) if classifies else y)
                converged.append(solution.converged)
                iterations.append(solution.iterations)
                if (regions := solution.regions) is not None:
                    if regions.places is None:
                        regions = replace(regions, places=start + 1 + np.arange(len(y)))
                    failures = failures.joined(Failures.of(replace(solution, _regions=regions)))
                    infeasible += regions.places[solution.status == Status.INFEASIBLE].tolist()
                    limited.append((regions, y))
            else:
                values.append(model.predict_proba(part))
                converged.append(np.isfinite(values[-1]).all(axis=1))
    outputs = Outputs(
        np.concatenate(values),
        np.concatenate(converged),
        np.concatenate(iterations) if iterations else None,
        model.classes_ if classifies else None,
        audit(limited, model.program_.layers()[-1][1].barrier) if limited else None,
        infeasible,
    )
    failures.warn_infeasible("they have no prediction", 3, rows)
    if failed := np.count_nonzero(~outputs.converged) - len(infeasible):
        message = f"The solver did not converge on {failed:,} of {X.shape[0]:,} {rows}."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return outputs


def score(outputs: Outputs, y: np.ndarray, targets: Sequence[str]) -> dict[str, Any]:
    """The figures for one set of rows, as JSON values. A figure that is undefined is None."""
    figures: dict[str, Any] = {
        "rows": len(y),
        "unconverged": int((~outputs.converged).sum()) - len(outputs.infeasible),
    }
    if outputs.classes is not None:
        shares, confidence, accuracy = outputs.calibration(y)
        error = {"calibration_error": finite(shares @ abs(confidence - accuracy))}
        if y.ndim == 2:
            by_target = {
                name: _answers(y[:, [k]], outputs.values[:, [k]]) for k, name in enumerate(targets)
            }
            return {**_answers(y, outputs.values), **error, **figures, "by_target": by_target}
        places = outputs.places_of(y)
        likelihood = np.where(places < 0, 0, outputs.values[np.arange(len(y)), places])
        return {**_hits(outputs.values.argmax(axis=1) == places, likelihood), **error, **figures}
    by_column = [_errors(*pair) for pair in zip(y.T, outputs.values.T, strict=True)]
    columns = dict(zip(("r2", "rmse", "mae"), np.array(by_column).T, strict=True))
    if outputs.constraints is not None:
        figures["infeasible"] = len(outputs.infeasible)
        figures["infeasible_rows"] = list(outputs.infeasible[:_MOST_ROWS_LISTED])
        figures["constraints"] = outputs.constraints
    by_target = {
        target: {name: finite(column[place]) for name, column in columns.items()}
        for place, target in enumerate(targets)
    }
    means = {name: finite(column.mean()) for name, column in columns.items()}
    return {**means, **figures, "by_target": by_target}


def _hits(right: np.ndarray, likelihood: np.ndarray) -> dict[str, float | None]:
    if not len(right):
        return {"accuracy": None, "cross_entropy": None}
    loss = -np.log(np.maximum(likelihood, 1e-15)).mean(dtype=float)
    return {"accuracy": float(right.mean()), "cross_entropy": finite(loss)}


def _answers(truth: np.ndarray, chances: np.ndarray) -> dict[str, float | None]:
    """A row is right if all of its labels that are known are."""
    known = ~np.isnan(truth)
    right = ((chances > 0.5) == truth) | ~known
    return _hits(right.all(axis=1)[known.any(axis=1)], abs(1 - truth - chances)[known])


def _errors(truth: np.ndarray, predicted: np.ndarray) -> tuple[float, float, float]:
    """R², and the root mean square and mean absolute errors, of the rows that have both values."""
    both = ~np.isnan(truth + predicted)
    errors = predicted[both] - truth[both]
    if not len(errors):
        return math.nan, math.nan, math.nan
    defined = len(errors) > 1 and np.isfinite(errors).all()
    r2 = r2_score(truth[both], predicted[both]) if defined else math.nan
    return r2, np.sqrt(np.mean(errors**2)), np.abs(errors).mean()


def finite(number: float | None) -> float | None:
    """`number` as JSON can hold it."""
    return float(number) if number is not None and math.isfinite(number) else None
