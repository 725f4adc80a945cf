"""The losses that quantiles minimise: the absolute error for a median, and the pinball loss."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pyoptprog.training.losses.base import as_matrix
from pyoptprog.training.losses.regression import RegressionLoss

MOST_QUANTILES = 1000
# Nine tenths of a normal distribution lie within a range of this many standard deviations.
_CENTRAL_WIDTH = 3.29


class AbsoluteError(RegressionLoss):
    """The mean absolute error. The targets are standardised in a way that no outlier upsets."""

    @property
    def name(self) -> str:
        return "absolute error"

    def errors(self, actual: np.ndarray, predicted: Any, k: int) -> np.ndarray:
        return abs(predicted - actual)

    def best_constant(self, actual: np.ndarray, weights: np.ndarray | None, k: int) -> float:
        return float(_quantile(actual, 0.5, weights))

    def _standardisation(
        self, targets: np.ndarray, weights: np.ndarray, used: np.ndarray, boxed: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        mean, scale = super()._standardisation(targets, weights, used, boxed)
        for k, rows in enumerate(() if boxed else used.T):
            actual, own = targets[rows, k], weights[rows] if len(weights) else None
            mean[k] = self.best_constant(actual, own, k)
            low, high = _quantile(actual, [0.05, 0.95], own) / _CENTRAL_WIDTH
            if high > low:
                scale[k] = high - low
        return mean, scale


@dataclass(eq=False)
class Pinball(AbsoluteError):
    """The pinball loss at the level `quantile` for each target, or at a list of levels for one.

    The predictions for a list are sorted, so they never cross.
    """

    quantile: float | list[float] = 0.5

    affine = False
    has_scenarios = False

    @classmethod
    def of(cls, quantile: Any) -> Self:
        """The loss for a user's option, or ValueError."""
        levels = np.asarray(quantile)
        is_valid = levels.dtype.kind == "f" and levels.ndim <= 1 and levels.size > 0
        if not (is_valid and ((levels > 0) & (levels < 1)).all()):
            raise ValueError(
                "loss='quantile' needs quantile, a number strictly between 0 and 1 or a list of "
                f"such numbers, not {quantile!r}"
            )
        if levels.size > MOST_QUANTILES:
            raise ValueError(f"quantile has {levels.size:,} levels, above {MOST_QUANTILES:,}")
        if len(np.unique(levels)) < levels.size:
            raise ValueError(f"quantile has a level twice: {quantile!r}")
        return cls(quantile=levels.tolist())

    @property
    def name(self) -> str:
        return "pinball loss"

    @property
    def options(self) -> dict[str, Any]:
        return {"quantile": self.quantile}

    @property
    def is_list(self) -> bool:
        return isinstance(self.quantile, list)

    @property
    def levels(self) -> np.ndarray:
        """The level of each output."""
        return np.full(self.n_outputs, self.quantile)

    @property
    def n_targets(self) -> int:
        return 1 if self.is_list else self.n_outputs

    def errors(self, actual: np.ndarray, predicted: Any, k: int) -> np.ndarray:
        return (predicted - actual) * ((predicted > actual) - self._level(k))

    def best_constant(self, actual: np.ndarray, weights: np.ndarray | None, k: int) -> float:
        return float(_quantile(actual, self._level(k), weights))

    def _level(self, k: int) -> float:
        return self.quantile[k] if isinstance(self.quantile, list) else self.quantile

    def fitted_to(
        self, y: np.ndarray, weights: np.ndarray, names: Sequence[str] | None, boxed: bool
    ) -> Self:
        if isinstance(self.quantile, list):
            if (count := as_matrix(y).shape[1]) > 1:
                raise ValueError(
                    f"a list of quantiles is for one target, and y has {count}: fit a model to "
                    "each target, or give one number as the quantile of all"
                )
            y = as_matrix(y).repeat(len(self.quantile), axis=1)
        return super().fitted_to(y, weights, names, boxed)

    def predict(self, outputs: np.ndarray) -> np.ndarray:
        return self.in_order(super().predict(outputs + self.shift))

    def in_order(self, unsorted: np.ndarray) -> np.ndarray:
        return np.take_along_axis(unsorted, self._sources(unsorted), axis=1)

    def prediction_gradient(self, outputs: np.ndarray, k: int) -> np.ndarray:
        sources = self._sources(super().predict(outputs + self.shift))
        return self.scale * (np.arange(self.n_outputs) == sources[:, [k]])

    def _sources(self, unsorted: np.ndarray) -> np.ndarray:
        """The output that becomes each prediction of each sample."""
        if not self.is_list:
            return np.broadcast_to(np.arange(self.n_outputs), unsorted.shape)
        ranks = self.levels.argsort().argsort()
        return unsorted.argsort(axis=1)[:, ranks]

    def calibrated(self, outputs: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Self:
        """Shift each output, so that the share of these targets below it is its level."""
        residuals = (as_matrix(y) - self.mean) / self.scale - outputs
        shift = np.zeros(self.n_outputs)
        for k, rows in enumerate(np.isfinite(residuals).T):
            if rows.any():
                own = weights[rows] if len(weights) else None
                shift[k] = self.best_constant(residuals[rows, k], own, k)
        return replace(self, shift=shift)

    def julia_fields(self, y: np.ndarray, dtype: np.dtype, smoothing: float) -> dict[str, Any]:
        return super().julia_fields(y, dtype, smoothing) | {"levels": self.levels.astype(dtype)}


def _quantile(values: np.ndarray, levels: Any, weights: np.ndarray | None) -> np.ndarray:
    return np.quantile(values, levels, method="inverted_cdf", weights=weights)
