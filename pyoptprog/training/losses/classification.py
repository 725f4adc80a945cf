"""The losses of a classifier, whose program's outputs are logits."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit, softmax
from sklearn.metrics import accuracy_score
from sklearn.utils import check_consistent_length

from pyoptprog.programs import validation
from pyoptprog.storage import Arrays
from pyoptprog.training.losses.base import Loss, check_columns, mean_loss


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
        check_columns(y, 1)
        unknown = y[~np.isin(y, self.classes)]
        if len(unknown):
            raise ValueError(f"y has the label {unknown[0]!r}, which is not among the classes")

    def rising_directions(self) -> np.ndarray:
        """The second class grows likelier as its logit rises and the first one's falls."""
        if self.n_outputs > 2:
            raise ValueError(
                f"monotonic_cst orders the probability of the second of two classes, and y has "
                f"{self.n_outputs} classes: fit two classes, or a label for each"
            )
        return np.array([-1.0, 1.0][-self.n_outputs :])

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
