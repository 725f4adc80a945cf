"""What the losses of a regressor share, and the squared error."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.metrics import r2_score
from sklearn.utils import check_consistent_length

from pyoptprog.engines.arrays import check_finite
from pyoptprog.storage import Arrays
from pyoptprog.training.losses.base import Loss, as_matrix, check_columns


def _unfitted() -> Any:
    return field(default_factory=lambda: np.zeros(0))


@dataclass(eq=False)
class RegressionLoss(Loss):
    """The predictions are `mean + scale * outputs`, so training starts at about `mean`.

    `vector` says whether predictions are a vector. `covariance` is that of the training residuals,
    if the estimator has measured it. A loss that is not `affine` makes its predictions in another
    way, and calibration adds its `shift` to the outputs first.
    """

    mean: np.ndarray = _unfitted()
    scale: np.ndarray = _unfitted()
    shift: np.ndarray = _unfitted()
    vector: bool = False
    covariance: np.ndarray | None = None

    affine: ClassVar[bool] = True
    """Whether predictions are an affine map of the outputs, so that the program holds any rules."""
    has_scenarios = True
    training_tol = 1e-3

    @property
    @abstractmethod
    def name(self) -> str:
        """What a report calls the loss."""

    @property
    def options(self) -> dict[str, Any]:
        """The further fields that say which loss of its class this is, as JSON values."""
        return {}

    @property
    def n_outputs(self) -> int:
        return len(self.mean)

    @property
    def n_targets(self) -> int:
        return self.n_outputs

    @property
    def is_list(self) -> bool:
        """Whether the predictions are a list of quantiles of one target."""
        return False

    @property
    def spread(self) -> np.ndarray:
        """About the standard deviation of each target, in its own units."""
        return self.scale[: self.n_targets]

    @abstractmethod
    def errors(self, actual: np.ndarray, predicted: Any, k: int) -> np.ndarray:
        """The loss of each sample's prediction `k`, in the targets' units."""

    def best_constant(self, actual: np.ndarray, weights: np.ndarray | None, k: int) -> float:
        """The one value of prediction `k` that has the least mean loss."""
        return float(np.average(actual, weights=weights))

    def check_targets(self, y: np.ndarray) -> None:
        check_columns(y, self.n_targets)

    def informative(self, y: np.ndarray) -> float:
        """Several targets tell more than one, but their errors are far from independent."""
        return len(y) * math.sqrt(self.n_targets)

    def predict(self, outputs: np.ndarray) -> np.ndarray:
        return outputs * self.scale + self.mean

    @property
    def error_exponent(self) -> float | None:
        """Errors grow as this power of the prediction. It is None if they do not grow."""
        return None

    def residuals(self, y: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """The targets less their predictions, divided by any growth of the errors."""
        predicted = self.predict(outputs.astype(float))
        return (as_matrix(y) - predicted) / predicted ** (self.error_exponent or 0)

    def in_order(self, unsorted: np.ndarray) -> np.ndarray:
        """Each sample's predictions, sorted if they are quantiles of one target."""
        return unsorted

    def prediction_gradient(self, outputs: np.ndarray, k: int) -> np.ndarray:
        gradient = np.zeros_like(outputs)
        gradient[:, k] = self.scale[k]
        return gradient

    def prediction_error(self, error_bound: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """A bound on the error of each sample's predictions, from that of its outputs."""
        return error_bound * self.scale.max()

    def solver_tol(self, tol: float | None) -> float | None:
        return None if tol is None else tol / float(self.scale.max())

    def score(self, outputs: np.ndarray, y: np.ndarray, weights: Any) -> float:
        if len(y) < 2 or not np.isfinite(outputs).all():
            return math.nan
        return self.explained(y, self.predict(outputs), weights)

    def explained(self, y: np.ndarray, predicted: np.ndarray, weights: Any) -> float:
        """D², the share of a constant's loss that the predictions remove, averaged over them."""
        self.check_targets(y)
        check_consistent_length(y, predicted, weights)
        shares = [share for _, share in self.compare(y, predicted, weights)]
        return math.nan if np.isnan(shares).all() else float(np.nanmean(shares))

    def compare(
        self, y: np.ndarray, predicted: np.ndarray, weights: Any = None
    ) -> Iterator[tuple[float, float]]:
        """The mean loss and the D² of each prediction, in the samples that have both values."""
        columns = np.broadcast_arrays(as_matrix(y).T, as_matrix(predicted).T)
        for k, (actual, found) in enumerate(zip(*columns, strict=True)):
            both = ~np.isnan(actual + found)
            own = None if weights is None else np.asarray(weights, float)[both]
            if not (both if own is None else own).any():
                yield math.nan, math.nan
                continue
            actual = actual[both]
            constant = self.best_constant(actual, own, k)
            loss = float(np.average(self.errors(actual, found[both], k), weights=own))
            null = float(np.average(self.errors(actual, constant, k), weights=own))
            yield loss, 1 - loss / null if null > 0 else float(loss == 0)

    def fitted_to(
        self, y: np.ndarray, weights: np.ndarray, names: Sequence[str] | None, boxed: bool
    ) -> Self:
        """This loss for standardised targets. For a `boxed` program their range maps to [-1, 1]."""
        targets = as_matrix(y)
        present = ~np.isnan(targets)
        used = present & (weights > 0)[:, None] if len(weights) else present
        if not used.any(axis=0).all():
            place = used.any(axis=0).argmin()
            name = names[place] if names else f"y{place}"
            raise ValueError(f"the target {name!r} is empty in every training row")
        mean, scale = self._standardisation(targets, weights, used, boxed)
        return replace(self, mean=mean, scale=scale, shift=np.zeros(len(mean)), vector=y.ndim == 1)

    def _standardisation(
        self, targets: np.ndarray, weights: np.ndarray, used: np.ndarray, boxed: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """The `mean` and the `scale` for the entries of `targets` that are `used`."""
        present = ~np.isnan(targets)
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
        return mean * unit, np.where(spread > 1e-14, spread * unit, 1.0)

    def julia_fields(self, y: np.ndarray, dtype: np.dtype, smoothing: float) -> dict[str, Any]:
        return {"targets": np.ascontiguousarray((as_matrix(y) - self.mean) / self.scale, dtype)}

    def to_stored(self) -> tuple[dict[str, Any], Arrays]:
        arrays = {"target_mean": self.mean, "target_scale": self.scale}
        if not self.affine:
            arrays["output_shift"] = self.shift
        if self.covariance is not None:
            arrays["covariance"] = self.covariance
        return {"vector_target": self.vector, "loss_options": self.options}, arrays

    @classmethod
    def from_stored(cls, header: dict[str, Any], arrays: Arrays) -> Self:
        mean = arrays["target_mean"]
        shift = np.zeros(mean.shape) if cls.affine else arrays["output_shift"]
        stored = np.stack([mean, arrays["target_scale"], shift])
        mean, scale, shift = check_finite("the targets", stored, np.dtype(float))
        covariance = arrays.get("covariance")
        if covariance is not None and covariance.shape != mean.shape * 2:
            raise ValueError("its covariance does not match its targets")
        vector = bool(header["vector_target"])
        return cls(mean, scale, shift, vector, covariance, **header["loss_options"])


class SquaredError(RegressionLoss):
    """The mean squared error of the standardised targets. Its D² is R²."""

    name = "squared error"

    def errors(self, actual: np.ndarray, predicted: Any, k: int) -> np.ndarray:
        return (predicted - actual) ** 2

    def explained(self, y: np.ndarray, predicted: np.ndarray, weights: Any) -> float:
        return r2_where_present(y, predicted, weights)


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
