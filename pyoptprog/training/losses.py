"""The losses. Each knows its valid targets, its starting point and its link to predictions.

A new loss is a class here, and a Julia type of the same name with an `output_loss` method in
`julia/src/training/losses.jl`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit, softmax
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import check_consistent_length

from pyoptprog import runtime
from pyoptprog.engines.arrays import check_finite
from pyoptprog.programs import validation
from pyoptprog.storage import Arrays

LOSSES: dict[str, type["Loss"]] = {}
"""Every loss, by the name that it has in Julia and in model files."""


class Loss(ABC):
    """How a program's outputs are compared with the targets `y`, and become predictions.

    The `weights` of a method have one entry for each sample or none, and set the precision.
    """

    classifies: ClassVar[bool] = False
    several_labels: ClassVar[bool] = False
    training_tol: ClassVar[float]
    """The solver's default tolerance in training, which needs less accuracy than prediction."""

    def __init_subclass__(cls) -> None:
        LOSSES[cls.__name__] = cls

    @property
    @abstractmethod
    def n_outputs(self) -> int:
        """How many outputs the program must have."""

    def check_targets(self, y: np.ndarray) -> None:
        """Raise ValueError unless the loss is defined for these targets."""
        _check_columns(y, self.n_outputs)

    @abstractmethod
    def predict(self, outputs: np.ndarray) -> np.ndarray:
        """The inverse link, which gives the predicted values or probabilities."""

    @abstractmethod
    def prediction_gradient(self, outputs: np.ndarray, k: int) -> np.ndarray:
        """The gradient of each sample's prediction `k` in its outputs."""

    @abstractmethod
    def score(self, outputs: np.ndarray, y: np.ndarray, weights: Any) -> float:
        """The accuracy or R² of the outputs. Here `weights` are None if there are none."""

    @abstractmethod
    def julia_fields(self, y: np.ndarray, dtype: np.dtype, smoothing: float) -> dict[str, Any]:
        """The fields of the Julia type, apart from the weights."""

    @abstractmethod
    def to_stored(self) -> tuple[dict[str, Any], Arrays]:
        """This loss's part of a model file's header and arrays."""

    @classmethod
    @abstractmethod
    def from_stored(cls, header: dict[str, Any], arrays: Arrays) -> Self:
        """The loss that `to_stored` has described."""

    def to_julia(self, y: np.ndarray, weights: np.ndarray, smoothing: float = 0) -> dict[str, Any]:
        """The loss of these samples, as a request to Julia states it."""
        fields = self.julia_fields(y, weights.dtype, float(smoothing))
        return {"kind": type(self).__name__, **fields, "weights": weights}

    def solver_tol(self, tol: float | None) -> float | None:
        """A user's tolerance in the units of the program's outputs."""
        return tol

    def of_predictions(self, outputs: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
        """The mean loss of the predictions: calibrated, and without label smoothing."""
        return mean_loss(self.to_julia(y, weights), outputs)

    def calibrated(self, outputs: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Self:
        """This loss, with its link adjusted to samples that the parameters did not train on."""
        return self

    def calibration(self) -> dict[str, Any]:
        """What `calibrated` has learned, as JSON values."""
        return {}

    def with_calibration(self, values: Mapping[str, Any]) -> Self:
        """This loss, with the `calibration` that a trial or a file holds among its `values`."""
        return self


def mean_loss(julia_loss: dict[str, Any], outputs: np.ndarray) -> float:
    """The weighted mean, at `outputs`, of the loss that `Loss.to_julia` has stated."""
    return runtime.call("Calls.mean_loss", {"loss": julia_loss, "y": outputs})


@dataclass
class ClassificationLoss(Loss):
    """The outputs are logits, which predictions divide by the `temperature`."""

    classes: np.ndarray
    temperature: float = 1.0

    classifies = True
    training_tol = 1e-2

    @property
    def n_outputs(self) -> int:
        return len(self.classes)

    @abstractmethod
    def decide(self, outputs: np.ndarray) -> np.ndarray:
        """The most likely labels."""

    def of_predictions(self, outputs: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
        return super().of_predictions(outputs / self.temperature, y, weights)

    def calibrated(self, outputs: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Self:
        if not np.isfinite(outputs).all():
            return self
        julia_loss = self.to_julia(y, weights)

        def cost(log_temperature: float) -> float:
            total = y.size * mean_loss(julia_loss, outputs * math.exp(-log_temperature))
            # The prior keeps a few samples, or samples without a mistake, from choosing an extreme.
            return total + 2 * log_temperature**2

        found = minimize_scalar(cost, bounds=(-3, 3), options={"xatol": 1e-3})
        return replace(self, temperature=math.exp(found.x))

    def calibration(self) -> dict[str, Any]:
        return {"temperature": self.temperature}

    def with_calibration(self, values: Mapping[str, Any]) -> Self:
        temperature = float(values["temperature"])
        validation.check_number("temperature", temperature)
        return replace(self, temperature=temperature)

    def to_stored(self) -> tuple[dict[str, Any], Arrays]:
        header = self.calibration()
        if self.classes.dtype == object:
            return header | {"classes": self.classes.tolist()}, {}
        return header, {"classes": self.classes}

    @classmethod
    def from_stored(cls, header: dict[str, Any], arrays: Arrays) -> Self:
        classes = arrays["classes"] if "classes" in arrays else np.array(header["classes"], object)
        return cls(classes).with_calibration(header)


class CrossEntropy(ClassificationLoss):
    """Each sample has one of the sorted `classes`, whose probabilities are the softmax."""

    def check_targets(self, y: np.ndarray) -> None:
        _check_columns(y, 1)
        unknown = y[~np.isin(y, self.classes)]
        if len(unknown):
            raise ValueError(f"y has the label {unknown[0]!r}, which is not among the classes")

    def predict(self, outputs: np.ndarray) -> np.ndarray:
        return softmax(outputs / self.temperature, axis=1)

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        return self.classes[outputs.argmax(axis=1)]

    def prediction_gradient(self, outputs: np.ndarray, k: int) -> np.ndarray:
        probabilities = self.predict(outputs)
        own = np.arange(self.n_outputs) == k
        return probabilities[:, [k]] * (own - probabilities) / self.temperature

    def score(self, outputs: np.ndarray, y: np.ndarray, weights: Any) -> float:
        return accuracy_score(y, self.decide(outputs), sample_weight=weights)

    def julia_fields(self, y: np.ndarray, dtype: np.dtype, smoothing: float) -> dict[str, Any]:
        labels = np.searchsorted(self.classes, y).astype(np.int64)
        return {"labels": labels, "classes": self.n_outputs, "smoothing": smoothing}


class BinaryCrossEntropy(ClassificationLoss):
    """Each label is 0, 1 or NaN for unknown. Its probability is its output's logistic function."""

    several_labels = True

    def check_targets(self, y: np.ndarray) -> None:
        super().check_targets(y)
        wrong = y[(y != 0) & (y != 1) & ~np.isnan(y)]
        if len(wrong):
            raise ValueError(
                f"several labels are an indicator matrix, of 0 and 1, and y has {wrong[0]:g}: "
                "fit a model to each column that has more classes"
            )

    def predict(self, outputs: np.ndarray) -> np.ndarray:
        return expit(outputs / self.temperature)

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        return (outputs > 0).astype(int)

    def prediction_gradient(self, outputs: np.ndarray, k: int) -> np.ndarray:
        probability = self.predict(outputs[:, k])
        gradient = np.zeros_like(outputs)
        gradient[:, k] = probability * (1 - probability) / self.temperature
        return gradient

    def score(self, outputs: np.ndarray, y: np.ndarray, weights: Any) -> float:
        self.check_targets(y)
        check_consistent_length(outputs, y, weights)
        unknown = np.isnan(y)
        scored = ~unknown.all(axis=1)
        if not scored.any():
            return math.nan
        right = ((self.decide(outputs) == y) | unknown).all(axis=1)
        weights = None if weights is None else np.asarray(weights, float)[scored]
        return float(np.average(right[scored], weights=weights))

    def julia_fields(self, y: np.ndarray, dtype: np.dtype, smoothing: float) -> dict[str, Any]:
        return {"targets": np.ascontiguousarray(y * (1 - smoothing) + smoothing / 2, dtype)}


def _check_columns(y: np.ndarray, expected: int) -> None:
    given = as_matrix(y).shape[1]
    if given != expected:
        raise ValueError(f"y has {given} columns, and the model has {expected}")


@dataclass
class RegressionLoss(Loss):
    """The predictions are `mean + scale * outputs`, so training starts at about `mean`.

    `vector` says whether the one target was given as a vector. `covariance` is that of the
    training residuals, if the estimator has measured it.
    """

    mean: np.ndarray
    scale: np.ndarray
    vector: bool = False
    covariance: np.ndarray | None = None

    training_tol = 1e-3

    @property
    def n_outputs(self) -> int:
        return len(self.mean)

    def predict(self, outputs: np.ndarray) -> np.ndarray:
        return outputs * self.scale + self.mean

    def prediction_gradient(self, outputs: np.ndarray, k: int) -> np.ndarray:
        gradient = np.zeros_like(outputs)
        gradient[:, k] = self.scale[k]
        return gradient

    def score(self, outputs: np.ndarray, y: np.ndarray, weights: Any) -> float:
        if len(y) < 2 or not np.isfinite(outputs).all():
            return math.nan
        return r2_where_present(y, self.predict(outputs), weights)

    def solver_tol(self, tol: float | None) -> float | None:
        return None if tol is None else tol / float(self.scale.max())

    def to_stored(self) -> tuple[dict[str, Any], Arrays]:
        arrays = {"target_mean": self.mean, "target_scale": self.scale}
        if self.covariance is not None:
            arrays["covariance"] = self.covariance
        return {"vector_target": self.vector}, arrays

    @classmethod
    def from_stored(cls, header: dict[str, Any], arrays: Arrays) -> Self:
        stored = np.stack([arrays["target_mean"], arrays["target_scale"]])
        mean, scale = check_finite("the targets", stored, np.dtype(float))
        covariance = arrays.get("covariance")
        if covariance is not None and covariance.shape != mean.shape * 2:
            raise ValueError("its covariance does not match its targets")
        return cls(mean, scale, bool(header["vector_target"]), covariance)

    @classmethod
    def fit(
        cls, y: np.ndarray, weights: np.ndarray, names: Sequence[str] | None, boxed: bool
    ) -> Self:
        """Standardise the targets, or for a `boxed` program map their range to [-1, 1]."""
        targets = as_matrix(y)
        present = ~np.isnan(targets)
        used = present & (weights > 0)[:, None] if len(weights) else present
        if not used.any(axis=0).all():
            place = used.any(axis=0).argmin()
            name = names[place] if names else f"y{place}"
            raise ValueError(f"the target {name!r} is empty in every training row")
        # Measured against the largest value, so that squares neither overflow nor vanish.
        unit = np.maximum(np.nanmax(abs(targets), axis=0), np.finfo(float).tiny)
        scaled = np.nan_to_num(targets) / unit
        if boxed:
            top = scaled.max(axis=0, where=used, initial=-np.inf)
            bottom = scaled.min(axis=0, where=used, initial=np.inf)
            mean, spread = (top + bottom) / 2, (top - bottom) / 2
        else:
            mean = _average(scaled, weights, present)
            spread = np.sqrt(_average((scaled - mean) ** 2, weights, present))
        return cls(mean * unit, np.where(spread > 1e-14, spread * unit, 1.0), y.ndim == 1)

    def julia_fields(self, y: np.ndarray, dtype: np.dtype, smoothing: float) -> dict[str, Any]:
        return {"targets": np.ascontiguousarray((as_matrix(y) - self.mean) / self.scale, dtype)}


class SquaredError(RegressionLoss):
    """The mean squared error of the standardised targets. One that is NaN adds nothing."""


def as_matrix(y: np.ndarray) -> np.ndarray:
    """The targets with a column for each, even if there is only one."""
    return np.ascontiguousarray(y).reshape(len(y), -1)


def _average(values: np.ndarray, weights: np.ndarray, present: np.ndarray) -> np.ndarray:
    """The weighted mean of each column, over the entries that are `present`."""
    shares = weights.astype(float) if len(weights) else None
    total = np.average(values * present, axis=0, weights=shares)
    return total if present.all() else total / np.average(present, axis=0, weights=shares)


def r2_where_present(y: np.ndarray, predicted: np.ndarray, weights: Any) -> float:
    """`r2_score`, in which a target counts only in the samples that have it and its prediction."""
    if y.size != predicted.size or not (np.isnan(y).any() or np.isnan(predicted).any()):
        return r2_score(y, predicted, sample_weight=weights)
    scores = []
    for actual, found in zip(as_matrix(y).T, predicted.reshape(len(y), -1).T, strict=True):
        both = ~np.isnan(actual + found)
        if both.sum() > 1:
            own = None if weights is None else np.asarray(weights)[both]
            scores.append(r2_score(actual[both], found[both], sample_weight=own))
    return float(np.mean(scores)) if scores else math.nan
