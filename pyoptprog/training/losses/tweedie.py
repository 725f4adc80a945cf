"""The Tweedie deviances, with a logarithmic link: for counts, costs and their totals."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.optimize import brentq
from scipy.special import boxcox

from pyoptprog.training.losses.base import as_matrix
from pyoptprog.training.losses.regression import RegressionLoss

# Predictions level off at the exponentials of these, so they stay positive and finite.
_LOG_RANGE = (-700.0, 700.0)
# Matching the total changes the logarithm of the predictions by at most this much.
_MOST_BALANCE = 5.0


@dataclass(eq=False)
class Tweedie(RegressionLoss):
    """The deviance of targets whose variance is proportional to their mean to the `power`.

    A power of 1 is Poisson's deviance, and 2 the gamma distribution's. The predictions are
    `mean * exp(scale * outputs)`, so here `scale` and a user's tolerance are relative.
    """

    power: float = 1.5

    affine = False
    least = 0.0

    @property
    def name(self) -> str:
        return {1.0: "Poisson deviance", 2.0: "gamma deviance"}.get(self.power, "Tweedie deviance")

    @property
    def options(self) -> dict[str, Any]:
        return {"power": self.power}

    @property
    def spread(self) -> np.ndarray:
        return self.mean * self.scale

    @property
    def error_exponent(self) -> float:
        return self.power / 2

    def check_targets(self, y: np.ndarray) -> None:
        super().check_targets(y)
        self._check_signs(y)

    def _check_signs(self, y: np.ndarray) -> None:
        if self.power >= 2 and (y <= 0).any():
            raise ValueError(
                f"the {self.name} needs targets above zero, and y has {np.nanmin(y):g}. For zeros, "
                "use loss='tweedie' with a power below 2"
            )
        if (y < 0).any():
            raise ValueError(
                f"the {self.name} needs targets that are not negative, and y has {np.nanmin(y):g}"
            )

    def informative(self, y: np.ndarray) -> float:
        """Where events are rare, it is their number that limits what can be learned."""
        return float(np.count_nonzero(y > 0) / self.n_outputs)

    def errors(self, actual: np.ndarray, predicted: Any, k: int) -> np.ndarray:
        """Twice the integral of `(μ - actual) / μ**power`, from `actual` to `predicted`."""
        power = self.power
        with np.errstate(all="ignore"):
            ratio = predicted / actual
            half = actual ** (2 - power) * (boxcox(ratio, 2 - power) - boxcox(ratio, 1 - power))
            at_zero = np.power(predicted, 2 - power) / (2 - power)
        return 2 * np.where(actual == 0, at_zero, half)

    def _standardisation(
        self, targets: np.ndarray, weights: np.ndarray, used: np.ndarray, boxed: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        self._check_signs(targets)
        positive = used & (targets > 0)
        if not positive.any(axis=0).all():
            raise ValueError(f"the {self.name} needs each target to be above zero in some row")
        mean, deviation = super()._standardisation(targets, weights, used, False)
        if boxed:
            logs = np.log(targets / mean, where=positive, out=np.zeros(targets.shape))
            return mean, np.maximum(abs(logs).max(axis=0), 1)
        return mean, np.minimum(deviation, mean) / mean

    def predict(self, outputs: np.ndarray) -> np.ndarray:
        logs = np.log(self.mean) + self.scale * (outputs + self.shift)
        return np.exp(logs.clip(*_LOG_RANGE))

    def prediction_gradient(self, outputs: np.ndarray, k: int) -> np.ndarray:
        return super().prediction_gradient(outputs, k) * self.predict(outputs)

    def prediction_error(self, error_bound: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        # The second term is the rounding of the logarithm, which the exponential makes relative.
        rounding = 4 * np.finfo(float).eps * (1 + abs(np.log(predicted)) + abs(np.log(self.mean)))
        with np.errstate(over="ignore"):
            errors = predicted * np.expm1(error_bound[:, None] * self.scale + rounding)
            return np.hypot.reduce(errors, axis=1)

    def balanced(
        self, outputs: np.ndarray, y: np.ndarray, weights: np.ndarray, least: Any, most: Any
    ) -> Self:
        """Shift each output, so that the weighted total of its predictions is the target's.

        The predictions count as they are once clipped to `least` and `most`. A total that those
        bounds put out of reach gets no shift.
        """
        shift = np.zeros(self.n_outputs)
        predicted = replace(self, shift=shift).predict(outputs)
        shares = weights[:, None] if len(weights) else 1.0
        arrays = np.broadcast_arrays(predicted, as_matrix(y), shares, least, most)
        for k, rows in enumerate(np.isfinite(predicted + as_matrix(y)).T):
            shift[k] = _log_factor(*(array[rows, k] for array in arrays)) / self.scale[k]
        return replace(self, shift=shift)

    def julia_fields(self, y: np.ndarray, dtype: np.dtype, smoothing: float) -> dict[str, Any]:
        return {
            "targets": np.ascontiguousarray(as_matrix(y) / self.mean, dtype),
            "scales": self.scale.astype(dtype),
            "powers": np.full(self.n_outputs, self.power, dtype),
        }


def _log_factor(
    predicted: np.ndarray, actual: np.ndarray, weights: np.ndarray, least: Any, most: Any
) -> float:
    """The logarithm of the factor that makes the clipped predictions' total right, or else 0."""

    def excess(log_factor: float) -> float:
        return float(weights @ ((predicted * np.exp(log_factor)).clip(least, most) - actual))

    if not excess(-_MOST_BALANCE) < 0 < excess(_MOST_BALANCE):
        return 0.0
    return float(brentq(excess, -_MOST_BALANCE, _MOST_BALANCE, xtol=1e-14))
