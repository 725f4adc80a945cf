"""What solving a program returns."""

import warnings
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np
from sklearn.exceptions import ConvergenceWarning


class Status(IntEnum):
    """Why a solver stopped on a row."""

    CONVERGED = 0
    """The solver's test of optimality passed."""
    MAX_ITER = 1
    """`max_iter` came first."""
    STALLED = 2
    """Rounding errors stopped progress before `tol` was reached."""
    NON_FINITE = 3
    """The energy or its gradient overflowed."""
    DEGENERATE = 4
    """A true minimiser, at which the derivative is not unique."""
    COMPLETED = 5
    """A fixed number of steps ran, and the result is finite."""


SOLVED = (Status.CONVERGED, Status.DEGENERATE, Status.COMPLETED)


@dataclass(frozen=True, eq=False)
class Solution:
    """The result of `solve`, with one entry for each row.

    `error_bound` bounds the distance from `y` to the true minimiser, and is `inf` for a program
    that is not strongly convex or not smooth.
    """

    y: np.ndarray
    objective: np.ndarray
    iterations: np.ndarray
    status: np.ndarray
    converged: np.ndarray
    error_bound: np.ndarray
    # One for each layer. Only the engine that made them can tell their parts.
    _states: tuple[np.ndarray, ...] = field(default=(), repr=False)
    _engine: str = field(default="native", repr=False)


def warn_unconverged(count: int, rows: int, stacklevel: int = 3) -> None:
    if count:
        warnings.warn(
            f"{count} of {rows} rows did not converge; the solution's status says why. "
            "Raise tol or max_iter, use float64, or scale the inputs.",
            ConvergenceWarning,
            stacklevel=stacklevel,
        )


def warn_doubtful(failed: np.ndarray) -> None:
    if failed.any():
        warnings.warn(
            f"the gradients of {failed.sum()} of {len(failed)} rows may be wrong: their "
            "forward or backward solve did not converge. Use float64, or scale the inputs.",
            ConvergenceWarning,
            stacklevel=3,
        )
