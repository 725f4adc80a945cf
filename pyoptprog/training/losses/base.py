"""The interface of a loss."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from pyoptprog import runtime
from pyoptprog.storage import Arrays

LOSSES: dict[str, type["Loss"]] = {}
"""Every loss, by the name that it has in Julia and in model files."""


class Loss(ABC):
    """How a program's outputs are compared with the targets `y`, and become predictions.

    The `weights` of a method have one entry for each sample or none, and set the precision.
    """

    classifies: ClassVar[bool] = False
    several_labels: ClassVar[bool] = False
    has_scenarios: ClassVar[bool] = False
    """Whether predictions are the centres of outcomes, to which residuals can be added."""
    least: ClassVar[float] = -np.inf
    """No prediction lies below this."""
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
        check_columns(y, self.n_outputs)

    def informative(self, y: np.ndarray) -> float:
        """How many samples these targets are worth, as evidence of how well a model fits."""
        return len(y)

    def rising_directions(self) -> np.ndarray:
        """For each output 1 or -1: if all move that way, then no ordered prediction falls."""
        return np.ones(self.n_outputs)

    @abstractmethod
    def predict(self, outputs: np.ndarray) -> np.ndarray:
        """The inverse link, which gives the predicted values or probabilities."""

    @abstractmethod
    def prediction_gradient(self, outputs: np.ndarray, k: int) -> np.ndarray:
        """The gradient of each sample's prediction `k` in its outputs."""

    @abstractmethod
    def score(self, outputs: np.ndarray, y: np.ndarray, weights: Any) -> float:
        """The accuracy or D² of the outputs. Here `weights` are None if there are none."""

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


def check_columns(y: np.ndarray, expected: int) -> None:
    given = as_matrix(y).shape[1]
    if given != expected:
        raise ValueError(f"y has {given} columns, and the model has {expected}")


def as_matrix(y: np.ndarray) -> np.ndarray:
    """The targets with a column for each, even if there is only one."""
    return np.ascontiguousarray(y).reshape(len(y), -1)
