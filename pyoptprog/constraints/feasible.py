"""Refusing constraints that no row could meet. The solver judges each row, and the close cases."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from pyoptprog.constraints.precision import LimitErrors


def reconciled(E: Any, limits: np.ndarray) -> np.ndarray:
    """The limits of `E y = limits`, made consistent if they agree to ten digits and no more."""
    lengths = _lengths(E)
    if len(limits) < 2 or not lengths.all() or min(E.shape) > 1000:
        return limits
    U, singular, _ = np.linalg.svd(E.toarray() / lengths[:, None], full_matrices=False)
    U, own = U[:, singular > 1e-11 * singular.max()], limits / lengths
    if U.shape[1] == len(limits):
        return limits
    missed = own - U @ (own @ U)
    close = 2e-15 * abs(own).max() < abs(missed).max() <= 1e-10 * abs(own).max()
    return limits - missed * lengths if close else limits


def refuse_infeasible(
    A: Any, lower: np.ndarray, upper: np.ndarray, errors: LimitErrors, origin: np.ndarray
) -> None:
    """Raise ValueError if `lower <= A (y + origin) <= upper` clearly has no solution."""
    lengths, equal = _lengths(A), lower == upper
    lower, upper = lower - errors.lower, upper + errors.upper
    if ((lengths == 0) & ((lower > 0) | (upper < 0))).any():
        raise ValueError("the constraints are infeasible: a row of zeros has limits that exclude 0")
    rows = lengths > 0
    G = sparse.csr_array(A[rows] / lengths[rows, None])
    lower, upper = (limit[rows] / lengths[rows] - G @ origin for limit in (lower, upper))
    blur = 1e-12 * (abs(G) @ abs(origin))
    if _is_empty(G, lower - blur, upper + blur):
        equal = equal[rows]
        if _is_empty(G[equal], (lower - blur)[equal], (upper + blur)[equal]):
            raise ValueError("the constraints are infeasible: the equalities contradict each other")
        raise ValueError("the constraints are infeasible: no point meets them all")


def _lengths(A: Any) -> np.ndarray:
    return np.sqrt(A.power(2).sum(axis=1))


def _is_empty(G: Any, lower: np.ndarray, upper: np.ndarray) -> bool:
    above, below = np.isfinite(upper), np.isfinite(lower)
    sides, h = sparse.vstack([G[above], -G[below]]), np.r_[upper[above], -lower[below]]
    if (h >= 0).all():
        return False
    # HiGHS's tolerances are absolute, so the largest limit that excludes zero is the unit.
    widest = linprog(
        np.r_[np.zeros(G.shape[1]), -1],
        sparse.hstack([sides, np.ones((len(h), 1))]),
        np.minimum(h / -h.min(), 1e15),
        bounds=[(None, None)] * G.shape[1] + [(None, 0)],
    )
    return bool(widest.success and widest.x[-1] < -1e-7)
