"""Checks of the constraints that all samples share. The solver judges the close cases."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from pyoptprog.constraints.rounding_errors import BoundErrors


def consistent_equalities(E: Any, values: np.ndarray) -> np.ndarray:
    """The `values` of `E y = values`, made consistent if they agree to ten digits and no more."""
    lengths = _row_lengths(E)
    if len(values) < 2 or not values.any() or not lengths.all() or min(E.shape) > 1000:
        return values
    U, singular, _ = np.linalg.svd(E.toarray() / lengths[:, None], full_matrices=False)
    U = U[:, singular > 1e-11 * singular.max()]
    if U.shape[1] == len(values):
        return values
    scaled = values / lengths
    residual = scaled - U @ (scaled @ U)
    close = 2e-15 * abs(scaled).max() < abs(residual).max() <= 1e-10 * abs(scaled).max()
    return values - residual * lengths if close else values


def refuse_infeasible(
    A: Any, lower: np.ndarray, upper: np.ndarray, errors: BoundErrors, origin: np.ndarray
) -> None:
    """Raise ValueError if `lower <= A (y + origin) <= upper` clearly has no solution."""
    if (lower <= 0).all() and (upper >= 0).all():
        return
    lengths = _row_lengths(A)
    equal = lower == upper
    lower, upper = lower - errors.lower, upper + errors.upper
    if ((lengths == 0) & ((lower > 0) | (upper < 0))).any():
        raise ValueError("the constraints are infeasible: a row of zeros has bounds that exclude 0")
    rows = lengths > 0
    G = sparse.csr_array(A[rows] / lengths[rows, None])
    tolerance = 1e-12 * (abs(G) @ abs(origin))
    lower = lower[rows] / lengths[rows] - G @ origin - tolerance
    upper = upper[rows] / lengths[rows] - G @ origin + tolerance
    if _is_empty(G, lower, upper):
        equal = equal[rows]
        if _is_empty(G[equal], lower[equal], upper[equal]):
            raise ValueError("the constraints are infeasible: the equalities contradict each other")
        raise ValueError("the constraints are infeasible: no point meets them all")


def _row_lengths(A: Any) -> np.ndarray:
    return np.sqrt(A.power(2).sum(axis=1))


def _is_empty(G: Any, lower: np.ndarray, upper: np.ndarray) -> bool:
    """Whether the largest margin by which a point can meet all the bounds is negative."""
    above, below = np.isfinite(upper), np.isfinite(lower)
    h = np.r_[upper[above], -lower[below]]
    if (h >= 0).all():
        return False
    # HiGHS's tolerances are absolute, so the largest bound that excludes zero is the unit.
    widest = linprog(
        np.r_[np.zeros(G.shape[1]), -1],
        sparse.hstack([sparse.vstack([G[above], -G[below]]), np.ones((len(h), 1))]),
        np.minimum(h / -h.min(), 1e15),
        bounds=[(None, None)] * G.shape[1] + [(None, 0)],
    )
    return bool(widest.success and widest.x[-1] < -1e-7)
