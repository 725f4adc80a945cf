"""The losses. Each knows its valid targets, its starting point and its link to predictions.

A new loss is a class here, and a Julia type of the same name with an `output_loss` method in
`julia/src/training/losses.jl`.
"""

from typing import Any

from pyoptprog.training.losses.base import LOSSES, Loss, as_matrix, mean_loss
from pyoptprog.training.losses.classification import BinaryCrossEntropy, CrossEntropy
from pyoptprog.training.losses.quantiles import AbsoluteError, Pinball
from pyoptprog.training.losses.regression import RegressionLoss, SquaredError, r2_where_present
from pyoptprog.training.losses.tweedie import Tweedie

__all__ = [
    "LOSSES",
    "BinaryCrossEntropy",
    "CrossEntropy",
    "Loss",
    "Pinball",
    "RegressionLoss",
    "SquaredError",
    "Tweedie",
    "as_matrix",
    "choose_loss",
    "mean_loss",
    "r2_where_present",
]


def choose_loss(name: str, power: Any = None, quantile: Any = None) -> RegressionLoss:
    """The loss that a regressor's options ask for, before it is fitted to any targets."""
    if power is not None and name != "tweedie":
        raise ValueError(f"power is for loss='tweedie', and the loss is {name!r}")
    if quantile is not None and name != "quantile":
        raise ValueError(f"quantile is for loss='quantile', and the loss is {name!r}")
    match name:
        case "absolute_error":
            return AbsoluteError()
        case "poisson":
            return Tweedie(power=1.0)
        case "gamma":
            return Tweedie(power=2.0)
        case "tweedie":
            return Tweedie(power=1.5 if power is None else float(power))
        case "quantile":
            return Pinball.of(quantile)
    return SquaredError()
