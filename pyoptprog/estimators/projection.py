"""Moving predictions to the nearest allowed point, in the metric of their errors' covariance."""

from dataclasses import replace
from typing import Any

import numpy as np

from pyoptprog.constraints.fitted import Fitted
from pyoptprog.constraints.regions import Regions
from pyoptprog.constraints.rules import Rules, rules_of
from pyoptprog.engines.solution import Solution, Status
from pyoptprog.programs.base import Program

# Residuals that meet an equality have a singular covariance, and a constant target has none.
_LEAST_SHRINKAGE = 1e-4
_LEAST_SPREAD = 1e-6
# The first step is exact, and the second mends its rounding.
_STEPS = 2


class _Projection(Program, abstract=True):
    """`argmin_y (y - x)' A (y - x) / 2`, if `B` is minus the identity."""

    julia_type = "Projection"
    barrier = 0.0

    def __init__(self, fitted: Fitted) -> None:
        self.fitted = fitted

    def rules(self, n_outputs: int, known: bool = False) -> Rules | None:
        return rules_of(self.fitted, n_outputs, known)


def residual_covariance(Y: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Its correlations are shrunk by Ledoit and Wolf's rule. A pair counts where it has no NaN."""
    present = np.isfinite(predicted - Y) & (weights > 0)[:, None]
    residuals, values = (np.where(present, array, 0) for array in (predicted - Y, Y))
    shares = present * (weights / weights.max())[:, None]
    # Measured against the largest value, so that squares neither overflow nor vanish.
    unit = _filled(np.maximum(abs(values), abs(residuals)).max(axis=0))
    residuals = residuals / unit * np.sqrt(shares)
    mass = np.maximum(shares.T @ present, np.finfo(float).tiny)
    spread = np.maximum(np.sqrt((residuals**2).sum(axis=0) / mass.diagonal()), _LEAST_SPREAD)
    residuals /= spread
    correlation, squares = residuals.T @ residuals / mass, residuals**2
    np.fill_diagonal(correlation, 0)
    pairs = np.maximum(present.T.astype(float) @ present, 1)
    doubt = (squares.T @ squares / mass**2 - correlation**2 / pairs)[~np.eye(len(unit), dtype=bool)]
    signal = (correlation**2).sum() if len(Y) > 1 else 0
    shrinkage = np.clip(doubt.sum() / signal, _LEAST_SHRINKAGE, 1) if signal else 1
    # Pairs from different rows need not fit together.
    variances, axes = np.linalg.eigh((1 - shrinkage) * correlation + np.eye(len(unit)))
    correlation = axes * np.maximum(variances, shrinkage) @ axes.T
    return correlation * np.outer(spread * unit, spread * unit)


def project(
    free: np.ndarray, regions: Regions, covariance: np.ndarray, engine: str = "auto"
) -> Solution:
    """The nearest point to each row of `free` in its region. All are in the stated units.

    With known outputs alone, that is the conditional mean of a normal distribution.
    """
    given, scale = regions.rules, np.sqrt(covariance.diagonal())
    program = _Projection(
        Fitted((), given.stated, given.targets, given.inputs, given.mean, scale, given.tabular)
    )
    rules = program.rules(len(scale), given.known)
    assert rules is not None
    variances, axes = np.linalg.eigh(covariance / scale / scale[:, None])
    params = {"A": axes * (variances.max() / variances) @ axes.T, "B": -np.eye(len(scale))}
    start, parts = np.ascontiguousarray((free - given.mean) / scale), []
    for rows, block in replace(regions, rules=rules).blocks():
        found = program.solve_checked(params, start[rows], block, 0.0, _STEPS, engine=engine)
        y = block.restored(found.y, exact=True)
        parts.append(replace(found, y=y, _states=()))
    joined: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts])
        for name in ("y", "objective", "iterations", "status", "error_bound", "multipliers")
    }
    # The method is direct, so there is no tolerance to miss.
    converged = np.isfinite(joined["y"]).all(axis=1) & np.isfinite(joined["objective"])
    joined["status"][converged] = Status.CONVERGED
    joined["error_bound"] *= scale.max()
    joined["objective"] /= variances.max()
    joined["multipliers"] /= variances.max()
    return Solution(**joined, converged=converged, _regions=regions)


def error_gain(covariance: np.ndarray, scale: np.ndarray) -> float:
    """The most by which `project` can multiply a bound on the error of the point that it is given.

    That error is `S e`, with `S = diag(scale)`, and its bound is `max(scale) ‖e‖`. A projection on
    a convex set lengthens no distance in its own metric, the inverse of the covariance `C`. So the
    error after it is at most `‖C^(1/2)‖ ‖C^(-1/2) S‖ ‖e‖`.
    """
    spread = np.sqrt(covariance.diagonal())
    # Inverting the correlations loses nothing to targets of very different sizes.
    precision = np.linalg.inv(covariance / spread / spread[:, None])
    into_metric = np.linalg.eigvalsh(precision * np.outer(scale / spread, scale / spread)).max()
    out_of_metric = np.linalg.eigvalsh(covariance / scale.max() / scale.max()).max()
    return float(np.sqrt(into_metric * out_of_metric))


def _filled(sizes: np.ndarray) -> np.ndarray:
    return np.where(sizes > 0, sizes, sizes.max() or 1.0)
