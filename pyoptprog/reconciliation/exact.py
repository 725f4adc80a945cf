"""The nearest point by an engine's exact solver, which also bounds the error of its result."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from pyoptprog.constraints.compiled import Regions
from pyoptprog.engines.solution import Solution, Status, largest_units
from pyoptprog.programs.base import Program
from pyoptprog.reconciliation.covariance import Covariance

# The first step is exact, and the second mends its rounding.
_STEPS = 2
# Under constraints with products, steps go on until the point is within so many deviations.
_CURVED_TOL = 1e-9
_NUMERIC_FIELDS = ("y", "objective", "iterations", "error_bound", "multipliers")


class _Projection(Program, abstract=True):
    """`argmin_y (y - x)' A (y - x) / 2` in each sample's region, if `B` is minus the identity."""

    julia_type = "Projection"


def project_exactly(
    covariance: Covariance, predictions: np.ndarray, regions: Regions, engine: str
) -> Solution:
    """The nearest point to each sample's prediction in its region."""
    spread = covariance.spread
    compiled = regions.compiled.rescaled(spread)
    program = _Projection()
    # Inverting the correlations loses nothing to series of very different sizes.
    variances, axes = np.linalg.eigh(covariance.correlation())
    params = {"A": axes * (variances.max() / variances) @ axes.T, "B": -np.eye(len(axes))}
    X = np.ascontiguousarray((predictions - compiled.mean) / spread)
    is_direct = not len(compiled.products)
    tol, steps = (0.0, _STEPS) if is_direct else (_CURVED_TOL, None)
    parts = []
    for samples, chunk in replace(regions, compiled=compiled).chunks():
        part = program.solve_checked(params, X[samples], chunk, tol, steps, engine=engine)
        parts.append(replace(part, y=chunk.to_own_units(part.y, exact=True), _states=()))
    joined: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts])
        for name in (*_NUMERIC_FIELDS, "status")
    }
    if is_direct:
        # There is no tolerance to miss.
        converged = np.isfinite(joined["y"]).all(axis=1) & np.isfinite(joined["objective"])
        joined["status"][converged] = Status.CONVERGED
    else:
        converged = np.concatenate([part.converged for part in parts])
    joined["error_bound"] *= spread.max()
    joined["objective"] /= variances.max()
    joined["multipliers"] /= variances.max()
    return Solution(**joined, converged=converged, _regions=regions)


def condition(
    covariance: Covariance,
    solve: Callable[[float | None], Solution],
    regions: Regions,
    tol: float | None,
    engine: str,
) -> Solution:
    """A regressor's solution, projected in each sample that has known outputs.

    `solve(tol)` gives the solution without them. The energy itself could fix known outputs. But
    its curvature serves to follow the input, and even when trained on known outputs it moves
    the others much less well than the residuals do.
    """
    assert regions.known is not None
    # Projecting can magnify an error, so the solution is first found that much more closely.
    gain = _error_gain(covariance, regions.compiled.scale)
    free = solve(None if tol is None else tol / max(gain, 1))
    finite = np.isfinite(free.y)
    start = np.where(finite, free.y, regions.compiled.mean)
    moved = project_exactly(covariance, start, regions, engine)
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
        met = (moved.error_bound * largest_units(regions) <= tol) & np.isfinite(moved.y).all(axis=1)
        moved.status[met], moved.converged[met] = Status.CONVERGED, True
    return moved


def _error_gain(covariance: Covariance, scale: np.ndarray) -> float:
    """The most by which projecting can multiply a bound on the error of the predictions.

    That error is `S e`, with `S = diag(scale)`, and its bound is `max(scale) ‖e‖`. A projection
    on a convex set lengthens no distance in its own metric, the inverse of the covariance `C`.
    So the error after it is at most `‖C^(1/2)‖ ‖C^(-1/2) S‖ ‖e‖`.
    """
    correlation, relative = covariance.correlation(), covariance.spread / scale.max()
    ratios = np.outer(scale / covariance.spread, scale / covariance.spread)
    into_metric = np.linalg.eigvalsh(np.linalg.inv(correlation) * ratios).max()
    out_of_metric = np.linalg.eigvalsh(correlation * np.outer(relative, relative)).max()
    return float(np.sqrt(into_metric * out_of_metric))
