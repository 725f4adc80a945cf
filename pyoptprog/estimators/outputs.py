"""A model's outputs for many samples, and how well they fit the targets."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import r2_score

from pyoptprog.constraints.audit import audit
from pyoptprog.data.encode.matrices import Factored
from pyoptprog.data.read.table import spell
from pyoptprog.data.samples import Samples
from pyoptprog.engines.solution import Failures, has_no_point
from pyoptprog.names import listed
from pyoptprog.training.losses import Pinball, SquaredError

# A solution keeps what its gradient would need, which can be far larger than its outputs.
_SAMPLES_AT_ONCE = 8192
# Only a native program takes factored inputs. For any other, they are multiplied out.
_VALUES_AT_ONCE = 2**22
_MOST_INFEASIBLE_LISTED = 100
# The calibration curve divides the confidence into this many equal bins.
_BINS = 15

Figures = dict[str, float]
MEASURES = {"accuracy": "accuracy", "r2": "R²", "d2": "D²"}


@dataclass(frozen=True)
class Outputs:
    """Each sample's class probabilities or target values, and whether its solver converged.

    Under constraints, `infeasible` has the line or number of each sample without outputs. A
    regressor's outputs have its `loss`, unless that is the squared error.
    """

    values: np.ndarray
    classes: np.ndarray | None
    converged: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))
    iterations: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    constraints: list[dict[str, Any]] | None = None
    infeasible: Sequence[int] = ()
    loss: Any = None

    @property
    def measure(self) -> str:
        """The key in `MEASURES` of the figure by which these outputs are judged."""
        if self.classes is not None:
            return "accuracy"
        return "r2" if self.loss is None else "d2"

    @property
    def points(self) -> np.ndarray:
        """One value for each target. Of a list of quantiles, it is the nearest to the median."""
        if self.loss is None or not self.loss.is_list:
            return self.values
        return self.values[:, [abs(self.loss.levels - 0.5).argmin()]]

    @property
    def unconverged(self) -> int:
        """The number of feasible samples whose solver did not converge."""
        return int(np.count_nonzero(~self.converged)) - len(self.infeasible)


class Answers(NamedTuple):
    """A classifier's answers, with a row for each sample and a column for each target.

    `likelihood` is the probability of the true label, and `confidence` that of the predicted one.
    A label that is not `known` counts as `right`.
    """

    known: np.ndarray
    right: np.ndarray
    likelihood: np.ndarray
    confidence: np.ndarray

    @classmethod
    def of(cls, outputs: Outputs, y: np.ndarray) -> "Answers":
        p = outputs.values
        if y.ndim == 2:
            known = ~np.isnan(y)
            return cls(known, ((p > 0.5) == y) | ~known, abs(1 - y - p), np.maximum(p, 1 - p))
        places = class_places(y, outputs.classes)[:, None]
        right = p.argmax(axis=1, keepdims=True) == places
        likelihood = np.where(places < 0, 0, np.take_along_axis(p, places, axis=1))
        return cls(np.ones_like(right), right, likelihood, p.max(axis=1, keepdims=True))

    def scores(self, targets: Any = slice(None)) -> dict[str, float | None]:
        """The scores on some `targets`. A sample is right if all of its known labels are."""
        known = self.known[:, targets]
        if not known.any():
            return {"accuracy": None, "cross_entropy": None}
        right = self.right[known.any(axis=1)][:, targets].all(axis=1)
        loss = -np.log(np.maximum(self.likelihood[:, targets][known], 1e-15)).mean(dtype=float)
        return {"accuracy": float(right.mean()), "cross_entropy": finite(loss)}

    def calibration(self) -> np.ndarray:
        """Three rows: each non-empty bin's share of the answers, mean confidence and accuracy."""
        confidence, right = self.confidence[self.known], self.right[self.known]
        bins = np.minimum(np.nan_to_num(confidence) * _BINS, _BINS - 1).astype(int)
        sums = np.array([np.bincount(bins, each) for each in (None, confidence, right)], float)
        counts, *totals = sums[:, sums[0] > 0]
        return np.array([counts / len(bins), *(total / counts for total in totals)])


def class_places(labels: np.ndarray, classes: Any) -> np.ndarray:
    """The position of each label among `classes`, or -1."""
    known = {spell(label): place for place, label in enumerate(classes.tolist())}
    codes, distinct = pd.factorize(labels)
    return np.array([known.get(spell(label), -1) for label in distinct.tolist()])[codes]


def unseen_notes(model: Any, y: np.ndarray) -> list[str]:
    """A note on the labels of `y` that a classifier cannot predict."""
    unseen = pd.unique(y[class_places(y, model.classes_) < 0]).tolist() if y.ndim == 1 else []
    note = f"Rows of classes that the model has not seen count as wrong: {listed(unseen)}."
    return [note] if unseen else []


def compute(model: Any, X: Any, noun: str, known: np.ndarray | None = None) -> Outputs:
    """Solve each sample of `X` once. One warning covers all that fail, and calls them `noun`."""
    classifies = is_classifier(model)
    values, converged, iterations, infeasible, constrained = [], [], [], [], []
    failures = Failures()
    factored = isinstance(X, Samples) and isinstance(X.X, Factored)
    expands = factored and not model.program_.layers()[0][1].native
    size = _VALUES_AT_ONCE // X.shape[1] if expands else _SAMPLES_AT_ONCE
    for start in range(0, X.shape[0], size):
        batch = slice(start, start + size)
        with warnings.catch_warnings():
            # The columns have been matched by name already.
            warnings.filterwarnings("ignore", "X does not have valid feature names")
            solution = model.solve_quietly(X[batch], None if known is None else known[batch])
        y = solution.y
        values.append(model.loss_.predict(y) if classifies else y)
        converged.append(solution.converged)
        iterations.append(solution.iterations)
        if (regions := solution.regions) is not None:
            places = start + 1 + np.arange(len(y)) if regions.places is None else regions.places
            regions = replace(regions, places=places)
            failures = failures.joined(Failures.of(replace(solution, _regions=regions)))
            infeasible += places[has_no_point(solution)].tolist()
            columns = np.hsplit(y, y.shape[1]) if model.loss_.is_list else [y]
            constrained += [(regions, column) for column in columns]
    # Predictions that are clipped to their bounds lie on them, as if there were no barrier.
    barrier = model.program_.layers()[-1][1].barrier if constrained and model.loss_.affine else 0
    outputs = Outputs(
        np.concatenate(values),
        model.classes_ if classifies else None,
        np.concatenate(converged),
        np.concatenate(iterations),
        audit(constrained, barrier) if constrained else None,
        infeasible,
        None if classifies or isinstance(model.loss_, SquaredError) else model.loss_,
    )
    failures.warn_infeasible("they have no prediction", 3, noun)
    if failed := outputs.unconverged:
        message = f"The solver did not converge on {failed:,} of {X.shape[0]:,} {noun}."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return outputs


def score(outputs: Outputs, y: np.ndarray, targets: Sequence[str]) -> dict[str, Any]:
    """The figures for one set of samples, as JSON values. A figure that is undefined is None."""
    counts: dict[str, Any] = {"rows": len(y), "unconverged": outputs.unconverged}
    if outputs.classes is not None:
        answers = Answers.of(outputs, y)
        shares, confidence, accuracy = answers.calibration()
        error = finite(shares @ abs(confidence - accuracy))
        if y.ndim == 2:
            counts["by_target"] = {name: answers.scores([k]) for k, name in enumerate(targets)}
        return {**answers.scores(), "calibration_error": error, **counts}
    if outputs.constraints is not None:
        counts["infeasible"] = len(outputs.infeasible)
        counts["infeasible_rows"] = list(outputs.infeasible[:_MOST_INFEASIBLE_LISTED])
        counts["constraints"] = outputs.constraints
    if outputs.loss is not None:
        outputs.loss.check_targets(y)
    by_target = [_errors(*pair) for pair in zip(y.T, outputs.points.T, strict=True)]
    if outputs.loss is not None:
        by_output = _loss_figures(outputs.loss, y, outputs.values)
        if outputs.loss.is_list:
            counts |= _quantile_figures(outputs.loss.levels, y[:, 0], outputs.values, by_output)
            mean = _mean(by_output)
            by_output = [{"loss": mean["loss"], "d2": mean["d2"]}]
        by_target = [own | other for own, other in zip(by_target, by_output, strict=True)]
    named = {target: _as_json(own) for target, own in zip(targets, by_target, strict=True)}
    return {**_as_json(_mean(by_target)), **counts, "by_target": named}


def _errors(truth: np.ndarray, predicted: np.ndarray) -> Figures:
    """R², and the root mean square and mean absolute errors, of the samples with both values."""
    both = ~np.isnan(truth + predicted)
    errors = predicted[both] - truth[both]
    if not len(errors):
        return dict.fromkeys(("r2", "rmse", "mae"), math.nan)
    defined = len(errors) > 1 and np.isfinite(errors).all()
    with np.errstate(over="ignore"):
        r2 = r2_score(truth[both], predicted[both]) if defined else math.nan
        return {"r2": r2, "rmse": np.sqrt(np.mean(errors**2)), "mae": np.abs(errors).mean()}


def _loss_figures(loss: Any, y: np.ndarray, predicted: np.ndarray) -> list[Figures]:
    """The mean loss and D² of each prediction. A quantile's also say how many targets pass it."""
    figures = [{"loss": mean, "d2": share} for mean, share in loss.compare(y, predicted)]
    if isinstance(loss, Pinball):
        for own, residuals in zip(figures, (y - predicted).T, strict=True):
            own["share_below"] = _share(residuals < 0, residuals)
            own["share_above"] = _share(residuals > 0, residuals)
    return figures


def _quantile_figures(
    levels: np.ndarray, y: np.ndarray, predicted: np.ndarray, by_output: list[Figures]
) -> dict[str, Any]:
    """The share of targets between the outermost quantiles, ends included, and those of each."""
    low, high = predicted.min(axis=1), predicted.max(axis=1)
    named = zip(levels.tolist(), by_output, strict=True)
    return {
        "coverage": finite(_share((low <= y) & (y <= high), y + low)),
        "nominal_coverage": round(float(np.ptp(levels)), 12),
        "by_quantile": {str(level): _as_json(figures) for level, figures in named},
    }


def _share(chosen: np.ndarray, values: np.ndarray) -> float:
    """The share of the samples with one of the `values` that is `chosen`."""
    count = np.count_nonzero(~np.isnan(values))
    return chosen.sum() / count if count else math.nan


def _mean(figures: list[Figures]) -> Figures:
    return {name: float(np.mean([own[name] for own in figures])) for name in figures[0]}


def _as_json(figures: Figures) -> dict[str, float | None]:
    return {name: finite(value) for name, value in figures.items()}


def finite(number: float | None) -> float | None:
    """`number`, or None if it is not finite, since JSON cannot hold that."""
    return float(number) if number is not None and math.isfinite(number) else None
