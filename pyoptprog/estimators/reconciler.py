"""Moving predictions to the nearest allowed point, in the metric of their errors' covariance."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from pyoptprog.constraints.compiled import Regions
from pyoptprog.engines.solution import Solution, Status
from pyoptprog.programs.base import Program

# Residuals that meet an equality have a singular covariance, and a constant target has none.
_MIN_SHRINKAGE = 1e-4
_MIN_SPREAD = 1e-6
# The first step is exact, and the second mends its rounding.
_STEPS = 2
_NUMERIC_FIELDS = ("y", "objective", "iterations", "error_bound", "multipliers")


class _Projection(Program, abstract=True):
    """`argmin_y (y - x)' A (y - x) / 2` in each sample's region, if `B` is minus the identity."""

    julia_type = "Projection"


class Reconciler:
    """It measures distance by the inverse of `covariance`. All values are in the targets' units."""

    def __init__(self, covariance: np.ndarray, engine: str = "auto") -> None:
        self.covariance = covariance
        self.engine = engine
        self.spread = np.sqrt(covariance.diagonal())
        # Inverting the correlations loses nothing to targets of very different sizes.
        self.correlation = covariance / self.spread / self.spread[:, None]

    def project(self, predictions: np.ndarray, regions: Regions) -> Solution:
        """The nearest point to each sample's prediction in its region.

        With known outputs alone, that is the conditional mean of a normal distribution.
        """
        compiled = regions.compiled.rescaled(self.spread)
        program = _Projection()
        variances, axes = np.linalg.eigh(self.correlation)
        params = {"A": axes * (variances.max() / variances) @ axes.T, "B": -np.eye(len(axes))}
        X = np.ascontiguousarray((predictions - compiled.mean) / self.spread)
        parts = []
        for samples, chunk in replace(regions, compiled=compiled).chunks():
            part = program.solve_checked(params, X[samples], chunk, 0.0, _STEPS, engine=self.engine)
            parts.append(replace(part, y=chunk.to_stated_units(part.y, exact=True), _states=()))
        joined: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in (*_NUMERIC_FIELDS, "status")
        }
        # The method is direct, so there is no tolerance to miss.
        converged = np.isfinite(joined["y"]).all(axis=1) & np.isfinite(joined["objective"])
        joined["status"][converged] = Status.CONVERGED
        joined["error_bound"] *= self.spread.max()
        joined["objective"] /= variances.max()
        joined["multipliers"] /= variances.max()
        return Solution(**joined, converged=converged, _regions=regions)

    def condition(
        self, solve: Callable[[float | None], Solution], regions: Regions, tol: float | None
    ) -> Solution:
        """A regressor's solution, projected in each sample that has known outputs.

        `solve(tol)` gives the solution without them. The energy itself could fix known outputs. But
        its curvature serves to follow the input, and even when trained on known outputs it moves
        the others much less well than the residuals do.
        """
        assert regions.known is not None
        # Projecting can magnify an error, so the solution is first found that much more closely.
        gain = self._error_gain(regions.compiled.scale)
        free = solve(None if tol is None else tol / max(gain, 1))
        finite = np.isfinite(free.y)
        moved = self.project(np.where(finite, free.y, regions.compiled.mean), regions)
        moved.error_bound[:] += gain * free.error_bound

        stays = np.isnan(regions.known).all(axis=1) | ~finite.all(axis=1)
        free = replace(free, multipliers=np.c_[free.multipliers, np.zeros(free.y.shape)])
        for name in _NUMERIC_FIELDS:
            getattr(moved, name)[stays] = getattr(free, name)[stays]
        keeps_status = stays | (moved.converged & ~free.converged)
        moved.status[keeps_status] = free.status[keeps_status]
        moved.converged[keeps_status] = free.converged[keeps_status]
        if tol is not None:
            # The bound decides, also for a sample that stopped short of the closer tolerance.
            met = (moved.error_bound <= tol) & np.isfinite(moved.y).all(axis=1)
            moved.status[met], moved.converged[met] = Status.CONVERGED, True
        return moved

    def _error_gain(self, scale: np.ndarray) -> float:
        """The most by which `project` can multiply a bound on the error of its `predictions`.

        That error is `S e`, with `S = diag(scale)`, and its bound is `max(scale) ‖e‖`. A projection
        on a convex set lengthens no distance in its own metric, the inverse of the covariance `C`.
        So the error after it is at most `‖C^(1/2)‖ ‖C^(-1/2) S‖ ‖e‖`.
        """
        ratios = np.outer(scale / self.spread, scale / self.spread)
        into_metric = np.linalg.eigvalsh(np.linalg.inv(self.correlation) * ratios).max()
        out_of_metric = np.linalg.eigvalsh(self.covariance / scale.max() / scale.max()).max()
        return float(np.sqrt(into_metric * out_of_metric))


def residual_covariance(Y: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The covariance of `predicted - Y`, with its correlations shrunk by Ledoit and Wolf's rule.

    Each pair of targets is measured on the samples in which neither is NaN.
    """
    present = np.isfinite(predicted - Y) & (weights > 0)[:, None]
    residuals = np.where(present, predicted - Y, 0)
    shares = present * (weights / weights.max())[:, None]
    # Measured against the largest value, so that squares neither overflow nor vanish.
    unit = np.maximum(abs(np.where(present, Y, 0)), abs(residuals)).max(axis=0)
    unit = np.where(unit > 0, unit, unit.max() or 1.0)
    residuals = residuals / unit * np.sqrt(shares)
    mass = np.maximum(shares.T @ present, np.finfo(float).tiny)
    spread = np.maximum(np.sqrt((residuals**2).sum(axis=0) / mass.diagonal()), _MIN_SPREAD)
    residuals /= spread
    correlation = residuals.T @ residuals / mass
    np.fill_diagonal(correlation, 0)

    # The shrinkage is the correlations' sampling variance, as a share of their squares.
    squares = residuals**2
    pairs = np.maximum(present.T.astype(float) @ present, 1)
    variance = squares.T @ squares / mass**2 - correlation**2 / pairs
    noise = variance[~np.eye(len(unit), dtype=bool)].sum()
    signal = (correlation**2).sum() if len(Y) > 1 else 0
    shrinkage = np.clip(noise / signal, _MIN_SHRINKAGE, 1) if signal else 1
    # Pairs that were measured on different samples need not give a positive definite matrix.
    variances, axes = np.linalg.eigh((1 - shrinkage) * correlation + np.eye(len(unit)))
    correlation = axes * np.maximum(variances, shrinkage) @ axes.T
    return correlation * np.outer(spread * unit, spread * unit)
